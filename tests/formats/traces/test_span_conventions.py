import json
from itertools import cycle, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evolution.core.traffic.spans import PartialTrace
from evolution.core.traffic.traces import TraceReport
from evolution.formats.traces.span_conventions import facts_of

LLM, CHAIN, TOOL = ({"openinference.span.kind": kind} for kind in ("LLM", "CHAIN", "TOOL"))
USED = {"llm.token_count.total": 110}
REPLY = LLM | {"llm.output_messages.0.message.role": "assistant", "llm.output_messages.0.message.content": "Said."}


def span(path, attributes, error=None):
    """Its path, such as "abc", is its id and those of its ancestors. It lasts longer than its children."""
    ids = {"trace_id": "t", "span_id": path, "parent_id": path[:-1], "is_root": len(path) == 1}
    return facts_of(attributes, **ids, start_ns=len(path), end_ns=100 - len(path), error=error)


def trace_of(*spans):
    """Combines the spans in every order, through storage, and returns the one trace that they all give."""
    reports = []
    for order in permutations(spans):
        stored, texts = {}, {}
        for each in order:
            partial = PartialTrace(**stored)
            texts |= partial.take(each)
            stored = json.loads(json.dumps(partial.as_stored()))
        reports.append(TraceReport.model_validate(partial.report("t") | texts))
    assert all(each == reports[0] for each in reports)
    return reports[0]


@pytest.mark.parametrize(
    ("spans", "tokens"),
    [
        ({"a": LLM | USED, "ab": LLM | USED}, 110),
        ({"a": LLM | USED, "ab": {}, "abc": LLM | USED, "abd": LLM | USED}, 220),
        ({"a": LLM | USED, "ab": LLM | {"llm.token_count.total": 0}}, 110),
        ({"a": LLM | USED, "ab": TOOL, "abc": LLM | USED}, 220),
        ({"a": CHAIN | USED, "abc": LLM | USED}, 110),
        ({"a": {"gen_ai.operation.name": "agent_step"} | USED, "abc": LLM | USED}, 110),
        ({"a": CHAIN | USED}, 110),
    ],
)
def test_each_model_call_counts_once(spans, tokens):
    assert trace_of(*(span(*each) for each in spans.items())).tokens == tokens


@pytest.mark.parametrize(
    ("other", "start_ns", "tokens"),
    [
        ({"gen_ai.response.id": "one"}, 3, 110),
        ({"output.value": '{"id": "one", "choices": []}'}, 3, 110),
        ({"output.value": '{"generations": [], "llm_output": {"id": "one"}}'}, 1, 110),
        ({"gen_ai.response.id": "two"}, 3, 220),
        ({}, 3, 220),
        # A server that gives every reply the same id.
        ({"gen_ai.response.id": "one"}, 98, 220),
        ({"gen_ai.response.id": "one", "llm.token_count.total": 5}, 3, 115),
    ],
)
def test_spans_side_by_side_count_once_only_if_they_are_surely_one_call(other, start_ns, tokens):
    first = span("ab", USED | {"gen_ai.response.id": "one"})
    second = span("ac", LLM | USED | other)._replace(start_ns=start_ns, end_ns=99)
    assert trace_of(span("a", CHAIN), first, second).tokens == tokens


@pytest.mark.parametrize(
    ("state", "result", "asked", "answered"),
    [
        ({"question": "Где?"}, {"answer": "В пути."}, "Где?", "В пути."),
        ({"query": "Q", "shop": "A"}, {"query": "Q", "shop": "A", "documents": [1], "answer": "Yes"}, "Q", "Yes"),
        ({"ticket": "T"}, {"ticket": "T", "queue": "billing"}, "T", "billing"),
        ({"ticket": "T"}, {"ticket": "T", "documents": [1], "draft": "D"}, "T", "Said."),
        (
            {"subject": "Ж", "body": "B"},
            {"answer": "Ж", "sure": 1},
            '{"subject": "Ж", "body": "B"}',
            '{"answer": "Ж", "sure": 1}',
        ),
        ({"messages": "Hi"}, {"messages": [["ai", "Done"]], "structured_response": {"a": 1}}, "Hi", '{"a": 1}'),
        ({"messages": ["user", "Hi"]}, {"messages": [["ai", "Old"], ["human", "Hi"]]}, "Hi", "Said."),
        ({"input": "Hi"}, {"output": {"type": "ai", "content": [{"type": "text", "text": "Ho"}]}}, "Hi", "Ho"),
        ({"input": "Hi"}, {"role": "admin", "content": "X"}, "Hi", '{"role": "admin", "content": "X"}'),
    ],
)
def test_a_chains_question_and_answer_are_taken_out_of_its_state(state, result, asked, answered):
    chain = CHAIN | {"input.value": json.dumps(state), "output.value": json.dumps(result)}
    edge = CHAIN | {"metadata": '{"langgraph_node": "reply"}', "input.value": "{}", "output.value": "__end__"}
    trace = trace_of(span("a", chain), span("ab", edge), span("abc", REPLY))
    assert (trace.input, trace.output) == (asked, answered)
    assert trace.variables == {name: value for name, value in state.items() if name != "messages"}


