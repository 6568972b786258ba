"""The guard's stored state for a rollout. Its size is bounded, so a check processes only new sessions."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from evolution.core.guard.bets import against_control, against_limit, against_share
from evolution.core.guard.matching import UNLIKELY_RUN, Unmatched
from evolution.core.guard.samples import MetricValues, Sample
from evolution.core.guard.sequential import BLOCK, Column, SequentialTest
from evolution.core.settings.guard import DEFAULT_MARGINS, Level, Margin
from evolution.core.traffic.metrics import OUTCOME_METRICS, Metric, Tally, has_only_errors, without_outcomes

RECENT = 50
# An agent may have failed for a long time without reporting errors, but not in most of its sessions.
MOST_UNREPORTED_ERRORS = 0.5

Side = Literal["live", "control"]


@dataclass(frozen=True, slots=True)
class Observation:
    """A whole, settled session. `share` is the live variant's fraction of traffic when it was assigned."""

    side: Side
    tally: Tally
    share: float
    own: Tally | None = None
    """Its own side's iterations, if another variant retried it.

    These give the side's figures. The sides are still compared on whole sessions, since an unchanged variant's first
    attempts can be worse than the control's attempts as a whole.
    """

    def __post_init__(self) -> None:
        if self.side not in ("live", "control"):
            raise ValueError(f"A side is live or control, not {self.side!r}.")
        if not 0 < self.share <= 1:
            raise ValueError(f"A share is above 0 and at most 1, not {self.share}.")


@dataclass(frozen=True)
class Track:
    """The guard's state for one metric."""

    margin: Margin
    floor: float | None
    below_projection: SequentialTest | None
    regressed: SequentialTest
    reference: Sample
    """The replaced variant: its history, and then the control."""
    everything: Sample
    comparable: Sample
    """The part of the reference that holds whether or not the agent reported errors at the time."""
    live: Sample = field(default_factory=Sample)
    control: Sample = field(default_factory=Sample)
    stage_live: Sample = field(default_factory=Sample)
    stage_control: Sample = field(default_factory=Sample)
    recent: tuple[tuple[float, int], ...] = ()
    last_reported: int = 0
    """The number of the last live session that reported the metric."""
    is_traded: bool = False
    """Reviewers accepted that it gets worse, as far as its ceiling."""
    unmatched: Unmatched = field(default_factory=Unmatched)
    without_control: SequentialTest | None = None
    """The canary's sessions since the control last reported, against the reference's pessimistic bound."""
    tolerance: float = 0
    """How much worse than the replaced variant it may be, for a saving that reviewers accepted."""


