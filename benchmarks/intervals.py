"""How often the 95% interval for a change in graded scores holds the truth: python benchmarks/intervals.py [SEED]

Scores are simulated, from 0 to 1. Each cell gives the coverage, the mean width, and then Student's coverage and width.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from evolution.core.statistics import paired_change

SIZES, TRIALS, TARGET = (2, 5, 10, 20, 50, 100, 500), 2000, 0.93

Scores = NDArray[np.float64]
Size = tuple[int, int]


@dataclass(frozen=True)
class Shape:
    truth: float
    draw: Callable[[np.random.Generator, Size], tuple[Scores, Scores]]


def stepped(*kinds: tuple[float, float, float]) -> Shape:
    """Each kind of problem is its share, its score before, and its score after."""
    shares, before, after = np.array(kinds).T

    def draw(rng: np.random.Generator, size: Size) -> tuple[Scores, Scores]:
        drawn = rng.choice(len(kinds), size, p=shares)
        return before[drawn], after[drawn]

    return Shape(float(shares @ (after - before)), draw)


def beta(before: tuple[float, float], after: tuple[float, float]) -> Shape:
    truth = after[0] / sum(after) - before[0] / sum(before)
    return Shape(truth, lambda rng, size: (rng.beta(*before, size), rng.beta(*after, size)))


def skewed_gain(rng: np.random.Generator, size: Size) -> tuple[Scores, Scores]:
    return np.full(size, 0.1), 0.1 + 0.9 * rng.beta(0.2, 2, size)


SHAPES = {
    "constant: all gain 0.25": stepped((1, 0.5, 0.75)),
    "constant: none changes": stepped((1, 0.6, 0.6)),
    "sparse: 5% drop by 0.6": stepped((0.95, 0.8, 0.8), (0.05, 0.8, 0.2)),
    "sparse: 1% drop by 1": stepped((0.99, 0.5, 0.5), (0.01, 1, 0)),
    "sparse: 20% gain 0.9": stepped((0.8, 0.5, 0.5), (0.2, 0.05, 0.95)),
    "skewed: 90% gain 0.1, 10% drop by 1": stepped((0.9, 0.7, 0.8), (0.1, 1, 0)),
    "skewed: most gain little, a few much": Shape(0.9 * 0.2 / 2.2, skewed_gain),
    "skewed: scores near 1 fall": beta((8, 0.5), (2, 0.5)),
    "swings: 70% gain 0.95, 30% lose it": stepped((0.7, 0, 0.95), (0.3, 0.95, 0)),
    "mostly pass or fail": stepped((0.6, 1, 1), (0.2, 0, 1), (0.1, 1, 0), (0.1, 1, 0.5)),
    "smooth": beta((4, 4), (5, 3)),
}


def summary(low: Scores, high: Scores, truth: float) -> tuple[float, float]:
    return float(np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9))), float(np.mean(high - low))


def measure(shape: Shape, size: int, rng: np.random.Generator) -> tuple[float, float, float, float]:
    before, after = shape.draw(rng, (TRIALS, size))
    ours = [paired_change(*pair).change for pair in zip(before.tolist(), after.tolist(), strict=True)]
    low, high = np.array([(each.low, each.high) for each in ours]).T
    mean, margin = (after - before).mean(axis=1), stats.t.ppf(0.975, size - 1) * stats.sem(after - before, axis=1)
    return *summary(low, high, shape.truth), *summary(mean - margin, mean + margin, shape.truth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    options = parser.parse_args()
    rng, least = np.random.default_rng(options.seed), 1.0
    print("| change |", " | ".join(map(str, SIZES)), "|\n|" + " --- |" * (len(SIZES) + 1))
    for name, shape in SHAPES.items():
        cells = [measure(shape, size, rng) for size in SIZES]
        least = min(least, *(cell[0] for cell in cells))
        print(f"| {name} |", " | ".join("{:.1%}, {:.2f} ({:.0%}, {:.2f})".format(*cell) for cell in cells), "|")
    print(f"The least coverage is {least:.1%}, and the target {TARGET:.0%}.")
    sys.exit(least < TARGET)
