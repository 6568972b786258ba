"""Estimates with 95% intervals, and comparisons of them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import TypeVar

T = TypeVar("T")

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. `low` and `high` are None where the sample is too small to bound it."""

    value: float
    low: float | None
    high: float | None
    n: int

    @property
    def ends(self) -> tuple[float, float]:
        """The ends of its interval, which are infinite if it has none."""
        return (-math.inf, math.inf) if self.low is None or self.high is None else (self.low, self.high)

    @property
    def margins(self) -> tuple[float, float]:
        """How far its interval reaches below it, and above it."""
        low, high = self.ends
        return max(self.value - low, 0), max(high - self.value, 0)

    @property
    def standard_error(self) -> float:
        low, high = self.ends
        return (high - low) / (2 * Z)

    def allows(self, value: float) -> bool:
        low, high = self.ends
        return low <= value <= high

    def interval(self, show: Callable[[float], str]) -> str:
        return "no interval" if self.low is None else " to ".join(map(show, self.ends))

    def with_interval(self, show: Callable[[float], str]) -> str:
        return show(self.value) + ("" if self.low is None else f" (95% interval {self.interval(show)})")


@dataclass(frozen=True)
class PairedChange:
    before: Estimate
    after: Estimate
    change: Estimate
    better: int
    worse: int
    same: int

    @property
    def could_be_chance(self) -> bool:
        return self.change.allows(0)


def t_quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and pass-or-fail scores never need it.

    return float(stdtrit(degrees_of_freedom, 0.975))


def wilson(rate: float, n: float) -> tuple[float, float]:
    centre = (rate + Z**2 / (2 * n)) / (1 + Z**2 / n)
    margin = Z * math.sqrt(rate * (1 - rate) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return max(centre - margin, 0), min(centre + margin, 1)


def mean_score(scores: Sequence[float]) -> Estimate:
    """Estimates the mean, with Wilson's interval for pass-or-fail scores and Gaffke's for graded ones."""
    if _pass_or_fail(scores):
        return Estimate(fmean(scores), *wilson(fmean(scores), len(scores)), len(scores))
    return _gaffke(scores, *_scale(scores))


def paired_change(before: Sequence[float], after: Sequence[float]) -> PairedChange:
    """Compares two variants' scores on the same problems, in the same order."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    better, worse = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    if _pass_or_fail([*before, *after]):
        change = _bonett_price(better, worse, len(changes))
    else:
        least, most = _scale([*before, *after])
        change = _gaffke(changes, least - most, most - least)
    return PairedChange(mean_score(before), mean_score(after), change, better, worse, len(changes) - better - worse)


def difference(before: Estimate, after: Estimate) -> Estimate:
    """Estimates the change between two independent samples, with an interval made from theirs by Newcombe's method."""
    change, n = after.value - before.value, min(before.n, after.n)
    if before.low is None or after.low is None:
        return Estimate(change, None, None, n)
    below, above = map(math.hypot, after.margins, reversed(before.margins))
    return Estimate(change, change - below, change + above, n)


def pareto_front(points: Iterable[T], merits_of: Callable[[T], Mapping[str, float]]) -> list[T]:
    """Keeps the points that have a merit, and that no other matches on each of theirs and beats on one."""
    known = [(point, merits) for point in points if (merits := merits_of(point))]

    def beats(one: Mapping[str, float], other: Mapping[str, float]) -> bool:
        gains = [one.get(name, -math.inf) - merit for name, merit in other.items()]
        return min(gains) >= 0 and max(gains) > 0

    return [point for point, merits in known if not any(beats(rival, merits) for _, rival in known)]


def _pass_or_fail(scores: Sequence[float]) -> bool:
    return set(scores) <= {0, 1}


def _scale(scores: Sequence[float]) -> tuple[float, float]:
    """Returns the range that scores can take: 0 to 1, widened to hold any that a hook gave outside it."""
    return min(0, min(scores)), max(1, max(scores))


def _gaffke(values: Sequence[float], least: float, most: float) -> Estimate:
    """Gaffke's interval for the mean of bounded values, which allows for extremes that the sample has missed.

    Student's interval goes by the sample's spread alone, and so is too narrow when changes are rare or all alike.
    """
    n, mean = len(values), fmean(values)
    if n < 2:
        return Estimate(mean, None, None, n)
    low, high = _bootstrap_quantile([*values, least], -Z), _bootstrap_quantile([*values, most], Z)
    return Estimate(mean, max(min(low, mean), least), min(max(high, mean), most), n)


def _bootstrap_quantile(values: Sequence[float], z: float) -> float:
    """Returns a quantile of the Bayesian bootstrap's mean, from its first three moments and with no random draws."""
    n, mean = len(values), fmean(values)
    deviations = [value - mean for value in values]
    reach = max(map(abs, deviations))
    if not reach:
        return mean
    # In units of the largest deviation, whose powers can neither overflow nor vanish.
    second, third = (fmean([(each / reach) ** power for each in deviations]) for power in (2, 3))
    spread = math.sqrt(second / (n + 1))
    skew = 2 * third / ((n + 1) * (n + 2)) / spread**3
    # Wilson and Hilferty's quantile of a gamma distribution with that skew, multiplied out so that a skew of 0 is safe.
    shift = z / 6 - skew / 36
    return mean + reach * spread * shift * (6 + 6 * skew * shift + 2 * (skew * shift) ** 2)


def _bonett_price(better: int, worse: int, n: int) -> Estimate:
    """The Bonett-Price interval. One pseudo-pair each way keeps its coverage when few problems changed."""
    up, down = (better + 1) / (n + 2), (worse + 1) / (n + 2)
    margin = Z * math.sqrt((up + down - (up - down) ** 2) / (n + 2))
    return Estimate((better - worse) / n, max(up - down - margin, -1), min(up - down + margin, 1), n)
