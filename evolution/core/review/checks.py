"""The rule by which a check passes or fails."""

from dataclasses import dataclass
from enum import StrEnum

from evolution.core.statistics import Estimate
from evolution.core.text import counted

MAX_DROP = 0.02
# One problem in fifty is a drop of exactly 0.02, whatever the floats make of it.
ROUNDING = 1e-9


class CheckOutcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"


@dataclass(frozen=True)
class Scores:
    """What a check measured. In `change`, an error of the changed variant alone counts as the lowest score."""

    change: Estimate | None
    own_errors: int = 0
    left_out: int = 0
    """Problems on which the live variant has no score."""
    must_pass_failed: int = 0
    must_pass_unscored: int = 0


@dataclass(frozen=True)
class Ruling:
    verdict: CheckOutcome | None
    summary: str
    is_sure: bool = False
    """Whether the verdict rests on more than a figure that chance could overturn."""


def rule_on(scores: Scores, *, max_drop: float, strict: bool) -> Ruling:
    """Gives the verdict. Missing scores can leave a failure standing, but never a pass."""
    change, floor, allowed = scores.change, -max_drop - ROUNDING, f"{max_drop:g}"
    if scores.must_pass_failed:
        return Ruling(
            CheckOutcome.FAIL, f"It fails {counted(scores.must_pass_failed, 'must-pass problem')}.", is_sure=True
        )
    if change is None or scores.left_out > change.n:
        return Ruling(None, f"The live variant could not be scored on {counted(scores.left_out, 'problem')}.")
    if change.value < floor:
        is_sure = change.high is not None and change.high < floor
        doubt = "" if is_sure else " The data are too few to be sure of that."
        summary = f"Its score drops by {-change.value:.3f}, which is over the {allowed} allowed.{doubt}"
        return Ruling(CheckOutcome.FAIL, summary, is_sure)
    if scores.own_errors:
        return Ruling(
            None, f"It had an error on {counted(scores.own_errors, 'problem')} where the live variant had none."
        )
    if scores.must_pass_unscored:
        return Ruling(None, f"It has no score on {counted(scores.must_pass_unscored, 'must-pass problem')}.")
    if change.low is not None and change.low >= floor:
        return Ruling(CheckOutcome.PASS, f"The interval rules out a drop of more than {allowed}.", is_sure=True)
    doubt = f"No drop of more than {allowed} was measured, but the data are too few to rule one out"
    return (
        Ruling(CheckOutcome.FAIL, f"{doubt}, as a strict check must.")
        if strict
        else Ruling(CheckOutcome.PASS, f"{doubt}.")
    )
