"""Checks rollouts, and acts on the results. It holds the lock that reviewers take, so the two cannot race."""

from datetime import datetime, timedelta

from django.db.models.functions import Now
from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.guard.assessment import Assessment, State, assess
from evolution.core.guard.backlog import Backlog, Cause
from evolution.core.guard.findings import Alarm
from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.guard.samples import ENOUGH
from evolution.core.guard.state import GuardState
from evolution.core.settings.notices import Occasion
from evolution.core.settings.parameters import names_a_model
from evolution.models import SYSTEM, Heartbeat, Rollout
from evolution.queries.ledger import is_out_of_money
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.rollouts.guard import Report, blind_spots
from evolution.queries.rollouts.mutes import mute_in_force, muted_sessions
from evolution.queries.rollouts.sessions import (
    UnsettledSessions,
    control_missed_since,
    standard_changed_at,
    standard_warnings,
    unsettled_sessions,
)
from evolution.queries.traffic.judged import unjudged_sessions
from evolution.workflows.audit import record_event
from evolution.workflows.rollouts.checkpoints import GuardProgress, count_sessions, figures_of
from evolution.workflows.rollouts.deployments import roll_back, widen
from evolution.workflows.rollouts.notices import notify
from evolution.workflows.transactions import locked

HEARTBEAT = timedelta(seconds=5)
# Waiting for a silent control is cut short once it has cost this many sessions of a canary that looks worse.
COSTLY_SESSIONS, SHORTEST_WAIT = 1000, timedelta(seconds=5)
BLIND = "Many sessions cannot be counted for this rollout, so a regression could go unseen."
JUDGE_STOPPED = "The judge is failing or has reached its daily cap, so a regression could go unseen."
OUT_OF_MONEY = "This month's budget is used up, so the judge scores no traffic and a regression could go unseen."
UNDER_REPORTING = "The canary reports far fewer sessions than its share. It may be crashing before it reports."
UNEXPLAINED = (
    "Its figures are clearly worse than the old variant's, but the guard cannot tell whether it is the cause, "
    "and so will not roll it back. Look at its sessions."
)


def due_rollouts() -> list[Rollout]:
    """Lists the rollouts that are due for a check, and records the worker's heartbeat."""
    if not Heartbeat.objects.filter(at__gt=Now() - HEARTBEAT).exists():
        Heartbeat.objects.update_or_create(pk=1, defaults={"at": Now()})
    return list(Rollout.objects.filter(ended_at=None, due_at__lte=timezone.now()).select_related("scenario"))


def guard_rollout(rollout: Rollout) -> None:
    """Checks a rollout, counting a bounded number of sessions. If more are waiting, the rollout stays due."""
    scenario = rollout.scenario
    with locked(scenario, rollout):
        if rollout.ended_at:
            return
        rollout.scenario, now = scenario, timezone.now()
        backlog, unsettled, mute = rollout.backlog, unsettled_sessions(rollout, now), mute_in_force(scenario, rollout)
        progress = count_sessions(rollout, backlog, unsettled)
        deadline = _deadline_for_the_control(rollout, progress.state)
        assessment = assess(progress.state, control_is_overdue=deadline is not None and deadline <= now)
        report = _report(rollout, progress, assessment, unsettled, backlog)
        times = [unsettled.settles_at, mute.until if mute else None, deadline if deadline and deadline > now else None]
        rollout.due_at = now if backlog.behind else min(filter(None, times), default=None)
        rollout.report, rollout.stored_backlog = report.model_dump(mode="json"), backlog.model_dump(mode="json")
        rollout.save()
        if mute is None:
            # An alarm on the first sessions holds whatever follows, but a good result must wait for the rest.
            _raise_alarms(rollout, report)
            if not report.alarms and progress.is_caught_up and not blind_spots(report, backlog):
                _widen_a_stage(rollout, assessment, report)


def _deadline_for_the_control(rollout: Rollout, state: GuardState) -> datetime | None:
    """Returns when to stop waiting for a silent control, if the canary looks worse than earlier sessions did."""
    tests = state.worse_without_control().values()
    if not tests or (since := control_missed_since(rollout)) is None:
        return None
    wait = timedelta(seconds=rollout.scenario.settings.settle_seconds)
    return since + (min(wait, SHORTEST_WAIT) if any(test.sessions >= COSTLY_SESSIONS for test in tests) else wait)


