import numpy as np
import pytest

from evolution.core.errors import Invalid
from evolution.core.review.ablation import EditEffect, Reach, reach_of, verdict_on
from evolution.core.statistics import paired_change


def unscored(edits, problems):
    """The proposal is scored already, and nothing else is."""
    return np.array([[False] * problems, *[[True] * problems] * edits])


@pytest.mark.parametrize(
    ("edits", "budget", "reach"),
    [(3, 1000, Reach(3, 100, 300)), (3, 100, Reach(3, 33, 99)), (50, 150, Reach(7, 21, 147))],
)
def test_a_small_budget_cuts_problems_first_and_then_edits(edits, budget, reach):
    assert reach_of(unscored(edits, 100), budget) == reach
    assert reach_of(unscored(edits, 100), reach.calls) == reach


def test_a_budget_too_small_for_one_edit_says_what_would_do():
    with pytest.raises(Invalid, match="takes 20 calls"):
        reach_of(unscored(3, 100), 19)


def change(worse, better, same=40):
    return paired_change([1] * worse + [0] * better + [1] * same, [0] * worse + [1] * better + [1] * same)


@pytest.mark.parametrize(
    ("worse", "better", "among", "verdict"),
    [
        (7, 0, 1, EditEffect.HELPS),
        (7, 0, 10, EditEffect.MAY_HELP),
        (0, 12, 10, EditEffect.HURTS),
        (0, 7, 10, EditEffect.MAY_HURT),
        (3, 1, 1, EditEffect.UNCLEAR),
        (0, 0, 1, EditEffect.NO_CHANGE),
    ],
)
def test_a_firm_verdict_takes_more_among_many_edits(worse, better, among, verdict):
    assert verdict_on(change(worse, better), among=among) == verdict


def test_twenty_idle_edits_of_a_noisy_agent_rarely_give_a_firm_verdict():
    rng, firm, apparent = np.random.default_rng(0), 0, 0
    for _ in range(100):
        whole, *others = rng.integers(2, size=(21, 40)).tolist()
        verdicts = {verdict_on(paired_change(whole, each), among=20) for each in others}
        firm += bool(verdicts & {EditEffect.HELPS, EditEffect.HURTS})
        apparent += bool(verdicts & {EditEffect.MAY_HELP, EditEffect.MAY_HURT})
    assert firm <= 5 < 25 < apparent
