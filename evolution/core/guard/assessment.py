"""Assesses a rollout from the guard's state: whether it alarms, what it waits for, and whether it may widen."""

import math
from dataclasses import dataclass
from enum import StrEnum

from evolution.core.guard.backlog import MOST_MISSING
from evolution.core.guard.findings import Alarm, Finding, findings
from evolution.core.guard.samples import ENOUGH, METERED, Sample, bad_session
from evolution.core.guard.state import GuardState, Track
from evolution.core.traffic.metrics import Metric, Moments, estimate

# The live variant is expected to report a metric that the replaced one reported in this fraction of its sessions.
USUALLY_REPORTED = 0.05
# A metric has gone silent if it is missing from the latest live sessions, of which this many should have reported it.
EXPECTED_REPORTS = 10
# Outcomes come late, so it may be missing from MOST_MISSING of the sessions, up to this many.
LONGEST_SILENCE = 200
# A canary is hiding a metric if it reports it less than this fraction as often as its control.
LEAST_AS_OFTEN = 0.5

# The confidence sequence is narrowest at about ten times this many sessions.
TUNING = 40
# A relative margin on near-zero issues or retries could never be met, so its base is at least this.
LEAST_BASE = 0.5
# A mean that equals its limit may differ from it by this much, after many additions.
ROUNDING = 1e-9


class State(StrEnum):
    IDLE = "idle"
    COLLECTING = "collecting"
    HEALTHY = "healthy"
    BELOW_PROJECTION = "below_projection"
    REGRESSED = "regressed"

    @property
    def label(self) -> str:
        return {State.COLLECTING: "too early to tell", State.BELOW_PROJECTION: "past its limit"}.get(self, self)


@dataclass(frozen=True)
class Assessment:
    state: State
    findings: list[Finding]
    waiting: str
    """What `collecting` waits for. Empty in every other state."""
    no_worse: bool
    """Whether the live variant is shown to be no worse.

    Only sessions at `share` count, so each stage is tested afresh.
    """
    share: float
    unproven: list[Metric]
    """The metrics that are not yet shown to be within their margins."""
    under_reporting: bool
    """Whether too few of the canary's sessions arrive. It clears once they catch up."""
    is_unexplained: bool
    """A figure is clearly worse, yet no test can tell whether the variant is the cause. A person should look."""


def assess(state: GuardState, *, control_is_overdue: bool = False) -> Assessment:
    """Assesses a rollout. Once a silent control is overdue, the canary is held to earlier sessions."""
    found = findings(state, control_is_overdue=control_is_overdue)
    alarms = {finding.test for finding in found if finding.alarms}
    waiting = "" if alarms else _waiting(state, found)
    expected = [metric for metric, track in state.active_tracks.items() if _is_expected(state, track)]
    unproven = [metric for metric in expected if not _is_no_worse(state, metric)]
    is_one_sided = _is_missing_sessions(state) or _lacks_a_control(state)
    is_unexplained = bool(_waiting_for_errors(state)) or any(_is_clearly_worse(state, each) for each in expected)
    return Assessment(
        state=_state(alarms, waiting),
        findings=found,
        waiting=waiting,
        no_worse=bool(expected) and not (unproven or Alarm.REGRESSED in alarms or is_one_sided),
        share=state.share,
        unproven=unproven,
        under_reporting=_is_missing_sessions(state),
        is_unexplained=is_unexplained and Alarm.REGRESSED not in alarms,
    )


def _state(alarms: set[Alarm], waiting: str) -> State:
    if alarms:
        return State.REGRESSED if Alarm.REGRESSED in alarms else State.BELOW_PROJECTION
    return State.COLLECTING if waiting else State.HEALTHY


