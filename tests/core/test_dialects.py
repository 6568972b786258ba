import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evolution.core.dialects import MessageReader
from evolution.core.traffic.exchanges import with_messages_read
from evolution.core.traffic.traces import TraceReport

PNG, PDF = "data:image/png;base64,AAAA", "data:application/pdf;base64,AAAA"
ORDERS = [("c1", {"id": 1}, "late"), ("c2", {"id": 2}, "lost")]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content} | more


def text(words):
    return {"type": "text", "text": words}


def each_order(make):
    return [make(*order) for order in ORDERS]


def chat_call(id, arguments, _result):
    return {"id": id, "type": "function", "function": {"name": "find", "arguments": json.dumps(arguments)}}


CHAT = [
    user("Where?"),
    assistant("Looking.", tool_calls=each_order(chat_call)),
    *each_order(lambda id, _, result: {"role": "tool", "tool_call_id": id, "content": result}),
    assistant("Late."),
]
DIALECTS = {
    "anthropic": [
        user([text("Where?") | {"citations": None}]),
        assistant(
            [
                {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                text("Looking."),
                *each_order(lambda id, args, _: {"type": "tool_use", "id": id, "name": "find", "input": args}),
            ]
        ),
        user(each_order(lambda id, _, result: {"type": "tool_result", "tool_use_id": id, "content": [text(result)]})),
        assistant([{"type": "redacted_thinking", "data": "x"}, text("La"), text("te.")]),
    ],
    "responses": [
        user([{"type": "input_text", "text": "Where?"}]),
        {"type": "reasoning", "id": "r", "summary": []},
        assistant([{"type": "output_text", "text": "Looking.", "annotations": []}], type="message"),
        *each_order(
            lambda id, args, _: {
                "type": "function_call",
                "id": "fc",
                "call_id": id,
                "name": "find",
                "arguments": json.dumps(args),
            }
        ),
        *each_order(lambda id, _, result: {"type": "function_call_output", "call_id": id, "output": result}),
        assistant("Late.", type="message"),
    ],
    "gemini": [
        {"parts": [{"text": "Where?"}]},
        {
            "role": "model",
            "parts": [
                {"text": "Hm.", "thought": True},
                {"text": "Looking.", "function_call": None},
                *each_order(lambda id, args, _: {"functionCall": {"id": id, "name": "find", "args": args}}),
            ],
        },
        {
            "role": "user",
            "parts": each_order(lambda _, __, result: {"functionResponse": {"name": "find", "response": result}}),
        },
        {"role": "model", "parts": [{"text": "Late."}]},
    ],
    "bedrock": [
        user([{"text": "Where?"}]),
        assistant(
            [
                {"text": "Looking."},
                *each_order(lambda id, args, _: {"toolUse": {"toolUseId": id, "name": "find", "input": args}}),
            ]
        ),
        user(each_order(lambda id, _, result: {"toolResult": {"toolUseId": id, "content": [{"text": result}]}})),
        assistant([{"text": "Late."}]),
    ],
    "vercel": [
        user("Where?"),
        assistant(
            [
                text("Looking."),
                *each_order(
                    lambda id, args, _: {"type": "tool-call", "toolCallId": id, "toolName": "find", "input": args}
                ),
            ]
        ),
        {
            "role": "tool",
            "content": each_order(
                lambda id, _, result: {
                    "type": "tool-result",
                    "toolCallId": id,
                    "output": {"type": "text", "value": result},
                }
            ),
        },
        assistant("Late."),
    ],
    "vercel_ui": [
        {"id": "1", "role": "user", "parts": [text("Where?")]},
        {
            "role": "assistant",
            "parts": [
                {"type": "step-start"},
                text("Looking."),
                *each_order(
                    lambda id, args, result: {"type": "tool-find", "toolCallId": id, "input": args, "output": result}
                ),
                {"type": "step-start"},
                text("Late."),
            ],
        },
    ],
    "langchain": [
        {"lc": 1, "type": "constructor", "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Where?"}},
        {
            "type": "ai",
            "content": "Looking.",
            "tool_calls": each_order(lambda id, args, _: {"id": id, "name": "find", "args": args}),
        },
        *each_order(lambda id, _, result: {"type": "tool", "data": {"content": result, "tool_call_id": id, "id": "m"}}),
        ["ai", "Late."],
    ],
    "split_calls": [
        CHAT[0],
        *(
            assistant(words, tool_calls=[call])
            for words, call in zip(["Looking.", None], CHAT[1]["tool_calls"], strict=True)
        ),
        *CHAT[2:],
    ],
}


def read(**fields):
    return with_messages_read(TraceReport(session="s", **fields), MessageReader())


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_gives_the_same_chat(dialect):
    reader = MessageReader()
    messages = reader.conversation(DIALECTS[dialect])
    assert [{name: value for name, value in each.items() if name != "name"} for each in messages] == CHAT
    assert reader.warnings == []


