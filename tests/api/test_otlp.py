import gzip
import json
import re
import time
from contextlib import closing
from importlib import import_module
from itertools import permutations

import openai
import pytest
from django.apps import apps
from django.db import transaction
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evolution.models import Trace
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.search.replay import example_of
from evolution.workflows.people.tokens import issue_token
from evolution.workflows.traffic.erasure import erase_session
from evolution.workflows.traffic.scores import record_scores
from tests.agents.fakes import Server, completion
from tests.support.scenarios import approve, propose
from tests.support.traffic import figures, guard, report, score, sessions

TRACE = "5b8efff798038103d269b633813fc60c"
START = 1_700_000_000 * 10**9


def said(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def span(number, attributes, *, seconds=(0, 1), trace=TRACE):
    kinds = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{1:016x}" if number > 1 else "",
        "kind": 1,
        "startTimeUnixNano": str(START + seconds[0] * 10**9),
        "endTimeUnixNano": str(START + seconds[1] * 10**9),
        "attributes": [{"key": key, "value": {kinds[type(value)]: value}} for key, value in attributes.items()],
    }


def chat(number, asked, answered, **options):
    texts = {"gen_ai.input.messages": said("user", asked), "gen_ai.output.messages": said("assistant", answered)}
    usage = {"gen_ai.usage.input_tokens": 8, "gen_ai.usage.output_tokens": 2}
    return span(number, {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"} | texts | usage, **options)


ROOT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 20, "session.id": "order-7"}
SPANS = [
    span(1, ROOT | {"gepa.variant": "mine", "gepa.passed": True}, seconds=(0, 9)),
    chat(2, "Where is it?", "Let me look.", seconds=(1, 2)),
    chat(3, "It is in Leeds.", "In Leeds.", seconds=(5, 6)),
    span(4, {"openinference.span.kind": "TOOL", "input.value": "log", "output.value": "logged"}, seconds=(7, 8)),
]


@pytest.fixture
def send(scenario, agent, client):
    usual = {"Authorization": f"Bearer {issue_token(user=agent, name='otlp')}", "X-Gepa-Scenario": "quiz"}

    def send(*spans, body=None, kind="application/json", **headers):
        request = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
        return client.post("/v1/traces", body or json.dumps(request), kind, headers=usual | headers)

    return send


def test_spans_give_the_same_trace_in_any_order_and_however_often(send, scenario):
    for order in permutations(SPANS):
        with transaction.atomic():
            for each in (*order, order[0]):
                assert send(each).status_code == 200
            trace, [totals] = Trace.objects.get(), scenario.totals.all()
            assert (trace.input, trace.output, trace.tokens, trace.latency_ms) == (
                "Where is it?",
                "In Leeds.",
                20,
                9000,
            )
            assert (scenario.sessions.get().key, trace.trace_id, trace.passed) == ("order-7", TRACE, True)
            assert (totals.variant, totals.model, totals.sessions, totals.iterations) == ("mine", "small", 1, 1)
            transaction.set_rollback(True)


def test_the_genai_instrumentation_of_openai_gives_a_whole_trace(send, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where is it?"}]
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    try:
        with closing(Server(completion("In Leeds.", usage={"prompt_tokens": 8, "completion_tokens": 2}))) as model:
            openai.OpenAI(base_url=model.url, api_key="none").chat.completions.create(model="small", messages=messages)
    finally:
        OpenAIInstrumentor().uninstrument()
    send(body=encode_spans(exporter.get_finished_spans()).SerializeToString(), kind="application/x-protobuf")
    assert Trace.objects.values_list("input", "output", "model", "tokens").get() == (
        "Where is it?",
        "In Leeds.",
        "small",
        10,
    )


def test_a_trace_with_no_session_is_its_own_and_a_sessions_traces_are_numbered(send, scenario):
    send(chat(1, "Hello", "Hi"), *(span(1, {"gen_ai.conversation.id": "talk"}, trace=digit * 32) for digit in "12"))
    assert dict(scenario.sessions.values_list("key", "iterations")) == {TRACE: 1, "talk": 2}


def test_a_late_span_keeps_a_late_score_and_an_erasure(send, scenario, admin):
    send(SPANS[1])
    record_scores(actor=admin, scenario=scenario, reports=[{"trace_id": TRACE, "passed": False}])
    erase_session(actor=admin, session=scenario.sessions.get(), reason="Asked to.")
    send(SPANS[0])
    send(SPANS[2])
    assert list(Trace.objects.values_list("passed", "input", "output")) == [(False, "", "")]


def test_a_long_trace_takes_its_passages_along_when_a_late_span_names_its_session(send, scenario):
    asked = "Where is my parcel, which was due last week?\n" * 100
    for number, session in enumerate(("first", "first", "second")):
        send(
            chat(2, "Hello", "Hi", trace=f"{number + 1:032x}"),
            span(1, {"session.id": session}, trace=f"{number + 1:032x}"),
        )
    send(chat(2, asked, "In Leeds."), span(3, {"session.id": "first"}))
    assert scenario.sessions.get(key="first").passages.exists()
    send(span(1, {"gepa.session": "second"}))
    assert Trace.objects.get(trace_id=TRACE, session__key="second").input == asked
    assert not scenario.sessions.get(key="first").passages.exists()


def test_tokens_that_the_first_release_summed_still_count_after_a_late_span(send):
    send(span(1, {}))
    Trace.objects.update(spans=Trace.objects.get().spans | {"tokens": 7})
    import_module("evolution.migrations.0033_span_usage").to_one_form(apps, None)
    send(SPANS[1])
    assert Trace.objects.get().tokens == 17


def test_texts_are_redacted_before_anything_is_stored(send, apply):
    apply(traces={"redact": "email"})
    send(chat(1, "I am a@example.org", "Noted."))
    assert ("[email]" in Trace.objects.get().input, "example.org" in str(Trace.objects.values())) == (True, False)


def test_a_bad_span_is_rejected_alone(send):
    answer = send(SPANS[0], span(1, {"gepa.score": "high"}, trace="1" * 32), span(1, {}, trace="")).json()
    assert (answer["partialSuccess"]["rejectedSpans"], Trace.objects.count()) == ("2", 1)
    assert answer["partialSuccess"]["errorMessage"].startswith("score: ")


def test_a_span_from_the_future_is_kept_with_the_warning_that_a_report_gets(send, scenario):
    answer = send(span(1, {}, seconds=(10**9, 10**9 + 1))).json()
    [warning] = report(scenario, {"session": "a", "at": "2100-01-01T00:00:00Z"}).warnings
    assert (answer, Trace.objects.count()) == ({"partialSuccess": {"errorMessage": warning}}, 2)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"Authorization": "Bearer wrong"}, 401),
        ({"X-Gepa-Scenario": "none"}, 404),
        ({"X-Gepa-Scenario": ""}, 400),
        ({"kind": "text/plain"}, 415),
        ({"body": "[1]"}, 400),
        ({"body": b"\xff\xff", "kind": "application/x-protobuf"}, 400),
        ({"Content-Encoding": "gzip"}, 400),
        ({"body": gzip.compress(bytes(65 * 2**20), 1), "Content-Encoding": "gzip"}, 413),
    ],
)
def test_refusals_have_the_protocols_statuses(send, options, status):
    assert (send(SPANS[0], **options).status_code, Trace.objects.count()) == (status, 0)


