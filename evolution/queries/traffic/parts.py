"""Which variant and rollout a trace counts for, and a session's parts by the variants that served it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import NamedTuple

from evolution.core.traffic.metrics import Counting, Metric, Moments, Tally, tally
from evolution.core.traffic.periods import ANY, Measure, hour_of
from evolution.core.traffic.traces import BASELINE, MIXED, UNTAGGED
from evolution.models import Scenario, Trace
from evolution.models.traces import LABEL_LENGTH

TALLIED = [(each, each.metric) for each in (Measure.ERRORS, Measure.LATENCY, Measure.COST)]


@dataclass(frozen=True)
class Serving:
    """A deployment, without its variants' texts."""

    since: datetime
    variant: str
    control: str | None
    traffic: float
    rollout: int | None


class Timeline:
    """A scenario's deployments in order. The first serves the baseline, and the second is the first promotion."""

    def __init__(self, scenario: Scenario) -> None:
        columns = ("created_at", "variant__name", "control__name", "traffic", "rollout")
        self.deployments = [Serving(*row) for row in scenario.deployments.order_by("number").values_list(*columns)]

    def variant_of(self, tag: str, at: datetime) -> str:
        baseline = self.deployments[0]
        if tag == BASELINE or (not tag and self._in_force(at) is baseline):
            return baseline.variant
        return tag or UNTAGGED

    def serving(self, *, variant: str, deployment: int | None, at: datetime) -> Serving | None:
        """Returns the rollout's deployment that served this variant, if there was one."""
        if deployment and deployment <= len(self.deployments):
            found = self.deployments[deployment - 1]
        else:
            found = self._in_force(at)
        return found if found.rollout and variant in (found.variant, found.control) else None

    def _in_force(self, at: datetime) -> Serving:
        return self.deployments[max(bisect_right(self.deployments, at, key=lambda each: each.since) - 1, 0)]


class Labels(NamedTuple):
    variant: str
    environment: str
    segment: str
    model: str


class Part(NamedTuple):
    """The iterations of one session that one variant served in one environment. Most sessions are one part."""

    labels: Labels
    iterations: int
    first_at: datetime
    last_at: datetime
    tally: Tally
    outcomes: dict[Measure, tuple[float, int]]
    """The total and count of its pass rate, by who gave the outcomes."""

    @property
    def measures(self) -> dict[Measure, tuple[float, int]]:
        found = {Measure.SESSIONS: (self.iterations, 1), **(self.outcomes or {Measure.UNSCORED: (1, 1)})}
        return found | {measure: self.tally[metric] for measure, metric in TALLIED if metric in self.tally}


def labels_of(traces: Sequence[Trace]) -> Labels:
    first = traces[0]
    if len(traces) == 1:
        return Labels(first.variant, first.environment, first.segment, first.model)
    return Labels(
        first.variant if all(trace.variant == first.variant for trace in traces) else MIXED,
        first.environment if all(trace.environment == first.environment for trace in traces) else MIXED,
        next((trace.segment for trace in traces if trace.segment), ""),
        " + ".join(sorted({trace.model for trace in traces if trace.model}))[:LABEL_LENGTH],
    )


def parts_of(traces: Sequence[Trace], counting: Counting, judged: Collection[int] = ()) -> list[Part]:
    """Splits a session's traces, which must be in order. The part that began the session comes first.

    `judged` holds the ids of the traces whose outcome is the judge's.
    """
    groups = defaultdict(list)
    for trace in traces:
        groups[trace.variant, trace.environment].append(trace)
    return [_part(group, counting, judged) for group in groups.values()]


def _part(traces: Sequence[Trace], counting: Counting, judged: Collection[int]) -> Part:
    whole, times = tally([trace.measures for trace in traces], counting), [trace.at for trace in traces]
    sources = {Measure.REPORTED: whole}
    if judged and any(trace.pk in judged for trace in traces):
        sources = {
            Measure.REPORTED: tally([trace.measures for trace in traces if trace.pk not in judged], counting),
            Measure.JUDGED: tally([trace.measures for trace in traces if trace.pk in judged], counting),
        }
    outcomes = {source: each[Metric.PASS_RATE] for source, each in sources.items() if Metric.PASS_RATE in each}
    return Part(labels_of(traces), len(traces), min(times), max(times), whole, outcomes)


def hourly_sums(parts: Iterable[Part]) -> dict[tuple[Labels, int, Measure], Moments]:
    """Sums parts by the hour in which they began: under their own segment and model, and under ANY for each."""
    pairs = defaultdict(list)
    for part in parts:
        hour = hour_of(part.first_at)
        for measure, pair in part.measures.items():
            pairs[part.labels, hour, measure].append(pair)
    sums: dict[tuple[Labels, int, Measure], Moments] = defaultdict(Moments)
    for (labels, hour, measure), own in pairs.items():
        moments = Moments.of(own)
        for segment, model in product({ANY, labels.segment}, {ANY, labels.model}):
            sums[Labels(labels.variant, labels.environment, segment, model), hour, measure] += moments
    return sums


def stored_parts(scenario: Scenario, sessions: Collection[int]) -> dict[int, list[Part]]:
    """Returns the parts of the sessions with these ids."""
    traces = Trace.objects.filter(session__in=sessions).defer("phases", "spans", *Trace.BODY)
    by_session = defaultdict(list)
    for trace in traces.order_by("session", "turn", "iteration"):
        by_session[trace.session_id].append(trace)
    return {session: parts_of(group, scenario.settings.traces.counting) for session, group in by_session.items()}
