"""Finds what the user asked and was told in a span, whether it holds messages, a graph's state or plain text."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from evolution.core.dialects import MessageReader, is_messages
from evolution.core.dialects.bodies import conversation_key, reply_in
from evolution.core.inputs import Message, attachments_in, calls_in, decoded, text_in, text_of
from evolution.core.text import as_text
from evolution.core.traffic.spans import Standing

# Messages flattened into numbered attributes: OpenInference's, then the older GenAI ones.
FLATTENED = {
    "input": re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d{1,6})\.(?:message\.)?(.+)"),
    "output": re.compile(r"(?:llm\.output_messages|gen_ai\.completion)\.(\d{1,6})\.(?:message\.)?(.+)"),
}
FLATTENED_ITEM = re.compile(r"(tool_calls|contents)\.(\d{1,6})\.(?:.+\.)?(\w+)")
WHOLE_INPUTS = ("input.value", "gen_ai.prompt", "ai.prompt.messages")
WHOLE_OUTPUTS = ("output.value", "gen_ai.completion")
# Pydantic AI's and the Vercel AI SDK's. Each is the answer itself, even when it is an object.
ANSWERS = ("final_result", "ai.response.object", "ai.response.text")
ANSWER_TOOL = "final_result"
QUESTION_KEYS = ("input", "question", "query", "prompt", "message", "user_input")
ANSWER_KEYS = ("structured_response", "final_answer", "answer", "output", "response", "result", "generation", "reply")


@dataclass(slots=True)
class Said:
    """One side of a span."""

    text: Any = None
    turns: list[Message] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    """An input's named values."""
    standing: Standing = Standing.STANDARD


def asked_in(attributes: dict[str, Any], reader: MessageReader, *, encloses: bool) -> Said:
    if messages := attributes.get("gen_ai.input.messages") or attributes.get("pydantic_ai.all_messages"):
        return _question(messages, reader)
    whole = _first(attributes, WHOLE_INPUTS)
    # OpenInference flattens only a chain's first message, which in a conversation is an old one.
    if not (encloses and whole) and (messages := _unflattened(attributes, "input")):
        return _question(messages, reader)
    if isinstance(call := decoded(attributes.get("ai.prompt")), dict):
        return whole_input(call.get("messages") or call.get("prompt"), reader)
    return whole_input(whole, reader)


def answered_in(attributes: dict[str, Any], reader: MessageReader, asked: Said) -> Said:
    if messages := attributes.get("gen_ai.output.messages"):
        return _reply(messages, reader)
    if answer := _first(attributes, ANSWERS):
        return Said(_unescaped(answer), [{"role": "assistant", "content": as_text(answer)}])
    if calls := attributes.get("ai.response.toolCalls"):
        return _reply([{"tool_calls": decoded(calls)}], reader)
    if messages := _unflattened(attributes, "output"):
        return _reply(messages, reader)
    return whole_output(_first(attributes, WHOLE_OUTPUTS), reader, asked.state)


def _unflattened(attributes: dict[str, Any], side: str) -> list[dict[str, Any]]:
    """Gathers the numbered attributes of a span's input or output into messages."""
    fields: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        if match := FLATTENED[side].fullmatch(key):
            fields[int(match[1])][match[2]] = value
    return [_gathered(fields[number]) for number in sorted(fields)]


def _gathered(fields: dict[str, Any]) -> dict[str, Any]:
    lists: dict[str, dict[int, dict[str, Any]]] = {"tool_calls": defaultdict(dict), "contents": defaultdict(dict)}
    for key, value in fields.items():
        if match := FLATTENED_ITEM.fullmatch(key):
            lists[match[1]][int(match[2])][match[3]] = value
    calls, parts = ([items[number] for number in sorted(items)] for items in lists.values())
    match decoded(content := fields.get("content")):
        case [{"type": "text" | "input_text" | "image_url" | "image" | "tool_result" | "tool_use"}, *_] as listed:
            content = listed
    named = {name: fields[name] for name in ("role", "name", "tool_call_id") if name in fields}
    return named | {"content": parts or content or ""} | ({"tool_calls": calls} if calls else {})


def _question(messages: Any, reader: MessageReader) -> Said:
    turns = reader.messages(decoded(messages), "user")
    for turn in reversed(turns):
        if turn["role"] == "user":
            return Said([turn] if attachments_in(turn) else text_in(turn), turns)
    return Said(None, turns)


def whole_input(whole: Any, reader: MessageReader) -> Said:
    """Reads a whole input."""
    value = decoded(whole)
    if turns := reader.request(value):
        return _question(turns, reader)
    if is_messages(value):
        return _question(value, reader)
    if not isinstance(value, dict):
        return Said(_unescaped(whole))
    key = conversation_key(value) or "messages"
    state = {name: item for name, item in value.items() if name != key}
    if value.get(key) and (said := _question(value[key], reader)).turns:
        return Said(said.text, said.turns, state)
    question = next(iter(state.values())) if len(state) == 1 else _first(state, QUESTION_KEYS)
    if is_messages(question):
        return _question(question, reader)
    return Said(question if question and isinstance(question, str) else _unescaped(whole), state=state)


def _reply(messages: Any, reader: MessageReader) -> Said:
    """Takes the last text since the user spoke, or else the tool calls, written as a search would score them."""
    turns = reader.messages(decoded(messages), "assistant")
    calls: list[dict[str, Any]] = []
    for turn in reversed(turns):
        if turn["role"] == "user":
            break
        if turn["role"] == "assistant":
            if "tool_calls" in turn and not calls:
                calls = calls_in(turn)
                if answers := [call["arguments"] for call in calls if call["name"].startswith(ANSWER_TOOL)]:
                    return Said(answers[0], turns)
            if text := text_of(turn.get("content")):
                return Said(text, turns)
    return Said(calls or None, turns, standing=Standing.TOOL_CALL)


def whole_output(whole: Any, reader: MessageReader, given: dict[str, Any]) -> Said:
    """Reads a whole output. An object that repeats the `given` input is a graph's state, with the answer inside it."""
    match value := decoded(whole):
        case dict() if not value:
            # LangSmith's word for no output.
            return Said()
        case _ if (messages := reply_in(value)) is not None or is_messages(value):
            return _reply(value if messages is None else messages, reader)
        case dict() if "messages" in value or (given and given.keys() <= value.keys()):
            return _answer_in_state({name: item for name, item in value.items() if item != given.get(name)}, reader)
        case dict() if len(value) == 1 and (answer := _first(value, ANSWER_KEYS)) is not None:
            return whole_output(answer, reader, given) if isinstance(answer, dict | list) else Said(answer)
    return Said(_unescaped(whole))


def _answer_in_state(changed: dict[str, Any], reader: MessageReader) -> Said:
    answer = _first(changed, ANSWER_KEYS)
    if answer is None and "messages" in changed:
        return _reply(changed["messages"], reader)
    if answer is None and len(changed) == 1:
        [answer] = changed.values()
    if answer is None:
        return Said(changed or None, standing=Standing.GUESS)
    return _reply(answer, reader) if is_messages(answer) else Said(answer)


def _unescaped(whole: Any) -> Any:
    """Writes JSON's \\u escapes as their letters, so that people and searches can read them."""
    return decoded(whole) if isinstance(whole, str) and "\\u" in whole else whole


def _first(values: dict[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if values.get(key) not in (None, ""):
            return values[key]
    return None
