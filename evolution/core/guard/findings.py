"""What each test has found on each metric, in numbers and in words."""

from dataclasses import dataclass, replace
from enum import StrEnum

from evolution.core.guard.samples import ENOUGH
from evolution.core.guard.sequential import SequentialTest
from evolution.core.guard.state import GuardState, Track
from evolution.core.statistics import Estimate
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric, Moments, estimate


class Alarm(StrEnum):
    BELOW_PROJECTION = "below_projection"
    REGRESSED = "regressed"


@dataclass(frozen=True)
class Finding:
    test: Alarm
    metric: Metric
    alarms: bool
    alarm_at: int | None
    """How many live sessions had been seen when it first alarmed."""
    evidence: float
    """Starts at 1 and alarms at the threshold. After an alarm, the highest that it has been."""
    threshold: float
    live: Estimate | None
    reference: Estimate | None
    """The floor, with no interval, or the replaced variant's mean."""
    sessions: int
    sentence: str

    @property
    def is_doubtful(self) -> bool:
        """Whether the evidence is halfway to an alarm, on a log scale."""
        return self.evidence**2 >= self.threshold


def findings(state: GuardState, *, control_is_overdue: bool) -> list[Finding]:
    """Returns the result of each test on each metric. Alarms come first, and regressions first among them."""
    found, overdue = [], state.worse_without_control() if control_is_overdue else {}
    for metric, track in state.active_tracks.items():
        if metric in overdue and not track.regressed.alarms:
            found.append(_regression(state, metric, replace(track, regressed=overdue[metric]), canary=False))
        else:
            found.append(_regression(state, metric, track, canary=state.share < 1))
        if track.below_projection and track.floor is not None:
            floor = Estimate(track.floor, None, None, 0)
            name = f"its limit of {metric.shown(track.floor)}"
            found.append(_finding(Alarm.BELOW_PROJECTION, metric, state, track.below_projection, floor, name))
    return sorted(found, key=lambda finding: (not finding.alarms, finding.test != Alarm.REGRESSED))


def _regression(state: GuardState, metric: Metric, track: Track, *, canary: bool) -> Finding:
    concurrent = canary and track.control.moments.sessions > 0
    moments = (track.control if concurrent else state.replaced(metric)).moments
    whose = "the old variant's" if concurrent else "the replaced variant's"
    is_of_errors = concurrent and state.rests_on_errors(metric, "control")
    name = f"{whose} {_summary(metric, moments, is_of_errors=is_of_errors)}" if moments.sessions else ""
    if not (concurrent or track.regressed.alarms or moments.sessions >= ENOUGH):
        name = ""
    if name and track.tolerance:
        name += f", even allowing the {metric.shown(track.tolerance)} that reviewers accepted"
    if track.is_traded and track.below_projection and not track.below_projection.alarms:
        untried = SequentialTest(track.regressed.threshold)
        unmoved = _finding(Alarm.REGRESSED, metric, state, untried, estimate(metric, moments), "")
        return replace(unmoved, sentence=f"Reviewers accepted a higher {metric.label}, as far as its limit.")
    return _finding(Alarm.REGRESSED, metric, state, track.regressed, estimate(metric, moments), name)


def _finding(
    test: Alarm,
    metric: Metric,
    state: GuardState,
    sequential: SequentialTest,
    reference: Estimate | None,
    name: str,
) -> Finding:
    live = state.tracks[metric].live.moments
    return Finding(
        test=test,
        metric=metric,
        alarms=sequential.alarms,
        alarm_at=sequential.alarm_at,
        evidence=sequential.peak if sequential.alarms else sequential.evidence,
        threshold=sequential.threshold,
        live=estimate(metric, live),
        reference=reference,
        sessions=live.sessions,
        sentence=_sentence(metric, state, sequential, name),
    )


def _sentence(metric: Metric, state: GuardState, sequential: SequentialTest, reference: str) -> str:
    track = state.tracks[metric]
    live = track.live.moments
    if not live.sessions:
        return f"No session of the live variant has reported its {metric.label}."
    opening = (
        f"{metric.label.capitalize()}: {_summary(metric, live, is_of_errors=state.rests_on_errors(metric, 'live'))}"
    )
    if sequential.alarms:
        if live.sessions > len(track.recent):
            # After a late fall, the mean of the whole rollout can still look good.
            recent = track.recent
            opening += f", and {metric.shown(Moments.of(recent).mean)} over the last {len(recent)}"
        return f"{opening}. By session {sequential.alarm_at:,} it was clearly worse than {reference or 'it had been'}."
    if not reference:
        return f"{opening}. The replaced variant has too few sessions to compare with."
    return f"{opening}. Not shown to be worse than {reference}."


def _summary(metric: Metric, moments: Moments, *, is_of_errors: bool) -> str:
    summary = f"{metric.shown(moments.mean)} over {counted(moments.sessions, 'session')}"
    return f"{summary} that {'all ' * (moments.sessions > 1)}ended in an error" if is_of_errors else summary
