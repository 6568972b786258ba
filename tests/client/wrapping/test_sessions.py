import copy
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest
from gepa_web_client import calls, recorder
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evolution.core.traffic.context import tool_results
from tests.client.wrapping.model import TOOL_CALL, asking


def test_one_line_reports_each_call_with_no_variant_named(server, create, eventually, traces):
    assert create(**asking("Hi")).choices[0].message.content == "Hello"
    create(**asking("Hi"))
    eventually(lambda: len(server.traces) == 2)
    assert traces("input", "output", "tokens", "model", "variant", "passed") == [("Hi", "Hello", 7, "m", "", None)] * 2
    assert server.traces[0]["latency_ms"] > 0
    assert server.traces[0]["session"] != server.traces[1]["session"]


def test_a_request_names_its_own_session_whichever_variant_was_fetched_last(client, create, traces):
    requests = [client.variant(name).request(f"From {name}", company="Acme") for name in "abcd"]
    with client.variant("other"), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda request: create(**request), requests))
    assert sorted(traces("session", "input", "variables", "variant", "deployment")) == [
        (name, f"From {name}", {"company": "Acme"}, "v1", 2) for name in "abcd"
    ]


def test_a_request_stays_plain_data(client, wrapped):
    request = client.variant().request("Hi")
    assert pickle.loads(pickle.dumps(request)) == copy.deepcopy(request) == json.loads(json.dumps(request))


def test_a_call_is_not_credited_to_a_variant_that_it_did_not_use(client, create, traces):
    request = client.variant("edited").request("Hi")
    request["messages"][0]["content"] = "My own prompt."
    create(**request)
    with client.variant("unread"):
        create(**asking("Hi"))
    with client.variant("read") as variant:
        create(**asking("Hi", temperature=variant.parameter("temperature", 0.2)))
    create(**asking("After the block"))
    assert sorted(traces("variant", "deployment"), key=str) == [("(untagged)", None)] * 3 + [("v1", 2)]


def test_a_report_joins_its_call_and_its_own_fields_win(client, create, traces):
    variant = client.variant("a")
    for iteration in (1, 2):
        create(**variant.request("Hi"))
        variant.report(iteration=iteration, passed=iteration == 2, output="Tidied")
    assert traces("iteration", "passed", "output", "tokens") == [(1, False, "Tidied", 7), (2, True, "Tidied", 7)]


def test_a_call_that_the_agent_reports_itself_is_not_sent_again(client, create, traces, caplog):
    variant = client.variant("a")
    create(**asking(variant.component("rules", "")))
    variant.report(passed=True)
    assert traces("session", "passed") == [("a", True)]
    assert "inside `with variant:`" in caplog.text


def test_a_report_after_the_trace_has_gone_amends_and_scores_it(server, client, create, traces):
    with client.variant("a") as variant:
        create(**variant.request("Hi"))
    variant.report(passed=True, cost=0.1, expected="Hello")
    [(trace_id,)] = traces("trace_id")
    [amendment] = server.amendments
    assert [amendment[name] for name in ("trace_id", "cost", "expected")] == [trace_id, 0.1, "Hello"]
    assert server.scores == [{"session": "a", "trace_id": trace_id, "passed": True}]


def test_a_score_does_not_overtake_a_call_that_is_held(server, client, create):
    variant = client.variant("a")
    create(**variant.request("Hi"))
    client.score("a", passed=False)
    assert client.flush()
    assert [route for route, *_ in server.requests if route != "variant"] == ["traces", "scores"]


def test_a_held_call_is_sent_once_its_variant_is_dropped_or_quiet(server, client, create, eventually, monkeypatch):
    kept = client.variant("kept")
    create(**kept.request("Hi"))
    create(**client.variant("dropped").request("Hi"))
    eventually(lambda: server.traces)
    assert [trace["session"] for trace in server.traces] == ["dropped"]
    monkeypatch.setattr(recorder, "HOLD_SECONDS", 0)
    eventually(lambda: len(server.traces) == 2)


def test_a_tool_loop_is_one_trace_and_the_next_turn_another(server, client, create, traces):
    variant = client.variant("a")
    messages = variant.request("tool")["messages"]
    asked = create(model="m", messages=messages).choices[0].message
    messages = [*messages, asked, {"role": "tool", "tool_call_id": "c1", "content": "Found."}]
    create(model="m", messages=messages)
    create(model="m", messages=[*messages, {"role": "user", "content": "Thanks"}])
    assert traces("session", "output", "tokens") == [("a", "Hello", 14), ("a", "Hello", 7)]
    (asked, transcript), (history, _) = traces("input", "transcript")
    assert (asked, tool_results(transcript)) == ("tool", {"find": "Found."})
    assert [turn["role"] for turn in json.loads(history)] == ["user", "assistant", "tool", "user"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_is_the_output(server, create, traces, stream):
    list(create(**asking("tool", stream=stream)))
    assert json.loads(traces("output")[0][0]) == {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]}


def test_a_failure_is_raised_and_reported_unless_a_retry_mends_it(client, create, traces):
    for name, texts in {"failed": [], "retried": ["Hi"]}.items():
        with client.variant(name) as variant:
            with pytest.raises(openai.InternalServerError):
                create(**variant.request("fail"))
            for text in texts:
                create(**variant.request(text))
    with pytest.raises(json.JSONDecodeError), client.variant("crashed") as variant:
        json.loads(create(**variant.request("Hi")).choices[0].message.content)
    assert [(passed, error and error.split(":")[0]) for passed, error in traces("passed", "error")] == [
        (None, "openai.InternalServerError"),
        (None, None),
        (None, "json.decoder.JSONDecodeError"),
    ]


def test_a_crash_before_any_call_is_reported_once(client, traces):
    with pytest.raises(KeyError), client.variant("unfilled"):
        raise KeyError("company")
    with suppress(KeyError), client.variant("reported") as variant:
        variant.report(error=TimeoutError())
        raise KeyError("company")
    assert traces("session", "error") == [("unfilled", "KeyError: 'company'"), ("reported", "TimeoutError")]


def test_instrumentation_that_comes_after_wrap_still_sees_each_call(create, traces):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    try:
        create(**asking("Hi"))
    finally:
        OpenAIInstrumentor().uninstrument()
    create(**asking("Hi"))
    assert (len(exporter.get_finished_spans()), traces("output")) == (1, [("Hello",)] * 2)


def test_no_fault_in_reporting_reaches_the_agent(server, create, monkeypatch, caplog):
    server.answering.clear()
    monkeypatch.setattr(calls.Call, "_take_usage", lambda *_: 1 / 0)
    assert create(**asking("Hi")).choices[0].message.content == "Hello"
    assert len(list(create(**asking("Hi", stream=True)))) == 3
    assert "cannot be reported in full (ZeroDivisionError" in caplog.text


def test_a_call_that_is_held_at_exit_is_sent(server, client):
    script = """
from types import SimpleNamespace as Fake
from gepa_web_client import Client
client = Client("tickets", wait=20)
openai = client.wrap(Fake(chat=Fake(completions=Fake(create=lambda **_: Fake(choices=[])))))
variant = client.variant("a")
openai.chat.completions.create(**variant.request("Hi", company="Acme"))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [(trace["session"], trace["error"]) for trace in server.traces] == [("a", "The reply has no choices.")]
