"""What the rest of the product knows of a language model."""

from dataclasses import dataclass
from typing import Any, Protocol

Message = dict[str, str]


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int | None = None
    latency_ms: float | None = None
    cut_off: bool = False
    refusal: str = ""


class Model(Protocol):
    def ask(self, messages: list[Message], **options: Any) -> Reply: ...

    def close(self) -> None: ...


class Outage(Exception):
    """The model cannot answer anything for now. The run pauses, and nothing is scored."""


class Unanswerable(Exception):
    """This one request has no usable answer. That is an error, and never a score of zero."""


class Interrupted(Exception):
    """The caller stopped waiting between two attempts."""
