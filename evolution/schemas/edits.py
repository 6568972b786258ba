"""A proposal's edits as JSON."""

from typing import Annotated

from pydantic import AfterValidator

from evolution.core.content import ParameterValue
from evolution.core.problems import Split
from evolution.core.review.ablation import EditEffect
from evolution.core.review.edit_lists import EditKind
from evolution.core.statistics import PairedChange
from evolution.core.text import shorten
from evolution.queries.review.edits import ShownEdit
from evolution.schemas.base import Document, From, Name

Excerpt = Annotated[str, AfterValidator(lambda text: shorten(text, 400))]


class FailureDocument(Document):
    """A problem as it was failed before the edit. Long texts are shortened."""

    problem: Annotated[int, From("problem.pk")]
    input: Annotated[Excerpt, From("problem.input")]
    expected: Annotated[Excerpt, From("problem.expected")]
    output: Excerpt
    feedback: Excerpt
    score: float | None
    """It is null for an error."""
    score_after: float | None
    """That of the step's child, with all of its edits."""
    evaluation: int | None
    """It is null for served traffic."""


class SourceDocument(Document):
    variant: Name
    """The variant in which the edit first appeared."""
    origin: Annotated[str, From("variant.origin")]
    run: Annotated[int | None, From("step.run_id")]
    step: Annotated[int | None, From("step.number")]
    author: str | None
    """Who wrote it by hand."""
    failures: list[FailureDocument]
    specific: Annotated[bool, From("is_specific")]
    """Whether the failures were named for this edit. Otherwise they are all that its rewrite was shown."""
    made_from: int | None
    """The problem that a worked example was made from."""
    not_shown: Annotated[int, From(lambda source: source.erased + source.sealed)]
    """Further failures, whose problems were erased or have moved to the test split."""


class EffectDocument(Document):
    run: Annotated[int, From("run.pk")]
    variant: str
    """The proposal without the edit."""
    split: Split
    result: PairedChange | None
    """`before` is the proposal, and `after` lacks the edit. So an edit that helps has a negative change."""
    verdict: EditEffect | None
    errors: int
    seen: int
    """How many of the problems a search had seen, which makes its edits look better than they are."""


class EditDocument(Document):
    id: str
    number: int
    kind: EditKind
    name: str
    """Of the component or parameter."""
    old: ParameterValue | None
    new: ParameterValue | None
    start: Annotated[int | None, From("passage.start")]
    """The character of the replaced variant's component at which `old` begins. It is null for a whole value."""
    tied: list[str]
    """Other components that are left out with it."""
    can_be_left_out: bool
    sources: list[SourceDocument]
    without: EffectDocument | None
    """What leaving it out does to the score. It is null until that is measured."""


class AblationPlanDocument(Document):
    edits: Annotated[list[str], From(lambda plan: [edit.id for edit in plan.contents])]
    postponed: int
    """How many more edits are left for a later run."""
    split: Split
    problems: Annotated[int, From(lambda plan: len(plan.problems))]
    calls: int
    cost: Annotated[float | None, From("estimate.cost")]
    """An estimate, from the proposal's own calls so far."""
    currency: Annotated[str, From("estimate.currency")]


def edit_document(shown: ShownEdit) -> EditDocument:
    return EditDocument.of(shown.edit, can_be_left_out=not shown.is_fixed, sources=shown.sources, without=shown.effect)