def _report(
    rollout: Rollout, progress: GuardProgress, assessment: Assessment, unsettled: UnsettledSessions, backlog: Backlog
) -> Report:
    muted = rollout.sessions.filter(muted_sessions(rollout.scenario)).count()
    left_out = backlog.left_out | {Cause.UNSETTLED: unsettled.in_rollout, Cause.MUTED: muted}
    if changed_at := standard_changed_at(rollout):
        left_out[Cause.EARLIER_RUBRIC] = rollout.sessions.filter(started_at__lt=changed_at).count()
    report = Report(
        **dict(figures_of(progress.state)),
        state=assessment.state,
        waiting=assessment.waiting,
        findings=assessment.findings,
        warnings=[UNDER_REPORTING] if assessment.under_reporting else [],
        unsettled_sessions=unsettled.in_rollout,
        left_out={cause: number for cause, number in left_out.items() if number},
        behind=backlog.behind,
        unjudged=unjudged_sessions(rollout),
        unproven=assessment.unproven,
        last_session_at=progress.place[0] if progress.place else None,
        checked_at=timezone.now(),
    )
    if backlog.is_blind(report.sessions) and backlog.blind >= ENOUGH:
        report.warnings.append(BLIND)
    if assessment.is_unexplained:
        report.warnings.append(UNEXPLAINED)
    if report.lacks_verdicts:
        report.warnings.append(OUT_OF_MONEY if is_out_of_money(rollout.scenario) else JUDGE_STOPPED)
    report.warnings += _model_change(rollout, progress.models_seen) + standard_warnings(rollout)
    if not report.alarms and (waits := blind_spots(report, backlog)):
        report.state, report.waiting = State.COLLECTING, " ".join([report.waiting, *waits]).strip()
    return report


def _model_change(rollout: Rollout, seen: dict[str, list[str]]) -> list[str]:
    """Warns if the model changed. A variant that itself picks another model is compared only with its own sessions."""
    before, after = rollout.control.parameters, rollout.variant.parameters
    picks_model = any(names_a_model(name) and before.get(name) != after.get(name) for name in before | after)
    replaced = [*seen["history"], *seen["control"]]
    for named in (replaced, seen["live"]) if picks_model else (replaced + seen["live"],):
        first, *others = list(dict.fromkeys(named)) or [""]
        if others:
            return [f"The model changed from {first} to {others[0]}, which may explain any difference."]
    return []


def _raise_alarms(rollout: Rollout, report: Report) -> None:
    scenario, link = rollout.scenario, rollout.get_absolute_url()
    for warning in report.warnings:
        if _is_news(rollout, warning):
            record_event(SYSTEM, AuditAction.GUARD_WARNED, rollout, reason=warning)
            notify(scenario, Occasion.WARNING, title=f"Check the rollout of {rollout.variant}", text=warning, link=link)
    evidence = report.model_dump(mode="json", include={"state", "findings", "live_sessions", "control_sessions"})
    for alarm in (Alarm.REGRESSED, Alarm.BELOW_PROJECTION):
        reason = " ".join(finding.sentence for finding in report.alarms if finding.test == alarm)
        if reason and _is_news(rollout, alarm):
            record_event(SYSTEM, AuditAction(f"guard.{alarm}"), rollout, reason=reason, after=evidence)
            title = f"{rollout.variant} {'has regressed' if alarm == Alarm.REGRESSED else 'is past its limit'}"
            notify(scenario, Occasion.ALARM, title=title, text=reason, link=link)
        if reason and getattr(scenario.settings.guard, alarm) == "rollback":
            seen = current_deployment(scenario).number
            roll_back(actor=SYSTEM, scenario=scenario, deployment=seen, reason=reason, evidence=evidence)
            return


def _is_news(rollout: Rollout, subject: str) -> bool:
    if subject in rollout.raised:
        return False
    rollout.raised.append(subject)
    rollout.save(update_fields=["raised"])
    return True


def _widen_a_stage(rollout: Rollout, assessment: Assessment, report: Report) -> None:
    current = current_deployment(rollout.scenario)
    stages = rollout.terms.stages_beyond(current.traffic)
    if stages and assessment.no_worse and assessment.share == current.traffic / ALL_TRAFFIC:
        reason = (
            f"At {current.traffic:g}% it has proved no worse than {rollout.control}, "
            f"after {report.live_sessions:,} sessions against {report.control_sessions:,}."
        )
        widen(actor=SYSTEM, scenario=rollout.scenario, deployment=current.number, traffic=stages[0], reason=reason)
