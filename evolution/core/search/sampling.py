"""The rules of a classic search that need no score table. Every draw derives from the seed and the step."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

IDLE_STEP_LIMIT = 50
FEW_CHILDREN = 3


def rng_for(seed: int, purpose: str, number: int) -> random.Random:
    return random.Random(f"{seed}/{purpose}/{number}")


def minibatch(problems: Sequence[int], *, size: int, seed: int, step: int) -> list[int]:
    """The problems for a step, counted from 0. Each epoch shows every problem, in a new order."""
    size = min(size, len(problems))
    epoch, place = divmod(step, math.ceil(len(problems) / size))
    order = rng_for(seed, "epoch", epoch).sample(problems, len(problems))
    # An epoch's short last batch is filled from its start.
    return (order + order)[place * size : (place + 1) * size]


def next_component(rewritable: Sequence[str], *, last: str | None) -> str:
    if last is None or last not in rewritable:
        return rewritable[0]
    return rewritable[(rewritable.index(last) + 1) % len(rewritable)]


def paired_sums(parent: Mapping[int, float], child: Mapping[int, float]) -> tuple[float, float]:
    """Each side's total, over the problems that both have a score for."""
    shared = parent.keys() & child.keys()
    # Rounded, so that 0.1 + 0.2 is no better than 0.3.
    return round(math.fsum(parent[key] for key in shared), 12), round(math.fsum(child[key] for key in shared), 12)


@dataclass(frozen=True)
class Budget:
    """How many children a run's budget of metric calls can evaluate."""

    calls: int
    baseline: int
    per_child: int
    baseline_at: Callable[[int], int] | None = None
    """Gives the baseline of another budget, where it grows with the budget."""

    @property
    def children(self) -> int:
        """The most children that the budget allows. One that loses on its minibatch also spends from it."""
        return max(self.calls - self.baseline, 0) // self.per_child

    def calls_for(self, children: int) -> int:
        calls = self.baseline + children * self.per_child
        while self.baseline_at and calls < (needed := self.baseline_at(calls) + children * self.per_child):
            calls = needed
        return calls
