"""What holds for every page: a login, a strict content policy, and one response for each kind of refusal."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django_htmx.http import HttpResponseClientRefresh, push_url, reswap, retarget

from evolution.core.errors import Refusal
from evolution.views.base import came_from

CONTENT_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
TITLES = {403: "Not allowed", 404: "Not found", 409: "Out of date", 413: "Too large", 422: "That cannot be done"}


class PageMiddleware(LoginRequiredMiddleware):
    def process_view(
        self, request: HttpRequest, view_func: Callable[..., Any], view_args: Any, view_kwargs: Any
    ) -> HttpResponseBase | None:
        if request.resolver_match and request.resolver_match.namespace == "api":
            return None
        to_login = super().process_view(request, view_func, view_args, view_kwargs)
        # Otherwise htmx would put the login form inside a fragment of the page.
        return HttpResponseClientRefresh() if to_login and "HX-Request" in request.headers else to_login

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, Refusal):
            return None
        context = {
            "title": TITLES[error.status],
            "message": str(error),
            "typed": "\n\n".join(
                request.POST.get(name, "") for name in ("reason", "override", "text", "input")
            ).strip(),
            "back": came_from(request, "/"),
        }
        response = render(request, "refusal.html", context, status=error.status)
        return reswap(retarget(response, "body"), "innerHTML")

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response.setdefault("Content-Security-Policy", CONTENT_POLICY)
        # The Back button must not bring up a decision that is no longer there to take.
        response.setdefault("Cache-Control", "no-store")
        return push_url(response, False) if response.status_code >= 400 else response
