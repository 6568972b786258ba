"""Prices each call to a model, and reports it for the ledger, whether or not its reply can be used."""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

from evolution.agents.call_log import current_log
from evolution.agents.chat import Message, Model, Reply, Usage
from evolution.core.settings.models import Endpoint
from evolution.core.spending import CHARACTERS_IN_A_TOKEN, Charge, Role
from evolution.core.text import as_text

_meter: ContextVar["Meter"] = ContextVar("meter")


class Meter:
    """Reports one call's attempts to the current log. It has no endpoint if the agent picks its own model."""

    def __init__(self, role: Role, endpoint: Endpoint | None) -> None:
        self.role, self.endpoint, self.has_charged = role, endpoint, False

    def __enter__(self) -> Self:
        """Charges the attempts that fail in the block. An error with no such attempt counts as one."""
        self._token = _meter.set(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        _meter.reset(self._token)
        if isinstance(error, Exception) and not self.has_charged:
            self.charge(Usage(), has_failed=True)

    def charge(self, usage: Usage, *, has_failed: bool = False, assumed_cost: float | None = None) -> float | None:
        """Reports one attempt, and returns its cost."""
        model, cost, self.has_charged = self.endpoint.model if self.endpoint else "", self._cost_of(usage), True
        counts = usage.tokens, usage.input_tokens, usage.cached_tokens
        current_log().note_charge(Charge(self.role, model, *counts, cost, assumed_cost, has_failed))
        return cost

    def _cost_of(self, usage: Usage) -> float | None:
        price = self.endpoint.price if self.endpoint else None
        if usage.cost is not None or usage.tokens is None or price is None:
            return usage.cost
        if usage.input_tokens is None:
            current_log().warn("Some calls report no input_tokens, so all their tokens are priced as output.")
        if usage.cached_tokens and price.cached_input is None:
            current_log().warn(
                "Some input came from the provider's cache, and was priced in full. Set price.cached_input."
            )
        return price.of_call(usage.tokens, read=usage.input_tokens, cached=usage.cached_tokens)


@dataclass(frozen=True, eq=False)
class MeteredModel:
    """A model whose every call is charged before anything reads its reply."""

    model: Model
    role: Role
    endpoint: Endpoint

    def ask(self, messages: list[Message], **options: Any) -> Reply:
        with Meter(self.role, self.endpoint) as meter:
            reply = self.model.ask(messages, **options)
        return replace(reply, cost=meter.charge(reply, assumed_cost=self._guess(messages, reply)))

    def _guess(self, messages: list[Message], reply: Reply) -> float | None:
        if (price := self.endpoint.price) is None or reply.tokens is not None or reply.cost is not None:
            return None
        current_log().warn("Some replies report no usage, so caps on money count them by the length of their text.")
        read, written = len(as_text(messages)), len(as_text(reply.message or reply.text))
        return price.of(read=read // CHARACTERS_IN_A_TOKEN, written=written // CHARACTERS_IN_A_TOKEN)

    def close(self) -> None:
        self.model.close()


def charge_failed_attempt(usage: Usage | None = None) -> None:
    """Charges an attempt that gave no reply to the model that this thread is calling. A provider may still bill it."""
    if meter := _meter.get(None):
        meter.charge(usage or Usage(), has_failed=True)
