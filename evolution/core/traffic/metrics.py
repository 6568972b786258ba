"""Production metrics. Each is a total over a count, and the session is the unit of evidence."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from evolution.core.statistics import Estimate, t_quantile, wilson


class Metric(StrEnum):
    PASS_RATE = "pass_rate"
    LATENCY = "avg_latency_ms"
    ISSUE_DENSITY = "issue_density"
    RETRIES = "retries"
    SCORE = "mean_score"
    TOKENS = "tokens"
    COST = "cost"
    ERROR_RATE = "error_rate"

    @property
    def is_rate(self) -> bool:
        return self in (Metric.PASS_RATE, Metric.ERROR_RATE)

    @property
    def higher_is_better(self) -> bool:
        return self in (Metric.PASS_RATE, Metric.SCORE)

    @property
    def sign(self) -> int:
        """That of a change for the better."""
        return 1 if self.higher_is_better else -1

    @property
    def label(self) -> str:
        return "latency" if self == Metric.LATENCY else self.replace("_", " ")

    def shown(self, value: float) -> str:
        if self.is_rate:
            return f"{value:.1%}"
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        if 1e-9 < abs(value) < 1e-4:
            # The cost of one call can be this small, and would be written with an exponent.
            number = f"{Decimal(number):f}"
        return f"{number} ms" if self == Metric.LATENCY else number

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self == Metric.SCORE else 0, 1 if self.is_rate else math.inf

    def allows(self, value: float) -> bool:
        least, most = self.bounds
        return math.isfinite(value) and least <= value <= most


IN_ORDER = tuple(Metric)
MAIN_METRICS = (Metric.PASS_RATE, Metric.LATENCY, Metric.ISSUE_DENSITY, Metric.RETRIES)
# These are counted from passes and failures.
OUTCOME_METRICS = (Metric.PASS_RATE, Metric.RETRIES)

Tally = dict[Metric, tuple[float, int]]
"""One session's total and count for each metric that it reported. The count is of iterations.

It is 1 for retries, and for a conversation's pass rate and error rate.
"""


class Counting(StrEnum):
    """What a session's traces are: attempts at one task, or turns of which the last, all or any must pass."""

    ATTEMPTS = "attempts"
    LAST = "last"
    ALL = "all"
    ANY = "any"

    @property
    def has_turns(self) -> bool:
        return self is not Counting.ATTEMPTS

    @property
    def description(self) -> str:
        if not self.has_turns:
            return "attempts at one task"
        turns = {Counting.LAST: "the last", Counting.ALL: "every", Counting.ANY: "any"}[self]
        return f"conversations, which pass if {turns} scored turn does"


class Iteration(NamedTuple):
    """One iteration's reported values. None means not reported."""

    passed: bool | None = None
    latency_ms: float | None = None
    issues: int | None = None
    score: float | None = None
    tokens: int | None = None
    cost: float | None = None
    has_error: bool | None = None
    turn: int = 1
    is_turn_fixed: bool = False


# The metrics of an iteration's first fields, in their order.
ITERATION_METRICS = tuple(metric for metric in Metric if metric != Metric.RETRIES)


def tally(iterations: Sequence[Iteration], counting: Counting = Counting.ATTEMPTS) -> Tally:
    """Totals each metric over a session's iterations, which must be in order."""
    totals: Tally = {
        metric: (math.fsum(filter(None, values)), count)
        for metric, values in zip(ITERATION_METRICS, zip(*iterations, strict=True), strict=False)
        if (count := len(values) - values.count(None))
    }
    if Metric.PASS_RATE in totals:
        tasks = _scored_tasks(iterations, counting)
        totals[Metric.RETRIES] = float(sum(each.index(True) if True in each else len(each) - 1 for each in tasks)), 1
        if counting.has_turns:
            totals[Metric.PASS_RATE] = float(_passes(tasks, counting)), 1
    if counting.has_turns and Metric.ERROR_RATE in totals:
        totals[Metric.ERROR_RATE] = min(totals[Metric.ERROR_RATE][0], 1.0), 1
    return {metric: totals[metric] for metric in IN_ORDER if metric in totals}


def session_outcome(totals: Tally) -> bool | None:
    """Says whether the session with this tally passed. None if it is unscored."""
    return totals[Metric.PASS_RATE][0] > 0 if Metric.PASS_RATE in totals else None


def are_errors_alone(*, passes: float, scored: float, errors: float) -> bool:
    """Says whether nothing passed, and only what ended in an error was scored. Each error is scored, so counts tell."""
    return not passes and 0 < scored <= errors


def has_only_errors(totals: Tally) -> bool:
    """Says whether errors are the only outcomes of the session with this tally."""
    (passes, scored), (errors, _) = totals.get(Metric.PASS_RATE, (0, 0)), totals.get(Metric.ERROR_RATE, (0, 0))
    return are_errors_alone(passes=passes, scored=scored, errors=errors)


def without_outcomes(totals: Tally) -> Tally:
    return {metric: sums for metric, sums in totals.items() if metric not in OUTCOME_METRICS}


