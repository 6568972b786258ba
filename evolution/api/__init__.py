"""The HTTP API: thin handlers that call the same workflows as the pages."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import NinjaAPI
from ninja.errors import HttpError
from ninja.parser import Parser
from ninja.types import DictStrAny

from evolution.api import (
    agreement,
    definitions,
    edits,
    failures,
    proposals,
    ratings,
    records,
    rollouts,
    runners,
    runs,
    scenarios,
    traffic,
)
from evolution.api.base import TokenAuth, refusing_unknown_queries, retry_headers
from evolution.core.errors import Invalid
from evolution.errors import refusal_for
from evolution.formats.request_sizes import check_json


class _WithinLimits(Parser):
    def parse_body(self, request: HttpRequest) -> DictStrAny:
        check_json(request.body)
        return super().parse_body(request)


# No docs page, since it would load its scripts from a CDN. The description is at openapi.json.
api = NinjaAPI(
    title="gepa-web", version="1", auth=TokenAuth(), parser=_WithinLimits(), docs_url=None, urls_namespace="api"
)
for module in (
    definitions,
    scenarios,
    records,
    traffic,
    failures,
    ratings,
    agreement,
    proposals,
    edits,
    rollouts,
    runs,
    runners,
):
    module.router.add_decorator(refusing_unknown_queries)
    api.add_router("", module.router)
# An agent must get its variant, whatever a proxy or a library has added to the query.
api.add_router("", scenarios.fetching)


def _refused(request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    if not isinstance(error, Exception) or (refusal := refusal_for(error)) is None:
        raise error
    body = {"detail": str(refusal)} | ({"code": refusal.code} if refusal.code else {})
    return JsonResponse(body, status=refusal.status, headers=retry_headers(refusal))


def _unreadable(request: HttpRequest, error: HttpError | type[HttpError]) -> HttpResponse:
    assert isinstance(error, HttpError)
    if error.status_code != 400:
        return JsonResponse({"detail": str(error)}, status=error.status_code)
    cause = "is nested too deeply" if isinstance(error.__cause__, RecursionError) else "is not plain JSON in UTF-8"
    return _refused(request, refusal_for(error.__cause__ or error) or Invalid(f"The body {cause}."))


api.add_exception_handler(Exception, _refused)
api.add_exception_handler(HttpError, _unreadable)
