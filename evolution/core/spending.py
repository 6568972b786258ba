"""Money: list prices, what a call to a model cost, what work would cost, and what a month's budget leaves."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any, Self

from pydantic import BaseModel, computed_field

from evolution.core.text import counted

CHARACTERS_IN_A_TOKEN = 4
DOLLARS = ("$", "US$", "USD")
# Small enough to stay in the lowest tier of a price that rises with the length of a request.
PRICED_TOKENS = 1000


class Role(StrEnum):
    """The part that a model played."""

    AGENT = "agent"
    JUDGE = "judge"
    REFLECTION = "reflection"


@dataclass(frozen=True)
class Charge:
    """One attempt to call a model, or one episode of an agent that calls its own."""

    role: Role
    model: str
    tokens: int | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    assumed_cost: float | None = None
    """A guess from the length of the texts, for a reply that reports no usage."""
    has_failed: bool = False


def money(amount: float, currency: str) -> str:
    """Writes an amount with its currency. One below ten cents keeps two digits, so that it never reads as nothing."""
    decimals = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.095 else 2
    figure = f"{amount:,.{decimals}f}"
    return f"{currency}{' ' if currency[-1:].isalpha() else ''}{figure.rstrip('0') if decimals > 2 else figure}"


@dataclass(frozen=True)
class MonthlyBudget:
    limit: float
    spent: float
    currency: str
    renews_on: date

    @property
    def left(self) -> float:
        # Sums of floats miss a round limit by a hair.
        return max(0.0, round(self.limit - self.spent, 9))

    def __str__(self) -> str:
        limit, renewal = money(self.limit, self.currency), f"1 {self.renews_on:%B}"
        if self.left:
            return f"{money(self.spent, self.currency)} of this month's budget of {limit} is spent."
        return f"This month's budget of {limit} is used up. Work waits for {renewal}, or a higher budget.monthly."


class CostEstimate(BaseModel, frozen=True):
    """What some work would cost if none of its scores were stored."""

    calls: int
    reflections: int
    cost: float | None
    """None if a model has no price, or the agent has reported no cost."""
    currency: str
    is_guess: bool
    """Whether it rests on the length of texts, for want of earlier calls."""
    budget_left: float | None

    def __add__(self, other: Self) -> Self:
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        work = {"calls": self.calls + other.calls, "reflections": self.reflections + other.reflections}
        return self.model_copy(update=work | {"cost": cost, "is_guess": self.is_guess or other.is_guess})

    @property
    def amount(self) -> str:
        if self.cost is None:
            return "an unknown cost"
        return f"{'very roughly' if self.is_guess else 'about'} {money(self.cost, self.currency)}"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        """The same in words, for a client to show."""
        return str(self)

    def __str__(self) -> str:
        if not (self.calls or self.reflections):
            return "It calls no model."
        work = counted(self.calls, "call") + (" besides the rewrites" if self.reflections else "")
        if self.cost is None:
            return f"Up to {work}. Their cost is unknown, for want of a price."
        if self.budget_left is None or self.cost <= self.budget_left:
            return f"Up to {work}, for {self.amount}."
        if not self.budget_left:
            return f"Up to {work}, for {self.amount}. It will wait, since this month's budget is used up."
        left = money(self.budget_left, self.currency)
        return f"Up to {work}, for {self.amount}. Only {left} is left of this month's budget, so it may pause."


@lru_cache(maxsize=256)
def list_price(url: str, model: str) -> dict[str, float] | None:
    """Returns dollars for a million tokens, from the copy that genai-prices ships. It never reads the network.

    Only the provider's own address counts, since anyone can use a name.
    """
    if not url.startswith("https://"):
        return None
    # It takes a tenth of a second to import, which a scenario with prices of its own never needs.
    from genai_prices import Usage, calc_price

    def dearest(part: str, **usage: Any) -> float:
        # Some providers charge less at night.
        hours = (datetime.now(UTC).replace(hour=hour) for hour in range(0, 24, 2))
        prices = (calc_price(Usage(**usage), model, provider_api_url=url, genai_request_timestamp=at) for at in hours)
        return float(max(getattr(price, part) for price in prices) * 1_000_000 / PRICED_TOKENS)

    try:
        rates = {
            "input": dearest("input_price", input_tokens=PRICED_TOKENS),
            "output": dearest("output_price", output_tokens=PRICED_TOKENS),
            "cached_input": dearest("input_price", input_tokens=PRICED_TOKENS, cache_read_tokens=PRICED_TOKENS),
        }
    except (LookupError, ValueError):
        return None
    # The library also lists models whose price it does not know.
    return rates if any(rates.values()) else None
