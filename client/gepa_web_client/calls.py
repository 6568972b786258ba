"""What one call to a model sent and got back, by either of OpenAI's APIs, and the trace that several calls make.

Messages are reported as they were sent and received, for the server to read. Only a stream is put together here.
"""

import json
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from gepa_web_client.encoding import as_json
from gepa_web_client.requests import Turn, text_of

ABANDONED, NO_HISTORY = "abandoned", "no-history"
FAILED_ENDINGS = ("content_filter", "refusal", "error", "sensitive", "SAFETY", "PROHIBITED_CONTENT")
MOST_HISTORIES = 1000

_histories: dict[str, list[Any]] = {}
"""The items that the provider holds under each recent response's id, or conversation's."""


@dataclass(frozen=True)
class Origin:
    """The messages that `variant.request` built, and what it built them from."""

    messages: list[Turn]
    input: object
    variables: Mapping[str, object]

    def is_in(self, sent: Sequence[object]) -> bool:
        """Whether all of them were sent unchanged and in order. The agent may have added others."""
        rest = iter(sent)
        return all(message in rest for message in self.messages)


class Call:
    """A call to `chat.completions`. The agent's thread writes it, and the recorder reads it."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.tags: list[str] = []
        self.sent = self.messages_in(arguments)
        self.model = arguments.get("model")
        self.at, self._began = datetime.now(UTC), time.monotonic()
        self.active_at = self._began
        self.origin: Origin | None = None
        self.tokens: int | None = None
        self.error: str | None = None
        self.is_complete = self.has_ended = self.is_untagged = self.is_being_read = False
        self.is_awaited: Callable[[], bool] = lambda: True
        """A stream replaces this, since an agent may stop reading one without a word."""
        self._reply: object = None
        self._text: list[str] = []
        self._tool_calls: list[dict[str, Any]] = []

    def messages_in(self, arguments: Mapping[str, Any]) -> list[Any]:
        return list(arguments.get("messages") or [])

    def detach(self) -> None:
        """Copies the messages, which the agent may go on to change."""
        self.sent = [dict(each) if isinstance(each, Mapping) else each for each in self.sent]

    def take_reply(self, reply: Any) -> None:
        self._take_usage(reply)
        self._take_ending(reply)
        if not reply.choices:
            self.error = self.error or "The reply has no choices."
            return
        self._take_ending(reply.choices[0])
        self._reply = {"choices": [{"message": as_json(reply.choices[0].message)}]}
        self.is_complete = True

    def take_chunk(self, chunk: Any) -> None:
        self._take_usage(chunk)
        for choice in chunk.choices or []:
            if not choice.index:
                self._take_ending(choice)
                self.is_complete |= bool(choice.finish_reason)
                if delta := choice.delta:
                    self._text.append(text_of(delta.content or getattr(delta, "refusal", None)))
                    for piece in delta.tool_calls or []:
                        self._take_tool_call(piece)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds the agent's wait for the next piece of the reply."""
        self.is_being_read = True
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise
        finally:
            self.is_being_read = False

    def end(self, error: BaseException | None = None) -> None:
        """A cancellation or an interrupt is the caller's doing, and so no failure."""
        if not self.has_ended:
            if isinstance(error, Exception):
                self.error = describe(error)
            if self.error or not self.is_complete:
                self.active_at = time.monotonic()
            self.has_ended = True

    @property
    def is_running(self) -> bool:
        return not self.has_ended and self.is_awaited()

    @property
    def milliseconds(self) -> float:
        return (self.active_at - self._began) * 1000

    @property
    def user_turns(self) -> int:
        return _user_turns(self.sent)

    @property
    def output(self) -> object:
        """The reply, or as much of a stream as has come."""
        text = "".join(self._text) or None
        calls = [dict(each) for each in self._tool_calls]
        return self._reply or ({"role": "assistant", "content": text, "tool_calls": calls} if calls else text)

    def texts(self) -> dict[str, object]:
        """Gives no input unless `variant.request` was given it. The server then finds it in the transcript."""
        origin = self.origin
        return {
            "input": origin.input if origin and _user_turns(origin.messages) == self.user_turns else None,
            "variables": (origin and origin.variables) or None,
            "transcript": as_json(self.sent),
        }

    def _take_usage(self, reply: Any) -> None:
        if usage := getattr(reply, "usage", None):
            parts = [getattr(usage, name, None) or 0 for name in ("prompt_tokens", "completion_tokens")]
            self.tokens = getattr(usage, "total_tokens", None) or sum(parts) or None

    def _take_ending(self, holder: Any) -> None:
        """Notes a failure that came with a 200."""
        reason = getattr(holder, "finish_reason", None) or getattr(holder, "reason", None)
        if error := getattr(holder, "error", None):
            fields = as_json(error)
            self.error = str(fields.get("message") or fields) if isinstance(fields, dict) else str(fields)
        elif str(reason).startswith(FAILED_ENDINGS):  # Gemini adds its own reason after a colon.
            self.error = self.error or f"The provider ended the reply with {reason}."

    def _take_tool_call(self, piece: Any) -> None:
        """Adds the next piece of a call. Some providers give every call the same index, or none, or no id."""
        tool = getattr(piece, "function", None) or getattr(piece, "custom", None)
        index, name = getattr(piece, "index", None), getattr(tool, "name", None)
        alike = [each for each in self._tool_calls if index in (each["index"], None)]
        call = next((each for each in alike if piece.id and each["id"] == piece.id), None)
        if call is None and alike and not (name and (piece.id or _is_json(alike[-1]["arguments"]))):
            call = alike[-1]
        if call is None:
            self._tool_calls.append(call := {"index": index, "id": "", "name": "", "arguments": ""})
        call["id"], call["name"] = call["id"] or piece.id or "", name or call["name"]
        call["arguments"] += getattr(tool, "arguments", None) or getattr(tool, "input", None) or ""


