import random

import pytest
from scipy import stats

from evolution.core.statistics import mean_score, paired_change


def test_pass_or_fail_scores_get_wilsons_interval():
    expected = stats.binomtest(7, 20).proportion_ci(method="wilson")
    result = mean_score([1] * 7 + [0] * 13)
    assert (result.value, result.low, result.high, result.n) == pytest.approx((0.35, *expected, 20))


def test_graded_scores_get_the_paired_t_interval():
    before, after = [0.1, 0.5, 0.4, 0.9, 0.3], [0.3, 0.4, 0.8, 0.9, 0.6]
    result = paired_change(before, after)
    assert (result.change.low, result.change.high) == pytest.approx(
        stats.ttest_rel(after, before).confidence_interval()
    )
    assert (result.better, result.worse, result.same) == (3, 1, 1)


def test_a_few_wins_could_be_chance_and_many_could_not():
    assert paired_change([0] * 3 + [1] * 17, [1] * 20).could_be_chance
    assert not paired_change([0] * 10 + [1] * 10, [1] * 20).could_be_chance


def test_no_change_at_all_is_still_uncertain():
    change = paired_change([1] * 10, [1] * 10).change
    assert change.low < change.value == 0 < change.high


def test_one_graded_score_has_no_interval():
    assert paired_change([0.2], [0.7]).change.low is None


@pytest.mark.parametrize("problems", [15, 100])
def test_the_paired_interval_covers_the_true_change(problems):
    rng, covered = random.Random(problems), 0
    for _ in range(500):
        pairs = rng.choices([(0, 1), (1, 0), (1, 1)], weights=[0.15, 0.05, 0.8], k=problems)
        change = paired_change(*zip(*pairs, strict=True)).change
        covered += change.low <= 0.1 <= change.high
    assert covered / 500 >= 0.93
