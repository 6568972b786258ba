"""One metric over many sessions: as columns while a batch is read, and as sums between batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from evolution.core.guard.sequential import Column
from evolution.core.traffic.metrics import Metric, Moments, Tally

# Fewer sessions than this give too poor an estimate of the variance.
ENOUGH = 30
TAIL_DEVIATIONS = 10
METERED = (Metric.LATENCY, Metric.TOKENS, Metric.COST)


@dataclass(frozen=True)
class MetricValues:
    """One metric's values, with a row for each session. One that did not report it has a count of zero."""

    metric: Metric
    total: Column
    count: Column

    @classmethod
    def of(cls, metric: Metric, tallies: Sequence[Tally]) -> "MetricValues":
        numbers = np.array([number for tally in tallies for number in tally.get(metric, (0, 0))], dtype=float)
        if not np.isfinite(numbers).all():
            raise ValueError(f"A session's {metric.label} is not a finite number.")
        return cls(metric, numbers[0::2], numbers[1::2])

    def only(self, chosen: NDArray[np.bool_]) -> "MetricValues":
        """Zeroes the rows that are not chosen, as if those sessions had reported nothing."""
        return MetricValues(self.metric, self.total * chosen, self.count * chosen)

    def excused(self, tolerance: float, chosen: NDArray[np.bool_]) -> "MetricValues":
        """Makes the chosen rows better by an accepted loss, so that a test of equality becomes one of that margin."""
        return MetricValues(self.metric, self.total + self.metric.sign * tolerance * self.count * chosen, self.count)

    def harm(self, mean: Column | float) -> Column:
        """How much worse each session is than one of its length at this mean. Zero on average at the pooled mean."""
        return self.metric.sign * (mean * self.count - self.total)


@dataclass(frozen=True)
class Sample:
    moments: Moments = field(default_factory=Moments)
    worst: float = 0
    """The greatest harm in one session."""

    def through(self, readings: MetricValues) -> "RunningSample":
        total, count = readings.total, readings.count
        terms = np.array([count > 0, total, count, total**2, count**2, total * count])
        sums = np.cumsum(np.column_stack([self.moments.sums, terms]), axis=1)
        mean = sums[1] / np.maximum(sums[2], 1)
        worst = np.maximum.accumulate(np.append(self.worst, readings.harm(mean[1:])))
        return RunningSample(readings.metric, sums, mean, worst)

    def after(self, readings: MetricValues) -> "Sample":
        return self.through(readings).end


@dataclass(frozen=True)
class RunningSample:
    """A sample as it stood before a batch, and then after each of its sessions."""

    metric: Metric
    sums: Column
    mean: Column
    worst: Column

    @property
    def end(self) -> Sample:
        sessions, *sums = self.sums[:, -1].tolist()
        return Sample(Moments(int(sessions), *sums), float(self.worst[-1]))

    @property
    def is_enough(self) -> NDArray[np.bool_]:
        return np.asarray(self.sums[0] >= ENOUGH)

    @property
    def squared_harm(self) -> Column:
        _, _, _, total_squared, count_squared, product = self.sums
        return np.asarray(np.maximum(total_squared - 2 * self.mean * product + self.mean**2 * count_squared, 0))

    @property
    def tail(self) -> Column:
        """The harm in a very bad session: the worst seen, but a lone outlier fades as the sample grows."""
        deviation = np.sqrt(self.squared_harm / np.maximum(self.sums[0], 1))
        return np.asarray(np.minimum(self.worst, TAIL_DEVIATIONS * deviation))

    def pessimistic_mean(self, level: float) -> Column:
        """Returns a one-sided confidence bound: the true mean is worse with a probability of about `level`.

        A sample that missed its tail has both a low mean and a low variance. So, as in Wilson's interval, the variance
        is taken at the bound, supposing that the harm which was missed comes in sessions like the worst one seen.
        """
        count = np.maximum(self.sums[2], 1)
        variance = self.squared_harm / count**2
        z = NormalDist().inv_cdf(1 - level)
        skew = z**2 / 2 * bad_session(self.metric, self.mean, self.worst) / count
        return np.asarray(self.mean - self.metric.sign * (skew + np.sqrt(skew**2 + z**2 * variance)))


def bad_session(metric: Metric, mean: Column | float, worst: Column | float) -> Column:
    """The harm in the worst session seen, and at least one failure, one issue, or one iteration at twice the cost."""
    return np.asarray(np.maximum(worst, mean if metric in METERED else 1))
