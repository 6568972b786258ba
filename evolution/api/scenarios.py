from django.http import HttpResponse, HttpResponseBase
from django.utils.cache import get_conditional_response
from ninja import Query, Router
from pydantic import BaseModel

from evolution.api.base import ApiRequest, Paging
from evolution.core.roles import Permission
from evolution.queries.access import scenario_for, variant_named
from evolution.queries.audit import EventFilter
from evolution.queries.deployments import current_deployment
from evolution.queries.documents import EventDocument, event_document
from evolution.queries.serving import ServedVariant, served, variant_for

router = Router(tags=["scenarios"])


class Events(BaseModel):
    events: list[EventDocument]
    next_page: int | None


@router.get("/scenarios/{name}/variant", response={200: ServedVariant, 304: None})
def get_variant(request: ApiRequest, name: str, id: str | None = None, session: str = "") -> HttpResponseBase:
    """The variant to serve to this session. With `id`, that variant, for trying it in staging."""
    scenario = scenario_for(request.auth, name, Permission.FETCH)
    deployment = current_deployment(scenario)
    variant = variant_named(scenario, id) if id else variant_for(deployment, session)
    document = served(deployment, variant, with_canary=not (id or session), asked_for=bool(id))
    headers = {"ETag": f'"{deployment.number}-{variant.digest[:16]}"', "Cache-Control": "private, no-cache"}
    response = HttpResponse(document.model_dump_json(), content_type="application/json", headers=headers)
    return get_conditional_response(request, etag=headers["ETag"], response=response) or response


@router.get("/scenarios/{name}/audit", response=Events)
def list_events(request: ApiRequest, name: str, paging: Query[Paging], filters: Query[EventFilter]) -> Events:
    """Newest first."""
    events, next_page = paging.of(filters.applied_to(scenario_for(request.auth, name).events.all()))
    return Events(events=[event_document(event) for event in events], next_page=next_page)
