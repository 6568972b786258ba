"""Adds a rollout's sessions to the guard's state, and counts them again when one of them changes.

A change to a recent session rewinds the guard to a checkpoint before it. Going back further could keep it from ever
reaching the newest sessions. So it goes on from its outdated checkpoints, while a recount follows and replaces them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils import timezone

from evolution.core.guard.assessment import assess
from evolution.core.guard.backlog import Backlog
from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.guard.samples import Sample
from evolution.core.guard.state import GuardState, Observation, Side, initial_state, observe
from evolution.core.statistics import Estimate
from evolution.core.traffic.metrics import Metric, estimate, own_tally
from evolution.core.traffic.traces import MIXED
from evolution.models import Checkpoint, Rollout, Scenario
from evolution.models.traces import read_tally
from evolution.queries.rollouts.guard import Figures, Report, Sides
from evolution.queries.rollouts.sessions import (
    THE_START,
    SessionPlace,
    UnsettledSessions,
    floors_in_force,
    history_of,
    lapsed_floors,
    sessions_after,
    start_of_the_last,
)
from evolution.queries.traffic.parts import Part, stored_parts
from evolution.queries.traffic.trends import had_reported_errors

SESSIONS_AT_ONCE = 10_000
# Close together at first, where each is a point on a chart, and never so far apart that going back to one is slow.
SHORTEST_STRIDE, LONGEST_STRIDE = 10, 1000


@dataclass
class GuardProgress:
    state: GuardState
    models_seen: dict[str, list[str]]
    """For the history, the live side and the control."""
    place: tuple[datetime, int] | None = None
    """The start time and tiebreaker of the last session read."""
    is_caught_up: bool = True


def note_changed_sessions(
    scenario: Scenario, changes: Sequence[tuple[SessionPlace | None, SessionPlace | None]]
) -> None:
    """Tells the running rollout's guard where each session was, and where it is now. Needs the scenario's lock."""
    running = scenario.rollouts.filter(ended_at=None).select_related("variant", "control")
    if (
        rollout := running.only("scenario", "started_at", "stored_backlog", "variant__name", "control__name").first()
    ) is None:
        return
    backlog, times = rollout.backlog, []
    for change in changes:
        places = [place for place in change if place]
        if any(place.is_history_of(rollout) for place in places):
            times.append(THE_START)
        elif own := [place.started_at for place in places if place.rollout == rollout.pk]:
            times.append(min(own))
    before = [place for place, _ in changes if place and place.received_at >= rollout.started_at]
    after = [place for _, place in changes if place and place.received_at >= rollout.started_at]
    backlog.note_left_out(
        before=Counter(cause for place in before if (cause := place.left_out_of(rollout))),
        after=Counter(cause for place in after if (cause := place.left_out_of(rollout))),
        counted=sum(place.rollout == rollout.pk for place in after),
    )
    _rewind(rollout, backlog, times)
    if (stored := backlog.model_dump(mode="json")) != rollout.stored_backlog:
        rollout.stored_backlog, rollout.due_at = stored, timezone.now()
        rollout.save(update_fields=["stored_backlog", "due_at"])


def recount(scenario: Scenario, *, since: datetime | None) -> None:
    """Discards what the guard has counted since that time, or since the start. Needs the scenario's lock."""
    running = scenario.rollouts.filter(ended_at=None)
    outdated = Checkpoint.objects.filter(rollout__in=running)
    (outdated.filter(until__gte=since) if since else outdated).delete()
    running.update(due_at=timezone.now())


