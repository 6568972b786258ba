from ninja import Body as InBody
from ninja import Query, Router
from pydantic import BaseModel, Field

from evolution.api.base import ApiRequest, Body, Paging, refuse_unknown_filters
from evolution.core.spending import CostEstimate
from evolution.models import Run
from evolution.queries.estimates import Estimates
from evolution.queries.people.access import readable, scenario_for
from evolution.queries.scenarios.listing import ResultFilter, RunFilter
from evolution.schemas.proposals import ProposalDocument, proposal_document
from evolution.schemas.runs import ListedRun, ResultDocument, RunDocument, listed_run, result_documents, run_document
from evolution.schemas.spending import SpendDocument, spend_document
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.search.generations import Generation, start_generation
from evolution.workflows.search.options import SearchOptions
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


@router.post("/scenarios/{name}/runs", response=RunDocument)
def start(request: ApiRequest, name: str, body: InBody[NewRun] = NewRun()) -> RunDocument:  # noqa: B008
    """Queues a search for a worker."""
    scenario, options = scenario_for(request.auth, name), SearchOptions.asked(**body.model_dump(exclude={"seed"}))
    return run_document(start_search(actor=request.auth, scenario=scenario, seed=body.seed, options=options))


class RunList(BaseModel):
    runs: list[ListedRun]
    next_page: int | None


@router.get("/scenarios/{name}/runs", response=RunList)
def list_runs(request: ApiRequest, name: str, filters: Query[RunFilter], paging: Query[Paging]) -> RunList:
    scenario = scenario_for(request.auth, name)
    refuse_unknown_filters(request, RunFilter.model_fields)
    runs, next_page = paging.of(filters.runs(scenario))
    return RunList(runs=list(map(listed_run, runs)), next_page=next_page)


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
    return run_document(readable(request.auth, Run, id))


class ResultList(BaseModel):
    results: list[ResultDocument]
    next_page: int | None


@router.get("/runs/{int:id}/results", response=ResultList)
def list_results(request: ApiRequest, id: int, filters: Query[ResultFilter], paging: Query[Paging]) -> ResultList:
    """Lists results, oldest first. Whoever lists a test problem's is recorded as having seen it, as on a page."""
    run = readable(request.auth, Run, id)
    refuse_unknown_filters(request, ResultFilter.model_fields)
    results, next_page = paging.of(filters.results(run))
    record_test_exposure(request.auth, (each.problem for each in results))
    return ResultList(results=result_documents(run, results), next_page=next_page)


class ChosenPoint(Body):
    variant: str


@router.post("/runs/{int:id}/proposals", response=ProposalDocument)
def propose_from_run(request: ApiRequest, id: int, body: ChosenPoint) -> ProposalDocument:
    """Proposes one of a search's variants, with the search's margin."""
    run = readable(request.auth, Run, id)
    return proposal_document(propose_point(actor=request.auth, run=run, variant=body.variant))


@router.post("/runs/{int:id}/pause", response=RunDocument)
def pause(request: ApiRequest, id: int) -> RunDocument:
    return run_document(pause_run(actor=request.auth, run=readable(request.auth, Run, id)))


@router.post("/runs/{int:id}/resume", response=RunDocument)
def resume(request: ApiRequest, id: int, new_budget: bool = False) -> RunDocument:
    """Resumes a run. Returns a new run instead if the data, scorer or task model has changed.

    A new search has only the calls that the old one had left, unless `new_budget` is true.
    """
    return run_document(resume_run(actor=request.auth, run=readable(request.auth, Run, id), new_budget=new_budget))


@router.post("/runs/{int:id}/cancel", response=RunDocument)
def cancel(request: ApiRequest, id: int) -> RunDocument:
    return run_document(cancel_run(actor=request.auth, run=readable(request.auth, Run, id)))
