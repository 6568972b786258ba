"""Retries an HTTP request while its failure is transient, and reads its reply or error within limits."""

import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from itertools import count
from threading import Event
from typing import Self, TypeVar

import httpx2

from evolution.agents.call_log import current_log
from evolution.agents.chat import Interrupted, MaybeOutage, Outage
from evolution.core.quirks import Failure, failure_in
from evolution.core.text import as_text, counted, shorten

Answer = TypeVar("Answer")

FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30
LONGEST_RETRY_AFTER_SECONDS = 120
LONGEST_MESSAGE = 4000

_may_retry = ContextVar("may_retry", default=True)


class Transient(Exception):
    """A failure worth retrying. Its message follows the name of what was called, as in "answered 503"."""

    def __init__(self, cause: str, headers: Mapping[str, str] | None = None, *, status: object = None) -> None:
        super().__init__(cause)
        self.status = status
        self.retry_after = _seconds(headers.get("retry-after", "").strip()) if headers else 0


class TimedOut(Transient):
    pass


class RateLimited(Transient):
    """It is never one problem's fault, even while other calls get through."""


RETRIED = {Failure.TEMPORARY: Transient, Failure.RATE_LIMIT: RateLimited}


@contextmanager
def single_attempts() -> Iterator[None]:
    """Turns off retries for the calls that this thread makes in the block."""
    token = _may_retry.set(False)
    try:
        yield
    finally:
        _may_retry.reset(token)


def with_retries(attempt: Callable[[], Answer], *, subject: str, retries: int, stop: Event) -> Answer:
    attempts = retries + 1 if _may_retry.get() else 1
    for number in count(1):
        try:
            return attempt()
        except Transient as failure:
            will_retry = number < attempts and failure.retry_after <= LONGEST_RETRY_AFTER_SECONDS
            then = f"Retry {number} of {retries} is under way." if will_retry else "Other calls are being checked."
            if isinstance(failure, TimedOut) or failure.status in (408, 504):
                current_log().note_timeout()
            current_log().note_failure(f"{subject} {failure}. {then}", will_retry=will_retry)
            if number == attempts:
                cause = f"{subject} {failure}, after {counted(number, 'attempt')}."
                is_general = isinstance(failure, RateLimited)
                raise (Outage(cause) if is_general else MaybeOutage(cause, was_retried=True)) from None
            if not will_retry:
                raise Outage(
                    f"{subject} {failure}, and asks for a wait of {failure.retry_after:,.0f} seconds."
                ) from None
            backoff = min(FIRST_BACKOFF_SECONDS * 2 ** (number - 1), LONGEST_BACKOFF_SECONDS)
            if stop.wait(max(failure.retry_after, backoff * random.uniform(0.75, 1))):
                raise Interrupted from None
    raise AssertionError("unreachable")


def _seconds(retry_after: str) -> float:
    """Parses a Retry-After header, which holds either seconds or a date."""
    if re.fullmatch(r"\d+(\.\d+)?", retry_after):
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0


class TooLong(Exception):
    pass


def read_body(response: httpx2.Response, *, deadline: float, limit: int) -> bytes:
    """Reads a body within a deadline and a size limit.

    The client's own timeout restarts with each byte, so it never ends a slow reply.
    """
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limit:
            raise TooLong
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("The reply did not end in time.")
    return bytes(body)


@dataclass(frozen=True)
class ProviderError:
    """An error from a model's provider. Providers agree on neither the shape nor the words."""

    status: int
    message: str
    codes: tuple[object, ...] = ()

    @classmethod
    def read(cls, body: object, *, headers: Mapping[str, str], status: int | None = None) -> Self:
        """Reads an error object. One that came inside a 200 has no `status`, and carries its own as `code`."""
        # Gemini wraps its error in a list.
        body = body[0] if isinstance(body, list) and body else body
        body = body.get("error") or body if isinstance(body, dict) else body
        body = body if isinstance(body, dict) else {"message": body}
        metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
        # OpenRouter's own message can be just "Provider returned error".
        said = [body.get("message", body), metadata.get("raw")]
        codes = [body.get("code"), body.get("type"), metadata.get("error_type"), metadata.get("limit_source")]
        codes += [name for name in ("flagged_input", "retry-after") if name in metadata or name in headers]
        own_status = int(code) if re.fullmatch(r"[45]\d\d", code := str(body.get("code"))) else None
        return cls(
            status=status or own_status or (400 if "invalid_request_error" in codes else 502),
            message=": ".join(as_text(part) for part in said if part),
            codes=tuple(filter(None, codes)),
        )

    @property
    def words(self) -> str:
        """All that it says, as the table of quirks reads it."""
        return "".join(f"[{code}] " for code in self.codes) + shorten(self.message, LONGEST_MESSAGE)

    @property
    def failure(self) -> Failure | None:
        return failure_in(self.status, self.words)
