from collections import Counter

import pytest

from evolution.core.search.sampling import Budget
from evolution.core.search.subsets import size_for_search, stratified_sample
from evolution.core.text import digest

ANSWERS = ["common"] * 700 + ["less"] * 250 + ["rare"] * 50
PROBLEMS = [(pk, digest(pk), answer) for pk, answer in enumerate(ANSWERS)]


def test_a_sample_keeps_each_answers_share_whatever_the_order_and_grows_by_adding():
    sample = stratified_sample(PROBLEMS, 40)
    assert Counter(ANSWERS[pk] for pk in sample) == {"common": 28, "less": 10, "rare": 2}
    assert stratified_sample(PROBLEMS[::-1], 40) == sample
    assert set(sample) < set(stratified_sample(PROBLEMS, 41))


def test_answers_that_never_repeat_are_drawn_from_the_whole_file():
    sample = stratified_sample([(pk, digest(pk), str(pk)) for pk in range(1000)], 100)
    assert 35 < sum(pk < 500 for pk in sample) < 65


@pytest.mark.parametrize(("problems", "calls", "size"), [(924, 600, 80), (145, 600, 145), (924, 40, 17), (30, 40, 30)])
def test_only_a_split_that_the_budget_cannot_pay_for_is_sampled(problems, calls, size):
    assert size_for_search(problems, calls=calls, minibatch=3) == size
    assert size == problems or Budget(calls, size, 6 + size).children
