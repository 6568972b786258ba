"""Searches and tuning cycles as JSON."""

from datetime import datetime
from typing import Annotated, Any

from evolution.core.content import ParameterValue
from evolution.core.problems import Split
from evolution.core.requests import request_for
from evolution.core.settings.parameters import MODEL
from evolution.core.settings.runners import RemoteCode
from evolution.core.spending import CostEstimate
from evolution.core.tuning.values import Projections
from evolution.models import Evaluation, Purpose, Run
from evolution.queries.estimates import estimate_if_queued
from evolution.queries.review.blockers import Findings
from evolution.queries.review.conclusions import conclusion_as_text
from evolution.queries.scenarios.problems import open_doubts
from evolution.queries.search.story import FoundMode, chapter_of
from evolution.queries.search.tradeoffs import Tradeoff, search_tradeoffs
from evolution.queries.traffic.metrics import VariantMetrics
from evolution.queries.traffic.tuning import cycle_of
from evolution.schemas.base import Document, From, Name, NullIfBlank
from evolution.schemas.records import DoubtDocument
from evolution.schemas.variants import VariantDocument
from evolution.workflows.search.outcomes import outcome_of, scored_problems
from evolution.workflows.search.plans import SearchPlan


class StepDocument(Document):
    number: int
    outcome: NullIfBlank
    parent: Name
    other_parent: Name | None
    served_traces: Annotated[int, From(lambda step: len(step.uses.all()))]
    """How many traces of the parent's took the place of running it."""
    child: Name | None
    component: NullIfBlank
    parent_sum: float | None
    child_sum: float | None
    validation_score: float | None
    lead: float | None
    note: str
    failure_modes: Annotated[list[FoundMode], From(lambda step: chapter_of(step).modes)]


class StepDetail(StepDocument):
    request: str
    """What the reflection model was asked."""
    reply: str


class FailedProblemDocument(Document):
    problem: Annotated[int, From("evaluation.problem_id")]
    evaluation: Annotated[int, From("evaluation.pk")]
    variant: Annotated[str, From("evaluation.variant.name")]
    error: str
    times: int


class _Run(Document):
    id: int
    kind: Annotated[str, From("public_kind")]
    status: str
    reason: Annotated[NullIfBlank, From("end")]
    max_metric_calls: int
    metric_calls: int
    start_score: float | None
    best_score: float | None
    proposal: Annotated[int | None, From("proposal_id")]


class ListedRun(_Run):
    started_by: str
    created_at: datetime
    finished_at: datetime | None
    best: Name


class RunDocument(_Run):
    scenario: Name
    summary: str
    advice: list[str]
    warnings: list[str]
    seed: Annotated[int, From("search.seed")]
    test_calls: int
    reflection_calls: int
    retries: int
    timeouts: int
    failed_problems: int
    """The number of problems on which it stored an error."""
    failures: list[FailedProblemDocument]
    """Those that failed most often, each with its first error."""
    tokens: int | None
    cost: float | None
    judge_cost: float | None
    """The part of `cost` that went to the judge."""
    currency: Annotated[str, From("settings.currency")]
    estimate: CostEstimate | None
    """What it may cost, while it is queued."""
    first_parent: Name
    """The variant that the search began at."""
    model: Annotated[ParameterValue | None, From(lambda run: run.first_parent.parameters.get(MODEL))]
    """That variant's `model` parameter. Without one, it runs on the task model."""
    within: float | None
    fixes: Annotated[int | None, From("fixes_id")]
    """The failure mode that it is to fix."""
    remote_code: RemoteCode | None
    """The versions of the functions that a remote process runs for it, once one has connected."""
    points: list[Tradeoff]
    """A finished search's variants, on the same problems. The first was live."""
    strategy: str
    scored_on: int
    """The number of validation problems behind `start_score` and `best_score`."""
    sample_of: dict[str, int]
    """The size of each split of which the budget paid for only a fixed sample."""
    best: VariantDocument
    conclusion: str | None
    """For a search that ended in a proposal, the figure and verdict that the proposal's page leads with."""
    simulated: Annotated[bool, From("settings.is_simulated")]
    steps: list[StepDocument]
    doubts: list[DoubtDocument]
    """The expected answers that it doubted, and that nobody has corrected or confirmed."""


