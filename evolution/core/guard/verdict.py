"""The state of a rollout, from what the guard has seen of it."""

from dataclasses import dataclass
from enum import StrEnum

from evolution.core.guard.findings import Check, Finding, findings
from evolution.core.guard.margins import is_within_margin
from evolution.core.guard.samples import ENOUGH
from evolution.core.guard.watch import Track, Watch
from evolution.core.metrics import Metric

# The live variant is expected to report a metric that the replaced one reported in this part of its sessions.
USUALLY_REPORTED = 0.05
# A metric that is missing from this many live sessions in a row has gone silent.
SILENCE = 200


class State(StrEnum):
    IDLE = "idle"
    COLLECTING = "collecting"
    HEALTHY = "healthy"
    BELOW_PROJECTION = "below_projection"
    REGRESSED = "regressed"


@dataclass(frozen=True)
class Verdict:
    state: State
    findings: list[Finding]
    waiting: str
    """What `collecting` waits for. Empty in every other state."""
    no_worse: bool
    """Shown by the sessions at `share` alone, so each stage earns its own widening."""
    share: float
    unproven: list[Metric]
    """The metrics that are not yet shown to be within their margins."""
    under_reporting: bool


def judge(watch: Watch) -> Verdict:
    found = findings(watch)
    alarms = {finding.test for finding in found if finding.alarms}
    waiting = "" if alarms else _waiting(watch, found)
    expected = [metric for metric in Metric if metric in watch.tracks and _is_expected(watch, watch.tracks[metric])]
    unproven = [metric for metric in expected if not _is_no_worse(watch, metric)]
    return Verdict(
        state=_state(alarms, waiting),
        findings=found,
        waiting=waiting,
        no_worse=bool(expected) and not (unproven or Check.REGRESSED in alarms or _is_missing_sessions(watch)),
        share=watch.share,
        unproven=unproven,
        under_reporting=watch.under_reporting.alarms,
    )


def _state(alarms: set[Check], waiting: str) -> State:
    if alarms:
        return State.REGRESSED if Check.REGRESSED in alarms else State.BELOW_PROJECTION
    return State.COLLECTING if waiting else State.HEALTHY


def _waiting(watch: Watch, found: list[Finding]) -> str:
    if _is_missing_sessions(watch):
        return "Waiting for the canary, which reports far fewer sessions than its share. It may be crashing."
    if watch.live_sessions < ENOUGH:
        return f"Waiting for {ENOUGH} finished sessions of the live variant: {watch.live_sessions} so far."
    if watch.share < 1 and watch.control_sessions < ENOUGH:
        return f"Waiting for {ENOUGH} finished sessions of the control: {watch.control_sessions} so far."
    return _waiting_for_metrics(watch) or _waiting_for_clarity(found)


def _waiting_for_metrics(watch: Watch) -> str:
    tracks = [(metric, watch.tracks[metric]) for metric in Metric if metric in watch.tracks]
    held = [(metric, track) for metric, track in tracks if track.floor is not None or _is_expected(watch, track)]
    for metric, track in held:
        if (sessions := track.live.moments.sessions) < ENOUGH:
            return f"Waiting for {ENOUGH} live sessions that report their {metric.label}: {sessions} so far."
        if _is_silent(watch, track):
            return f"Waiting for the {metric.label}, which none of the last {SILENCE} live sessions reported."
    if not any(track.floor is not None or track.reference.moments.sessions >= ENOUGH for _, track in held):
        return f"Waiting for something to compare with: a floor, or {ENOUGH} measured sessions of the replaced variant."
    return ""


def _waiting_for_clarity(found: list[Finding]) -> str:
    doubtful = dict.fromkeys(finding.metric.label for finding in found if finding.is_doubtful)
    if not doubtful:
        return ""
    return f"Waiting for more sessions: the live variant looks worse on {' and '.join(doubtful)}, but it may be chance."


def _is_expected(watch: Watch, track: Track) -> bool:
    return track.reference.moments.sessions > USUALLY_REPORTED * (watch.history_sessions + watch.control_sessions)


def _is_silent(watch: Watch, track: Track) -> bool:
    return watch.live_sessions - track.last_reported >= SILENCE


def _is_missing_sessions(watch: Watch) -> bool:
    """The notice stays raised, but a canary that reports again is not held back for good."""
    return watch.share < 1 and watch.under_reporting.evidence >= watch.under_reporting.threshold


def _is_no_worse(watch: Watch, metric: Metric) -> bool:
    track = watch.tracks[metric]
    if track.is_traded and track.floor is not None:
        live = track.stage_live.moments
        return live.sessions >= ENOUGH and live.mean <= track.floor and not _is_silent(watch, track)
    control = track.stage_control if watch.share < 1 else track.reference
    within = is_within_margin(metric, live=track.stage_live, control=control, margin=track.margin, level=watch.level)
    return within and not _is_silent(watch, track)
