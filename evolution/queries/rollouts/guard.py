"""The guard's report on a rollout."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models.functions import Now
from django.utils import timezone
from django.utils.timesince import timesince
from pydantic import BaseModel

from evolution.core.guard.assessment import State
from evolution.core.guard.backlog import MOST_MISSING, Backlog, Cause
from evolution.core.guard.findings import Finding
from evolution.core.statistics import Estimate
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric
from evolution.models import Deployment, Heartbeat, Mute, Rollout, Scenario
from evolution.queries.rollouts.deployments import current_deployments
from evolution.queries.rollouts.mutes import mute_in_force

MISSED_HEARTBEATS = timedelta(seconds=30)
# Traffic counts as stopped after a silence this many times its usual gap, and at least this long.
SILENT_GAPS, SHORTEST_SILENCE = 20, timedelta(minutes=10)
NO_WORKER = "No worker has checked in for half a minute, so nothing is being guarded."
NO_VERDICT = "It ended before the guard reached a verdict."
NOTHING_FOUND = "The guard had found nothing wrong while it watched."
NO_TRAFFIC = "A rubric serves no traffic, so the guard has nothing to watch."
TEXTS = [f"{side}__components" for side in ("variant", "control")]


class Sides(BaseModel):
    live: Estimate | None
    control: Estimate | None


class Figures(BaseModel):
    live_sessions: int = 0
    control_sessions: int = 0
    metrics: dict[Metric, Sides] = {}

    @property
    def sessions(self) -> int:
        return self.live_sessions + self.control_sessions


class Report(Figures):
    """The guard's findings, stored with the rollout after each check."""

    state: State = State.COLLECTING
    waiting: str = "Waiting for the first session."
    findings: list[Finding] = []
    warnings: list[str] = []
    unsettled_sessions: int = 0
    left_out: dict[Cause, int] = {}
    """The sessions that it did not count, by cause."""
    behind: int = 0
    """The new or changed sessions that it has yet to read."""
    unjudged: int = 0
    """The sampled sessions that have no outcome while the judge is failing, or has no calls or money left."""
    unproven: list[Metric] = []
    """The metrics that keep a staged rollout from widening."""
    last_session_at: datetime | None = None
    checked_at: datetime | None = None

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.alarms]

    @property
    def pass_rates(self) -> Sides:
        return self.metrics.get(Metric.PASS_RATE) or Sides(live=None, control=None)

    @property
    def lacks_verdicts(self) -> bool:
        return self.unjudged > MOST_MISSING * (self.pass_rates.live.n if self.pass_rates.live else 0)

    @property
    def omissions(self) -> list[tuple[int, str]]:
        return [(self.left_out[cause], cause.explanation) for cause in Cause if cause in self.left_out]

    @property
    def verdict(self) -> str:
        return " ".join([self.headline, *(each.sentence for each in self.alarms if each.test == self.state.value)])

    @property
    def headline(self) -> str:
        rate = self.pass_rates.live
        scored = f" ({rate.n:,} with an outcome)" if rate and rate.n < self.live_sessions else ""
        return {
            State.IDLE: self.waiting or "No rollout is under way.",
            State.COLLECTING: self.waiting,
            State.HEALTHY: f"After {self.live_sessions:,} sessions{scored}, its figures are within their limits.",
            State.BELOW_PROJECTION: "It does worse than its approval allows, though it may still beat the old variant.",
            State.REGRESSED: "It does worse than the variant that it replaced.",
        }[self.state]


def is_worker_alive() -> bool:
    return Heartbeat.objects.filter(at__gt=Now() - MISSED_HEARTBEATS).exists()


def is_unguarded(scenario: Scenario) -> bool:
    return not scenario.parent_id and scenario.rollouts.filter(ended_at=None).exists() and not is_worker_alive()


