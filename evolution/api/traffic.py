import json
from collections.abc import Iterator
from typing import Annotated

from django.http import StreamingHttpResponse
from ninja import Query, Router
from ninja.responses import NinjaJSONEncoder
from pydantic import BaseModel, SkipValidation

from evolution.api.base import ApiRequest, Body, Paging, paged, within_limit
from evolution.core.roles import Permission
from evolution.core.traffic.traces import PRODUCTION, ScoreReport, TraceReport
from evolution.models import Trace
from evolution.queries.paging import OpenPage
from evolution.queries.people.access import scenario_for
from evolution.queries.ratings.outputs import sealed_behind
from evolution.queries.scenarios.listing import TraceFilter
from evolution.queries.traffic.metrics import VariantMetrics, traffic_of, variant_metrics
from evolution.schemas.records import TraceDocument
from evolution.schemas.runs import CycleDocument, cycle_document
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.traffic.scores import record_scores
from evolution.workflows.traffic.traces import Receipt, amend_traces, record_traces
from evolution.workflows.traffic.tuning import start_cycle

router = Router(tags=["traffic"])


# Each item is checked by the workflow, so that a bad one is rejected alone.
class Traces(Body):
    traces: list[Annotated[TraceReport, SkipValidation]]


class Scores(Body):
    scores: list[Annotated[ScoreReport, SkipValidation]]


class Metrics(BaseModel):
    variants: list[VariantMetrics]


@router.post("/scenarios/{name}/traces", response=Receipt)
def report_traces(request: ApiRequest, name: str, body: Traces, amend: bool = False) -> Receipt:
    """Stores traces, and responds once they are committed. With `amend`, each updates the one with its id."""
    scenario = scenario_for(request.auth, name, Permission.REPORT)
    store = amend_traces if amend else record_traces
    return store(actor=request.auth, scenario=scenario, reports=within_limit(body.traces))


@router.get("/scenarios/{name}/traces", response=paged("traces", TraceDocument))
def list_traces(
    request: ApiRequest, name: str, filters: Query[TraceFilter], paging: Query[Paging]
) -> OpenPage[Trace] | StreamingHttpResponse:
    """Lists traces, the last to arrive first. One whose input is a test problem's counts as a look at that problem."""
    scenario = scenario_for(request.auth, name)
    page = paging.of(filters.traces(scenario))
    record_test_exposure(request.auth, sealed_behind(scenario, page.rows))
    if any(trace.is_abridged for trace in page.rows):
        return StreamingHttpResponse(_one_at_a_time(page), content_type="application/json; charset=utf-8")
    return page


def _one_at_a_time(page: OpenPage[Trace]) -> Iterator[str]:
    """Writes a page in parts. Each turn of a chat repeats its history, so the whole may not fit in memory."""
    yield '{"traces": ['
    for place, trace in enumerate(page.rows):
        yield ", " * bool(place) + json.dumps(TraceDocument.of(trace).model_dump(), cls=NinjaJSONEncoder)
    yield f'], "next_page": {json.dumps(page.next_page)}}}'


@router.post("/scenarios/{name}/scores", response=Receipt)
def report_scores(request: ApiRequest, name: str, body: Scores) -> Receipt:
    """Adds outcomes to traces that were stored unscored."""
    scenario = scenario_for(request.auth, name, Permission.REPORT)
    return record_scores(actor=request.auth, scenario=scenario, reports=within_limit(body.scores))


@router.get("/scenarios/{name}/metrics", response=Metrics)
def get_metrics(
    request: ApiRequest, name: str, model: str = "", segment: str = "", environment: str = PRODUCTION
) -> Metrics:
    """Returns each variant's metrics. An unreported metric is null. `model` leaves out traces that name none."""
    scenario = scenario_for(request.auth, name)
    traffic = traffic_of(scenario, environment=environment, model=model or None, segment=segment)
    return Metrics(variants=[variant_metrics(each) for each in traffic.values()])


@router.post("/scenarios/{name}/tune", response=CycleDocument)
def tune(request: ApiRequest, name: str) -> CycleDocument:
    """Runs one tuning cycle. With `tuning.measure_offline`, a worker finishes it."""
    return cycle_document(start_cycle(actor=request.auth, scenario=scenario_for(request.auth, name)))