def test_a_templates_variables_outrank_the_state_and_our_own_outrank_both():
    chain = span("a", CHAIN | {"input.value": '{"question": "Q"}'})
    template = span("ab", {"openinference.span.kind": "PROMPT", "llm.prompt_template.variables": '{"shop": "A"}'})
    own = span("ac", {"metadata": json.dumps({"gepa.variables": {"shop": "B"}, "gepa.turn": 4})})
    assert trace_of(chain, template).variables == {"shop": "A"}
    assert trace_of(chain, template, own).model_dump(include={"variables", "turn"}) == {
        "variables": {"shop": "B"},
        "turn": 4,
    }


@pytest.mark.parametrize(
    ("name", "output"), [("final_result", '{"a": "Ж"}'), ("route", '[{"name": "route", "arguments": {"a": "Ж"}}]')]
)
def test_an_answer_may_be_a_tool_call(name, output):
    part = {"type": "tool_call", "name": name, "arguments": json.dumps({"a": "Ж"})}
    messages = json.dumps([{"role": "assistant", "parts": [part]}])
    assert trace_of(span("a", {"gen_ai.output.messages": messages})).output == output


def test_older_versions_of_vercels_sdk_give_texts_and_labels():
    attributes = {"ai.operationId": "ai.generateText", "ai.prompt": '{"system": "S", "prompt": "Where?"}'}
    attributes |= {"ai.response.text": "Here.", "ai.usage.promptTokens": 8, "ai.usage.completionTokens": 2}
    trace = trace_of(span("a", attributes | {"ai.telemetry.metadata.gepa.variant": "v1"}))
    assert (trace.input, trace.output, trace.tokens, trace.variant, trace.variables) == (
        "Where?",
        "Here.",
        10,
        "v1",
        {},
    )


@pytest.mark.parametrize("thread", [{"langsmith.metadata.thread_id": 7}, {"metadata": '{"thread_id": "7"}'}])
def test_a_thread_is_the_session_unless_one_is_named(thread):
    assert trace_of(span("a", thread)).session == "7"
    assert trace_of(span("a", thread | {"session.id": "named"})).session == "named"


def test_a_single_exchange_keeps_no_transcript_and_messages_that_were_cut_off_are_no_input():
    asked = json.dumps([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}])
    assert trace_of(span("a", {"gen_ai.input.messages": asked})).transcript is None
    cut = span("a", {"gen_ai.input.messages": asked[:30]})
    assert (trace_of(cut).input, len(cut.warnings)) == ("", 1)


