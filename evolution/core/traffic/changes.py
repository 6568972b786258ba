"""Compares a metric between two groups of sessions."""

import math
from dataclasses import dataclass

from evolution.core.guard.samples import ENOUGH
from evolution.core.statistics import Estimate, difference
from evolution.core.traffic.metrics import Metric


@dataclass(frozen=True)
class Change:
    metric: Metric
    before: Estimate
    after: Estimate
    has_alarmed: bool = False
    """The guard found it worse. Its test holds on fewer sessions than an interval needs."""

    @property
    def size(self) -> Estimate:
        size = difference(self.before, self.after)
        # Sums leave a trace of rounding error where nothing changed.
        return Estimate(0, 0, 0, size.n) if _is_constant(self.before, self.after) else size

    @property
    def is_clear(self) -> bool:
        return self.verdict in ("better", "worse")

    @property
    def verdict(self) -> str:
        size = self.size
        is_gain = (size.value > 0) == self.metric.higher_is_better
        if self.has_alarmed and not is_gain:
            return "worse"
        if size.n < ENOUGH or size.low is None:
            return "too few sessions"
        if size.allows(0):
            return "could be chance" if size.value else "no change"
        return "better" if is_gain else "worse"

    @property
    def amount(self) -> str:
        return f"{self._signed(self.size.value)} points" if self.metric.is_rate else self._signed(self.size.value)

    @property
    def interval(self) -> str:
        return self.size.interval(self._signed)

    def _signed(self, value: float) -> str:
        if self.metric == Metric.COST and self.before.value:
            # One call costs so little that only a share of it can be read.
            return f"{value / self.before.value:+,.0%}".replace("-", "−")
        number = f"{abs(value) * 100:.1f}" if self.metric.is_rate else self.metric.shown(abs(value))
        return f"{'−' if value < 0 else '+'}{number}"


def _is_constant(before: Estimate, after: Estimate) -> bool:
    return all(math.isclose(end, before.value, rel_tol=1e-6) for end in (*before.ends, *after.ends))
