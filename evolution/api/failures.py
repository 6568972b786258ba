from ninja import Body as InBody
from ninja import Query, Router
from pydantic import BaseModel

from evolution.api.base import ApiRequest, Body, Paging, paged
from evolution.core.errors import Invalid
from evolution.core.roles import Permission
from evolution.core.spending import CostEstimate
from evolution.models import FailureMode, Occurrence, Run
from evolution.queries.failures.modes import Failures
from evolution.queries.failures.plans import DEFAULT_SESSIONS, plan_diagnosis
from evolution.queries.paging import OpenPage
from evolution.queries.people.access import readable, scenario_for
from evolution.schemas.failures import (
    DiagnosisDocument,
    FailureModeDocument,
    FailureModesDocument,
    OccurrenceDocument,
    diagnosis_document,
    failure_mode_document,
    failure_modes_document,
)
from evolution.schemas.runs import RunDocument, run_document
from evolution.workflows.failures.diagnoses import start_diagnosis
from evolution.workflows.failures.modes import confirm_mode, dismiss_mode, merge_mode, rename_mode

router = Router(tags=["failures"])


class NewDiagnosis(Body):
    sessions: int = DEFAULT_SESSIONS


class DiagnosisPlanDocument(BaseModel):
    sessions: int
    estimate: CostEstimate
    warnings: list[str]


class Dismissal(Body):
    reason: str = ""


class NewName(Body):
    name: str
    test: str | None = None


class Merge(Body):
    into: int


@router.post("/scenarios/{name}/diagnoses", response=RunDocument)
def diagnose(request: ApiRequest, name: str, body: InBody[NewDiagnosis] = NewDiagnosis()) -> RunDocument:  # noqa: B008
    """Queues a diagnosis of the scenario's traffic for a worker."""
    scenario = scenario_for(request.auth, name)
    return run_document(start_diagnosis(actor=request.auth, scenario=scenario, sessions=body.sessions))


@router.get("/scenarios/{name}/diagnoses/plan", response=DiagnosisPlanDocument)
def plan_a_diagnosis(request: ApiRequest, name: str, given: Query[NewDiagnosis]) -> DiagnosisPlanDocument:
    """Says what a diagnosis would read and cost, and calls no model."""
    scenario = scenario_for(request.auth, name, Permission.RUN)
    plan = plan_diagnosis(scenario, sessions=given.sessions)
    return DiagnosisPlanDocument(sessions=len(plan.sessions), estimate=plan.estimate, warnings=plan.warnings)


@router.get("/runs/{int:id}/diagnosis", response=DiagnosisDocument)
def get_diagnosis(request: ApiRequest, id: int) -> DiagnosisDocument:
    """What a diagnosis read and cost, with the scenario's failure modes."""
    if (run := readable(request.auth, Run, id)).kind != Run.Kind.DIAGNOSE:
        raise Invalid(f"Run {id} is not a diagnosis.")
    return diagnosis_document(run)


@router.get("/scenarios/{name}/failure-modes", response=FailureModesDocument)
def list_failure_modes(request: ApiRequest, name: str) -> FailureModesDocument:
    """Lists failure modes: the commonest first, and the closed and dismissed ones last."""
    return failure_modes_document(Failures(scenario_for(request.auth, name)))


@router.get("/failure-modes/{int:id}/examples", response=paged("examples", OccurrenceDocument))
def list_examples(request: ApiRequest, id: int, paging: Query[Paging]) -> OpenPage[Occurrence]:
    """Lists the sessions that show a failure mode, newest first."""
    mode = readable(request.auth, FailureMode, id)
    return paging.of(Failures(mode.scenario).examples(mode.survivor))


@router.post("/failure-modes/{int:id}/confirm", response=FailureModeDocument)
def confirm_failure_mode(request: ApiRequest, id: int) -> FailureModeDocument:
    """Marks a mode as a real mistake. This also brings back a dismissed one."""
    return failure_mode_document(confirm_mode(actor=request.auth, mode=readable(request.auth, FailureMode, id)))


@router.post("/failure-modes/{int:id}/dismiss", response=FailureModeDocument)
def dismiss_failure_mode(request: ApiRequest, id: int, body: InBody[Dismissal] = Dismissal()) -> FailureModeDocument:  # noqa: B008
    """Marks a mode as no mistake. Later findings of its kind stay with it."""
    mode = readable(request.auth, FailureMode, id)
    return failure_mode_document(dismiss_mode(actor=request.auth, mode=mode, reason=body.reason))


@router.post("/failure-modes/{int:id}/rename", response=FailureModeDocument)
def rename_failure_mode(request: ApiRequest, id: int, body: NewName) -> FailureModeDocument:
    """Renames a mode. Later findings are matched by the new name and test."""
    mode = readable(request.auth, FailureMode, id)
    return failure_mode_document(rename_mode(actor=request.auth, mode=mode, name=body.name, test=body.test))


@router.post("/failure-modes/{int:id}/merge", response=FailureModeDocument)
def merge_failure_mode(request: ApiRequest, id: int, body: Merge) -> FailureModeDocument:
    """Moves a mode's sessions to another mode, for good, and returns that one."""
    mode = readable(request.auth, FailureMode, id)
    return failure_mode_document(merge_mode(actor=request.auth, mode=mode, into=body.into))
