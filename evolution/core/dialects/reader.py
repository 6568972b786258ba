"""The one reader of messages, for data files, logs, spans and reports."""

from collections.abc import Collection, Iterator
from itertools import count
from typing import Any

from evolution.core.dialects.bodies import CONTENT_KEYS, is_messages, reply_in, request_in, role_of, unwrapped
from evolution.core.dialects.parts import Piece, first, is_canonical, pieces_of, to_call, to_result, to_tool
from evolution.core.inputs import Message, text_of
from evolution.core.text import as_text, shorten, storable

# A provider needs these back, or a data set says something with them.
KEPT_FIELDS = ("reasoning_content", "reasoning_details", "weight")
# Ollama and Vercel's SDK keep attachments beside the content.
ATTACHED_AS = {"images": "image", "experimental_attachments": "file"}
FOREIGN_FIELDS = (
    *("parts", "blocks", "type", "text", "message", "refusal", "audio", "function_call", "toolInvocations"),
    *ATTACHED_AS,
)
SPEAKERS = ("system", "user", "assistant")
MOST_NAMED = 10


class MessageReader:
    """Converts messages, and remembers what it had to leave out. One that is in OpenAI's chat form stays as it is."""

    def __init__(self, variables: Collection[str] = ()) -> None:
        """An object with a field that is one of the scenario's `variables` is not taken for a request's body."""
        self.variables = variables
        self.unread: set[str] = set()

    @property
    def warnings(self) -> list[str]:
        if not self.unread:
            return []
        names = ", ".join(sorted(self.unread))
        return [f"These parts of messages have no form in a chat request, and were left out: {names}."]

    def conversation(self, given: Any) -> list[Message] | None:
        """Reads a value that may be a list of messages. Returns None if it is anything else."""
        return self.messages(given) if isinstance(given, list) and is_messages(given) else None

    def request(self, given: Any) -> list[Message] | None:
        """Reads a value that may be the body of a request, with its instructions as a system message."""
        items = request_in(given)
        return self.messages(items) if items and given.keys().isdisjoint(self.variables) else None

    def reply(self, given: Any) -> list[Message] | None:
        """Reads a value that may be what a model said: its reply's body, its messages or its parts."""
        if (items := reply_in(given)) is not None:
            return self.messages(items, "assistant")
        if not is_messages(given):
            return None
        messages = self.messages(given, "assistant")
        roles = [each["role"] for each in messages]
        return messages if roles[-1:] in ([], ["assistant"]) and "user" not in roles else None

    def messages(self, given: Any, role: str = "user") -> list[Message]:
        """Reads a value that must be messages, or one. A message that names no role has this one."""
        if (messages := _plain_texts(given)) is not None:
            return messages
        messages, is_converted = [], False
        for item in _items(given):
            is_converted |= not (is_kept := _is_canonical(item))
            for message in [item] if is_kept else self._converted(item, role):
                if messages and _continues(messages[-1], message, is_kept=is_kept):
                    message = _joined(messages.pop(), message)
                messages.append(message)
        return _with_ids(messages) if is_converted else messages

    def tools(self, given: Any) -> list[dict[str, Any]]:
        """Reads a value that may be a list of tools. Returns none if it is anything else."""
        if not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
            return []
        groups = (first(each, "functionDeclarations", "function_declarations") or [each] for each in given)
        listed = [each for group in groups if isinstance(group, list) for each in group if isinstance(each, dict)]
        tools = [to_tool(each) for each in listed]
        for each, tool in zip(listed, tools, strict=True) if any(tools) else ():
            if tool is None:
                self._leave_out(f"the tool {first(each, 'type') or next(iter(each), '')}")
        return list(filter(None, tools))

    def _converted(self, item: Any, role: str) -> Iterator[Message]:
        if not isinstance(item, dict | list):
            item = {"role": role, "content": item}
        if (found := unwrapped(item)) is None and isinstance(item, dict) and item.keys() & {"content", "text"}:
            found = (None, {"parts": [item]} if "type" in item else item)
        if found is None:
            self._leave_out(str(item.get("type", "a message with no role")) if isinstance(item, dict) else "a list")
            return
        named, fields = found
        role = role_of(named) or as_text(named or role)
        content = first(fields, *CONTENT_KEYS)
        if role == "tool" and not _holds_results(content):
            answered = {name: fields.get(name) for name in ("tool_call_id", "toolCallId", "name")}
            yield to_result(answered | {"content": content}, self._leave_out)
            return
        pieces = [*pieces_of(content, self._leave_out), *pieces_of(list(_parts_beside(fields)), self._leave_out)]
        # LangChain gives a call both in the content and beside it.
        if calls := self._calls_beside(fields):
            pieces = [*(piece for piece in pieces if "function" not in piece), *calls]
        kept = {name: fields[name] for name in KEPT_FIELDS if fields.get(name) is not None}
        for message in _assembled(role, pieces):
            yield message | kept if message["role"] == role else message
        if not pieces and not content:
            yield {"role": role, "content": ""}

    def _calls_beside(self, fields: dict[str, Any]) -> list[Piece]:
        more = fields["additional_kwargs"] if isinstance(fields.get("additional_kwargs"), dict) else {}
        if isinstance(invoked := fields.get("toolInvocations"), list) and not fields.get("parts"):
            parts = [{"type": "tool-invocation", "toolInvocation": each} for each in invoked]
            return list(pieces_of(parts, self._leave_out))
        calls = fields.get("tool_calls") or more.get("tool_calls") or first(more | fields, "function_call")
        return [to_call(call) for call in (calls if isinstance(calls, list) else [calls]) if isinstance(call, dict)]

    def _leave_out(self, kind: str) -> None:
        if len(self.unread) < MOST_NAMED:
            self.unread.add(shorten(storable(kind), 60))


