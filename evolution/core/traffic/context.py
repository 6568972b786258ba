"""What a trace may say beside its input and output: variables, a transcript, a user, tags and an error."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator

from evolution.core.inputs import Message, call_key, calls_in, decoded, text_of
from evolution.core.text import YES_OR_NO, as_text, storable

CONTEXT_FIELDS = ("variables", "transcript", "user", "tags")
# These keys of a message give its form, and hold nobody's words.
MESSAGE_FORM = frozenset({"role", "type"})
DEEPEST = 50


def _plain(value: Any, depth: int = 0) -> Any:
    """Returns the value as JSON that any database can store."""
    if depth > DEEPEST:
        raise ValueError("It is nested too deeply.")
    match value:
        case dict():
            return {storable(str(key)): _plain(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, depth + 1) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case None | int():
            return value
    return storable(str(value))


def _decoded(given: Any) -> Any:
    """Parses JSON in a text, which is how a span's attribute holds a structure."""
    return _plain(decoded(given))


def _messages(given: Any) -> Any:
    """A request's body stands for its messages."""
    messages = _decoded(given)
    return [messages] if isinstance(messages, dict) else messages


def _tags(given: Any) -> Any:
    if isinstance(given, str):
        given = _decoded(given) if given.startswith('["') else [given]
    if not isinstance(given, list) or any(isinstance(tag, dict | list) for tag in given):
        raise ValueError("It should be a list of texts.")
    return list(dict.fromkeys(filter(None, (as_tag(as_text(tag)) for tag in given if tag is not None))))


def _error(given: Any) -> bool | str:
    """Returns an error's message, or whether there was one. Another number than 0 or 1 may be a distance."""
    if given in (0, 1):
        return bool(given)
    if isinstance(given, int | float):
        raise ValueError("It should be true, false or a message.")
    message = as_text(given or "").strip()
    return YES_OR_NO.get(message.casefold(), message or False)


def as_tag(text: str) -> str:
    return " ".join(text.split())


Variables = Annotated[dict[str, Any], BeforeValidator(_decoded)]
Transcript = Annotated[list[Any], BeforeValidator(_messages)]
Tags = Annotated[list[str], BeforeValidator(_tags)]
Error = Annotated[bool | str, BeforeValidator(_error)]


def texts_in(value: Any) -> Iterator[str]:
    """Yields every value in a structure, as text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif value is not None:
        yield as_text(value)


def tool_results(transcript: list[Message]) -> dict[str, Any]:
    """Finds what each tool last returned. One that was called with several arguments has a result for each call."""
    calls: dict[str, dict[str, Any]] = {}
    by_tool: dict[str, dict[str, str]] = defaultdict(dict)
    for message in transcript:
        with suppress(KeyError, TypeError, ValueError):
            calls |= zip((call["id"] for call in message["tool_calls"]), calls_in(message), strict=True)
        call = calls.get(str(message.get("tool_call_id")), {"name": message.get("name"), "arguments": {}})
        if message["role"] == "tool" and call["name"]:
            by_tool[as_text(call["name"])][call_key(call)] = text_of(message.get("content"))
    results: dict[str, Any] = {}
    for name, own in by_tool.items():
        results |= own if len(own) > 1 else dict.fromkeys([name], *own.values())
    return results