def failed(span, **more):
    return span | {"status": {"code": 2, "message": "Timed out for a@example.org"}} | more


@pytest.mark.parametrize(
    ("sent", "passed"),
    [(failed(span(1, {})), False), (failed(span(2, {}), flags=0x300), False), (failed(span(2, {}), flags=0x100), None)],
)
def test_only_the_error_of_an_agents_outermost_span_is_a_failure(send, apply, sent, passed):
    apply(traces={"redact": "email"})
    send(sent)
    feedback = "" if passed is None else "It ended in an error. Timed out for [email]"
    assert Trace.objects.values_list("passed", "feedback").get() == (passed, feedback)


@pytest.mark.parametrize("passed", [True, False])
def test_a_reported_outcome_replaces_an_error_once_and_for_good(send, scenario, passed):
    send(failed(span(1, {})))
    assert score(scenario, {"trace_id": TRACE, "passed": passed, "feedback": "Seen."}).accepted == 1
    assert score(scenario, {"trace_id": TRACE, "passed": not passed}).rejected
    send(SPANS[1])
    assert Trace.objects.values_list("passed", "feedback").get() == (passed, "Seen.")
    assert figures(scenario, variant=Trace.objects.get().variant)["error_rate"] == 1


def test_a_late_error_replaces_the_judges_outcome(send, scenario):
    send(SPANS[1])
    score(scenario, {"trace_id": TRACE, "passed": True})
    judgement = scenario.judgements.create(trace=Trace.objects.get(), is_its_outcome=True)
    send(failed(span(1, {})))
    judgement.refresh_from_db()
    assert (Trace.objects.get().passed, judgement.is_its_outcome) == (False, False)


