"""What a cheaper variant gives up in score, and what it saves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance
from typing import Literal, Self

from evolution.core.statistics import Estimate, Z, paired_change, t_quantile
from evolution.core.text import counted

DAYS_IN_A_MONTH = 30
# A smaller relative change in cost is shown as none.
NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Saving:
    """The agent's mean cost or tokens on the same problems. `change` is relative, so -0.95 is 95% less."""

    unit: Literal["cost", "tokens"]
    before: float
    after: float
    change: Estimate

    @classmethod
    def of(cls, unit: Literal["cost", "tokens"], pairs: Sequence[tuple[float, float]]) -> Self | None:
        if not any(old for old, _ in pairs):
            return None
        n, (before, after) = len(pairs), map(fmean, zip(*pairs, strict=True))
        ratio = after / before
        if n < 2:
            return cls(unit, before, after, Estimate(ratio - 1, None, None, n))
        # The delta method, for a ratio of two means.
        reach = t_quantile(n - 1) * math.sqrt(pvariance([new - ratio * old for old, new in pairs]) / (n - 1)) / before
        return cls(unit, before, after, Estimate(ratio - 1, max(ratio - reach, 0) - 1, ratio + reach - 1, n))

    @property
    def is_clear(self) -> bool:
        """Says whether it saves something, by more than chance or rounding."""
        return self.change.value <= -NEGLIGIBLE and self.change.high is not None and self.change.high < 0

    def __str__(self) -> str:
        change = self.change.value
        less, more = ("cheaper", "more expensive") if self.unit == "cost" else ("fewer tokens", "more tokens")
        if abs(change) < NEGLIGIBLE:
            return f"about the same {self.unit}"
        # Only what is free is 100% cheaper.
        return f"{min(-change, 0.99 if self.after else 1):.0%} {less}" if change < 0 else f"{change:,.0%} {more}"


@dataclass(frozen=True)
class Claim:
    """The change in score on problems that played no part in choosing the variant, held to a margin."""

    change: Estimate
    basis: str
    is_shown: bool
    problems_needed: int | None
    """How many problems in all would show the margin. None if these do, or if no number would."""

    @classmethod
    def of(cls, scores: Sequence[tuple[float, float]], *, allowed_score_loss: float, basis: str) -> Self:
        change = paired_change(*zip(*scores, strict=True)).change
        is_shown = change.low is not None and change.low >= -allowed_score_loss
        needed = None if is_shown else problems_needed(scores, allowed_score_loss=allowed_score_loss)
        return cls(change, basis, is_shown, needed)


def problems_needed(scores: Sequence[tuple[float, float]], *, allowed_score_loss: float) -> int | None:
    """Estimates how many problems would show the margin, if they went as these did. None if no number would."""
    # One problem has no interval to start from.
    scores = [*scores, *scores] if len(scores) == 1 else scores
    change = paired_change(*zip(*scores, strict=True)).change
    if change.low is None or (room := change.value + allowed_score_loss) <= 1e-9:
        return None
    # The interval's squared reach is spread / n, plus a part for rare changes that shrinks as 1 / n².
    n, spread = change.n, Z**2 * pvariance([new - old for old, new in scores])
    rare = max((change.value - change.low) ** 2 - spread / n, 0) * (n + 2) ** 2
    needed = max(math.ceil((spread + math.sqrt(spread**2 + 4 * rare * room**2)) / (2 * room**2)), n + 1)
    unit = 10 ** max(len(str(needed)) - 2, 0)
    return int(math.ceil(needed / unit) * unit)


@dataclass(frozen=True)
class Volume:
    """Recent production traffic."""

    calls: int
    days: float
    mean_cost: float | None
    """Of a call, if the traffic reports it."""


