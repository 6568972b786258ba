"""Leaving out one edit at a time: what a budget can measure, and what the results mean."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from evolution.core.errors import Invalid
from evolution.core.review.slices import LEVEL, chance_of_at_most
from evolution.core.statistics import PairedChange
from evolution.core.text import counted

# With fewer, only an edit that decides most problems would show. A small budget measures fewer edits instead.
FEWEST_PROBLEMS = 20


@dataclass(frozen=True)
class Reach:
    """A budget pays for the first `edits` edits on the first `problems` problems."""

    edits: int
    problems: int
    calls: int


def reach_of(unscored: NDArray[np.bool_], budget: int) -> Reach:
    """Fits a measurement to a budget. `unscored` has a row for the proposal, then one without each edit."""
    calls = unscored.cumsum(axis=0).cumsum(axis=1)[1:]
    least = calls[:, min(FEWEST_PROBLEMS, calls.shape[1]) - 1]
    if not (edits := int((least <= budget).sum())):
        raise Invalid(f"Measuring even one edit takes {counted(int(least[0]), 'call')}, and the budget is {budget:,}.")
    problems = int((calls[edits - 1] <= budget).sum())
    return Reach(edits, problems, int(calls[edits - 1, problems - 1]))


class EditEffect(StrEnum):
    HELPS = "helps"
    HURTS = "hurts"
    MAY_HELP = "may_help"
    """Its interval leaves out zero, but among so many edits that could be a fluke. So too for `MAY_HURT`."""
    MAY_HURT = "may_hurt"
    UNCLEAR = "unclear"
    NO_CHANGE = "no_change"


def verdict_on(without: PairedChange, *, among: int) -> EditEffect:
    """Judges an edit by the change from leaving it out. It is one of `among` edits that were measured.

    A firm verdict also needs a sign test, with Bonferroni's correction for that many.
    """
    if not (without.better or without.worse):
        return EditEffect.NO_CHANGE
    if without.could_be_chance:
        return EditEffect.UNCLEAR
    helps, changed = without.change.value < 0, without.better + without.worse
    against = without.better if helps else without.worse
    if 2 * chance_of_at_most(against, tosses=changed) * among <= LEVEL:
        return EditEffect.HELPS if helps else EditEffect.HURTS
    return EditEffect.MAY_HELP if helps else EditEffect.MAY_HURT