class GuardState(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    level: Level
    tracks: dict[Metric, Track]
    under_reporting: SequentialTest
    history_sessions: int
    live_sessions: int = 0
    control_sessions: int = 0
    share: float = 0
    """The largest traffic share seen, which is the current stage."""
    is_scoring: bool = False
    """The last session that did not fail by an error had an outcome."""
    failed_by_error: dict[Side, int] = {}
    """How many of the sessions in each side's pass rate have only errors for outcomes."""
    reports_errors: bool = False
    """The agent has reported an error. Until then, a session without one may only have kept quiet about it."""

    @property
    def active_tracks(self) -> dict[Metric, Track]:
        """The tracks in order, with the error rate only once there is an error or a ceiling. Some agents send none."""
        return {
            metric: track
            for metric in Metric
            if (track := self.tracks.get(metric))
            and (metric != Metric.ERROR_RATE or track.everything.moments.total or track.floor is not None)
        }

    def baseline(self, metric: Metric) -> Sample:
        """The sessions whose figure stands beside the live side's: the control's, or else the history."""
        control = self.tracks[metric].control
        return control if control.moments.sessions else self.replaced(metric)

    def replaced(self, metric: Metric) -> Sample:
        """The replaced variant's sessions that can be compared, from before the rollout and since."""
        return self.tracks[metric].comparable if metric == Metric.ERROR_RATE else self.tracks[metric].reference

    def rests_on_errors(self, metric: Metric, side: Side) -> bool:
        """Whether this side's figure for a metric is made of errors alone."""
        sample = getattr(self.tracks[metric], side)
        return metric in OUTCOME_METRICS and 0 < sample.moments.sessions <= self.failed_by_error.get(side, 0)

    def worse_without_control(self) -> dict[Metric, SequentialTest]:
        """The tests that find the canary worse than earlier sessions, while the control is strangely silent."""
        return {
            metric: test
            for metric, track in self.tracks.items()
            if (test := track.without_control) and test.alarms and self.share**test.sessions < UNLIKELY_RUN
        }


@dataclass(frozen=True)
class Errors:
    """Which sessions had an error, and which came once the agent was known to report errors."""

    had: NDArray[np.bool_]
    told: NDArray[np.bool_]

    @classmethod
    def of(cls, tallies: Sequence[Tally], *, reports_errors: bool) -> "Errors":
        had = MetricValues.of(Metric.ERROR_RATE, tallies).total > 0
        return cls(had, np.logical_or.accumulate(had) | reports_errors)

    def comparable(self, readings: MetricValues) -> MetricValues:
        """Leaves out what would differ between two periods only because the agent began to report errors."""
        return readings.only(self.told if readings.metric == Metric.ERROR_RATE else ~self.had)


@dataclass(frozen=True)
class Batch:
    """A batch of new sessions, with a row for each."""

    live: NDArray[np.bool_]
    share: Column
    position: Column
    in_stage: NDArray[np.bool_]
    widened: bool
    errors: Errors


def initial_state(
    *,
    metrics: Iterable[Metric],
    floors: Mapping[Metric, float],
    history: Sequence[Tally],
    level: float = 0.05,
    margins: Mapping[Metric, float] = DEFAULT_MARGINS,
    traded: Collection[Metric] = (),
    allowed_score_loss: float = 0,
    reports_errors: bool = False,
) -> GuardState:
    """Builds the state for a new rollout.

    `history` is the replaced variant's recent sessions, oldest first. A metric with a floor is always monitored.
    `reports_errors` says that the agent had reported an error before those sessions.
    """
    monitored = list(dict.fromkeys([*metrics, *floors]))
    history, is_scoring = _with_errors_in_proportion(history, is_scoring=False)
    tracks, tolerances = {}, _tolerances(allowed_score_loss, history)
    errors = Errors.of(history, reports_errors=reports_errors)
    for metric in monitored:
        past, floor = MetricValues.of(metric, history), floors.get(metric)
        reference = Sample().through(past)
        tracks[metric] = Track(
            margin=margins.get(metric, DEFAULT_MARGINS[metric]),
            tolerance=tolerances.get(metric, 0),
            floor=floor,
            below_projection=None if floor is None else _start_test(len(floors) / level, past, floor),
            # The other half of this metric's part of the level goes to the noise in the reference.
            regressed=_start_test(2 * len(monitored) / level, past, reference.mean[-1]),
            reference=reference.end,
            everything=reference.end,
            comparable=Sample().after(errors.comparable(past)),
            is_traded=metric in traded and floor is not None,
        )
    return GuardState(
        level=level,
        tracks=tracks,
        under_reporting=SequentialTest(1 / level),
        history_sessions=len(history),
        is_scoring=is_scoring,
        reports_errors=reports_errors or bool(errors.had.any()),
    )


def observe(state: GuardState, observations: Iterable[Observation]) -> GuardState:
    """Updates the state with new sessions, given in order and once each. Batch boundaries make no difference."""
    sessions = list(observations)
    if not sessions:
        return state
    live = np.array([session.side == "live" for session in sessions])
    share = np.array([session.share for session in sessions], dtype=float)
    stage = max(state.share, float(share.max()))
    position = state.live_sessions + np.cumsum(live, dtype=float)
    errors = Errors.of([each.tally for each in sessions], reports_errors=state.reports_errors)
    batch = Batch(live, share, position, in_stage=share == stage, widened=stage > state.share, errors=errors)
    tallies, is_scoring = _with_errors_in_proportion([each.tally for each in sessions], is_scoring=state.is_scoring)
    own = [_own_tally(session, whole) for session, whole in zip(sessions, tallies, strict=True)]
    crashes = Counter(session.side for session, each in zip(sessions, own, strict=True) if has_only_errors(each))
    is_retried = any(session.own is not None for session in sessions)
    tracks = {}
    for metric, track in state.tracks.items():
        whole = MetricValues.of(metric, tallies)
        compared = _compare(track, whole, batch)
        tracks[metric] = _measure(compared, MetricValues.of(metric, own) if is_retried else whole, batch)
    arrivals = against_share(live=live.astype(float), share=share, position=position).where(share < 1)
    changes = {
        "tracks": tracks,
        "under_reporting": state.under_reporting.after(arrivals),
        "live_sessions": state.live_sessions + int(live.sum()),
        "control_sessions": state.control_sessions + int((~live).sum()),
        "share": stage,
        "is_scoring": is_scoring,
        "reports_errors": bool(errors.told[-1]),
        "failed_by_error": dict(Counter(state.failed_by_error) + crashes),
    }
    return state.model_copy(update=changes)


def _with_errors_in_proportion(tallies: Sequence[Tally], *, is_scoring: bool) -> tuple[list[Tally], bool]:
    """Leaves an error in the pass rate only if the last other session was scored. Also returns whether that one was.

    Every error is scored at once, while other sessions may be scored late, in a sample, or never. Counting all the
    errors would then look like a collapse. The choice is blind to the error's side, and the error rate has them all.
    """
    counted = []
    for tally in tallies:
        if not has_only_errors(tally):
            is_scoring = Metric.PASS_RATE in tally
        counted.append(tally if is_scoring or Metric.PASS_RATE not in tally else without_outcomes(tally))
    return counted, is_scoring


def _own_tally(session: Observation, whole: Tally) -> Tally:
    if session.own is None:
        return whole
    return session.own if Metric.PASS_RATE in whole else without_outcomes(session.own)


def _tolerances(allowed_score_loss: float, history: Sequence[Tally]) -> dict[Metric, float]:
    """Spreads an accepted loss over the metrics that it moves. Each further failure may bring an issue and a retry."""
    passes = Sample().after(MetricValues.of(Metric.PASS_RATE, history)).moments
    rate = max(passes.mean if passes.sessions else 0, 0.5)
    # A session that is tried until it passes takes 1 / rate attempts.
    retries = 1 / max(rate - allowed_score_loss, rate / 2) - 1 / rate
    return dict.fromkeys([Metric.PASS_RATE, Metric.SCORE, Metric.ISSUE_DENSITY], allowed_score_loss) | {
        Metric.RETRIES: retries
    }


def _start_test(threshold: float, past: MetricValues, limit: float) -> SequentialTest:
    """Starts a test, with its initial risk estimated from the replaced variant's history."""
    rows = np.zeros_like(past.count)
    risks = against_limit(past, rows + limit, rows).risk[past.count > 0]
    return SequentialTest(threshold, earlier_risk=float(risks[-BLOCK:].max(initial=0)))


def _measure(track: Track, readings: MetricValues, batch: Batch) -> Track:
    """Updates each side's figures, and the test of the floor."""
    live, control = readings.only(batch.live), readings.only(~batch.live)
    reported = live.count > 0
    below_projection = track.below_projection
    if below_projection and track.floor is not None:
        floor = np.full_like(live.total, track.floor)
        below_projection = below_projection.after(against_limit(live, floor, batch.position).where(reported))
    latest = zip(live.total[reported][-RECENT:].tolist(), map(int, live.count[reported][-RECENT:]), strict=True)
    return replace(
        track,
        below_projection=below_projection,
        live=track.live.after(live),
        control=track.control.after(control),
        recent=(*track.recent, *latest)[-RECENT:],
        last_reported=int(batch.position[reported].max(initial=track.last_reported)),
    )


def _compare(track: Track, readings: MetricValues, batch: Batch) -> Track:
    """Updates the regression tests: against the control in a canary, else against the reference's pessimistic bound."""
    live, control = readings.only(batch.live), readings.only(~batch.live)
    excused = readings.excused(track.tolerance, batch.live)
    reference, everything = track.reference.through(control), track.everything.through(readings)
    matches, unmatched = track.unmatched.match(excused, batch.live, batch.share)
    mean, tail = everything.mean[1:], reference.tail[:-1]
    vs_control = against_control(
        matches, mean=mean, tail=tail, live=batch.live, share=batch.share, position=batch.position
    )
    comparable = track.comparable.through(batch.errors.comparable(control))
    bound = comparable.pessimistic_mean(1 / track.regressed.threshold)[1:]
    tested = (live.count > 0) & comparable.is_enough[1:] & ~batch.errors.had
    if readings.metric == Metric.ERROR_RATE:
        bound, tested = np.where(comparable.is_enough[1:], bound, MOST_UNREPORTED_ERRORS), live.count > 0
    vs_reference = against_limit(excused.only(batch.live), bound, batch.position)
    alone = tested & (batch.share == 1)
    bets = vs_control.merged(vs_reference.where(alone), places=np.append(matches.rows, np.flatnonzero(alone)))
    last_control = np.flatnonzero(control.count).max(initial=-1)
    lonely = tested & ~alone & (np.arange(len(alone)) > last_control)
    without_control = track.without_control
    if without_control is None or last_control >= 0:
        without_control = SequentialTest(track.regressed.threshold)
    return replace(
        track,
        regressed=track.regressed.after(bets),
        unmatched=unmatched,
        without_control=without_control.after(vs_reference.where(lonely)),
        reference=reference.end,
        everything=everything.end,
        comparable=comparable.end,
        stage_live=(Sample() if batch.widened else track.stage_live).after(live.only(batch.in_stage)),
        stage_control=(Sample() if batch.widened else track.stage_control).after(control.only(batch.in_stage)),
    )
