"""Simulates the guard on cheaper variants, and the claim of a margin: python -m benchmarks.margins [--runs N]"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.guard_simulation import NEVER, USUAL, Phase
from evolution.core.guard.state import initial_state, observe
from evolution.core.review.trades import Claim
from evolution.core.traffic.metrics import MAIN_METRICS, Metric

SESSIONS, HISTORY = 10_000, 2000
WATCHED = (*MAIN_METRICS, Metric.SCORE)


def rolled_back_at(*, loss: float, allowed_score_loss: float, share: float, seed: int) -> float:
    rng = np.random.default_rng([seed, round(loss * 1000), round(share * 100)])
    state = initial_state(
        metrics=WATCHED, floors={}, history=USUAL.sessions(rng, HISTORY), allowed_score_loss=allowed_score_loss
    )
    phase = Phase(SESSIONS, live=replace(USUAL, pass_rate=USUAL.pass_rate - loss), share=share)
    tests = (each.regressed for each in observe(state, phase.observations(rng)).tracks.values())
    return min((test.alarm_at for test in tests if test.alarm_at is not None), default=NEVER)


def is_claimed(*, loss: float, allowed_score_loss: float, problems: int, seed: int) -> bool:
    """Draws a pair of variants that disagree on a tenth of the problems, besides the loss."""
    outcomes = np.random.default_rng(seed).choice(3, problems, p=[0.05 + loss, 0.05, 0.9 - loss])
    scores = [((1, 0), (0, 1), (1, 1))[each] for each in outcomes]
    return Claim.of(scores, allowed_score_loss=allowed_score_loss, basis="test").is_shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    seeds = range(parser.parse_args().runs)
    print(f"Simulated rollouts of {SESSIONS:,} sessions: the share rolled back, and the median session of it.")
    for share in (0.5, 1):
        for margin, loss in ((0, 0.04), (0.05, 0.04), (0.05, 0.05), (0.05, 0.15), (0.02, 0.02), (0.02, 0.1)):
            times = [rolled_back_at(loss=loss, allowed_score_loss=margin, share=share, seed=seed) for seed in seeds]
            rate, median = np.mean([each < NEVER for each in times]), np.median(times)
            print(f"  traffic {share:4.0%}  margin {margin:.2f}  true loss {loss:.2f}: {rate:4.0%}  {median:,.0f}")
    print("Simulated test splits of 1,000 problems: the share on which a margin of 0.02 is claimed.")
    for loss in (0, 0.02, 0.04):
        claims = [is_claimed(loss=loss, allowed_score_loss=0.02, problems=1000, seed=seed) for seed in range(1000)]
        print(f"  true loss {loss:.2f}: {np.mean(claims):.1%}")


if __name__ == "__main__":
    main()
