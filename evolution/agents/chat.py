"""The interface to a language model, and the errors that a call can raise."""

import re
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from evolution.core.inputs import Message as Message
from evolution.core.inputs import text_of as text_of
from evolution.core.text import shorten

Amount = TypeVar("Amount", int, float)

SCHEMA_REFUSED = re.compile(r"answered (400|422|501)\b|response.format|json.schema|structured.output", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a reply, an episode or an evaluation used, as far as that is known."""

    tokens: int | None = None
    input_tokens: int | None = None
    """The part of `tokens` that the model read."""
    cached_tokens: int | None = None
    """The part of `input_tokens` that came from the provider's cache."""
    cost: float | None = None


@dataclass(frozen=True)
class Reply(Usage):
    text: str
    latency_ms: float | None = None
    cut_off: bool = False
    refusal: str = ""
    message: Message = field(default_factory=dict)
    """The assistant's message with its tool calls and any reasoning, as it must be sent back."""
    adaptations: tuple[str, ...] = ()
    """What had to be changed before the provider took the request."""

    def refused_by(self, subject: str) -> "Refused":
        words = shorten(self.refusal or self.text, 300)
        return Refused(f"{subject} refused: “{words}”", tokens=self.tokens, cost=self.cost)


class Model(Protocol):
    def ask(self, messages: list[Message], **options: Any) -> Reply: ...

    def close(self) -> None: ...


class Outage(Exception):
    """The model cannot answer anything for now. The run pauses, and nothing is scored."""


class MaybeOutage(Outage):
    """A failure that could be this one request's. It is an outage unless other requests are being answered."""

    def __init__(self, message: str, *, was_retried: bool = False) -> None:
        super().__init__(message)
        self.was_retried = was_retried


class Refused(MaybeOutage):
    """The model or its provider declined to answer. The message quotes it. A refusal can be paid for."""

    def __init__(self, message: str, *, tokens: int | None = None, cost: float | None = None) -> None:
        super().__init__(message)
        self.tokens, self.cost = tokens, cost


class RequestFailed(Exception):
    """This one request has no usable answer. That is an error, and never a score of zero."""


class Overflow(RequestFailed):
    """The request does not fit the model's context."""


class Interrupted(Exception):
    """The caller stopped waiting between two attempts."""


_refusing_schemas: WeakSet[Model] = WeakSet()


def ask_with_schema(model: Model, messages: list[Message], response_format: dict[str, Any]) -> Reply:
    """Asks for structured output, unless this model has refused it and then answered without it.

    So the messages must describe the format too, and the reply must be read leniently.
    """
    if model not in _refusing_schemas:
        try:
            return model.ask(messages, response_format=response_format)
        except Outage as error:
            if isinstance(error, Refused) or not SCHEMA_REFUSED.search(str(error)):
                raise
    reply = model.ask(messages)
    _refusing_schemas.add(model)
    return reply


def total(*amounts: Amount | None) -> Amount | None:
    """Sums the amounts that were reported. Returns None if none was."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known[1:], known[0]) if known else None


def usage_of(*parts: Usage) -> dict[str, Any]:
    """Sums what these used, as the arguments of another `Usage`."""
    return {each.name: total(*(getattr(part, each.name) for part in parts)) for each in fields(Usage)}
