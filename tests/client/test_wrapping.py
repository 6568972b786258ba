import asyncio
import copy
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import openai
import pytest
from gepa_web_client import calls, recorder
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evolution.core.dialects import MessageReader
from evolution.core.traffic.context import tool_results
from evolution.core.traffic.exchanges import with_messages_read
from evolution.core.traffic.traces import TraceReport
from tests.support.installation import serve_http

FORMAT = {"kinds": {"rules": "rules"}, "messages": [], "model": "m", "options": {}}
USAGE = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id": 7}'}}
TOOL_PIECES = [
    {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id"'}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": ": 7}"}}]},
]
RESPONSE = {
    "status": "completed",
    "usage": {"total_tokens": 7},
    "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}],
}


class Model(BaseHTTPRequestHandler):
    """Says Hello, unless the last message is "fail", "break" or "tool", or the request has a script."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = request["messages"][-1]["content"] if "messages" in request else ""
        script = request.get("script")
        self.send_response(500 if said == "fail" else 200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        if request.get("stream"):
            self.wfile.write(
                "".join(f"data: {json.dumps(each)}\n\n" for each in script or self.events(request, said)).encode()
            )
            return
        message = {"role": "assistant"} | ({"tool_calls": [TOOL_CALL]} if said == "tool" else {"content": "Hello"})
        reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": USAGE}
        self.wfile.write(json.dumps(script or (reply if "messages" in request else RESPONSE)).encode())

    def events(self, request, said):
        if "input" in request:
            yield {"type": "response.output_text.delta", "delta": "Hel"}
            yield {"type": "response.completed", "response": RESPONSE}
            return
        chunk = {"object": "chat.completion.chunk"}
        for delta in TOOL_PIECES if said == "tool" else [{"role": "assistant", "content": "Hel"}, {"content": "lo"}]:
            yield chunk | {"choices": [{"index": 0, "delta": delta}]}
            if said == "break":
                yield {"error": {"message": "Overloaded."}}
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        if "stream_options" in request:
            yield chunk | {"choices": [], "usage": USAGE}


@pytest.fixture(scope="module")
def model():
    with serve_http(Model) as url, openai.OpenAI(base_url=url, api_key="none", max_retries=0) as plain:
        yield plain


@pytest.fixture
def client(server, connect, monkeypatch):
    monkeypatch.setattr(recorder, "SWEEP_SECONDS", 0.005)
    server.deploy("v1", components={"rules": "Help {company}."})
    server.live["request"] = FORMAT
    return connect()


@pytest.fixture
def wrapped(client, model):
    return client.wrap(model.copy())


@pytest.fixture
def create(wrapped):
    return wrapped.chat.completions.create


@pytest.fixture
def traces(server, client):
    def traces(*names):
        assert client.flush()
        reports = (with_messages_read(TraceReport.model_validate(each), MessageReader()) for each in server.traces)
        return [tuple(getattr(report, name) for name in names) for report in reports]

    return traces


def asking(text, **options):
    return {
        "model": "m",
        "messages": [{"role": "system", "content": "Mine."}, {"role": "user", "content": text}],
    } | options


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


def test_a_stream_is_passed_on_unchanged_and_has_tokens_if_the_model_gave_them(model, create, traces):
    for options in ({}, {"stream_options": {"include_usage": True}}):
        stream = create(**asking("Hi", stream=True, **options))
        assert isinstance(stream, openai.Stream)
        assert list(stream) == list(model.chat.completions.create(**asking("Hi", stream=True, **options)))
    assert traces("output", "tokens", "tags") == [("Hello", None, None), ("Hello", 7, None)]


@pytest.mark.parametrize("how", ["break", "close", "drop", "helper"])
def test_an_abandoned_stream_is_neither_a_failure_nor_a_quick_answer(wrapped, create, traces, how):
    if how == "helper":
        with wrapped.chat.completions.stream(**asking("Hi")) as stream:
            next(stream)
    elif how == "break":
        stream = create(**asking("Hi", stream=True))
        for _ in stream:
            break
    else:
        stream = create(**asking("Hi", stream=True))
        next(stream)
        stream = stream.close() if how == "close" else None
    assert traces("output", "passed", "latency_ms", "tags") == [("Hel", None, None, ["abandoned"])]


def test_a_stream_that_fails_midway_is_a_failure(create, traces):
    with pytest.raises(openai.APIError, match="Overloaded"):
        list(create(**asking("break", stream=True)))
    assert traces("output", "error") == [("Hel", "openai.APIError: Overloaded.")]


def test_a_stream_may_outlive_its_block_and_a_flush(client, create, traces):
    with client.variant("a") as variant:
        stream = create(**variant.request("Hi"), stream=True)
    next(stream)
    assert traces() == []
    list(stream)
    assert traces("session", "output") == [("a", "Hello")]


def test_tasks_keep_their_sessions_apart_through_streams_failures_and_cancellation(client, model, traces):
    async def answer(wrapped, text):
        with await client.avariant(text) as variant:
            variant.component("rules", "")
            await asyncio.sleep(0)
            if text == "plain":
                await wrapped.chat.completions.create(**asking(text))
                return
            async with await wrapped.chat.completions.create(**asking(text, stream=True)) as stream:
                async for _ in stream:
                    if text == "cancelled":
                        asyncio.current_task().cancel()
                        await asyncio.sleep(0)

    async def agent():
        async with client.wrap(openai.AsyncOpenAI(base_url=model.base_url, api_key="none")) as wrapped:
            tasks = [answer(wrapped, text) for text in ("plain", "streamed", "break", "cancelled")]
            await asyncio.gather(*tasks, return_exceptions=True)
            async with wrapped.chat.completions.stream(**client.variant("helper").request("helper")) as stream:
                await stream.get_final_completion()

    asyncio.run(agent())
    assert sorted(traces("session", "input", "output", "error", "tags")) == [
        ("break", "break", "Hel", "openai.APIError: Overloaded.", None),
        ("cancelled", "cancelled", "Hel", None, ["abandoned"]),
        ("helper", "helper", "Hello", None, None),
        ("plain", "plain", "Hello", None, None),
        ("streamed", "streamed", "Hello", None, None),
    ]


def test_each_way_of_calling_is_reported_once_however_often_the_client_is_wrapped(client, model, traces):
    plain = model.copy()
    assert plain.chat.completions.with_raw_response
    wrapped = client.wrap(client.wrap(plain))
    completions = wrapped.chat.completions
    completions.parse(**asking("Hi"))
    completions.create(model="m", messages=iter(asking("Hi")["messages"]))
    completions.with_raw_response.create(**asking("Hi")).parse()
    list(completions.with_raw_response.create(**asking("Hi", stream=True)).parse())
    client.wrap(wrapped.with_options(timeout=9)).chat.completions.create(**asking("Hi"))
    wrapped.with_options(timeout=9).responses.create(model="m", instructions="Mine.", input="Hi")
    wrapped.responses.parse(model="m", input=[{"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}])
    list(wrapped.responses.create(model="m", input="Hi", stream=True))
    model.chat.completions.create(**asking("Not wrapped"))
    assert traces("input", "output") == [("Hi", "Hello")] * 8


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "read",
    [
        lambda response: list(response.parse()),
        lambda response: response.text(),
        lambda response: list(response.iter_lines()),
        lambda response: list(response.iter_bytes(7)),
    ],
)
def test_a_streaming_response_is_reported_however_it_is_read(wrapped, model, traces, read, stream):
    def ask(through):
        chat = asking("Hi", stream=stream, stream_options={"include_usage": True})
        with through.chat.completions.with_streaming_response.create(**chat) as response:
            first = read(response)
        with through.with_streaming_response.responses.create(model="m", input="Hi", stream=stream) as response:
            return first, read(response)

    assert ask(wrapped) == ask(model)
    assert traces("input", "output", "tokens", "error", "tags") == [("Hi", "Hello", 7, None, None)] * 2


def test_a_streaming_response_that_fails_or_is_left_says_so(client, wrapped, model, traces):
    create = wrapped.chat.completions.with_streaming_response.create
    with pytest.raises(openai.InternalServerError), create(**asking("fail")):
        pass
    with create(**asking("break", stream=True)) as response:
        list(response.iter_lines())
    with create(**asking("left")):
        pass

    async def agent():
        async with client.wrap(openai.AsyncOpenAI(base_url=model.base_url, api_key="none")) as other:
            async with other.chat.completions.with_streaming_response.create(**asking("tool", stream=True)) as response:
                assert [chunk async for chunk in await response.parse()]
            await other.chat.completions.with_raw_response.create(**asking("raw"))

    asyncio.run(agent())
    found = {each[0]: each[1:] for each in traces("input", "output", "error", "tags")}
    assert "InternalServerError" in found.pop("fail")[1]
    assert json.loads(found.pop("tool")[0])["tool_calls"] == [TOOL_CALL]
    assert found == {
        "break": ("Hel", "Overloaded.", None),
        "left": ("", None, ["abandoned"]),
        "raw": ("Hello", None, None),
    }


def piece(arguments, name=None, **place):
    return {
        "choices": [
            {"index": 0, "delta": {"tool_calls": [place | {"function": {"name": name, "arguments": arguments}}]}}
        ]
    }


@pytest.mark.parametrize(
    "script",
    [
        [piece("{", "a", index=0, id="1"), piece("}", index=0), piece("{", "b", index=0, id="2"), piece("}", index=0)],
        [piece("{", "a", index=0, id="1"), piece("{", "b", index=1, id="2"), piece("}", index=0), piece("}", index=1)],
        [piece("{", "a", id="1"), piece("}"), piece("{}", "b", id="2")],
        [piece("{", "a", index=0), piece("}", "a", index=0), piece("{}", "b", index=0, id="")],
    ],
)
def test_streamed_calls_stay_apart_however_they_are_numbered(create, traces, script):
    list(create(**asking("Hi", stream=True, extra_body={"script": script})))
    made = json.loads(traces("output")[0][0])["tool_calls"]
    assert [call["function"] for call in made] == [{"name": name, "arguments": "{}"} for name in "ab"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ({"finish_reason": "content_filter"}, "content_filter"),
        ({"finish_reason": "content_filter: PROHIBITED_CONTENT"}, "PROHIBITED_CONTENT"),
        ({"finish_reason": "refusal"}, "refusal"),
        ({"finish_reason": "error", "error": {"message": "Down."}}, "Down."),
    ],
)
def test_a_failure_inside_a_200_is_an_error(create, traces, stream, ending, cause):
    reply = {
        "choices": [{"index": 0, "delta" if stream else "message": {"role": "assistant", "content": "He"}} | ending]
    }
    list(create(**asking("Hi", stream=stream, extra_body={"script": [reply] if stream else reply})))
    [(output, error)] = traces("output", "error")
    assert (output, cause in error) == ("He", True)


def respond(wrapped, *output, id="r", reply=None, **request):
    script = {"id": id, "status": "completed", "output": output} | (reply or {})
    wrapped.responses.create(model="m", extra_body={"script": script}, **request)


def test_a_response_that_refuses_calls_a_custom_tool_or_is_filtered_says_so(wrapped, traces):
    respond(
        wrapped, {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}, input="a"
    )
    respond(wrapped, {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "select 1"}, input="b")
    respond(wrapped, reply={"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, input="c")
    refused, called, filtered = sorted(traces("input", "output", "error"))
    assert json.loads(called[1])["tool_calls"][0]["function"] == {"name": "sql", "arguments": "select 1"}
    assert (refused, "content_filter" in filtered[2]) == (("a", "No.", None), True)


@pytest.mark.parametrize("link", [{"previous_response_id": "first"}, {"conversation": "talk"}])
def test_a_loop_that_the_provider_remembers_keeps_its_question(client, wrapped, traces, link):
    call = {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}
    with client.variant("a"):
        respond(wrapped, call, id="first", input="Where?", **(link if "conversation" in link else {}))
        respond(
            wrapped,
            *RESPONSE["output"],
            input=[{"type": "function_call_output", "call_id": "c", "output": "late"}],
            **link,
        )
    respond(wrapped, input="And now?", previous_response_id="of another process")
    first, second = traces("input", "output", "tags", "transcript")
    assert (first[:3], tool_results(first[3]), second[2]) == (
        ("Where?", "Hello", None),
        {"find": "late"},
        ["no-history"],
    )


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