@dataclass(frozen=True)
class Trade:
    """A proposal's saving and its price in score. `within` is None if it changes the model with no margin."""

    allowed_score_loss: float | None
    claim: Claim | None
    saving: Saving | None
    models: tuple[str | None, str | None]
    volume: Volume | None = None
    currency: str = "$"

    @property
    def margin(self) -> float | None:
        """The loss of score that is accepted. A variant with no clear saving has earned none."""
        return self.allowed_score_loss if self.saving and self.saving.is_clear else None

    @property
    def monthly_saving(self) -> float | None:
        if not (self.volume and self.saving and self.saving.unit == "cost"):
            return None
        each = self.volume.mean_cost or self.saving.before
        return -self.saving.change.value * each * self.volume.calls / self.volume.days * DAYS_IN_A_MONTH

    @property
    def headline(self) -> str:
        saved = str(self.saving or "of unknown cost")
        if monthly := self.monthly_saving:
            saved += f": about {self._money(abs(monthly))} a month at today's traffic"
        if self.allowed_score_loss is None:
            return f"It is {saved}."
        if self.claim and self.claim.is_shown:
            return f"{_at_worst(self.claim.change, self.allowed_score_loss)}, and {saved}."
        return (
            f"{saved[0].upper()}{saved[1:]}, but not shown to be within {self.allowed_score_loss:g} of the live score."
        )

    @property
    def details(self) -> list[str]:
        """The sentences that give the headline's basis."""
        sentences = self._about_score(), self._about_cost(), self._about_margin(), self._about_traffic()
        return [each for each in sentences if each]

    def _about_score(self) -> str:
        if self.allowed_score_loss is None:
            return ""
        if self.claim is None:
            return (
                "Every problem that it was scored on may have helped to choose it, so none can show the margin. "
                "That takes test problems which no search and no author has seen."
            )
        change = self.claim.change
        seen = change.with_interval("{:+.3f}".format).replace("-", "−")
        opening = f"Its score changed by {seen} on {counted(change.n, f'{self.claim.basis} problem')}"
        if self.claim.is_shown:
            return f"{opening}, which no search or author saw. The margin is {self.allowed_score_loss:g}."
        if needed := self.claim.problems_needed:
            return f"{opening}. About {needed:,} problems would show the margin, if they went as these did."
        return f"{opening}. That uses up the margin, so no number of such problems would show it."

    def _about_cost(self) -> str:
        old, new = self.models
        move = f"It moves from {old} to {new}. " if old != new else ""
        if self.saving is None:
            return f"{move}Comparing costs takes a price for each model, and an agent that reports its tokens."
        show = self._money if self.saving.unit == "cost" else "{:,.0f} tokens".format
        return (
            f"{move}1,000 calls take {show(1000 * self.saving.after)} in place of {show(1000 * self.saving.before)}, "
            f"going by {counted(self.saving.change.n, 'problem')}. No judge is counted."
        )

    def _about_margin(self) -> str:
        if self.allowed_score_loss and self.margin is None:
            return "With no clear saving it gets no margin, so blockers and the guard hold it to the live score."
        return ""

    def _about_traffic(self) -> str:
        if not (self.volume and self.monthly_saving):
            return ""
        basis = "the cost that they report" if self.volume.mean_cost else "the cost of those problems"
        period = counted(round(self.volume.days), "day")
        return f"Today's traffic is {counted(self.volume.calls, 'production call')} in {period}, at {basis}."

    def _money(self, amount: float) -> str:
        figure = f"{amount:,.0f}" if amount >= 100 else f"{amount:.2f}" if amount >= 0.1 else f"{amount:.2g}"
        return f"{self.currency}{figure}"


def _at_worst(change: Estimate, allowed_score_loss: float) -> str:
    """Words the interval's low end. It is rounded down, so that the claim is never more than was shown."""
    assert change.low is not None
    low = max(math.floor(change.low * 1000 + 1e-9) / 1000, -allowed_score_loss)
    return f"No worse than −{-low:g}" if low < 0 else f"Better by at least {low:g}" if low else "No worse"
