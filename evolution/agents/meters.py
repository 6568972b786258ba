"""Prices each call to a model, and reports it for the ledger, whether or not its reply can be used."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Protocol

from evolution.agents.call_log import current_log
from evolution.agents.chat import Message, Model, Reply
from evolution.core.settings.models import Endpoint
from evolution.core.spending import CHARACTERS_IN_A_TOKEN, Charge, Role
from evolution.core.text import as_text


class Usage(Protocol):
    """What a reply or an episode says that it used."""

    @property
    def tokens(self) -> int | None: ...
    @property
    def input_tokens(self) -> int | None: ...
    @property
    def cached_tokens(self) -> int | None: ...
    @property
    def cost(self) -> float | None: ...


class Meter:
    """Reports one model's calls to the current log. It has no endpoint if the agent picks its own model."""

    def __init__(self, role: Role, endpoint: Endpoint | None) -> None:
        self.role, self.endpoint = role, endpoint

    def charge(self, usage: Usage, *, has_failed: bool = False, assumed_cost: float | None = None) -> float | None:
        """Reports one call, and returns its cost."""
        model, cost = self.endpoint.model if self.endpoint else "", self._cost_of(usage)
        counts = usage.tokens, usage.input_tokens, usage.cached_tokens
        current_log().note_charge(Charge(self.role, model, *counts, cost, assumed_cost, has_failed))
        return cost

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Charges the attempts that fail in the block. An error with no such attempt counts as one."""
        attempts = _Attempts(self)
        token = _attempts.set(attempts)
        try:
            yield
        except Exception:
            if not attempts.failed:
                self.charge(Reply(""), has_failed=True)
            raise
        finally:
            _attempts.reset(token)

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


class MeteredModel:
    """A model whose every call is charged before anything reads its reply."""

    def __init__(self, model: Model, role: Role, endpoint: Endpoint) -> None:
        self.model, self.meter, self.price = model, Meter(role, endpoint), endpoint.price

    def ask(self, messages: list[Message], **options: Any) -> Reply:
        with self.meter.watching():
            reply = self.model.ask(messages, **options)
        return replace(reply, cost=self.meter.charge(reply, assumed_cost=self._guess(messages, reply)))

    def _guess(self, messages: list[Message], reply: Reply) -> float | None:
        if self.price is None or reply.tokens is not None or reply.cost is not None:
            return None
        current_log().warn("Some replies report no usage, so caps on money count them by the length of their text.")
        read, written = len(as_text(messages)), len(as_text(reply.message or reply.text))
        return self.price.of(read=read // CHARACTERS_IN_A_TOKEN, written=written // CHARACTERS_IN_A_TOKEN)

    def close(self) -> None:
        self.model.close()


class _Attempts:
    def __init__(self, meter: Meter) -> None:
        self.meter, self.failed = meter, 0


_attempts: ContextVar[_Attempts] = ContextVar("attempts")


def charge_failed_attempt(usage: Usage | None = None) -> None:
    """Charges an attempt that gave no reply to the model that this thread is calling. A provider may still bill it."""
    if attempts := _attempts.get(None):
        attempts.failed += 1
        attempts.meter.charge(usage or Reply(""), has_failed=True)