def _plain_texts(given: Any) -> list[Message] | None:
    """Reads what most spans hold, messages of one text each, in a fifth of the time that the general way takes."""
    if not isinstance(given, list):
        return None
    messages = []
    try:
        for item in given:
            [part] = item["parts"]
            is_plain = part["type"] == "text" and isinstance(part["content"], str) and "tool_calls" not in item
            if not is_plain or item["role"] not in SPEAKERS:
                return None
            messages.append({"role": item["role"], "content": part["content"]})
    except (KeyError, TypeError, ValueError):
        return None
    return messages


def _items(given: Any) -> Iterator[Any]:
    """Yields each message of a list, which may hold batches, requests and replies too."""
    for item in given if isinstance(given, list) and not unwrapped(given) else [given]:
        if isinstance(item, dict) and "role" not in item and (inner := request_in(item) or reply_in(item)):
            yield from _items(inner)
        elif isinstance(item, list) and not unwrapped(item):
            yield from _items(item)
        elif item is not None:
            yield item


def _parts_beside(fields: dict[str, Any]) -> Iterator[Any]:
    for name, kind in ATTACHED_AS.items():
        for each in attached if isinstance(attached := fields.get(name), list) else ():
            yield {"type": kind} | (each if isinstance(each, dict) else {"data": each})
    if isinstance(spoken := fields.get("audio"), dict) and not fields.get("content"):
        yield spoken.get("transcript") or {"type": "audio"}


def _is_canonical(item: Any) -> bool:
    if not (isinstance(item, dict) and isinstance(role := item.get("role"), str)):
        return False
    content, calls = item.get("content"), item.get("tool_calls")
    return (
        bool(role)
        and role_of(role) in (role, None)
        and (role != "tool" or bool(item.get("tool_call_id")))
        and not any(map(item.get, FOREIGN_FIELDS))
        and (all(map(is_canonical, content)) if isinstance(content, list) else isinstance(content, str | None))
        # OpenAI refuses an empty list of calls, which other servers and its own library write.
        and (calls is None or (isinstance(calls, list) and bool(calls) and all(map(_is_canonical_call, calls))))
    )


def _is_canonical_call(call: Any) -> bool:
    match call:
        case {"id": str(), "function": {"name": str(), "arguments": str()}}:
            return True
    return False


def _holds_results(content: Any) -> bool:
    pieces = pieces_of(content, lambda _kind: None) if isinstance(content, list) else ()
    return any("role" in piece for piece in pieces)


def _assembled(role: str, pieces: list[Piece]) -> Iterator[Message]:
    """Makes messages of one message's pieces, with each tool's result straight after the message that called it."""
    said: list[Piece] = []
    results: list[Piece] = []
    for piece in pieces:
        if role == "assistant" and results and "role" not in piece and "function" not in piece:
            yield from [*_message(role, said), *results]
            said, results = [], []
        (results if "role" in piece else said).append(piece)
    yield from [*_message(role, said), *results] if role == "assistant" else [*results, *_message(role, said)]


def _message(role: str, pieces: list[Piece]) -> list[Message]:
    parts, calls = [each for each in pieces if "function" not in each], [each for each in pieces if "function" in each]
    # A reply is cut into parts at each citation, in the middle of a sentence.
    text = ("" if role == "assistant" else "\n").join(part.get("text", "") for part in parts)
    content = text if all(part["type"] == "text" for part in parts) else parts
    if calls:
        return [{"role": role, "content": content or None, "tool_calls": calls}]
    return [{"role": role, "content": content}] if parts else []


def _continues(earlier: Message, message: Message, *, is_kept: bool) -> bool:
    """Says whether two messages are one reply. Providers refuse calls that another reply parts from their results."""
    is_bare_call = not is_kept and "tool_calls" in message and not message["content"]
    return earlier["role"] == message["role"] == "assistant" and (bool(earlier.get("tool_calls")) or is_bare_call)


def _joined(earlier: Message, message: Message) -> Message:
    text = "\n".join(filter(None, (text_of(each.get("content")) for each in (earlier, message))))
    calls = [call for each in (earlier, message) for call in each.get("tool_calls") or []]
    return earlier | {"content": text or None, "tool_calls": calls}


def _with_ids(messages: list[Message]) -> list[Message]:
    """Numbers the calls that have no id, as Gemini's do not, and gives each result that of its tool's next call."""
    numbers, waiting = count(1), dict[str, str]()
    for message in messages:
        if calls := message.get("tool_calls"):
            for call in calls:
                call["id"] = call["id"] or f"call_{next(numbers)}"
            waiting = {call["id"]: call["function"]["name"] for call in calls}
        if message["role"] == "tool":
            fitting = (id for id, name in waiting.items() if message.get("name") in (name, None))
            message["tool_call_id"] = message.get("tool_call_id") or next(fitting, "")
            waiting.pop(str(message["tool_call_id"]), None)
    return messages
