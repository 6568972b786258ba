"""Follows a call whose HTTP response the agent reads itself, as bytes, lines, JSON or parsed objects."""

import json
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from gepa_web_client.calls import Call


class _Fields(dict[str, Any]):
    """A JSON object that reads like the `openai` package's own, in which a missing field is None."""

    def __getattr__(self, name: str) -> Any:
        return self.get(name)


class Body:
    """Notes a response's bytes as the agent reads them. It reads none itself."""

    def __init__(self, call: Call, *, is_stream: bool, quietly: Callable[[], AbstractContextManager[None]]) -> None:
        self._call, self._is_stream, self._quietly = call, is_stream, quietly
        self._unparsed, self._event = bytearray(), bytearray()

    def follow(self, response: Any) -> None:
        """Replaces methods on this one httpx response. Its other ways to read decoded content go through them."""
        if response.is_closed:
            self._take(response.content)
            self._take(None)
            return
        read, aread, close, aclose = response.iter_bytes, response.aiter_bytes, response.close, response.aclose

        def iter_bytes(*arguments: Any, **options: Any) -> Iterator[bytes]:
            pieces = read(*arguments, **options)
            while True:
                with self._call.reading():
                    piece = self._take(next(pieces, None))
                if piece is None:
                    return
                yield piece

        async def aiter_bytes(*arguments: Any, **options: Any) -> AsyncIterator[bytes]:
            pieces = aread(*arguments, **options)
            while True:
                with self._call.reading():
                    piece = self._take(await anext(pieces, None))
                if piece is None:
                    return
                yield piece

        def closing() -> None:
            self._closed()
            close()

        async def aclosing() -> None:
            self._closed()
            await aclose()

        vars(response).update(iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=closing, aclose=aclosing)
        weakref.finalize(response, self._call.end)

    def _closed(self) -> None:
        # A response closes itself during its last read, before it has handed over the last bytes.
        if not self._call.is_being_read:
            self._call.end()

    def _take(self, piece: bytes | None) -> bytes | None:
        """Returns the piece, after noting it. None stands for the body's end."""
        if self._call.has_ended:
            return piece
        self._call.active_at = time.monotonic()
        with self._quietly():
            self._unparsed += piece or b""
            if self._is_stream:
                self._take_lines()
            elif piece is None:
                self._call.take_reply(json.loads(self._unparsed, object_hook=_Fields))
        if piece is None:
            self._call.is_complete |= self._is_stream and not self._call.error
            self._call.end()
        return piece

    def _take_lines(self) -> None:
        """Reads server-sent events, each of which ends at an empty line."""
        *lines, self._unparsed = self._unparsed.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._event += line.removeprefix(b"data:").strip()
            elif not line.strip() and self._event:
                event, self._event = self._event, bytearray()
                self._take_event(event)

    def _take_event(self, data: bytearray) -> None:
        if self._call.error:
            return
        if data == b"[DONE]":
            self._call.is_complete = True
        elif error := (chunk := json.loads(data, object_hook=_Fields)).error:
            self._call.error = str(getattr(error, "message", None) or error)
        else:
            self._call.take_chunk(chunk)