def _waiting(state: GuardState, found: list[Finding]) -> str:
    if _is_missing_sessions(state):
        return "Waiting for the canary, which reports far fewer sessions than its share. It may be crashing."
    if _lacks_a_control(state):
        return "Waiting for the old variant, which is not reporting. The canary looks worse than earlier sessions."
    if state.live_sessions < ENOUGH:
        return f"Waiting for {ENOUGH} finished sessions of the new variant: {state.live_sessions} so far."
    if state.share < 1 and state.control_sessions < ENOUGH:
        return f"Waiting for {ENOUGH} finished sessions of the old variant: {state.control_sessions} so far."
    return (
        _waiting_for_errors(state)
        or _waiting_for_metrics(state)
        or _waiting_for_evidence(state, found)
        or _waiting_for_better_figures(state)
    )


def _waiting_for_errors(state: GuardState) -> str:
    """Says so if errors are clearly more than stray ones, and there is nothing to test them against."""
    track = state.tracks.get(Metric.ERROR_RATE)
    if track is None or track.floor is not None or state.baseline(Metric.ERROR_RATE).moments.sessions >= ENOUGH:
        return ""
    live = estimate(Metric.ERROR_RATE, track.live.moments)
    if live is None or live.n < ENOUGH or (live.low or 0) <= track.margin:
        return ""
    return (
        f"Waiting for something to compare the error rate of {Metric.ERROR_RATE.shown(live.value)} with: "
        "too few sessions of the replaced variant tell of errors. It may be crashing, or have begun to report them."
    )


def _waiting_for_metrics(state: GuardState) -> str:
    tracks = state.active_tracks.items()
    checked = {metric: track for metric, track in tracks if track.floor is not None or _is_expected(state, track)}
    for metric, track in checked.items():
        if (sessions := track.live.moments.sessions) < ENOUGH:
            return f"Waiting for {ENOUGH} live sessions that report their {metric.label}: {sessions} so far."
        if _is_silent(state, track):
            silence = state.live_sessions - track.last_reported
            return f"Waiting for the {metric.label}, which none of the last {silence:,} live sessions reported."
        if _is_hidden(state, track):
            return (
                f"Waiting for the {metric.label}, which only {sessions:,} of {state.live_sessions:,} live sessions "
                "reported. The old variant reports it far more often."
            )
    if not any(track.floor is not None or track.reference.moments.sessions >= ENOUGH for track in checked.values()):
        return f"Waiting for something to compare with: a limit, or {ENOUGH} measured sessions of the replaced variant."
    return ""


def _waiting_for_evidence(state: GuardState, found: list[Finding]) -> str:
    # Only an error on the other side answers the evidence of a stray one, and none may ever come.
    doubtful = dict.fromkeys(
        finding.metric.label
        for finding in found
        if finding.is_doubtful and not (finding.metric == Metric.ERROR_RATE and _is_no_worse(state, finding.metric))
    )
    if not doubtful:
        return ""
    return f"Waiting for more sessions: the new variant looks worse on {' and '.join(doubtful)}, but it may be chance."


def _waiting_for_better_figures(state: GuardState) -> str:
    """Names a figure that is beyond its limit or its margin. A test that has not alarmed does not make it well."""
    for metric, track in state.active_tracks.items():
        live, baseline = track.live.moments, state.baseline(metric).moments
        if not live.sessions:
            continue
        opening = f"Waiting for more sessions: its {metric.label} is {metric.shown(live.mean)}"
        if track.floor is not None and metric.sign * (track.floor - live.mean) > ROUNDING:
            return f"{opening}, and it is held to {metric.shown(track.floor)}."
        if _excess(metric, track, live, baseline) > ROUNDING:
            return f"{opening}, against {metric.shown(baseline.mean)} for the variant that it replaces."
    return ""


def _excess(metric: Metric, track: Track, live: Moments, baseline: Moments) -> float:
    """How much worse the live figure is than its margin allows. Zero where they are not compared."""
    if track.is_traded or not live.sessions or baseline.sessions < ENOUGH:
        return 0
    allowance = max(_allowance(metric, track.margin, baseline.mean), track.tolerance)
    return metric.sign * (baseline.mean - live.mean) - allowance


