"""The sample that stands in for a split which a run's budget cannot pay for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evolution.core.problems import input_key
from evolution.core.search.sampling import FEW_CHILDREN

# A split of this size is always used whole, and a sample is smaller only if the budget leaves no choice.
SMALL_SPLIT = 30
FEWEST_SAMPLED = 5
CHILDREN_WANTED = 6
# Keeps a sum of squared ids within 64 bits.
MODULUS = 2**31 - 1


class Fingerprint(NamedTuple):
    """Identifies a set of problems by sums of their ids, which a database can work out without fetching a row."""

    size: int
    total: int
    squares: int

    @classmethod
    def of(cls, ids: Sequence[int]) -> "Fingerprint":
        return cls(len(ids), sum(ids), sum(pk * pk % MODULUS for pk in ids))


def stratified_sample(problems: Iterable[tuple[int, str, str]], size: int) -> list[int]:
    """Picks ids from problems given as (id, digest, expected answer), with each answer in proportion to its share.

    It takes no seed, so every run gets the same problems and reuses their scores. A larger sample holds a smaller one.
    """
    strata = defaultdict(list)
    for pk, digest, expected in problems:
        strata[input_key(expected)].append((digest, pk))
    # Each answer's problems are spread evenly from 0 to 1. The offset gives a rare answer its fair chance, and no more.
    places = sorted(
        ((rank + answer % 2**32 / 2**32) / len(members), pk)
        for answer, members in strata.items()
        for rank, (_, pk) in enumerate(sorted(members))
    )
    return sorted(pk for _, pk in places[:size])


def size_for_search(problems: int, *, calls: int, minibatch: int) -> int:
    """Says how many validation problems to use, in a search that scores the live variant and each child on them."""

    def affordable(children: int) -> int:
        return (calls - children * 2 * minibatch) // (children + 1)

    if problems <= affordable(FEW_CHILDREN):
        return problems
    return _within(problems, max(affordable(CHILDREN_WANTED), min(SMALL_SPLIT, affordable(1))))


def size_for_comparison(problems: int, *, calls: int) -> int:
    """Says how many problems to score two variants on."""
    return _within(problems, calls // 2)


def size_for_test(problems: int, *, calls: int, passes: int) -> int:
    """Says how many test problems to use. Their calls are counted apart, up to the budget again."""
    return _within(problems, max(calls // (2 * passes), SMALL_SPLIT))


def _within(problems: int, size: int) -> int:
    return problems if problems <= SMALL_SPLIT or size < FEWEST_SAMPLED else min(problems, size)
