"""Watches the calls of an `openai` client. It imports nothing from that package, and changes no request or reply."""

import functools
import inspect
import logging
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Self

from gepa_web_client.bodies import Body
from gepa_web_client.calls import Call, ResponsesCall, describe
from gepa_web_client.variant import Context, record

CONTEXT_ATTRIBUTE = "_gepa_web_context"
RAW_HEADER = "X-Stainless-Raw-Response"
# These cached views hold on to the methods that they were made from.
VIEWS = ("with_raw_response", "with_streaming_response")

_END = object()
_is_in_call: ContextVar[bool] = ContextVar("gepa_web_is_in_call", default=False)


def wrap(openai: Any, context: Context) -> None:
    """Replaces methods on this one client, and on the copies that it makes. `stream` goes through `create`."""
    if not hasattr(getattr(openai, "chat", None), "completions"):
        raise TypeError(f"wrap takes an OpenAI or AsyncOpenAI client, and was given {type(openai).__name__}.")
    was_wrapped = CONTEXT_ATTRIBUTE in vars(openai)
    setattr(openai, CONTEXT_ATTRIBUTE, context)
    context.has_wrapped = True
    if was_wrapped:
        return
    responses = getattr(openai, "responses", None)
    for resource, kind in ((openai.chat.completions, Call), (responses, ResponsesCall)):
        for name in ("create", "parse"):
            if hasattr(resource, name):
                setattr(resource, name, _watched(resource, name, kind, openai))
    for holder in (openai, openai.chat, openai.chat.completions, responses):
        for view in VIEWS:
            getattr(holder, "__dict__", {}).pop(view, None)
    for name in ("copy", "with_options"):
        if method := getattr(openai, name, None):
            setattr(openai, name, _wrapping_copies(method, openai))


def _wrapping_copies(method: Callable[..., Any], openai: Any) -> Callable[..., Any]:
    @functools.wraps(method)
    def copy(*arguments: Any, **options: Any) -> Any:
        wrap(made := method(*arguments, **options), getattr(openai, CONTEXT_ATTRIBUTE))
        return made

    return copy


def _watched(resource: Any, name: str, kind: type[Call], openai: Any) -> Callable[..., Any]:
    method, is_own = getattr(resource, name), name in vars(resource)

    def current() -> Any:
        """Looks the method up on its class at each call, since instrumentation may have replaced it since."""
        return method if is_own else inspect.getattr_static(type(resource), name).__get__(resource, type(resource))

    @functools.wraps(method)
    def call(*positional: Any, **arguments: Any) -> Any:
        with _Watch(kind, arguments, getattr(openai, CONTEXT_ATTRIBUTE)) as watch:
            return watch.result(current()(*positional, **arguments))

    @functools.wraps(method)
    async def async_call(*positional: Any, **arguments: Any) -> Any:
        with _Watch(kind, arguments, getattr(openai, CONTEXT_ATTRIBUTE)) as watch:
            return watch.result(await current()(*positional, **arguments))

    return async_call if inspect.iscoroutinefunction(inspect.unwrap(method)) else call


class _Watch:
    """Follows one call. A fault of its own is logged, and never reaches the agent."""

    def __init__(self, kind: type[Call], arguments: dict[str, Any], context: Context) -> None:
        self._log, self._is_stream = context.log, bool(arguments.get("stream"))
        self._is_raw = self._is_followed = False
        self._call: Call | None = None
        if _is_in_call.get():
            return
        for name in ("messages", "input"):
            if isinstance(arguments.get(name), Iterator):  # It can be read only once.
                arguments[name] = list(arguments[name])
        with self.quietly():
            self._is_raw = bool((arguments.get("extra_headers") or {}).get(RAW_HEADER))
            record(call := kind(arguments), context)
            self._call = call

    def __enter__(self) -> Self:
        self._token = _is_in_call.set(True)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with suppress(ValueError):  # A coroutine that is collected unfinished ends in another context.
            _is_in_call.reset(self._token)
        if self._call and (error or not self._is_followed):
            with self.quietly():
                self._call.end(error)

    def result(self, result: Any) -> Any:
        if (call := self._call) is None:
            return result
        with self.quietly():
            if self._is_raw:
                Body(call, is_stream=self._is_stream, quietly=self.quietly).follow(result.http_response)
            elif self._is_stream:
                result = (_AsyncStream if hasattr(result, "__anext__") else _SyncStream)(result, call, self)
            else:
                call.active_at = time.monotonic()
                call.take_reply(result)
            self._is_followed = self._is_raw or self._is_stream
        return result

    @contextmanager
    def quietly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._log.complain(logging.WARNING, "watch", f"A call cannot be reported in full ({describe(error)}).")


class _Stream:
    """Stands in for a stream, and passes on each chunk as it comes."""

    def __init__(self, stream: Any, call: Call, watch: _Watch) -> None:
        self._stream, self._call, self._watch = stream, call, watch
        self._was_left = False
        itself = weakref.ref(self)
        call.is_awaited = lambda: (alive := itself()) is not None and alive._is_wanted()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Frameworks tell a stream from a reply by isinstance."""
        return type(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __del__(self) -> None:
        self._call.end()

    def _is_wanted(self) -> bool:
        """The package's own helper closes the response, and not the stream."""
        is_closed = getattr(getattr(self._stream, "response", None), "is_closed", False)
        return self._call.is_being_read or not (self._was_left or is_closed)

    def _reading(self) -> AbstractContextManager[None]:
        self._was_left = False
        return self._call.reading()

    def _take(self, chunk: Any) -> Any:
        """Returns the chunk, after noting it. `_END` stands for the stream's end."""
        if chunk is _END:
            self._call.is_complete = self._call.is_complete or not self._call.has_ended
            self._call.end()
        elif not self._call.has_ended:
            self._call.active_at = time.monotonic()
            with self._watch.quietly():
                self._call.take_chunk(chunk)
        return chunk


class _Loop:
    """One `for` over a stream. It is dropped at a `break`, after which the agent may or may not read on."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._stream)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._stream)

    def close(self) -> None:
        """The package's own iterators are generators, which callers may close."""
        self._stream._was_left = True

    async def aclose(self) -> None:
        self.close()

    __del__ = close


class _SyncStream(_Stream):
    def __iter__(self) -> _Loop:
        return _Loop(self)

    def __next__(self) -> Any:
        with self._reading():
            chunk = self._take(next(self._stream, _END))
        if chunk is _END:
            raise StopIteration
        return chunk

    def __enter__(self) -> Self:
        self._stream.__enter__()
        return self

    def __exit__(self, *raised: Any) -> Any:
        self._call.end()
        return self._stream.__exit__(*raised)

    def close(self) -> None:
        self._call.end()
        self._stream.close()


class _AsyncStream(_Stream):
    def __aiter__(self) -> _Loop:
        return _Loop(self)

    async def __anext__(self) -> Any:
        with self._reading():
            chunk = self._take(await anext(self._stream, _END))
        if chunk is _END:
            raise StopAsyncIteration
        return chunk

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *raised: Any) -> Any:
        self._call.end()
        return await self._stream.__aexit__(*raised)

    async def close(self) -> None:
        self._call.end()
        await self._stream.close()

    aclose = close
