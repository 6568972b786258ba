"""The forms of a problem's or a trace's input. Each is stored as text, and the richer ones as JSON."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import from_json

from evolution.core.text import as_text

Message = dict[str, Any]
"""A message in OpenAI's chat form. `core.dialects` turns every other form into this one."""

INSTRUCTING = ("system", "developer")


def turns_of(text: str) -> list[Message] | None:
    """Returns the turns of an input that is a conversation, and not a list of records that have a `role`."""
    turns = _parsed(text, opening="[")
    if not (turns and all(isinstance(turn, dict) and isinstance(turn.get("role"), str) for turn in turns)):
        return None
    return turns if any("content" in turn or "tool_calls" in turn for turn in turns) else None


def prompt_in(turns: list[Message]) -> tuple[str, list[Message]]:
    """Returns the text of the system messages that open a conversation, and the turns after them."""
    opening = next((n for n, turn in enumerate(turns) if turn["role"] not in INSTRUCTING), len(turns))
    return "\n\n".join(text_of(turn.get("content")) for turn in turns[:opening]).strip(), turns[opening:]


def fields_of(text: str) -> dict[str, Any] | None:
    """Returns the named fields of an input that is an object, as one made from several columns is."""
    return _parsed(text, opening="{") or None


def with_listed_columns(text: str, variables: Mapping[str, Any], columns: list[str]) -> tuple[str, dict[str, Any]]:
    """Gathers listed input columns into the one object that a data file gives, and returns it and the other variables.

    The text stands for a column if that is the only one left. If more are missing, nothing is changed.
    """
    named = fields_of(text)
    values = {**variables, **(named or {})}
    missing = [name for name in columns if name not in values]
    if len(missing) == 1 and not named and text not in values.values():
        values[missing.pop()] = turns_of(text) or text
    if missing:
        return text, dict(variables)
    return as_text({name: values.pop(name) for name in columns}), values


def under_names(fields: Mapping[str, Any]) -> str:
    return "\n\n".join(f"{name}:\n{as_text(value)}" for name, value in fields.items())


def text_of(content: Any) -> str:
    """Returns the text of a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict) and part.get("type") == "text")
        return "".join(str(part.get("text", "")) for part in parts)
    return "" if content is None else as_text(content)


def text_in(turn: Message) -> str:
    """Returns a turn's text. A reply's parts are one text that was cut up, and anyone else's are separate texts."""
    if isinstance(content := turn.get("content"), list) and turn["role"] != "assistant":
        return "\n".join(filter(None, (text_of([part]) for part in content)))
    return text_of(content)


def attachments_in(turn: Message) -> list[str]:
    """Names the type of each part that is no text."""
    parts = content if isinstance(content := turn.get("content"), list) else []
    return [str(part.get("type")) for part in parts if isinstance(part, dict) and part.get("type") != "text"]


def as_input(messages: Iterable[Message]) -> str:
    """Writes a conversation without its prompt, so that it can run under another. Empty if nothing was asked."""
    turns = [each for each in messages if each["role"] not in INSTRUCTING]
    if not any(each["role"] == "user" for each in turns):
        return ""
    return text_in(turns[0]) if len(turns) == 1 and not attachments_in(turns[0]) else as_text(turns)


def calls_in(turn: Message) -> list[dict[str, Any]]:
    """Returns a turn's tool calls, each as {name, arguments}. Arguments that are not a JSON object stay as text."""
    calls = []
    for call in given if isinstance(given := turn.get("tool_calls"), list) else []:
        match call:
            case {"function": {"name": str(name)} as function}:
                text = as_text(function.get("arguments") or {})
                arguments = _parsed(text, opening="{")
                calls.append({"name": name, "arguments": text if arguments is None else arguments})
    return calls


def call_key(call: Mapping[str, Any]) -> str:
    """Names one call among the recorded results, as in `find({"order": 7})`. A tool's name alone answers any call."""
    return f"{call['name']}({json.dumps(call['arguments'], sort_keys=True, ensure_ascii=False)})"


def words_of(turn: Message) -> str:
    """Returns a turn as a reader should see it: its text, a note of each other part, and its tool calls."""
    lines, calls = [text_in(turn), *(f"[{kind}]" for kind in attachments_in(turn))], calls_in(turn)
    # A stored transcript has its calls in its text already.
    if calls and not lines[0].endswith(as_text(calls)):
        lines.append(as_text(calls))
    return "\n".join(filter(None, lines))


def readable(text: str) -> str:
    """Writes a conversation as a line for each turn. Any other input stays as it is."""
    return "\n".join(f"[{turn['role']}] {words_of(turn)}" for turn in turns_of(text) or ()) or text


def decoded(given: Any) -> Any:
    """Parses a text that is a JSON object or list. Any other value, such as JSON that was cut off, is kept."""
    value = _parsed(given, opening=("{", "[")) if isinstance(given, str) else None
    return given if value is None else value


def _parsed(text: str, *, opening: str | tuple[str, ...]) -> Any:
    if not text.lstrip().startswith(opening):
        return None
    # The first is several times quicker. The second also takes half a surrogate pair, and deeper nesting.
    for parse in (from_json, json.loads):
        try:
            return parse(text)
        except (ValueError, TypeError, RecursionError):
            continue
    return None