def test_a_chat_is_left_as_it_is():
    chat = [
        {"role": "developer", "content": [text("Be brief.")], "name": "me"},
        *CHAT,
        assistant("More.", refusal=None),
    ]
    assert json.dumps(MessageReader().conversation(chat)) == json.dumps(chat)


def test_calls_with_no_id_are_tied_to_their_results():
    parts = [
        [{kind: {"name": name}} for name in names]
        for kind, names in (("functionCall", "ab"), ("functionResponse", "ba"))
    ]
    asked, *results = MessageReader().conversation(
        [{"role": "model", "parts": parts[0]}, {"role": "user", "parts": parts[1]}]
    )
    assert (
        [call["id"] for call in asked["tool_calls"]]
        == [each["tool_call_id"] for each in results[::-1]]
        == ["call_1", "call_2"]
    )


IMAGE = {"type": "image_url", "image_url": {"url": PNG}}
FILE = {"type": "file", "file": {"filename": "document.pdf", "file_data": PDF}}


@pytest.mark.parametrize(
    ("part", "wanted"),
    [
        ({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}, IMAGE),
        ({"type": "input_image", "image_url": PNG, "detail": "auto"}, IMAGE),
        ({"type": "image_url", "image_url": PNG}, IMAGE),
        ({"inlineData": {"mimeType": "image/png", "data": "AAAA"}}, IMAGE),
        ({"image": {"format": "png", "source": {"bytes": "AAAA"}}}, IMAGE),
        ({"type": "image", "image": "AAAA"}, IMAGE),
        ({"type": "file", "mediaType": "image/png", "url": PNG}, IMAGE),
        ({"type": "image", "base64": "AAAA", "mime_type": "image/png"}, IMAGE),
        ({"type": "blob", "modality": "image", "mime_type": "image/png", "content": "AAAA"}, IMAGE),
        ({"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}, FILE),
        ({"type": "input_file", "file_data": PDF}, FILE),
    ],
)
def test_an_attachment_becomes_a_chat_part(part, wanted):
    assert MessageReader().conversation([user([text("See."), part])]) == [user([text("See."), wanted])]


def test_a_document_of_text_is_text():
    document = {"type": "document", "title": "Terms", "source": {"type": "text", "data": "No refunds."}}
    assert MessageReader().conversation([user([document, text("May I?")])]) == [user("Terms\nNo refunds.\nMay I?")]


def test_what_has_no_chat_form_is_left_out_and_named():
    reader = MessageReader()
    stored = {"type": "image", "source": {"type": "file", "file_id": "f"}}
    messages = [user([text("Hi"), stored, {"executableCode": {}}]), {"type": "web_search_call", "id": "w"}]
    messages.append(assistant([{"type": "tool-approval-request", "toolCallId": "c"}]))
    assert reader.conversation(messages) == [user("Hi")]
    assert reader.unread == {"image", "executableCode", "web_search_call", "tool-approval-request"}


def test_a_text_beside_a_tools_result_answers_the_waiting_call():
    result = {"type": "tool-result", "toolCallId": "c1", "output": "late"}
    messages = MessageReader().conversation([CHAT[1], {"role": "tool", "content": [result, text("lost")]}])
    assert messages[1:] == CHAT[2:4]


@pytest.mark.parametrize(
    "data",
    [
        [{"role": "admin", "name": "Jo"}],
        [{"type": "shirt", "text": "Red"}],
        {"role": "admin", "content": "X"},
        {"messages": [user("Hi")], "shop": "Acme"},
        {"input": "Hi"},
        {"output": ["a"], "error": "none"},
        {"parts": [{"name": "bolt"}]},
    ],
)
def test_data_that_only_looks_like_messages_is_kept(data):
    assert read(input=data, output=data) == TraceReport(session="s", input=data, output=data)


@pytest.mark.parametrize(
    "body",
    [
        {"model": "m", "messages": [{"role": "system", "content": "Rules."}, user("Where?")], "temperature": 0},
        {"system": [text("Rules.") | {"citations": None}], "messages": [user("Where?")], "max_tokens": 9},
        {"model": "m", "instructions": "Rules.", "input": "Where?"},
        {
            "systemInstruction": {"parts": [{"text": "Rules."}]},
            "contents": [{"role": "user", "parts": [{"text": "Where?"}]}],
        },
    ],
)
def test_a_request_gives_its_question_and_keeps_its_prompt_in_the_transcript(body):
    report = read(input=body)
    assert (report.input, report.transcript) == ("Where?", [{"role": "system", "content": "Rules."}, user("Where?")])


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": assistant("No."), "finish_reason": "stop"}]},
        assistant(None, refusal="No."),
        assistant([text("No.")], type="message", stop_reason="end_turn"),
        [{"type": "thinking", "thinking": "Hm."}, text("No.")],
        {
            "object": "response",
            "error": None,
            "output": [assistant([{"type": "refusal", "refusal": "No."}], type="message")],
        },
        [{"type": "reasoning", "summary": []}, assistant([{"type": "output_text", "text": "No."}], type="message")],
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "No."}]}, "finishReason": "STOP"}]},
        {"generations": [[{"text": "No.", "message": {"type": "ai", "content": "No."}}]]},
        {"object": "text_completion", "choices": [{"text": "No.", "finish_reason": "stop"}]},
        {"choices": [{"message": assistant(None, audio={"id": "a", "data": "AAAA", "transcript": "No."})}]},
        assistant([{"type": "text", "text": {"value": "No.", "annotations": []}}]),
        {"role": "assistant", "blocks": [{"block_type": "text", "text": "No."}]},
    ],
)
def test_a_reply_gives_its_text(reply):
    assert (read(output=reply).output, read(output=reply).error) == ("No.", None)


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": assistant(None), "finish_reason": "content_filter"}]},
        {"choices": [], "error": {"message": "Overloaded."}},
        {"type": "error", "error": {"message": "Overloaded."}},
        {"object": "response", "output": [], "incomplete_details": {"reason": "content_filter"}},
        {"candidates": [{"finishReason": "SAFETY"}]},
        {"candidates": [{"content": {"role": "model"}, "finishReason": "RECITATION"}]},
        {"promptFeedback": {"blockReason": "OTHER"}},
        {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
        assistant([], type="message", stop_reason="refusal"),
        {"output": {"message": assistant([])}, "stopReason": "guardrail_intervened"},
        {"type": "ai", "content": "", "response_metadata": {"finish_reason": "content_filter"}},
    ],
)
def test_a_reply_that_failed_is_an_error_unless_the_agent_says_otherwise(reply):
    assert read(output=reply).error
    assert read(output=reply).output == ""
    assert read(output=reply, error=False).error is False