def flattened(*texts):
    fields = ({"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts))
    return {
        f"llm.input_messages.{n}.message.{key}": value for n, each in enumerate(fields) for key, value in each.items()
    }


@pytest.mark.parametrize(
    "hidden",
    [
        {"input.value": "__REDACTED__"},
        flattened("Old?", "Yes.", "__REDACTED__"),
        {"gepa.input": "__REDACTED__"},
        {
            "llm.input_messages.0.message.contents.0.message_content.text": "Total?",
            "llm.input_messages.0.message.contents.1.message_content.type": "image",
            "llm.input_messages.0.message.contents.1.message_content.image.image.url": "__REDACTED__",
        },
    ],
)
def test_a_hidden_text_is_no_text(hidden):
    facts = span("a", REPLY | hidden)
    assert trace_of(facts).model_dump(include={"input", "output", "transcript"}, exclude_defaults=True) == {
        "output": "Said."
    }
    assert "__REDACTED__" in facts.warnings[0]


def test_a_question_keeps_its_image():
    part = "llm.input_messages.0.message.contents.{}.message_content.{}".format
    asked = {part(0, "type"): "text", part(0, "text"): "Total?", part(1, "type"): "image"}
    asked |= {part(1, "image.image.url"): "https://example.org/a.png", "llm.input_messages.0.message.role": "user"}
    [message] = json.loads(trace_of(span("a", LLM | asked)).input)
    assert message["content"][1] == {"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}


@pytest.mark.parametrize("whole", [True, False])
def test_an_old_question_is_not_taken_for_the_last_where_attributes_were_dropped(whole):
    request = {"model": "m", "messages": [{"role": "user", "content": text} for text in ("Old?", "New?")]}
    attributes = REPLY | flattened("Old?") | ({"input.value": json.dumps(request)} if whole else {})
    facts = facts_of(attributes, trace_id="t", span_id="a", is_root=True, start_ns=1, end_ns=2, has_dropped=True)
    assert (trace_of(facts).input, len(facts.warnings)) == ("New?" if whole else "", 1)


def test_a_filtered_reply_is_an_error():
    assert trace_of(span("a", {"gen_ai.response.finish_reasons": ["content_filter"]})).error
    assert not trace_of(span("a", {"gen_ai.response.finish_reasons": ["stop"]})).error


@pytest.mark.parametrize("calls", [1, 2])
def test_two_instrumentations_count_a_call_once_though_it_has_no_id(calls):
    usages = [LLM | USED, {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}] * calls
    assert trace_of(*(span(f"a{n}", usage) for n, usage in enumerate(usages))).tokens == 110 * calls


@pytest.mark.parametrize(
    ("spans", "outcome"),
    [
        ([span("a", {}, error=""), span("ab", REPLY)], (True, None, None)),
        ([span("a", {}, error="Boom"), span("ab", {"gepa.passed": True})], (True, True, None)),
        ([span("a", {}, error="Boom"), span("ab", {"gepa.score": 1.0})], (True, None, 1)),
        ([span("ab", {}, error="Called by a gateway"), span("abc", REPLY)], (True, None, None)),
        ([span("ab", {}, error="Its caller recovered"), span("a", {})], (None, None, None)),
    ],
)
def test_the_outermost_error_is_the_traces_and_stands_beside_any_outcome(spans, outcome):
    trace = trace_of(*spans)
    assert (trace.error, trace.passed, trace.score) == outcome


KEYS = (
    "role user assistant tool type text content parts messages message data kwargs id lc tool_calls function name "
    "tool_call tool-result output value generations choices answer prompt"
)
WORDS = st.sampled_from(KEYS.split())
SHAPES = st.recursive(
    WORDS | st.none() | st.integers(0, 1),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=60)
@given(SHAPES)
def test_no_shape_of_message_rejects_its_trace(value):
    keys = ["gen_ai.input.messages", "gen_ai.output.messages", "input.value", "output.value", "ai.prompt", "metadata"]
    for key in [*keys, "ai.response.toolCalls", "gepa.input", "gepa.output", "gepa.error"]:
        for kind in (LLM, CHAIN):
            assert trace_of(span("a", kind | {key: json.dumps(value)})).session == "t"


@pytest.mark.parametrize(
    "cut",
    [
        {"input.value": '{"messages": [{"role": "user", "content": "Old?"}, {"ro'},
        {"gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", "content": "Old?"}]'},
    ],
)
def test_messages_that_were_cut_off_are_no_question(cut):
    facts = span("a", REPLY | cut)
    assert (trace_of(facts).input, len(facts.warnings)) == ("", 1)


@pytest.mark.parametrize(
    "ending",
    [
        {"gen_ai.completion.0.finish_reason": "content_filter"},
        {"output.value": '{"choices": [{"finish_reason": "content_filter: OTHER"}]}'},
    ],
)
def test_a_filtered_reply_is_an_error_however_the_span_says_so(ending):
    assert trace_of(span("a", LLM | ending)).error


QUESTION = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Where?"}]


@pytest.mark.parametrize(
    "own",
    [
        {"gepa.transcript": json.dumps([*QUESTION, {"role": "assistant", "content": "Here."}])},
        {"gepa.transcript": json.dumps({"model": "m", "messages": QUESTION}), "gepa.output": "Here."},
        {"gepa.input": json.dumps({"model": "m", "messages": QUESTION}), "gepa.output": "Here."},
    ],
)
def test_our_own_attributes_are_read_as_a_reports_fields_are(own):
    trace = trace_of(span("a", own))
    assert (trace.input, trace.output, trace.transcript[:2]) == ("Where?", "Here.", QUESTION)


def test_a_text_that_is_taken_from_our_own_transcript_gives_way_to_the_roots():
    inner = span("ab", {"gepa.transcript": json.dumps(QUESTION)})
    assert trace_of(span("a", CHAIN | {"input.value": "Asked."}), inner).input == "Asked."


@pytest.mark.parametrize(
    ("own", "error", "feedback"),
    [
        ({"gepa.error": True}, True, "It ended in an error."),
        ({"gepa.error": "Timed out"}, True, "It ended in an error. Timed out"),
        ({"gepa.output": '{"type": "error", "error": {"message": "Busy"}}'}, True, "It ended in an error. Busy"),
        ({"gepa.error": 503}, True, "It ended in an error. 503"),
        ({"gepa.error": False}, None, ""),
        ({"metadata.gepa.error": "False"}, None, ""),
    ],
)
def test_any_span_may_report_the_traces_error_and_its_message_is_kept_only_as_a_text(own, error, feedback):
    trace = trace_of(span("a", {}), span("ab", own))
    assert (trace.error, trace.feedback) == (error, feedback)


def test_our_own_tokens_and_latency_replace_the_measured_ones():
    trace = trace_of(span("a", LLM | USED | {"gepa.tokens": 7, "gepa.latency_ms": 2.5}))
    assert (trace.tokens, trace.latency_ms) == (7, 2.5)
