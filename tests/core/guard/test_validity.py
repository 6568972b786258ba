"""A short form of benchmarks/guard.py, on the same simulated rollouts."""

import numpy as np
import pytest

from benchmarks.guard import CASES, Case, rollback
from benchmarks.guard_simulation import BAD, NEVER, SLOW, Agent, Phase, Rollout

RUNS = 20
BY_NAME = {case.name: case for case in CASES}


@pytest.mark.parametrize(
    "name",
    [
        "floor, at 0.80",
        "floor, at 0.80 with retries",
        "floor, at 0.80 in step",
        "floor, four metrics at their limits",
        "full, unchanged",
        "full, unchanged after 30 of history",
        "full, unchanged with sigma 2",
        "canary, unchanged",
        "canary, outage on both sides",
        "canary, unchanged through stages",
        "canary, steadier at 90%",
        "canary, half unreported",
        "delay, undated batches on easier traffic",
        "retried on the control, unchanged with easy retries",
        "errors, unchanged at 0.2% at 20%",
        "errors, unchanged with fewer outcomes at 100%",
        "stage, pass rate at its margin",
        "reporting, all",
    ],
)
@pytest.mark.slow
@pytest.mark.once
def test_false_alarms_are_rare(name):
    # At a true 5%, more than 3 of 20 would happen in under 2% of seeds.
    assert np.sum(BY_NAME[name].times(RUNS) < NEVER) <= 3


@pytest.mark.parametrize("name", [name for name in BY_NAME if " late " in name and name.startswith("delay")])
def test_a_late_side_raises_no_alarm(name):
    assert np.sum(BY_NAME[name].times(4) < NEVER) <= 1


@pytest.mark.parametrize("name", [case.name for case in CASES if case.within])
def test_a_fall_is_found_in_time(name):
    case = BY_NAME[name]
    assert np.median(case.times(2 * RUNS)) <= case.within[0]


@pytest.mark.parametrize(("agent", "sessions"), [(BAD, 40), (SLOW, 150)])
def test_a_bad_canary_is_found_with_no_history(agent, sessions):
    case = Case("bad canary", rollback, Rollout([Phase(1500, agent, 0.2)], history=0))
    assert np.median(case.times(RUNS)) <= sessions


def test_the_control_is_the_reference_after_widening_to_everyone():
    rollout = Rollout([Phase(600, share=0.1), Phase(200, BAD)], history=0)
    assert Case("widened", rollback, rollout).times(RUNS).max() < NEVER


def test_a_ceiling_is_on_the_mean_and_not_on_the_median():
    heavy = Agent(latency_ms=2000, sigma=1.5)  # Its median, 650 ms, is under the ceiling of 1,000.
    times = Case("heavy", BY_NAME["floor, doubled latency"].run, Rollout([Phase(1000, heavy)])).times(RUNS)
    assert np.median(times) < 300