def test_a_body_that_is_only_an_error_is_one():
    assert read(output={"error": {"message": "Overloaded.", "code": 502}}).error == "Overloaded."


@pytest.mark.parametrize(
    "reply",
    [
        assistant([{"type": "thinking", "thinking": "Hm."}]),
        {"candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}]},
    ],
)
def test_a_reply_that_was_cut_off_in_its_reasoning_is_empty(reply):
    assert read(output=reply).output == ""


@pytest.mark.parametrize(
    "beside",
    [{"images": ["AAAA"]}, {"experimental_attachments": [{"url": PNG, "contentType": "image/png"}]}],
)
def test_an_image_beside_a_messages_text_joins_it(beside):
    assert MessageReader().conversation([user("See.") | beside]) == [user([text("See."), IMAGE])]


def test_the_texts_of_a_question_do_not_run_together():
    assert read(transcript=[user([text("Terms"), text("May I?")])]).input == "Terms\nMay I?"


def test_an_empty_list_of_calls_is_dropped_since_openai_refuses_it():
    assert MessageReader().conversation([user("Hi"), assistant("Yes?", tool_calls=[])])[1] == assistant("Yes?")


def test_sharegpts_calls_and_observations_are_read():
    said = {"human": "Where?", "function_call": '{"name": "find", "arguments": {"id": 1}}', "observation": "late"}
    assert MessageReader().conversation([{"from": role, "value": value} for role, value in said.items()]) == [
        user("Where?"),
        assistant(None, tool_calls=[chat_call("call_1", {"id": 1}, "")]),
        {"role": "tool", "tool_call_id": "call_1", "content": "late"},
    ]


def test_a_transcript_alone_gives_the_input_and_the_output():
    report = read(transcript=[{"role": "system", "content": "Rules."}, *CHAT])
    assert (report.input, report.output) == ("Where?", "Late.")


KEYS = (
    "role user assistant tool type text content parts message data kwargs id tool_calls function name tool_use "
    "tool_result image source url input output choices messages functionCall tool-x toolInvocation image_url file"
)
WORDS = st.sampled_from(KEYS.split())
SHAPES = st.recursive(
    WORDS | st.none() | st.integers(0, 1),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=150)
@given(SHAPES, st.sampled_from(["user", "assistant", "tool"]))
def test_any_shape_is_read_and_reading_it_again_changes_nothing(value, role):
    for shape in (value, [{"role": role, "content": value}], [{"role": role, "content": [value], "tool_calls": value}]):
        report = read(input=shape, output=shape, transcript=[shape])
        assert MessageReader().messages(report.transcript) == (report.transcript or [])
