import zlib

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.cache import get_conditional_response
from ninja import Query, Router
from ninja.security import HttpBearer
from pydantic import BaseModel

from evolution.api.base import ApiRequest, Body, Paging, paged
from evolution.api.serving import CachedDeployment, deployment_for_token
from evolution.core.roles import Permission
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import AuditEvent, Scenario
from evolution.queries.paging import OpenPage
from evolution.queries.people.access import scenario_for, user_with_token, variant_named
from evolution.queries.people.audit import EventFilter
from evolution.queries.rollouts.deployments import current_deployment, variant_for
from evolution.queries.rollouts.environments import Environment, environments_of, pinned_variant
from evolution.schemas.audit import EventDocument
from evolution.schemas.variants import EnvironmentDocument, ServedVariant
from evolution.workflows.rollouts.environments import deploy_to_environment

router = Router(tags=["scenarios"])
fetching = Router(tags=["scenarios"])


class Environments(BaseModel):
    environments: list[EnvironmentDocument]


class Pointing(Body):
    variant: str | None
    """Null follows production again."""
    reason: str = ""


class FetchAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> CachedDeployment | None:
        name = request.resolver_match.kwargs["name"] if request.resolver_match else ""
        if cached := deployment_for_token(token, name):
            return cached
        # The shared rules give the right refusal.
        user = user_with_token(token)
        return CachedDeployment(current_deployment(scenario_for(user, name, Permission.FETCH))) if user else None


class FetchRequest(HttpRequest):
    auth: CachedDeployment


@fetching.get("/scenarios/{name}/variant", response={200: ServedVariant, 304: None}, auth=FetchAuth())
def get_variant(
    request: FetchRequest, name: str, id: str | None = None, session: str = "", environment: str = PRODUCTION
) -> HttpResponseBase:
    """The variant to serve to this session. With `id`, that variant.

    An environment that is not declared, or has no variant of its own, gets production's.
    """
    deployment, named = request.auth.deployment, None
    if id:
        # The cached deployment's own scenario may have older settings.
        named = variant_named(Scenario.objects.get(pk=deployment.scenario_id), id)
    elif environment != PRODUCTION:
        named = pinned_variant(deployment.scenario_id, environment)
    variant = named or variant_for(deployment, session)
    body = request.auth.body(variant, with_canary=not (named or session), asked_for=bool(named))
    headers = {
        "ETag": f'"{deployment.number}-{variant.digest[:16]}-{zlib.crc32(body):x}"',
        "Cache-Control": "private, no-cache",
    }
    response = HttpResponse(body, content_type="application/json", headers=headers)
    return get_conditional_response(request, etag=headers["ETag"], response=response) or response


@router.get("/scenarios/{name}/environments", response=Environments)
def list_environments(request: ApiRequest, name: str) -> Environments:
    """Lists the declared environments. Production is not among them."""
    return Environments(environments=environments_of(scenario_for(request.auth, name)))


@router.post("/scenarios/{name}/environments/{environment}/deploy", response=EnvironmentDocument)
def deploy_environment(request: ApiRequest, name: str, environment: str, body: Pointing) -> Environment:
    """Points an environment at any variant. It needs no approval, and never changes production's deployment."""
    scenario = scenario_for(request.auth, name)
    return deploy_to_environment(actor=request.auth, scenario=scenario, environment=environment, **dict(body))


@router.get("/scenarios/{name}/audit", response=paged("events", EventDocument))
def list_events(
    request: ApiRequest, name: str, paging: Query[Paging], filters: Query[EventFilter]
) -> OpenPage[AuditEvent]:
    """Lists the audit log's events, newest first."""
    return paging.of(filters.applied_to(scenario_for(request.auth, name).events.all()))
