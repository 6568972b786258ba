"""What a scenario's overview says besides its charts: what each change brought, and how far its agent is connected."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Max, Sum

from evolution.core.guard import State
from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.traffic.changes import Change
from evolution.core.traffic.metrics import Metric
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import Deployment, Rollout, Scenario, Session
from evolution.queries.rollouts.guard import Report
from evolution.queries.rollouts.track_record import fate_of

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

    @property
    def changes(self) -> dict[Metric, Change]:
        alarmed = {each.metric for each in self.report.alarms if each.test == State.REGRESSED.value}
        return {
            metric: Change(metric, sides.control, sides.live, has_alarmed=metric in alarmed)
            for metric, sides in self.report.metrics.items()
            if metric in COMPARED and sides.control and sides.live
        }


def latest_results(scenario: Scenario, current: Deployment, count: int) -> list[Result]:
    related = ("variant", "control", "proposal__variant", "proposal__replaces")
    rollouts = list(scenario.rollouts.select_related(*related)[:count])
    whole = set(scenario.deployments.filter(traffic=ALL_TRAFFIC).values_list("rollout", flat=True))
    return [
        Result(each, Report.model_validate(each.report), fate_of(each, current), each.pk in whole) for each in rollouts
    ]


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
