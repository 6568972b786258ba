"""Growing samples. A survey runs one variant until it has failed enough, and a race two until the result is clear.

These figures steer a search. What a reviewer is shown comes from `core/statistics.py`, on other problems.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

# In standard errors, which is how far a mean must clear its bar.
AHEAD, LIKELY, CLEAR = 0.5, 1.0, 2.0
BATCH = 8
# Only a clear result counts on fewer problems than this.
FEWEST_RACED = 16
# A candidate that is not ahead after this many problems is given up.
PATIENCE = 32
# Races borrow from training until they have this many problems, or a third of it.
SMALLEST_POOL = 20
# A survey stops at this many failures, or at one for every `CALLS_FOR_A_FAILURE` of the budget if that is more.
ENOUGH_FAILURES, CALLS_FOR_A_FAILURE = 12, 20
# With no failure in this many problems, under 3% of them are likely to fail.
ENOUGH_PASSES = 100


@dataclass(frozen=True)
class Tally:
    """A candidate's results against its rival's. `lead` is the sum of the changes in score, and `error` its spread."""

    n: int = 0
    better: int = 0
    worse: int = 0
    lead: float = 0
    error: float = 1

    @classmethod
    def of(cls, rival: Mapping[int, float], candidate: Mapping[int, float], *, scale: float = 1) -> Self:
        """Compares the problems that both have a score for. `scale` is the range of the scores."""
        changes = [score - rival[problem] for problem, score in candidate.items() if problem in rival]
        # One more change is assumed, or a few equal scores would prove equality.
        error = math.hypot(*changes, max(map(abs, changes), default=0) or scale)
        better, worse = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
        return cls(len(changes), better, worse, math.fsum(changes), error)

    @property
    def gain(self) -> float:
        return self.lead / self.n if self.n else 0

    def z(self, bar: float = 0) -> float:
        """Returns by how many standard errors the mean change is above `bar`."""
        return (self.lead - bar * self.n) / self.error

    def is_decided(self, bar: float, *, must_be_clear: bool = False) -> bool:
        """Whether more problems are unlikely to change the result."""
        is_safely_ahead = self.n >= FEWEST_RACED and self.z(bar) >= AHEAD + LIKELY and not must_be_clear
        return is_safely_ahead or abs(self.z(bar)) >= CLEAR or (self.n >= PATIENCE and self.z(bar) <= 0)

    def clears(self, bar: float, confidence: float) -> bool:
        """Whether the mean change is above `bar`. Of a loss, few problems can show only that none got worse."""
        return self.z(bar) >= confidence or (bar <= 0 < self.n and not self.worse)

    def __str__(self) -> str:
        return f"better on {self.better:,} and worse on {self.worse:,} of {self.n:,}"


def next_batch(raced: int) -> int:
    """Returns how many problems to add to a race. A long race grows faster, so that it is looked at less often."""
    return max(BATCH, raced // 2)


class Survey(NamedTuple):
    """How far a survey has come: its scores, the failures among them, and the calls that it has made."""

    scored: int
    failed: int
    spent: int

    @property
    def passes_wanted(self) -> int:
        """How many more problems must pass, to say that failures are rare."""
        return 0 if self.failed else max(ENOUGH_PASSES - self.scored, 0)

    def next_batch(self, *, calls: int, budget: int) -> int:
        """Returns how many more problems to run. In all it spends a third of `calls`, unless nothing has failed."""
        wanted = max(ENOUGH_FAILURES, budget // CALLS_FOR_A_FAILURE) - self.failed
        room = min(calls, max(max((calls + self.spent) // 3, BATCH) - self.spent, self.passes_wanted))
        size = next_batch(self.spent)
        # A batch that cannot bring enough failures goes with the next, so that fewer calls wait for each other.
        while self.failed and size < wanted and size + next_batch(self.spent + size) <= room:
            size += next_batch(self.spent + size)
        return max(min(room, size), 0) if wanted > 0 else 0


class Division(NamedTuple):
    read: list[int]
    """The training problems that a diagnosis may read."""
    pool: list[int]
    """The problems that races draw from."""


def divide_for_races(train: Sequence[int], validation: Sequence[int]) -> Division:
    """Keeps races apart from what diagnoses read. Every run divides the same problems alike."""
    in_both = set(train).intersection(validation)
    pool = [problem for problem in validation if problem not in in_both]
    spare = sorted(_shuffled(train, among=train), key=lambda problem: problem not in in_both)
    borrowed = spare[: max(min(len(train) // 3, SMALLEST_POOL - len(pool)), 0)]
    return Division([problem for problem in train if problem not in borrowed], pool + borrowed)


def divide_validation(
    validation: Sequence[int], train: Collection[int], *, seen: Collection[int] = (), held: Collection[int] = ()
) -> tuple[list[int], list[int]]:
    """Splits validation into the holdout and the problems that races may use. The seed does not affect this.

    What was `held` back stays so, and what a search has `seen` never is. Other problems fill the holdout up to half.
    """
    apart = _shuffled([problem for problem in validation if problem not in train], among=[*validation, *train])
    kept = {problem for problem in apart if problem in held}
    fresh = [problem for problem in apart if problem not in seen and problem not in kept]
    kept.update(fresh[: max(math.ceil(len(apart) / 2) - len(kept), 0)])
    return [problem for problem in apart if problem in kept], [problem for problem in apart if problem not in kept]


def _shuffled(problems: Sequence[int], *, among: Sequence[int]) -> list[int]:
    """Orders problems by Knuth's multiplicative hash, since a file may be sorted by its answers."""
    # Counted from the first problem, so that the same data is divided alike whatever ids a database gives it.
    before_first = min(among, default=1) - 1
    return sorted(problems, key=lambda problem: (problem - before_first) * 2654435761 % 2**32)
