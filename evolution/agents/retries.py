"""Tries a request again, for as long as its failure may pass."""

import random
import re
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from itertools import count
from threading import Event
from typing import TypeVar

from evolution.agents.chat import Interrupted, Outage
from evolution.core.text import counted

Answer = TypeVar("Answer")

FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30
LONGEST_RETRY_AFTER_SECONDS = 120


class Transient(Exception):
    """Its message goes on from the name of what was asked, as in "answered 503"."""

    def __init__(self, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.retry_after = _seconds(headers.get("retry-after", "").strip()) if headers else 0


def is_passing_status(status: object) -> bool:
    return isinstance(status, int) and (status in (408, 409, 429) or status >= 500)


def with_retries(attempt: Callable[[], Answer], *, subject: str, retries: int, stop: Event) -> Answer:
    for number in count(1):
        try:
            return attempt()
        except Transient as failure:
            if number > retries:
                raise Outage(f"{subject} {failure}, after {counted(number, 'attempt')}.") from None
            if failure.retry_after > LONGEST_RETRY_AFTER_SECONDS:
                raise Outage(
                    f"{subject} {failure}, and asks for a wait of {failure.retry_after:,.0f} seconds."
                ) from None
            backoff = min(FIRST_BACKOFF_SECONDS * 2 ** (number - 1), LONGEST_BACKOFF_SECONDS)
            if stop.wait(max(failure.retry_after, backoff * random.uniform(0.75, 1))):
                raise Interrupted from None
    raise AssertionError("unreachable")


def _seconds(retry_after: str) -> float:
    """The header holds either seconds or a date."""
    if re.fullmatch(r"\d+(\.\d+)?", retry_after):
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0
