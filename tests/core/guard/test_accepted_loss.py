import numpy as np
import pytest

from evolution.core.guard.assessment import State, assess
from evolution.core.guard.rollouts import Terms, most_cautious
from evolution.core.guard.state import Observation, initial_state, observe
from evolution.core.settings.guard import GuardSettings
from evolution.core.traffic.metrics import Metric


def regresses(*, loss, allowed_score_loss, share):
    rng = np.random.default_rng(0)

    def session(rate):
        return dict.fromkeys([Metric.PASS_RATE, Metric.SCORE], (float(rng.random() < rate), 1))

    history = [session(0.85) for _ in range(2000)]
    state = initial_state(
        metrics=[Metric.PASS_RATE, Metric.SCORE], floors={}, history=history, allowed_score_loss=allowed_score_loss
    )
    sessions = [
        Observation("live", session(0.85 - loss), share) if is_live else Observation("control", session(0.85), share)
        for is_live in rng.random(4000) < share
    ]
    return assess(observe(state, sessions)).state == State.REGRESSED


@pytest.mark.parametrize("share", [0.5, 1])
def test_only_a_loss_beyond_the_accepted_one_is_a_regression(share):
    assert regresses(loss=0.09, allowed_score_loss=0, share=share)
    assert not regresses(loss=0.09, allowed_score_loss=0.1, share=share)
    assert regresses(loss=0.2, allowed_score_loss=0.1, share=share)


def test_terms_stored_with_no_accepted_loss_accept_none():
    older = Terms.stored({"traffic": 100, "stages": [], "floors": {}, "margin": None})

    assert most_cautious([older, Terms(within=0.05)], GuardSettings()).within == 0
