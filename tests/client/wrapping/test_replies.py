import asyncio
import json

import openai
import pytest

from evolution.core.traffic.context import tool_results
from tests.client.wrapping.model import RESPONSE, TOOL_CALL, asking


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
