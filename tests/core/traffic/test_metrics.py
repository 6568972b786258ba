import random

import pytest

from evolution.core.statistics import wilson
from evolution.core.traffic.metrics import Iteration, Metric, Moments, estimate, tally


@pytest.mark.parametrize(
    ("outcomes", "retries"),
    [([True], 0), ([False, False, True], 2), ([False, True, False], 1), ([False] * 3, 2), ([None, True], 1)],
)
def test_retries_are_the_iterations_before_the_first_pass_or_all_but_one(outcomes, retries):
    assert tally([Iteration(passed) for passed in outcomes])[Metric.RETRIES] == (retries, 1)


def test_what_was_not_reported_is_left_out_and_is_not_zero():
    session = tally([Iteration(passed=True, latency_ms=30), Iteration(issues=0)])
    assert session[Metric.PASS_RATE] == (1, 1)
    assert session[Metric.LATENCY] == (30, 1)
    assert session[Metric.ISSUE_DENSITY] == (0, 1)
    assert Metric.COST not in session
    assert tally([Iteration()]) == {}
    assert estimate(Metric.COST, Moments()) is None


def test_single_iteration_sessions_get_the_wilson_interval():
    result = estimate(Metric.PASS_RATE, Moments.of([(1, 1)] * 8 + [(0, 1)] * 2))
    assert (result.value, result.low, result.high) == pytest.approx((0.8, *wilson(0.8, 10)))


def test_repeating_each_iteration_does_not_narrow_the_interval():
    once = estimate(Metric.PASS_RATE, Moments.of([(1, 1)] * 8 + [(0, 1)] * 2))
    tenfold = estimate(Metric.PASS_RATE, Moments.of([(10, 10)] * 8 + [(0, 10)] * 2))
    assert (tenfold.low, tenfold.high, tenfold.n) == pytest.approx((once.low, once.high, 10))


def test_seeing_no_issue_still_leaves_room_for_some():
    assert estimate(Metric.ISSUE_DENSITY, Moments.of([(0, 1)] * 20)).high == pytest.approx(0.184, abs=0.001)


@pytest.mark.parametrize(("score", "ends"), [(1, (0.832, 1)), (0, (0, 0.168)), (0.5, (0.416, 0.584))])
def test_equal_scores_still_leave_room_for_another(score, ends):
    assert estimate(Metric.SCORE, Moments.of([(score, 1)] * 20)).ends == pytest.approx(ends, abs=0.001)


def test_the_interval_of_a_score_covers_the_truth_when_failures_are_rare():
    rng = random.Random(0)
    samples = ([(0.9 * (rng.random() > 0.05), 1) for _ in range(30)] for _ in range(300))
    assert sum(estimate(Metric.SCORE, Moments.of(each)).allows(0.855) for each in samples) / 300 >= 0.95


def test_the_interval_covers_the_truth_when_sessions_differ_in_difficulty():
    rng, covered = random.Random(0), 0
    for _ in range(300):
        sessions = [(rng.choice([0.2, 0.9]), rng.randint(1, 6)) for _ in range(50)]
        pairs = [(sum(rng.random() < chance for _ in range(size)), size) for chance, size in sessions]
        result = estimate(Metric.PASS_RATE, Moments.of(pairs))
        covered += result.low <= 0.55 <= result.high
    assert 0.92 <= covered / 300 <= 0.98