class ResponsesCall(Call):
    """A call to `responses`. Its messages begin with those that the provider kept from earlier calls."""

    def messages_in(self, arguments: Mapping[str, Any]) -> list[Any]:
        given, instructions = arguments.get("input") or [], arguments.get("instructions")
        conversation, previous = arguments.get("conversation"), arguments.get("previous_response_id")
        self._conversation = conversation.get("id") if isinstance(conversation, Mapping) else conversation
        earlier = _histories.get(str(previous or self._conversation), [])
        self._kept = len(earlier)
        self.tags += [NO_HISTORY] if previous and not earlier else []
        self._items = [*earlier, *([{"role": "user", "content": given}] if isinstance(given, str) else given)]
        return [{"role": "system", "content": instructions}, *self._items] if instructions else self._items

    def take_reply(self, reply: Any) -> None:
        self._take_usage(reply)
        self._take_ending(reply)
        self._take_ending(reply.incomplete_details)
        self.is_complete = reply.status not in ("queued", "in_progress", "cancelled")
        items = as_json(reply.output or [])
        self._reply = {"object": "response", "output": items} if items else None
        if key := self._conversation or reply.id:
            _histories.pop(key, None)
            _histories[key] = [*self._items[: self._kept], *as_json(self._items[self._kept :]), *items]
        for oldest in list(_histories)[:-MOST_HISTORIES]:
            _histories.pop(oldest, None)

    def take_chunk(self, chunk: Any) -> None:
        if chunk.type in ("response.output_text.delta", "response.refusal.delta"):
            self._text.append(chunk.delta)
        elif chunk.type in ("response.completed", "response.incomplete", "response.failed"):
            self.take_reply(chunk.response)
        elif chunk.type == "error":
            self.error = chunk.message


def trace_of(calls: Sequence[Call]) -> dict[str, object]:
    """Returns the last call's texts and outcome, with the time and tokens of them all.

    A total that is known only in part is left out, since it would make its variant look quick or cheap.
    """
    last = calls[-1]
    is_whole = all(call.is_complete or call.error for call in calls)
    tokens = [call.tokens for call in calls if call.tokens is not None or not call.error]
    return last.texts() | {
        "at": calls[0].at.isoformat(),
        "model": last.model if isinstance(last.model, str) else None,
        "output": last.output,
        "latency_ms": sum(call.milliseconds for call in calls) if is_whole else None,
        "tokens": sum(filter(None, tokens)) if tokens and None not in tokens else None,
        "tags": [*last.tags, *([] if last.is_complete or last.error else [ABANDONED])] or None,
    }


def describe(error: BaseException) -> str:
    """Names an error and gives its message, even if its `__str__` fails."""
    return "".join(traceback.format_exception_only(error)).strip()


def _user_turns(messages: Sequence[Any]) -> int:
    return sum(isinstance(each, Mapping) and each.get("role") == "user" for each in messages)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