def run_document(run: Run) -> RunDocument:
    outcome, is_finished_search = outcome_of(run), run.kind == Run.Kind.REFLECT and run.is_finished
    steps = run.steps.select_related("parent", "other_parent", "child").prefetch_related("uses")
    return RunDocument.of(
        run,
        summary=outcome.summary,
        advice=outcome.advice,
        failed_problems=outcome.failed_count,
        failures=outcome.failed,
        estimate=estimate_if_queued(run),
        remote_code=run.settings.remote_code if run.settings.remote_code.agent else None,
        points=search_tradeoffs(run).points if is_finished_search else [],
        strategy=run.strategy or run.search.strategy,
        scored_on=len(scored_problems(run)),
        sample_of={split: run.fingerprint(split).size for split in run.sampled_from},
        conclusion=conclusion_as_text(Findings(run.proposal)) if is_finished_search and run.proposal else None,
        steps=list(steps.defer("request", "reply", "new_text")),
        doubts=list(open_doubts(run.scenario).filter(step__run=run)),
    )


class PlanDocument(Document):
    problems: dict[Split, int]
    children: int
    plan: dict[str, str]
    warnings: list[str]
    request: Any
    """One request, for a training problem, as it will be sent."""
    estimate: CostEstimate


def plan_document(plan: SearchPlan) -> PlanDocument:
    return PlanDocument(
        problems={split: len(problems) for split, problems in plan.splits.items()},
        children=plan.children,
        plan=plan.summary(),
        warnings=plan.all_warnings,
        request=request_for(plan.settings, plan.content, plan.first_problem, plan.live.scenario.adaptations),
        estimate=plan.estimate,
    )


class ResultDocument(Document):
    """One variant's output and score on one problem."""

    id: int
    variant: Name
    problem: Annotated[int, From("problem_id")]
    split: Split | None
    """As the run had it. Null for an input that came from traffic or a trial."""
    input: Annotated[str, From("problem.input")]
    expected: Annotated[str, From("problem.expected")]
    variables: Annotated[dict[str, Any], From("problem.extra")]
    sample: int
    """Counts the times that this variant was run on this problem, from 0."""
    output: str
    score: float | None
    """Null if there is an `error`."""
    scores: dict[str, float | None]
    feedback: str
    error: str
    transcript: list[dict[str, Any]]
    latency_ms: float | None
    tokens: int | None
    cost: float | None
    reused: bool
    """Whether another run paid for it."""


def result_documents(run: Run, evaluations: list[Evaluation]) -> list[ResultDocument]:
    splits = {} if run.purpose == Purpose.TRIAL else {pk: split for split in Split for pk in run.splits.get(split, ())}
    return [
        ResultDocument.of(each, split=splits.get(each.problem_id), reused=each.run_id != run.pk) for each in evaluations
    ]


class CandidateDocument(Document):
    id: str
    parent: str | None
    parameters: dict[str, ParameterValue]
    projection: Projections


class CycleDocument(Document):
    run: int
    status: str
    model: str | None
    variants: list[VariantMetrics]
    candidates: list[CandidateDocument]
    offline: list[Tradeoff]
    """What `measure_offline` found on the validation problems, the live variant first."""
    front: list[str]
    best: str | None
    proposal: int | None
    proposed: str | None
    reason: str
    sessions_needed: int | None
    warnings: list[str]
    simulated: bool


def cycle_document(run: Run) -> CycleDocument:
    cycle = cycle_of(run)
    return CycleDocument.of(
        cycle,
        run=run.pk,
        status=run.status,
        candidates=list(map(cycle.point, cycle.candidates)),
        proposal=run.proposal_id,
        proposed=cycle.proposal if run.proposal_id else None,
        simulated=run.settings.is_simulated,
    )
