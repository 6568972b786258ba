"""What a scenario's overview says besides its charts: what each change brought, and how far its agent is connected."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Max, Sum
from django.utils import timezone

from evolution.core.guard.assessment import State
from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.statistics import Estimate
from evolution.core.traffic.changes import Change
from evolution.core.traffic.metrics import Metric, Moments, estimate
from evolution.core.traffic.periods import WEEK, Measure, Period, hour_of
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import Deployment, Rollout, Scenario, Session, Variant
from evolution.queries.rollouts.guard import Report, Sides
from evolution.queries.rollouts.track_record import fate_of
from evolution.queries.traffic.trends import Row, rows_by_variant

COMPARED = (Metric.PASS_RATE, Metric.LATENCY, Metric.COST)
# Up to this many sessions, an agent is still being connected.
FIRST_SESSIONS = 10


@dataclass(frozen=True)
class Result:
    """A rollout's sessions against those of the variant that it replaced, as the guard counted them."""

    rollout: Rollout
    report: Report
    fate: str
    has_had_all_traffic: bool
    """If so, some of its sessions had no control beside them."""
    changes: dict[Metric, Change]


def latest_results(scenario: Scenario, current: Deployment, count: int) -> list[Result]:
    related = ("variant", "control", "proposal__variant", "proposal__replaces")
    if not (rollouts := list(scenario.rollouts.select_related(*related)[:count])):
        return []
    whole = set(scenario.deployments.filter(traffic=ALL_TRAFFIC).values_list("rollout", flat=True))
    since = hour_of(min(each.started_at for each in rollouts)) - WEEK
    costs = rows_by_variant(scenario, Period((since, hour_of(timezone.now()) + 1), 1), measure=Measure.COST)
    results = []
    for rollout in rollouts:
        report = Report.model_validate(rollout.report)
        alarmed = {each.metric for each in report.alarms if each.test == State.REGRESSED.value}
        changes = {
            metric: Change(metric, sides.control, sides.live, has_alarmed=metric in alarmed)
            for metric, sides in ({Metric.COST: _cost_sides(rollout, report, costs)} | report.metrics).items()
            if metric in COMPARED and sides.control and sides.live
        }
        results.append(Result(rollout, report, fate_of(rollout, current), rollout.pk in whole, changes))
    return results


def _cost_sides(rollout: Rollout, report: Report, costs: Mapping[str, list[Row]]) -> Sides:
    """Takes a rollout's cost from the hourly sums, since the guard counts cost only if it is told to watch it."""
    first, last = hour_of(rollout.started_at), hour_of(rollout.ended_at or timezone.now())

    def mean(variant: Variant, since: int) -> Estimate | None:
        sums = (Moments(*row[2:]) for row in costs.get(variant.name, []) if since <= row[0] <= last)
        return estimate(Metric.COST, sum(sums, Moments()))

    control_since = first if report.control_sessions else first - WEEK
    return Sides(live=mean(rollout.variant, first), control=mean(rollout.control, control_since))


@dataclass(frozen=True)
class Connection:
    """How far an agent is connected."""

    sessions: int
    """Those in production."""
    last_at: datetime | None
    first: Session | None
    """The first session, until production has had more than a few."""


def connection_of(scenario: Scenario) -> Connection:
    found = scenario.totals.filter(environment=PRODUCTION).aggregate(count=Sum("sessions"), last=Max("last_at"))
    sessions, first = found["count"] or 0, scenario.sessions.order_by("started_at").first()
    return Connection(sessions, found["last"], first if sessions <= FIRST_SESSIONS else None)