def test_the_guard_rolls_back_a_canary_that_crashes(send, scenario, reviewer):
    proposal = propose(scenario)
    approve(proposal, reviewer, traffic=50)
    now = {"seconds": (int(time.time()) + 1 - START // 10**9,) * 2}
    arms = [
        [span(1, {"gepa.variant": "baseline-v0"}, trace=f"a{n:031x}", **now) for n in range(60)],
        [failed(span(1, {"gepa.variant": proposal.variant.name}, trace=f"b{n:031x}", **now)) for n in range(60)],
    ]
    send(*arms[0], *arms[1])
    guard(scenario)
    assert (current_deployment(scenario).number, current_deployment(scenario).variant.name) == (3, "baseline-v0")


def test_the_traffic_page_says_what_the_latest_traces_lack(send, scenario, viewer, pages):
    def notices():
        page = pages(viewer).get("/scenarios/quiz/traffic/").text
        return re.findall(r"<strong>(No [\w ]+)</strong> in (\d+) of the latest (\d+)", page), "too low" in page

    assert notices() == ([], False)
    send(span(1, {}, trace="1" * 32), span(1, {}, trace="2" * 32), failed(chat(1, "Hello", ""), traceId="3" * 32))
    lacking = [("No input or no output", "2", "3"), ("No outcome", "2", "3"), ("No variant", "3", "3")]
    assert notices() == (lacking, False)
    send(span(1, {}, trace="4" * 32), span(1, {"gepa.passed": True}, trace="5" * 32))
    assert notices()[1]
    report(scenario, *sessions(200, input="Hello", output="Hi"))
    assert notices() == ([], False)
    scenario.sessions.update(is_trimmed=True)
    Trace.objects.update(input="")
    assert notices() == ([], False)


@pytest.mark.parametrize(
    ("earlier", "asked", "replayed"),
    [
        (["Shot?", "Shot.", "K-1?", "Late."], "And K-2?", ["K-1?", "Late.", "And K-2?"]),
        (["K-1?", "Late."], "Notes: none. Question: And K-2?", ["K-1?", "Late.", "And K-2?"]),
        (["Shot?", "Shot."], "And K-2?", ["And K-2?"]),
        (["Plan it.", "Planned."], "Observation: lost", ["And K-2?"]),
    ],
)
def test_a_later_turn_is_replayed_with_its_history_but_not_the_variants_examples(apply, send, earlier, asked, replayed):
    components = {"rules": "Help.", "shots": '{"input": "Shot?", "output": "Shot."}'}
    proposal = apply(components=components, kinds={"shots": "examples"}).proposal
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate([*earlier, asked])]
    messages = json.dumps([{"role": "system", "content": "Help."}, *turns])
    root = ROOT | {"gepa.variant": proposal.variant.name, "input.value": "And K-2?"}
    send(span(1, root), span(2, {"gen_ai.operation.name": "chat", "gen_ai.input.messages": messages}))
    text = example_of(Trace.objects.get(), proposal.scenario.settings).input
    assert ([each["content"] for each in json.loads(text)] if text[0] == "[" else [text]) == replayed