def _is_clearly_worse(state: GuardState, metric: Metric) -> bool:
    """Whether the figure is shown to be beyond its margin, on whole sessions and whenever they began."""
    track, baseline = state.tracks[metric], state.baseline(metric).moments
    live = track.everything.moments - track.reference.moments
    if (sessions := min(live.sessions, baseline.sessions)) < ENOUGH:
        return False
    error = math.hypot(live.standard_error, baseline.standard_error)
    level = state.level / len(state.tracks)
    return _excess(metric, track, live, baseline) > _width(sessions, level) * error + ROUNDING


def _is_expected(state: GuardState, track: Track) -> bool:
    return track.reference.moments.sessions > USUALLY_REPORTED * (state.history_sessions + state.control_sessions)


def _is_silent(state: GuardState, track: Track) -> bool:
    silence = state.live_sessions - track.last_reported
    sessions = track.live.moments.sessions
    is_unusual = not sessions or silence * sessions / track.last_reported >= EXPECTED_REPORTS
    return is_unusual and silence > min(MOST_MISSING * state.live_sessions, LONGEST_SILENCE)


def _is_hidden(state: GuardState, track: Track) -> bool:
    if not state.control_sessions:
        return False
    usual = track.control.moments.sessions / state.control_sessions
    return track.control.moments.sessions >= ENOUGH and (
        track.live.moments.sessions < LEAST_AS_OFTEN * usual * state.live_sessions
    )


def _is_missing_sessions(state: GuardState) -> bool:
    """Whether the canary is under-reporting now. One that recovers may widen again."""
    return state.share < 1 and state.under_reporting.evidence >= state.under_reporting.threshold


def _lacks_a_control(state: GuardState) -> bool:
    return any(not state.tracks[metric].is_traded for metric in state.worse_without_control())


def _is_no_worse(state: GuardState, metric: Metric) -> bool:
    track = state.tracks[metric]
    if track.is_traded and track.floor is not None:
        live = track.stage_live.moments
        return live.sessions >= ENOUGH and live.mean <= track.floor and not _is_silent(state, track)
    control = track.stage_control if state.share < 1 else track.reference
    within = is_within_margin(metric, live=track.stage_live, control=control, margin=track.margin, level=state.level)
    return within and not (_is_silent(state, track) or _is_hidden(state, track))


def is_within_margin(metric: Metric, *, live: Sample, control: Sample, margin: float, level: float) -> bool:
    """Whether the live side is shown to be within the margin of the control.

    It uses a one-sided asymptotic confidence sequence for the difference, so it is valid after every session.
    """
    ours, theirs = live.moments, control.moments
    sessions = min(ours.sessions, theirs.sessions)
    if sessions < ENOUGH:
        return False
    # A sample that missed its tail has too good a mean and variance, so add one bad session to the live side.
    penalty = float(bad_session(metric, theirs.mean, max(live.worst, control.worst))) / ours.count
    control_error = theirs.standard_error * (1 if _has_absolute_margin(metric) else 1 + margin)
    error = math.hypot(ours.standard_error, control_error, penalty)
    harm = metric.sign * (theirs.mean - ours.mean) + penalty
    return harm + _width(sessions, level) * error <= _allowance(metric, margin, theirs.mean)


def _has_absolute_margin(metric: Metric) -> bool:
    return metric.higher_is_better or metric.is_rate


def _allowance(metric: Metric, margin: float, control_mean: float) -> float:
    if _has_absolute_margin(metric):
        return margin
    return margin * (control_mean if metric in METERED else max(control_mean, LEAST_BASE))


def _width(sessions: int, level: float) -> float:
    """The boundary of a half-normal mixture of likelihood ratios, in standard errors."""
    information = sessions / TUNING
    return math.sqrt(2 * (1 + 1 / information) * math.log(1 + math.sqrt(1 + information) / (2 * level)))
