"""Finds the labels, segments and fields on which a change is clearly worse, whatever it does overall."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

LEVEL = 0.05
# The sign test cannot reach the level with fewer changes than this.
FEWEST_CHANGES = math.ceil(-math.log2(LEVEL))

Scores = tuple[float, float]


@dataclass(frozen=True)
class Slice:
    """Scores before and after a change, on some of the problems or for one field."""

    name: str
    scores: Sequence[Scores]
    worse_problems: Sequence[int] = ()

    def __str__(self) -> str:
        counts = f"worse on {self.worse:,} of {len(self.scores):,}, better on {self.better:,}"
        return f"{self.name} ({self.change:+.3f}: {counts})"

    @cached_property
    def worse(self) -> int:
        return sum(after < before for before, after in self.scores)

    @cached_property
    def better(self) -> int:
        return sum(after > before for before, after in self.scores)

    @property
    def change(self) -> float:
        return fmean(after - before for before, after in self.scores)


def slices_of(scores: Mapping[int, Scores], groups: Mapping[str, Sequence[int]]) -> list[Slice]:
    """Makes a slice of each group of problems. Groups with the same problems count once, and the whole is no slice."""
    names = {
        tuple(ids): name for name, ids in reversed(list(groups.items())) if FEWEST_CHANGES <= len(ids) < len(scores)
    }
    worse = {problem for problem, (before, after) in scores.items() if after < before}
    return [
        Slice(name, [scores[each] for each in ids], [each for each in ids if each in worse])
        for ids, name in names.items()
    ]


def clearly_worse(slices: Sequence[Slice], *, margin: float = 0) -> list[Slice]:
    """Lists the slices that lose more than the margin, and by too much for chance, the worst first.

    The sign test's level is divided by the number of slices compared. That alone would miss a small label that broke
    completely, since six of six is only 1 in 64. So a slice also counts if it loses more than two runs of coin tosses
    would differ by, which is as noisy as scores can be: six of six is then 1 in 4,096.
    """
    # Tarone's rule: a slice with too few changes to pass is not one of those compared.
    compared = [each for each in slices if each.worse + each.better >= FEWEST_CHANGES]
    found = []
    for each in compared:
        if each.change < -margin and (sign := chance_of_at_most(each.better, tosses=each.better + each.worse)) <= LEVEL:
            size = len(each.scores)
            noise = chance_of_at_most(max(round(size * (1 + each.change)), 0), tosses=2 * size)
            if noise <= LEVEL / len(slices) or sign <= LEVEL / len(compared):
                found.append(each)
    return sorted(found, key=lambda each: each.change)


def chance_of_at_most(heads: int, *, tosses: int) -> float:
    from scipy.special import bdtr  # Slow to import, and seldom needed.

    return float(bdtr(heads, tosses, 0.5))
