"""Each rollout's projected metrics beside its actual ones."""

from dataclasses import dataclass

from evolution.core.guard.samples import ENOUGH
from evolution.core.statistics import Estimate
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.values import Projection
from evolution.models import Deployment, Rollout
from evolution.queries.review.projections import Outlook
from evolution.queries.rollouts.guard import Report

AS_PROJECTED = "as projected"


@dataclass(frozen=True)
class Realised:
    metric: Metric
    projected: Projection | None
    realised: Estimate | None

    @property
    def verdict(self) -> str:
        """Holds the actual value against the projected interval. It is empty if there is too little data."""
        if not (self.projected and self.realised) or self.realised.n < ENOUGH or self.projected.low is None:
            return ""
        if self.projected.allows(self.realised.value):
            return AS_PROJECTED
        return "better" if self.metric.sign * (self.realised.value - self.projected.value) > 0 else "worse"


@dataclass(frozen=True)
class Record:
    rollout: Rollout
    fate: str
    outcomes: list[Realised]


def track_record(rollout: Rollout, current: Deployment) -> Record:
    projection, sides = Outlook(rollout.proposal).projection, Report.model_validate(rollout.report).metrics
    outcomes = [Realised(each, projection.get(each), sides[each].live if each in sides else None) for each in Metric]
    return Record(rollout, fate_of(rollout, current), [each for each in outcomes if each.projected or each.realised])


def fate_of(rollout: Rollout, current: Deployment) -> str:
    """Says what became of a rollout. It is over once a canary follows it, yet its variant may serve to this day."""
    if rollout.rolled_back_by_id:
        return "rolled back"
    if rollout.ended_at is None:
        return "canary" if current.is_canary else "live"
    return "live" if rollout.variant_id == current.stable.pk else "replaced"
