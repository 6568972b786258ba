from ninja import Body as InBody
from ninja import Query, Router
from pydantic import Field

from evolution.api.base import ApiRequest, Body, Paging, paged
from evolution.api.records import Asked
from evolution.core.problems import Split
from evolution.core.roles import Permission
from evolution.core.spending import CostEstimate
from evolution.models import Problem, Proposal, Run, Step
from evolution.queries.estimates import Estimates
from evolution.queries.paging import OpenPage
from evolution.queries.people.access import readable, scenario_for, step_numbered, variant_named
from evolution.queries.scenarios.listing import ResultFilter, RunFilter
from evolution.queries.search.story import chapter_of
from evolution.schemas.base import Document
from evolution.schemas.proposals import ProposalDocument, proposal_document
from evolution.schemas.runs import (
    ListedRun,
    PlanDocument,
    ResultDocument,
    RunDocument,
    StepDetail,
    plan_document,
    result_documents,
    run_document,
)
from evolution.schemas.spending import SpendDocument, spend_document
from evolution.workflows.ratings.judges import start_judge_search
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.search.generations import Generation, start_generation
from evolution.workflows.search.measurements import measure_variant, try_input
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.plans import plan_search
from evolution.workflows.search.points import propose_point
from evolution.workflows.search.runs import cancel_run, pause_run, resume_run, start_search

router = Router(tags=["runs"])


class NewRun(Body):
    seed: int | None = None
    variant: str | None = Field(None, alias="from")
    """The variant to begin at. The result is still measured against the live one."""
    model: str | None = None
    cheaper: bool = False
    within: float | None = None
    budget: int | None = None
    """Metric calls for this run, in place of the scenario's `max_metric_calls`."""
    fix: int | None = None
    """The id of a failure mode to fix."""

    @property
    def options(self) -> SearchOptions:
        return SearchOptions.asked(**self.model_dump(exclude={"seed"}))


@router.post("/scenarios/{name}/runs", response=RunDocument)
def start(request: ApiRequest, name: str, body: InBody[NewRun] = NewRun()) -> RunDocument:  # noqa: B008
    """Queues a search for a worker."""
    scenario = scenario_for(request.auth, name)
    return run_document(start_search(actor=request.auth, scenario=scenario, seed=body.seed, options=body.options))


@router.get("/scenarios/{name}/runs/plan", response=PlanDocument)
def plan_run(request: ApiRequest, name: str, given: Query[NewRun]) -> PlanDocument:
    """Says what a search with these options would do and cost, and calls no model."""
    scenario = scenario_for(request.auth, name, Permission.RUN)
    return plan_document(plan_search(scenario, seed=given.seed, options=given.options))


class JudgeSearch(Body):
    judge: str | None = None
    """Which of several judges."""


@router.post("/scenarios/{name}/judge/runs", response=RunDocument)
def evolve_rubric(request: ApiRequest, name: str, body: InBody[JudgeSearch] = JudgeSearch()) -> RunDocument:  # noqa: B008
    """Queues a search for a rubric that agrees better with people's ratings. It runs in the judge's own scenario."""
    run, warnings = start_judge_search(actor=request.auth, scenario=scenario_for(request.auth, name), name=body.judge)
    return run_document(run).model_copy(update={"warnings": [*warnings, *run.warnings]})


class NewMeasurement(Body):
    split: Split = Split.VALIDATION
    model: str = ""
    """A name from the server's models.yaml. By default the variant runs on its own."""
    samples: int = 1
    beside: str | None = None
    """A second variant to run in the same way."""


@router.post("/scenarios/{name}/variants/{variant}/measure", response=RunDocument)
def start_measurement(request: ApiRequest, name: str, variant: str, body: NewMeasurement) -> RunDocument:
    """Queues a run that scores a variant on a split."""
    scenario = scenario_for(request.auth, name)
    given = dict(body) | {"beside": variant_named(scenario, body.beside) if body.beside else None}
    return run_document(measure_variant(actor=request.auth, variant=variant_named(scenario, variant), **given))


@router.post("/proposals/{int:id}/trials", response=RunDocument)
def start_trial(request: ApiRequest, id: int, body: Asked) -> RunDocument:
    """Queues a run of a proposal's two variants on one input. The run's results have both outputs."""
    proposal = readable(request.auth, Proposal, id)
    return run_document(try_input(actor=request.auth, proposal=proposal, example=body.example))