def count_sessions(rollout: Rollout, backlog: Backlog, unsettled: UnsettledSessions) -> GuardProgress:
    """Counts a bounded number of sessions, and updates the backlog. Needs the scenario's lock."""
    _rewind(rollout, backlog, unsettled.newly_settled)
    rollout.checkpoints.filter(is_full=False).delete()
    outdated = rollout.checkpoints.filter(is_outdated=True)
    if backlog.changed_since and not outdated.exists():
        rollout.checkpoints.filter(until__gte=backlog.changed_since).update(is_outdated=True)
        backlog.recounting, backlog.changed, backlog.changed_since = backlog.changed, 0, None
    progress = _count_from(rollout, rollout.checkpoints.filter(is_outdated=False).last(), unsettled)
    if progress.is_caught_up or (outdated.exists() and _has_a_new_alarm(rollout, progress.state)):
        outdated.delete()
    elif progress.place:
        outdated.filter(until__lt=progress.place[0]).delete()
    if newest := outdated.last():
        progress = _count_from(rollout, newest, unsettled)
    else:
        backlog.recounting = 0
    backlog.unread = 0 if progress.is_caught_up else sessions_after(rollout, progress.place).count()
    backlog.horizon = progress.place and start_of_the_last(rollout, SESSIONS_AT_ONCE // 2, until=progress.place[0])
    backlog.settled_until = unsettled.quiet_since
    return progress


def figures_of(state: GuardState) -> Figures:
    """Summarises each metric. The control uses the replaced variant's history until it has sessions of its own.

    A figure that is made of errors alone is left out, since the error rate tells of those.
    """

    def figure(metric: Metric, side: Side, sample: Sample) -> Estimate | None:
        return None if state.rests_on_errors(metric, side) else estimate(metric, sample.moments)

    metrics = {
        metric: Sides(
            live=figure(metric, "live", track.live), control=figure(metric, "control", state.baseline(metric))
        )
        for metric, track in state.active_tracks.items()
    }
    return Figures(live_sessions=state.live_sessions, control_sessions=state.control_sessions, metrics=metrics)


def _has_a_new_alarm(rollout: Rollout, state: GuardState) -> bool:
    """Whether a recount has found what the last report had not, and so should not wait until it is finished."""
    known = {(finding.test, finding.metric) for finding in Report.model_validate(rollout.report).alarms}
    return any(finding.alarms and (finding.test, finding.metric) not in known for finding in assess(state).findings)


def _rewind(rollout: Rollout, backlog: Backlog, times: Sequence[datetime]) -> None:
    if since := backlog.note_changes(times):
        rollout.checkpoints.filter(until__gte=since).delete()


def _count_from(rollout: Rollout, last: Checkpoint | None, unsettled: UnsettledSessions) -> GuardProgress:
    """Counts the sessions after a checkpoint, and saves new checkpoints, which are outdated if it is."""
    progress = (
        GuardProgress(GuardState.model_validate_json(last.watch), last.models_seen, (last.until, last.tiebreaker))
        if last
        else _start(rollout, unsettled)
    )
    columns = ("pk", "variant", "traffic", "stored_tally", "model", "started_at", "tiebreaker")
    rows = list(sessions_after(rollout, progress.place).values_list(*columns, named=True)[:SESSIONS_AT_ONCE])
    progress.is_caught_up = len(rows) < SESSIONS_AT_ONCE
    parts = stored_parts(rollout.scenario, [row.pk for row in rows if row.variant == MIXED])
    while rows:
        seen = progress.state.live_sessions + progress.state.control_sessions
        stride = min(max(seen // 20, SHORTEST_STRIDE), LONGEST_STRIDE)
        taken, rows = rows[:stride], rows[stride:]
        observations = []
        for row in (row for row in taken if row.pk not in unsettled.ids):
            observations.append(_observation(rollout, row, parts.get(row.pk)))
            _note_model(progress.models_seen[observations[-1].side], row.model)
        progress.state = observe(progress.state, observations)
        progress.place = taken[-1].started_at, taken[-1].tiebreaker
        rollout.checkpoints.create(
            until=taken[-1].started_at,
            tiebreaker=taken[-1].tiebreaker,
            is_full=len(taken) == stride,
            is_outdated=last is not None and last.is_outdated,
            figures=figures_of(progress.state).model_dump(mode="json"),
            models_seen=progress.models_seen,
            watch=progress.state.model_dump_json(),
        )
    return progress


def _observation(rollout: Rollout, session: Any, parts: list[Part] | None) -> Observation:
    """A session belongs to the side that began it, whichever variant finished it."""
    whole, share = read_tally(session.stored_tally), (session.traffic or ALL_TRAFFIC) / ALL_TRAFFIC
    variant, own = (
        (parts[0].labels.variant, own_tally(parts[0].tally, whole=whole)) if parts else (session.variant, None)
    )
    return Observation("live" if variant == rollout.variant.name else "control", whole, share, own)


def _start(rollout: Rollout, unsettled: UnsettledSessions) -> GuardProgress:
    settings, terms = rollout.scenario.settings.guard, rollout.terms
    earlier = history_of(rollout).values_list("pk", "stored_tally", "model", "started_at", named=True)
    history = [row for row in earlier if row.pk not in unsettled.ids]
    state = initial_state(
        metrics=[*settings.watched, Metric.ERROR_RATE, *lapsed_floors(rollout)],
        floors=floors_in_force(rollout),
        history=[read_tally(row.stored_tally) for row in reversed(history)],
        level=settings.level,
        margins=terms.margins(settings),
        traded=rollout.traded,
        allowed_score_loss=terms.within,
        reports_errors=bool(history) and had_reported_errors(rollout.scenario, before=history[-1].started_at),
    )
    latest_model = [row.model for row in history if row.model][:1]
    return GuardProgress(state, {"history": latest_model, "live": [], "control": []})


def _note_model(seen: list[str], model: str) -> None:
    if model and model not in seen and len(seen) < 10:
        seen.append(model)
