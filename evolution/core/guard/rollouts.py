"""The terms on which a variant is approved, and which sessions its canary takes."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self

from evolution.core.errors import Invalid
from evolution.core.settings.guard import GuardSettings
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.values import Projections

ALL_TRAFFIC = 100
NOTABLE_RISE = 1.02
# By the sessions in a week. The guard needs about 200 to call a rollout healthy, and a smaller share takes longer.
STAGES_BY_TRAFFIC = {10_000: [10, 50, 100], 4_000: [25, 50, 100], 200: [50, 100], 0: [100]}

Floors = dict[Metric, float]
"""The worst that each metric may be, which is a ceiling where lower is better."""
FloorChanges = Mapping[Metric, float | None]


@dataclass(frozen=True)
class Terms:
    """The terms of a rollout.

    `stages` are the wider shares that the guard may move to, once the pass rate is shown to be within `margin`.
    `within` is the loss that reviewers accepted for a saving. Only a greater one is a regression.
    """

    traffic: float = ALL_TRAFFIC
    stages: list[float] = field(default_factory=list)
    floors: Floors = field(default_factory=dict)
    margin: float | None = None
    within: float = 0

    def __post_init__(self) -> None:
        for share in (self.traffic, *self.stages):
            check_share(share)
        if any(earlier >= later for earlier, later in pairwise([self.traffic, *self.stages])):
            raise Invalid("Each stage must be wider than the one before, as in 10, 50, 100.")
        for metric, floor in self.floors.items():
            if not metric.allows(floor):
                hint = " Write 0.8 for 80%." if metric.is_rate else ""
                raise Invalid(f"The {metric.label} cannot be {floor:g}, so it cannot be held to that.{hint}")
        if self.margin is not None and not 0 < self.margin < 1:
            raise Invalid("The margin is a fraction: write 0.05 for five points of pass rate.")

    def stages_beyond(self, traffic: float) -> list[float]:
        return [stage for stage in self.stages if stage > traffic]

    def margins(self, guard: GuardSettings) -> dict[Metric, float]:
        """Returns the margins for widening: its own, or else the scenario's with room for the accepted loss."""
        usual = {metric: max(each, self.within * metric.higher_is_better) for metric, each in guard.all_margins.items()}
        return usual | ({Metric.PASS_RATE: self.margin} if self.margin else {})

    @classmethod
    def asked(
        cls, *, traffic: float | None, stages: Sequence[float], floors: Floors, margin: float | None, within: float = 0
    ) -> Self:
        """Builds terms from a reviewer's input. If the stages include the first share, `traffic` is optional."""
        first = traffic if traffic is not None else stages[0] if stages else ALL_TRAFFIC
        return cls(first, list(stages[1:] if stages and stages[0] == first else stages), floors, margin, within)

    @classmethod
    def stored(cls, values: dict[str, Any]) -> Self:
        floors = {Metric(name): floor for name, floor in values["floors"].items()}
        return cls(values["traffic"], values["stages"], floors, values["margin"], values.get("within", 0))


def staged_for(weekly_sessions: int) -> Terms:
    """Starts with the smallest canary that this much traffic can judge, or with none."""
    first, *later = next(stages for least, stages in STAGES_BY_TRAFFIC.items() if weekly_sessions >= least)
    return Terms(first, [*later])


def check_share(traffic: float) -> None:
    if not 0 < traffic <= ALL_TRAFFIC:
        raise Invalid("A share of traffic is a percentage above 0, and at most 100.")


def most_cautious(approvals: Sequence[Terms], guard: GuardSettings) -> Terms:
    """Combines the approvers' terms, taking the strictest of each. One who named no margin agreed to the scenario's."""
    floors: Floors = {}
    for metric in Metric:
        if given := [terms.floors[metric] for terms in approvals if metric in terms.floors]:
            floors[metric] = max(given) if metric.higher_is_better else min(given)
    traffic = min(terms.traffic for terms in approvals)
    furthest = min(max([terms.traffic, *terms.stages]) for terms in approvals)
    shares = {share for terms in approvals for share in (terms.traffic, *terms.stages)}
    margins = [terms.margins(guard)[Metric.PASS_RATE] for terms in approvals]
    margin = min(margins) if any(terms.margin for terms in approvals) else None
    stages = sorted(share for share in shares if traffic < share <= furthest)
    return Terms(traffic, stages, floors, margin, min(terms.within for terms in approvals))


def pessimistic_floors(projection: Projections, metrics: Iterable[Metric]) -> Floors:
    """Takes floors from the worse end of each interval, rounded to the four figures that a reviewer is shown."""
    ends = {
        metric: figure.low if metric.higher_is_better else figure.high
        for metric in metrics
        if (figure := projection.get(metric))
    }
    return {metric: float(f"{end:.4g}") for metric, end in ends.items() if end is not None}


def with_changes(floors: Floors, changes: FloorChanges | None) -> Floors:
    """Sets the floors that a reviewer gave, and keeps the others. None removes one, and an empty set removes all."""
    if changes is None:
        return floors
    return {metric: floor for metric, floor in {**floors, **changes}.items() if changes and floor is not None}


def floors_within(floors: Floors, allowed_score_loss: float, *, live: Projections) -> Floors:
    """Lowers the floors on pass rate and score, where they would leave less room than the accepted loss."""
    lowest = pessimistic_floors(live, [metric for metric in floors if metric.higher_is_better])
    return floors | {
        metric: min(floors[metric], max(round(low - allowed_score_loss, 4), metric.bounds[0]))
        for metric, low in lowest.items()
    }


def traded_metrics(floors: Floors, *, projection: Projections, live: Projections) -> list[Metric]:
    """Returns the costs that reviewers accepted may rise: those projected to rise, or given a ceiling by hand."""

    def is_projected_to_rise(metric: Metric) -> bool:
        return metric in live and projection[metric].value > live[metric].value * NOTABLE_RISE

    costs = (metric for metric in floors if not metric.higher_is_better)
    return [metric for metric in costs if metric not in projection or is_projected_to_rise(metric)]


def is_in_canary(session: str, *, salt: str, traffic: float) -> bool:
    """Whether a session goes to the canary.

    Its hash is fixed, so widening never moves a session back to the control. The client applies the same rule.
    """
    digest = hashlib.sha256(f"{salt}:{session}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8], "big") / 2**64 * 100 < traffic
