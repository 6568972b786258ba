"""Which of two variants is better, on every metric and by the scenario's policy, and the evidence for it."""

import math
from dataclasses import dataclass
from functools import cached_property

from evolution.core.content import Content
from evolution.core.settings.tuning import Policy, Tuning
from evolution.core.statistics import pareto_front
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.measurements import comparable_sessions, measure
from evolution.core.tuning.moves import Space
from evolution.core.tuning.values import Basis, KnownVariant, Point, Projections

NEGLIGIBLE = 0.005  # Of a metric's value: a smaller gain is not worth a review.


@dataclass(frozen=True)
class Lead:
    """How far one variant is ahead of another, on the metric that decides between them."""

    metric: Metric
    gain: float
    error: float
    negligible: float

    @property
    def matters(self) -> bool:
        return self.gain > self.negligible

    @property
    def is_likely(self) -> bool:
        """Whether the lead matters and exceeds one standard error, which is about five chances in six."""
        return self.matters and self.gain > self.error


@dataclass(frozen=True)
class Ranking:
    policy: Policy
    metrics: list[Metric]

    def can_rank(self, figures: Projections) -> bool:
        return all(metric in figures for metric in self.policy.needs)

    def qualifies(self, figures: Projections) -> bool:
        floor = self.policy.min_pass_rate
        return not floor or figures[Metric.PASS_RATE].value >= floor

    def deciding(self, *rivals: Projections) -> Metric:
        """Returns the metric that decides: the policy's goal, or the pass rate if any rival is below the floor."""
        return self.policy.goal if all(map(self.qualifies, rivals)) else Metric.PASS_RATE

    def key(self, figures: Projections) -> tuple[float, ...]:
        """Returns a sort key where the greatest is best. The front's metrics break ties, in order."""
        if not self.can_rank(figures):
            return (-math.inf,)
        order = [self.deciding(figures), *self.metrics]
        values = (each.sign * figures[each].value if each in figures else -math.inf for each in order)
        return (self.qualifies(figures), *values)

    def front(self, points: list[Point]) -> list[Point]:
        def merits(point: Point) -> dict[str, float]:
            return {each: each.sign * point.projection[each].value for each in self.metrics if each in point.projection}

        return pareto_front(points, merits)

    def lead(self, one: Projections, other: Projections) -> Lead:
        metric = self.deciding(one, other)
        mine, theirs = one[metric], other[metric]
        error = math.hypot(mine.standard_error, theirs.standard_error)
        return Lead(metric, metric.sign * (mine.value - theirs.value), error, NEGLIGIBLE * abs(theirs.value))

    def worth_trying(self, figures: Projections, parent: Projections) -> bool:
        if not (self.can_rank(figures) and self.can_rank(parent)):
            return False
        lead = self.lead(figures, parent)
        if figures[lead.metric].basis != Basis.PROVISIONAL:
            return lead.matters
        # "No change" only means that nothing is known, and trying is the one way to find out.
        unbeatable = parent[lead.metric].value == {Metric.PASS_RATE: 1, Metric.SCORE: math.inf}.get(lead.metric, 0)
        return lead.gain >= 0 and not unbeatable


@dataclass(frozen=True)
class Evidence:
    space: Space
    tuning: Tuning
    live: KnownVariant
    variants: list[KnownVariant]

    @cached_property
    def reference(self) -> KnownVariant:
        """The variant whose mix of segments is the standard."""
        if self.live.sessions >= self.tuning.min_sessions:
            return self.live
        return max(self.variants, key=lambda variant: variant.sessions)

    @cached_property
    def measured(self) -> dict[str, Projections]:
        return {variant.id: measure(variant, self.reference) for variant in self.variants}

    @cached_property
    def ranking(self) -> Ranking:
        reported = {metric for figures in self.measured.values() for metric in figures}
        return Ranking(self.tuning.policy, [metric for metric in self.tuning.front_metrics if metric in reported])

    @cached_property
    def proven(self) -> list[KnownVariant]:
        """The variants that may serve and have enough sessions to rank. The live one is first, to win ties."""
        variants = [variant for variant in self.variants if self.may_serve(variant) and not self.shortfall(variant)]
        return sorted(variants, key=lambda variant: variant is not self.live)

    @cached_property
    def best(self) -> KnownVariant | None:
        return max(self.proven, key=lambda variant: self.ranking.key(self.measured[variant.id]), default=None)

    @cached_property
    def parent(self) -> KnownVariant:
        """The best variant, unless building on it would undo the live text for a lead that may well be chance."""
        best, live = self.best, self.live
        if best is None or self.shortfall(live):
            return best or live
        undoes_text = best.content.components != live.content.components
        return live if undoes_text and not self.beats_live(best) else best

    def beats_live(self, variant: KnownVariant) -> bool:
        return self.ranking.lead(self.measured[variant.id], self.measured[self.live.id]).is_likely

    def may_serve(self, variant: KnownVariant) -> bool:
        return variant is self.live or (not variant.declined and self.space.allows(variant.content))

    def sessions(self, variant: KnownVariant) -> int:
        """Counts the sessions that report the policy's metrics, in segments that can be compared."""
        return min(comparable_sessions(variant, self.reference, metric) for metric in self.tuning.policy.needs)

    def shortfall(self, variant: KnownVariant) -> int:
        return max(self.tuning.min_sessions - self.sessions(variant), 0)

    def find(self, content: Content) -> KnownVariant | None:
        return next((variant for variant in self.variants if variant.content == content), None)
