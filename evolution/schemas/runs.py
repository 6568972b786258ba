"""Searches and tuning cycles as JSON."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from evolution.core.content import ParameterValue
from evolution.core.problems import Split
from evolution.core.requests import request_for
from evolution.core.settings.runners import RemoteCode
from evolution.core.spending import CostEstimate
from evolution.core.tuning.values import Projections
from evolution.models import Evaluation, Purpose, Run, Step
from evolution.queries.estimates import estimate_if_queued
from evolution.queries.review.blockers import Findings
from evolution.queries.review.conclusions import conclusion_as_text
from evolution.queries.scenarios.problems import open_doubts
from evolution.queries.search.story import FoundMode, chapter_of
from evolution.queries.search.tradeoffs import Tradeoff, search_tradeoffs
from evolution.queries.traffic.metrics import VariantMetrics
from evolution.queries.traffic.tuning import cycle_of
from evolution.schemas.records import DoubtDocument, doubt_document
from evolution.schemas.variants import VariantDocument, variant_document
from evolution.workflows.search.outcomes import outcome_of, scored_problems
from evolution.workflows.search.plans import SearchPlan


class StepDocument(BaseModel):
    number: int
    outcome: str | None
    parent: str
    other_parent: str | None
    served_traces: int
    """How many traces of the parent's took the place of running it."""
    child: str | None
    component: str | None
    parent_sum: float | None
    child_sum: float | None
    validation_score: float | None
    lead: float | None
    note: str
    failure_modes: list[FoundMode]


def step_document(step: Step) -> StepDocument:
    return StepDocument(
        number=step.number,
        outcome=step.outcome or None,
        parent=step.parent.name,
        other_parent=step.other_parent.name if step.other_parent else None,
        served_traces=len(step.uses.all()),
        child=step.child.name if step.child else None,
        component=step.component or None,
        parent_sum=step.parent_sum,
        child_sum=step.child_sum,
        validation_score=step.validation_score,
        lead=step.lead,
        note=step.note,
        failure_modes=chapter_of(step).modes,
    )


class StepDetail(StepDocument, use_attribute_docstrings=True):
    request: str
    """What the reflection model was asked."""
    reply: str


class FailedProblemDocument(BaseModel):
    problem: int
    evaluation: int
    variant: str
    error: str
    times: int


class RunDocument(BaseModel):
    id: int
    scenario: str
    kind: str
    status: str
    reason: str | None
    summary: str
    advice: list[str]
    warnings: list[str]
    seed: int
    max_metric_calls: int
    metric_calls: int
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
    currency: str
    estimate: CostEstimate | None
    """What it may cost, while it is queued."""
    first_parent: str
    """The variant that the search began at."""
    within: float | None
    fixes: int | None
    """The failure mode that it is to fix."""
    remote_code: RemoteCode | None
    """The versions of the functions that a remote process runs for it, once one has connected."""
    points: list[Tradeoff]
    """A finished search's variants, on the same problems. The first was live."""
    strategy: str
    start_score: float | None
    best_score: float | None
    scored_on: int
    """The number of validation problems behind those two scores."""
    sample_of: dict[str, int]
    """The size of each split of which the budget paid for only a fixed sample."""
    best: VariantDocument
    proposal: int | None
    conclusion: str | None
    """For a search that ended in a proposal, the figure and verdict that the proposal's page leads with."""
    simulated: bool
    steps: list[StepDocument]
    doubts: list[DoubtDocument]
    """The expected answers that it doubted, and that nobody has corrected or confirmed."""


def run_document(run: Run) -> RunDocument:
    outcome, is_finished_search = outcome_of(run), run.kind == Run.Kind.REFLECT and run.is_finished
    steps = run.steps.select_related("parent", "other_parent", "child").prefetch_related("uses")
    failures = [
        FailedProblemDocument(
            problem=each.evaluation.problem_id,
            evaluation=each.evaluation.pk,
            variant=each.evaluation.variant.name,
            error=each.error,
            times=each.times,
        )
        for each in outcome.failed
    ]
    return RunDocument(
        id=run.pk,
        scenario=run.scenario.name,
        kind=run.public_kind,
        status=run.status,
        reason=run.end or None,
        summary=outcome.summary,
        advice=outcome.advice,
        warnings=run.warnings,
        seed=run.search.seed,
        max_metric_calls=run.max_metric_calls,
        metric_calls=run.metric_calls,
        test_calls=run.test_calls,
        reflection_calls=run.reflection_calls,
        retries=run.retries,
        timeouts=run.timeouts,
        failed_problems=outcome.failed_count,
        failures=failures,
        tokens=run.tokens,
        cost=run.cost,
        judge_cost=run.judge_cost,
        currency=run.settings.currency,
        estimate=estimate_if_queued(run),
        first_parent=run.first_parent.name,
        within=run.within,
        fixes=run.fixes_id,
        remote_code=run.settings.remote_code if run.settings.remote_code.agent else None,
        points=search_tradeoffs(run).points if is_finished_search else [],
        strategy=run.strategy or run.search.strategy,
        scored_on=len(scored_problems(run)),
        sample_of={split: run.fingerprint(split).size for split in run.sampled_from},
        start_score=run.start_score,
        best_score=run.best_score,
        best=variant_document(run.best),
        proposal=run.proposal_id,
        conclusion=conclusion_as_text(Findings(run.proposal)) if is_finished_search and run.proposal else None,
        simulated=run.settings.is_simulated,
        steps=list(map(step_document, steps.defer("request", "reply", "new_text"))),
        doubts=list(map(doubt_document, open_doubts(run.scenario).filter(step__run=run))),
    )


class PlanDocument(BaseModel, use_attribute_docstrings=True):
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


class ListedRun(BaseModel):
    id: int
    kind: str
    status: str
    reason: str | None
    started_by: str
    created_at: datetime
    finished_at: datetime | None
    max_metric_calls: int
    metric_calls: int
    start_score: float | None
    best_score: float | None
    best: str
    proposal: int | None


def listed_run(run: Run) -> ListedRun:
    derived = {"kind": run.public_kind, "reason": run.end or None, "best": run.best.name, "proposal": run.proposal_id}
    return ListedRun.model_validate(vars(run) | derived)


class ResultDocument(BaseModel, use_attribute_docstrings=True):
    """One variant's output and score on one problem."""

    id: int
    variant: str
    problem: int
    split: Split | None
    """As the run had it. Null for an input that came from traffic or a trial."""
    input: str
    expected: str
    variables: dict[str, Any]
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
        ResultDocument.model_validate(
            vars(each)
            | {"variant": each.variant.name, "problem": each.problem_id, "split": splits.get(each.problem_id)}
            | {"input": each.problem.input, "expected": each.problem.expected, "variables": each.problem.extra}
            | {"reused": each.run_id != run.pk}
        )
        for each in evaluations
    ]


class CandidateDocument(BaseModel):
    id: str
    parent: str | None
    parameters: dict[str, ParameterValue]
    projection: Projections


class CycleDocument(BaseModel):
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
    return CycleDocument(
        run=run.pk,
        status=run.status,
        model=cycle.model,
        variants=cycle.variants,
        candidates=[CandidateDocument(**dict(cycle.point(candidate))) for candidate in cycle.candidates],
        offline=cycle.offline,
        front=cycle.front,
        best=cycle.best,
        proposal=run.proposal_id,
        proposed=cycle.proposal if run.proposal_id else None,
        reason=cycle.reason,
        sessions_needed=cycle.sessions_needed,
        warnings=cycle.warnings,
        simulated=run.settings.is_simulated,
    )