def blind_spots(report: Report, backlog: Backlog) -> list[str]:
    """Says what the guard waits for, if it has missed too many sessions to call a rollout healthy or to widen it."""
    waits = []
    if report.unsettled_sessions > MOST_MISSING * report.sessions:
        waits.append(f"Waiting for {counted(report.unsettled_sessions, 'session')} that may yet retry or be scored.")
    if report.lacks_verdicts:
        waits.append(f"Waiting for the judge to score {counted(report.unjudged, 'session')}.")
    if backlog.is_far_behind(report.sessions):
        waits.append(f"Waiting for the guard to read {counted(backlog.behind, 'more session')}.")
    if backlog.is_blind(report.sessions):
        waits.append(f"Waiting for traces that it can count: it had to leave out {counted(backlog.blind, 'session')}.")
    return waits


def report_of(rollout: Rollout, *, may_be_muted: bool = True, has_worker: bool | None = None) -> Report:
    """Returns the rollout's report. A healthy report that is out of date is no longer shown as healthy.

    A caller with many rollouts saves queries by passing what it knows of mutes and workers.
    """
    report, backlog = Report.model_validate(rollout.report), rollout.backlog
    if report.state == State.COLLECTING and (rollout.ended_at or rollout.scenario.parent_id):
        waiting = NO_TRAFFIC if rollout.scenario.parent_id else NO_VERDICT
        return report.model_copy(update={"state": State.IDLE, "waiting": waiting})
    if rollout.rolled_back_by_id and report.state == State.HEALTHY:
        return report.model_copy(update={"state": State.IDLE, "waiting": NOTHING_FOUND})
    if rollout.ended_at:
        return report
    # Sessions may have arrived since the last check.
    report.behind = backlog.behind
    report.left_out = backlog.left_out | {
        cause: number
        for cause, number in report.left_out.items()
        if cause in (Cause.UNSETTLED, Cause.MUTED, Cause.EARLIER_RUBRIC)
    }
    if report.state not in (State.HEALTHY, State.COLLECTING):
        return report
    if may_be_muted and (mute := mute_in_force(rollout.scenario, rollout)):
        waiting = f"Waiting for the mute to end, at {timezone.localtime(mute.until):%Y-%m-%d %H:%M %Z}."
    elif report.state == State.HEALTHY and not (is_worker_alive() if has_worker is None else has_worker):
        waiting = f"Waiting for a worker. {NO_WORKER}"
    elif report.state == State.HEALTHY and report.last_session_at and _has_gone_silent(rollout, report):
        waiting = f"Waiting for traffic: no session has begun for {timesince(report.last_session_at)}."
    elif report.state == State.HEALTHY and (waits := blind_spots(report, backlog)):
        waiting = " ".join(waits)
    else:
        return report
    return report.model_copy(update={"state": State.COLLECTING, "waiting": waiting})


def _has_gone_silent(rollout: Rollout, report: Report) -> bool:
    last = report.last_session_at or rollout.started_at
    usual_gap = (last - rollout.started_at) / max(report.sessions, 1)
    return timezone.now() - last > max(SILENT_GAPS * usual_gap, SHORTEST_SILENCE)


@dataclass(frozen=True)
class Status:
    scenario: Scenario
    deployment: Deployment
    state: State
    is_muted: bool


def statuses_of(scenarios: Collection[Scenario]) -> list[Status]:
    """Takes three queries for any number of scenarios, and one more for each rollout that is muted."""
    current = current_deployments().filter(scenario__in=scenarios).select_related("variant", "control", "rollout")
    deployments = {each.scenario_id: each for each in current.defer(*TEXTS)}
    muted = set(Mute.objects.filter(until__gt=timezone.now()).values_list("scenario", flat=True))
    has_worker, statuses = is_worker_alive(), []
    for scenario in scenarios:
        deployment, is_muted, state = deployments[scenario.pk], scenario.pk in muted, State.IDLE
        if rollout := deployment.rollout:
            rollout.scenario = scenario
            state = report_of(rollout, may_be_muted=is_muted, has_worker=has_worker).state
        statuses.append(Status(scenario, deployment, state, is_muted))
    return statuses
