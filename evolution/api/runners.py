"""The routes of a remote runner's process."""

from typing import Annotated, Any
from uuid import UUID

from ninja import Router
from pydantic import Field

from evolution.agents.runners.remote import Report
from evolution.api.base import ApiRequest, Body
from evolution.core.content import ParameterValue
from evolution.core.search.fixes import for_the_agent
from evolution.core.settings.runners import RemoteCode
from evolution.models import Call
from evolution.models.runs import ACTIVE
from evolution.queries.people.access import scenario_for
from evolution.schemas.base import Document, From
from evolution.workflows.engine.remote import Process, declare_code, exchange

MOST_CALLS = 1000

router = Router(tags=["remote runners"])


class Code(Body):
    agent: Annotated[str, Field(pattern=r"^[ -~]{1,100}$")]
    """The version of the agent's code."""
    scorer: Annotated[str, Field(pattern=r"^[ -~]{0,100}$")] = ""
    """The version of its scoring function, if it has one."""


class Terms(Document):
    timeout: float
    retries: int
    concurrency: int
    """How many calls a process may make at once."""


class Exchange(Body):
    process: UUID
    """Chosen at random when the process starts."""
    code: Code
    reports: Annotated[list[Report], Field(max_length=MOST_CALLS)] = []
    holding: Annotated[list[int], Field(max_length=MOST_CALLS)] = []
    """The calls that it is still at work on. Its others are released."""
    wanted: Annotated[int, Field(ge=0, le=MOST_CALLS)] = 0


class CallDocument(Document):
    id: int
    run: Annotated[int, From("run_id")]
    components: Annotated[dict[str, str], From("variant.components")]
    parameters: Annotated[dict[str, ParameterValue], From("variant.parameters")]
    model: str | None
    """The model to call, if the scenario has alternatives."""
    input: str
    extra: dict[str, Any]
    expected: str | None
    """Null unless the process is to score it."""


class Handout(Document):
    calls: list[CallDocument]
    runs: list[int]
    """The scenario's runs that are queued or running."""


@router.post("/scenarios/{name}/runner", response=Terms)
def connect_runner(request: ApiRequest, name: str, body: Code) -> Terms:
    """Says which code the agent has from now on. A process does so once, as it starts."""
    scenario = scenario_for(request.auth, name)
    declare_code(actor=request.auth, scenario=scenario, code=RemoteCode(**dict(body)))
    runner, search = scenario.settings.evolution.runner, scenario.settings.evolution.gepa
    return Terms(timeout=runner.timeout, retries=runner.retries, concurrency=search.concurrency)


@router.post("/scenarios/{name}/runner/calls", response=Handout)
def exchange_calls(request: ApiRequest, name: str, body: Exchange) -> Handout:
    """Reports finished calls and takes more. A process that does not ask for 20 seconds loses those that it holds."""
    scenario = scenario_for(request.auth, name)
    process = Process(request.auth, body.process, RemoteCode(**dict(body.code)))
    calls = exchange(process=process, scenario=scenario, reports=body.reports, holding=body.holding, wanted=body.wanted)
    runs = scenario.runs.filter(status__in=ACTIVE).values_list("pk", flat=True)
    return Handout(calls=list(map(_call_document, calls)), runs=list(runs))


def _call_document(call: Call) -> CallDocument:
    assert call.problem is not None
    settings, example = call.run.settings, for_the_agent(call.problem.example)
    model = settings.task_model(call.variant.content)
    expected = example.expected if settings.evolution.is_scored_remotely else None
    return CallDocument.of(
        call, model=model and model.model, input=example.input, extra=example.extra, expected=expected
    )
