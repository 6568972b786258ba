import math
from itertools import pairwise

import numpy as np
import pytest

from benchmarks.guard_simulation import BAD, Phase, Rollout
from evolution.core.errors import Invalid
from evolution.core.guard.assessment import assess
from evolution.core.guard.rollouts import Terms
from evolution.core.guard.state import GuardState, Observation, initial_state, observe
from evolution.core.traffic.metrics import Metric

PASS, LATENCY = Metric.PASS_RATE, Metric.LATENCY
STAGED = Rollout([Phase(250, share=0.1, reported=0.1), Phase(230, BAD, 0.5), Phase(220, BAD)], metrics=tuple(Metric))


def live(metric, total, count=1, times=1):
    return [Observation("live", {metric: (total, count)}, 1)] * times


def held(metric, floor, history=()):
    return initial_state(metrics=[], floors={metric: floor}, history=history)


@pytest.mark.parametrize("seed", range(3))
def test_batching_and_storing_make_no_difference(seed):
    rng = np.random.default_rng(seed)
    start, sessions = STAGED.start(rng), STAGED.observations(rng)
    cuts = sorted([0, 0, *range(95, 105), *rng.integers(len(sessions), size=30), len(sessions)])
    watch = start
    for begin, end in pairwise(cuts):
        watch = GuardState.model_validate_json(observe(watch, iter(sessions[begin:end])).model_dump_json())
    assert watch == observe(start, sessions)
    assert assess(watch).state == "regressed"


def test_batching_makes_no_difference_when_the_sides_come_in_runs():
    rng = np.random.default_rng(0)
    start, sessions = STAGED.start(rng), sorted(Phase(900, BAD, 0.3).observations(rng), key=lambda each: each.side)
    state = start
    for begin in range(0, len(sessions), 70):
        state = GuardState.model_validate_json(observe(state, sessions[begin : begin + 70]).model_dump_json())
    assert state == observe(start, sessions)
    assert assess(state).state == "regressed"


def test_a_watch_does_not_grow():
    rng = np.random.default_rng(0)
    sessions = Phase(300, share=0.5).observations(rng)
    early = observe(STAGED.start(rng), sessions)
    assert len(observe(early, sessions * 20).model_dump_json()) < 1.1 * len(early.model_dump_json())


def test_an_alarm_in_the_middle_of_a_batch_stays_raised():
    alarm = assess(observe(held(PASS, 0.8), live(PASS, 0, times=6) + live(PASS, 1, times=500))).findings[0]
    assert (alarm.alarms, alarm.alarm_at) == (True, 4)
    assert alarm.evidence >= alarm.threshold
    assert alarm.live.value > 0.98


def test_one_extreme_session_is_not_an_alarm():
    watch = held(LATENCY, 120, history=[{LATENCY: (100, 1)}] * 100)
    assert assess(observe(watch, live(LATENCY, 1e15))).state == "collecting"
    assert assess(observe(watch, live(LATENCY, 1e15, times=5))).state == "regressed"


def test_a_runaway_session_does_not_hide_a_collapse():
    watch = held(PASS, 0.8, history=[{PASS: (0, 5000)}])
    assert assess(observe(watch, live(PASS, 0, times=25))).state == "below_projection"


def test_the_pass_rate_is_pooled_over_iterations():
    # Nine sessions in ten pass at once, which is a mean of 0.9 by session and of 9/19 by iteration.
    sessions = (live(PASS, 1, times=9) + live(PASS, 0, 10)) * 20
    assert assess(observe(held(PASS, 0.7), sessions)).state == "below_projection"
    assert assess(observe(held(PASS, 0.45), sessions)).state == "healthy"


@pytest.mark.parametrize(
    ("metric", "floor", "good", "bad"),
    [
        (PASS, 1, 1, 0),
        (Metric.ISSUE_DENSITY, 0, 0, 1),
        (Metric.COST, 2e-6, 1e-6, 5e-6),
        (Metric.SCORE, 7, 8, 3),
        (Metric.SCORE, -20, -10, -50),
    ],
)
def test_floors_work_at_the_ends_of_a_scale_and_on_any_scale(metric, floor, good, bad):
    watch = observe(held(metric, floor), live(metric, good, times=50))
    assert assess(watch).state == "healthy"
    watch = observe(watch, live(metric, bad, times=50))
    assert assess(GuardState.model_validate_json(watch.model_dump_json())).state == "below_projection"


@pytest.mark.parametrize(("metric", "floor"), [(PASS, 80), (LATENCY, -1), (Metric.SCORE, math.nan)])
def test_an_impossible_floor_is_refused(metric, floor):
    with pytest.raises(Invalid, match="cannot be held"):
        Terms(floors={metric: floor})


@pytest.mark.parametrize(("side", "share"), [("live", 20), ("live", 0), ("live", math.nan), ("canary", 0.2)])
def test_an_impossible_observation_is_refused(side, share):
    with pytest.raises(ValueError, match=r"A (share|side) is"):
        Observation(side, {}, share)


def test_a_total_that_is_not_a_number_is_refused():
    with pytest.raises(ValueError, match="latency is not a finite number"):
        observe(held(LATENCY, 100), live(LATENCY, math.inf))
