"""The scorer type, its options and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from evolution.core.problems import Example
from evolution.core.scorers.answers import without_full_stop
from evolution.core.settings.base import Section


class ScorerOptions(Section):
    labels: list[Annotated[str, Field(min_length=1), AfterValidator(without_full_stop)]] = []
    """For `label`. By default the answers in the train and validation splits."""
    tolerance: Annotated[float, Field(ge=0)] = 0
    """For `number`: how far off a right answer may be."""
    pattern: str = ""
    """For `regex`: its first group must equal the expected answer."""
    rubric: str = ""
    """For `judge`: what a good reply is."""
    sees: list[Literal["variables", "transcript"]] = []
    """For `judge`: `transcript` also shows it every message, with the prompt under test."""
    whole_words: bool = False
    """For `contains` and `regex`: a match inside a word does not count."""
    last: bool = False
    """For `regex`: takes the last match, not the first."""
    pass_at: Annotated[float, Field(ge=0, le=1)] | None = None
    """For `agreement`: the lowest verdict that is a pass."""


@dataclass(frozen=True)
class Grade:
    score: float
    feedback: str
    tokens: int | None = None
    cost: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """Named scores beside the main one, such as that of each field."""


def right(answer: str) -> Grade:
    return Grade(1, f"Right. The answer is {answer}")


@dataclass(frozen=True)
class Scorer:
    description: str
    """What it checks, as shown in forms."""
    grade: Callable[[Example, str, ScorerOptions], Grade] | None
    """None where the judge model gives the grade."""
    options: tuple[str, ...] = ()
    check_expected: Callable[[str, ScorerOptions], str | None] | None = None
    """Says why it could not score against this expected answer, if it could not."""
    expects_numbers: bool = False
    """Expected answers in a table are read with the file's decimal mark."""
    allows_blank: bool = False
    """A blank expected answer means "none"."""
    version: int = 1
    """Raise it whenever a reply could get another score, so that old scores are not mixed with new ones."""
    is_offered_on_pages: bool = True