def _scored_tasks(iterations: Sequence[Iteration], counting: Counting) -> list[list[bool | None]]:
    """Lists the outcomes of the attempts at each scored task. Each turn is a task of its own."""
    if not (counting.has_turns or iterations[0].is_turn_fixed):
        return [[each.passed for each in iterations]]
    turns = ([each.passed for each in turn] for _, turn in groupby(iterations, key=lambda each: each.turn))
    return [outcomes for outcomes in turns if outcomes.count(None) < len(outcomes)]


def _passes(turns: list[list[bool | None]], counting: Counting) -> bool:
    """A turn goes by its last scored attempt, since that is the reply which the customer was left with."""
    passed = [next(outcome for outcome in reversed(outcomes) if outcome is not None) for outcomes in turns]
    return {Counting.LAST: passed[-1], Counting.ALL: all(passed), Counting.ANY: any(passed)}[counting]


def own_tally(part: Tally, *, whole: Tally) -> Tally:
    """The tally of a variant whose session another one finished. The retries that it caused are still its own."""
    return part | {metric: sums for metric, sums in whole.items() if metric == Metric.RETRIES}


@dataclass(frozen=True)
class Moments:
    """Sums over sessions of one metric's totals and counts: all that its mean and interval need."""

    sessions: int = 0
    total: float = 0
    count: float = 0
    total_squared: float = 0
    count_squared: float = 0
    product: float = 0

    @classmethod
    def of(cls, pairs: Iterable[tuple[float, int]]) -> "Moments":
        rows = [(1, total, count, total**2, count**2, total * count) for total, count in pairs]
        return cls(*map(sum, zip(*rows, strict=True)))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*map(operator.add, self.sums, other.sums))

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(*map(operator.sub, self.sums, other.sums))

    @property
    def sums(self) -> tuple[int, float, float, float, float, float]:
        return self.sessions, self.total, self.count, self.total_squared, self.count_squared, self.product

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def standard_error(self) -> float:
        """The standard error of the mean, clustered by session. Needs two sessions."""
        residuals = self.total_squared - 2 * self.mean * self.product + self.mean**2 * self.count_squared
        return math.sqrt(max(residuals, 0) * self.sessions / (self.sessions - 1)) / self.count


def with_errors_in_proportion(sums: Mapping[Metric, Moments]) -> dict[Metric, Moments]:
    """Counts errors among the outcomes only in the proportion in which other traces were scored.

    Every error is scored at once, so beside a sample of the rest they would make the pass rate too low.
    """
    passes, errors = sums.get(Metric.PASS_RATE, Moments()), sums.get(Metric.ERROR_RATE, Moments())
    crashes = min(errors.total, passes.count - passes.total)
    if not crashes or errors.count <= passes.count:
        return dict(sums)
    if crashes == passes.count:
        return {metric: each for metric, each in sums.items() if metric not in OUTCOME_METRICS}
    surplus = crashes * (errors.count - passes.count) / (errors.count - crashes)
    sessions = int(surplus * passes.sessions / passes.count)
    # Each is taken for a session of one iteration, with no pass and no retry.
    removed = {Metric.PASS_RATE: surplus, Metric.RETRIES: sessions}
    return dict(sums) | {
        metric: sums[metric] - Moments(sessions, count=count, count_squared=count)
        for metric, count in removed.items()
        if metric in sums
    }


def pass_rate_of(passes: Moments, errors: Moments) -> Estimate | None:
    fair = with_errors_in_proportion({Metric.PASS_RATE: passes, Metric.ERROR_RATE: errors})
    return estimate(Metric.PASS_RATE, fair.get(Metric.PASS_RATE, Moments()))


def estimate(metric: Metric, moments: Moments) -> Estimate | None:
    """The mean with its 95% interval, where `n` counts sessions. None if no session reported the metric."""
    if not moments.sessions:
        return None
    mean, n = moments.mean, moments.sessions
    if metric.is_rate:
        # Wilson's interval, at the number of independent trials that would be as precise.
        spread = moments.standard_error**2 if n > 1 else 0
        trials = min(mean * (1 - mean) / spread * n / (n - 1), moments.count) if spread > 1e-12 else n
        return Estimate(mean, *wilson(mean, trials), n)
    if n < 2:
        return Estimate(mean, None, None, n)
    if moments.total == 0 and metric in (Metric.ISSUE_DENSITY, Metric.RETRIES):
        # A count of zero does not prove a rate of zero, so use the Poisson upper bound.
        return Estimate(0, 0, -math.log(0.025) / n, n)
    margin = t_quantile(n - 1) * moments.standard_error
    if metric != Metric.SCORE:
        return Estimate(mean, max(mean - margin, 0), mean + margin, n)
    # Scores that are all alike have no spread, yet this share of sessions could score 0 or 1 and have been missed.
    unseen = 1 - 0.025 ** (1 / n)
    return Estimate(mean, mean - max(margin, unseen * mean), mean + max(margin, unseen * (1 - mean)), n)
