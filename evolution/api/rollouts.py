from ninja import Router

from evolution.api.base import ApiRequest, Body
from evolution.models import Deployment
from evolution.queries.people.access import scenario_for
from evolution.schemas.rollouts import DeploymentDocument, GuardDocument, guard_document
from evolution.workflows.rollouts.deployments import roll_back, widen
from evolution.workflows.rollouts.mutes import mute_guard, unmute_guard

router = Router(tags=["rollouts"])


class Rollback(Body):
    deployment: int
    reason: str
    to: str | None = None


class Widening(Body):
    deployment: int
    traffic: float
    reason: str = ""


class NewMute(Body):
    minutes: int
    reason: str
    minutes_back: int = 0


@router.post("/scenarios/{name}/rollback", response=DeploymentDocument)
def rollback(request: ApiRequest, name: str, body: Rollback) -> Deployment:
    """Rolls back to a variant that served earlier.

    `to` defaults to the previous stable variant, or to a canary's control.
    """
    return roll_back(actor=request.auth, scenario=scenario_for(request.auth, name), **dict(body))


@router.post("/scenarios/{name}/widen", response=DeploymentDocument)
def widen_canary(request: ApiRequest, name: str, body: Widening) -> Deployment:
    """Gives the canary more traffic."""
    return widen(actor=request.auth, scenario=scenario_for(request.auth, name), **dict(body))


@router.get("/scenarios/{name}/guard", response=GuardDocument)
def get_guard(request: ApiRequest, name: str) -> GuardDocument:
    """Returns the guard's verdict on the current rollout, and the sessions that it left out."""
    return guard_document(scenario_for(request.auth, name))


@router.post("/scenarios/{name}/guard/mute", response=GuardDocument)
def mute(request: ApiRequest, name: str, body: NewMute) -> GuardDocument:
    """Mutes the guard. It takes no action for this long, and never counts the sessions that begin meanwhile."""
    scenario = scenario_for(request.auth, name)
    mute_guard(actor=request.auth, scenario=scenario, **dict(body))
    return guard_document(scenario)


@router.post("/scenarios/{name}/guard/unmute", response=GuardDocument)
def unmute(request: ApiRequest, name: str) -> GuardDocument:
    """Ends the mute that the guard's `muted_until` shows. Any other stays in force."""
    scenario = scenario_for(request.auth, name)
    unmute_guard(actor=request.auth, scenario=scenario)
    return guard_document(scenario)