@router.get("/scenarios/{name}/runs", response=paged("runs", ListedRun))
def list_runs(request: ApiRequest, name: str, filters: Query[RunFilter], paging: Query[Paging]) -> OpenPage[Run]:
    """Lists runs, newest first. A search's kind is `reflect`."""
    return paging.of(filters.runs(scenario_for(request.auth, name)))


class Rescore(Body):
    reason: str
    generation: int | None = None
    """The generation to set aside. If another has begun since, the request is refused."""


@router.get("/scenarios/{name}/spend", response=SpendDocument)
def spend(request: ApiRequest, name: str) -> SpendDocument:
    """What the scenario's calls to models cost, by month and purpose."""
    return spend_document(scenario_for(request.auth, name))


@router.get("/scenarios/{name}/rescore", response=CostEstimate)
def estimate_rescoring(request: ApiRequest, name: str) -> CostEstimate:
    """Says what scoring the open proposals again would cost, and changes nothing."""
    return Estimates(scenario_for(request.auth, name)).rescoring


@router.post("/scenarios/{name}/rescore", response=Generation)
def rescore(request: ApiRequest, name: str, body: Rescore) -> Generation:
    """Sets the stored scores aside, cancels unfinished runs, and has the open proposals scored again."""
    scenario = scenario_for(request.auth, name)
    return start_generation(actor=request.auth, scenario=scenario, reason=body.reason, current=body.generation)


@router.get("/runs/{int:id}", response=RunDocument)
def get_run(request: ApiRequest, id: int) -> RunDocument:
    """Returns a run's status, spending, steps, best variant and proposal."""
    return run_document(readable(request.auth, Run, id))


@router.get("/runs/{int:id}/steps/{int:number}", response=StepDetail)
def get_step(request: ApiRequest, id: int, number: int) -> Step:
    """Returns a step of a search, with its reflection's request and reply."""
    step = step_numbered(readable(request.auth, Run, id), number)
    quoted = [*step.minibatch, *chapter_of(step).record.own_cases]
    record_test_exposure(request.auth, Problem.objects.filter(pk__in=quoted))
    return step


class ResultList(Document):
    results: list[ResultDocument]
    next_page: int | None
    sealed: int
    """How many more are on test problems. `split=test` lists those."""


@router.get("/runs/{int:id}/results", response=ResultList)
def list_results(request: ApiRequest, id: int, filters: Query[ResultFilter], paging: Query[Paging]) -> ResultList:
    """Lists results, oldest first. Whoever lists a test problem's is recorded as having seen it, as on a page."""
    run = readable(request.auth, Run, id)
    found = filters.results(run)
    shown = found if filters.split or filters.problem else found.filter(problem__in_test=False)
    page = paging.of(shown)
    record_test_exposure(request.auth, (each.problem for each in page.rows))
    return ResultList.of(page, results=result_documents(run, page.rows), sealed=found.count() - shown.count())


class ChosenPoint(Body):
    variant: str


@router.post("/runs/{int:id}/proposals", response=ProposalDocument)
def propose_from_run(request: ApiRequest, id: int, body: ChosenPoint) -> ProposalDocument:
    """Proposes one of a search's variants, with the search's margin."""
    run = readable(request.auth, Run, id)
    return proposal_document(propose_point(actor=request.auth, run=run, variant=body.variant))


@router.post("/runs/{int:id}/pause", response=RunDocument)
def pause(request: ApiRequest, id: int) -> RunDocument:
    """Pauses a run."""
    return run_document(pause_run(actor=request.auth, run=readable(request.auth, Run, id)))


@router.post("/runs/{int:id}/resume", response=RunDocument)
def resume(request: ApiRequest, id: int, new_budget: bool = False) -> RunDocument:
    """Resumes a run. Returns a new run instead if the data, scorer or task model has changed.

    A new search has only the calls that the old one had left, unless `new_budget` is true.
    """
    return run_document(resume_run(actor=request.auth, run=readable(request.auth, Run, id), new_budget=new_budget))


@router.post("/runs/{int:id}/cancel", response=RunDocument)
def cancel(request: ApiRequest, id: int) -> RunDocument:
    """Cancels a run. Its scores are kept."""
    return run_document(cancel_run(actor=request.auth, run=readable(request.auth, Run, id)))
