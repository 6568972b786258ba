"""The HTTP API: thin entrances to the workflows that the pages use."""

from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI

from evolution.api import proposals, rollouts, runs, scenarios, traffic
from evolution.api.base import TokenAuth
from evolution.core.errors import Refusal

# No docs page, since it would load its scripts from a CDN. The description is at openapi.json.
api = NinjaAPI(title="gepa-web", version="1", auth=TokenAuth(), docs_url=None, urls_namespace="api")
for module in (scenarios, traffic, proposals, rollouts, runs):
    api.add_router("", module.router)


def _refused(request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    if isinstance(error, Refusal):
        return api.create_response(request, {"detail": str(error)}, status=error.status)
    return api.create_response(request, {"detail": "The request is too large."}, status=413)


api.add_exception_handler(Refusal, _refused)
api.add_exception_handler(RequestDataTooBig, _refused)
