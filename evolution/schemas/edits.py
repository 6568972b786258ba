"""A proposal's edits as JSON."""

from pydantic import BaseModel

from evolution.core.content import ParameterValue
from evolution.core.problems import Split
from evolution.core.review.ablation import EditEffect
from evolution.core.review.edit_lists import EditKind
from evolution.core.statistics import PairedChange
from evolution.core.text import shorten
from evolution.queries.review.blame import Failure, Source
from evolution.queries.review.edits import AblationPlan, ShownEdit

LONGEST_TEXT = 400


class FailureDocument(BaseModel, use_attribute_docstrings=True):
    """A problem as it was failed before the edit. Long texts are shortened."""

    problem: int
    input: str
    expected: str
    output: str
    feedback: str
    score: float | None
    """It is null for an error."""
    score_after: float | None
    """That of the step's child, with all of its edits."""
    evaluation: int | None
    """It is null for served traffic."""


class SourceDocument(BaseModel, use_attribute_docstrings=True):
    variant: str
    """The variant in which the edit first appeared."""
    origin: str
    run: int | None
    step: int | None
    author: str | None
    """Who wrote it by hand."""
    failures: list[FailureDocument]
    specific: bool
    """Whether the failures were named for this edit. Otherwise they are all that its rewrite was shown."""
    made_from: int | None
    """The problem that a worked example was made from."""
    not_shown: int
    """Further failures, whose problems were erased or have moved to the test split."""


class EffectDocument(BaseModel, use_attribute_docstrings=True):
    run: int
    variant: str
    """The proposal without the edit."""
    split: Split
    result: PairedChange | None
    """`before` is the proposal, and `after` lacks the edit. So an edit that helps has a negative change."""
    verdict: EditEffect | None
    errors: int
    seen: int
    """How many of the problems a search had seen, which makes its edits look better than they are."""


class EditDocument(BaseModel, use_attribute_docstrings=True):
    id: str
    number: int
    kind: EditKind
    name: str
    """Of the component or parameter."""
    old: ParameterValue | None
    new: ParameterValue | None
    start: int | None
    """The character of the replaced variant's component at which `old` begins. It is null for a whole value."""
    tied: list[str]
    """Other components that are left out with it."""
    can_be_left_out: bool
    sources: list[SourceDocument]
    without: EffectDocument | None
    """What leaving it out does to the score. It is null until that is measured."""


class AblationPlanDocument(BaseModel, use_attribute_docstrings=True):
    edits: list[str]
    postponed: int
    """How many more edits are left for a later run."""
    split: Split
    problems: int
    calls: int
    cost: float | None
    """An estimate, from the proposal's own calls so far."""
    currency: str


def edit_document(shown: ShownEdit) -> EditDocument:
    edit = shown.edit
    return EditDocument(
        id=edit.id,
        number=edit.number,
        kind=edit.kind,
        name=edit.name,
        old=edit.old,
        new=edit.new,
        start=edit.passage.start if edit.passage else None,
        tied=list(edit.tied),
        can_be_left_out=not shown.is_fixed,
        sources=list(map(_source_document, shown.sources)),
        without=shown.effect and EffectDocument(**vars(shown.effect) | {"run": shown.effect.run.pk}),
    )


def plan_document(plan: AblationPlan) -> AblationPlanDocument:
    return AblationPlanDocument(
        edits=[edit.id for edit in plan.contents],
        postponed=plan.postponed,
        split=plan.split,
        problems=len(plan.problems),
        calls=plan.calls,
        cost=plan.estimate.cost,
        currency=plan.estimate.currency,
    )


def _source_document(source: Source) -> SourceDocument:
    return SourceDocument(
        variant=source.variant.name,
        origin=source.variant.origin,
        run=source.step.run_id if source.step else None,
        step=source.step.number if source.step else None,
        author=source.author,
        failures=list(map(_failure_document, source.failures)),
        specific=source.is_specific,
        made_from=source.made_from,
        not_shown=source.erased + source.sealed,
    )


def _failure_document(failure: Failure) -> FailureDocument:
    return FailureDocument(
        problem=failure.problem.pk,
        input=shorten(failure.problem.input, LONGEST_TEXT),
        expected=shorten(failure.problem.expected, LONGEST_TEXT),
        output=shorten(failure.output, LONGEST_TEXT),
        feedback=shorten(failure.feedback, LONGEST_TEXT),
        score=failure.score,
        score_after=failure.score_after,
        evaluation=failure.evaluation,
    )
