"""Applies to every page: a login, a strict content security policy, safe forms, and one response for each refusal."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, JsonResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import (
    HttpResponseClientRedirect,
    HttpResponseClientRefresh,
    push_url,
    reswap,
    retarget,
    trigger_client_event,
)

from evolution.core.errors import Forbidden, Refusal, TooLarge, Unavailable
from evolution.errors import refusal_for
from evolution.views.base import came_from
from evolution.views.forms.drafts import SentBack, keep_refused, kept_fields, restore_draft, send_back, typed_text
from evolution.views.forms.repeats import Submission
from evolution.views.forms.stamps import stamp_forms, stamp_of
from evolution.workflows.scenarios.named_models import follow_models_file

CONTENT_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
FORM_TYPES = ("multipart/form-data", "application/x-www-form-urlencoded")
# static/forms.js sends it with each form.
SCRIPT_HEADER = "Gepa-Form"
TITLES = {
    403: "Not allowed",
    404: "Not found",
    405: "Nothing to show",
    409: "Out of date",
    413: "Too large",
    422: "That cannot be done",
    429: "Too many requests",
    503: "Unavailable",
}


class ActOnceMiddleware(MiddlewareMixin):
    """Lets a form act once. It stands outside the session and CSRF middleware, so that it sees the cookies they set."""

    def process_request(self, request: HttpRequest) -> None:
        stamp_forms(request)

    def process_view(self, request: HttpRequest, view_func: Callable[..., Any], *_: Any) -> HttpResponse | None:
        if not _is_form(request) or _is_for_fragment(request) or getattr(view_func, "csrf_exempt", False):
            return None
        try:
            if not (stamp := stamp_of(request)):
                return None
            stamp_forms(request, page=stamp.page)
            submission = Submission(request, stamp)
            if (repeat := submission.claim()) is None:
                vars(request)["submission"] = submission
        except Exception as error:
            if (refusal := refusal_for(error)) is None:
                raise
            return _refusal_page(request, refusal)
        return repeat

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        if submission := vars(request).get("submission"):
            # The answer is true even if it cannot be kept, and the claim still stops a repeat.
            with suppress(OperationalError, InterfaceError):
                submission.finish(response)
        # A script that followed the redirect itself would use up the next page's messages, and lose the address's hash.
        is_scripted = SCRIPT_HEADER in request.headers or (isinstance(response, SentBack) and _is_for_fragment(request))
        if is_scripted and isinstance(response, HttpResponseRedirect):
            leaving = HttpResponseClientRedirect(response.url)
            leaving.cookies = response.cookies
            return leaving
        return response


class PageMiddleware(LoginRequiredMiddleware):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        """Refuses a large form before the CSRF check reads it to disk."""
        size = request.headers.get("Content-Length", "")
        if request.content_type in FORM_TYPES and size.isdecimal() and int(size) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            is_upload = request.content_type == "multipart/form-data" and request.user.is_authenticated
            if not is_upload or int(size) > settings.LARGEST_UPLOAD:
                return _refusal_page(request, TooLarge("A form may hold 32 MB, and a signed-in user's upload 2 GB."))
        return None

    def process_view(
        self, request: HttpRequest, view_func: Callable[..., Any], view_args: Any, view_kwargs: Any
    ) -> HttpResponseBase | None:
        if request.resolver_match and request.resolver_match.namespace == "api":
            return None
        try:
            to_login = super().process_view(request, view_func, view_args, view_kwargs)
            if to_login and request.method == "POST":
                return _send_back(request)
            if getattr(view_func, "login_required", True) and not to_login:
                follow_models_file()
        except (OperationalError, InterfaceError) as error:
            return self.process_exception(request, error)
        if to_login and "HX-Request" in request.headers:
            # Otherwise htmx would put the login form inside a fragment of the page.
            return trigger_client_event(HttpResponseClientRefresh(), "sessionEnded")
        return to_login

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return _refusal_page(request, refusal) if (refusal := refusal_for(error)) else None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        is_browsing = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
        if f"{request.path_info}/".startswith("/api/"):
            response = _in_json(request, response)
        elif is_browsing and response.status_code == 405:
            allowed, response = response["Allow"], _refusal_page(request, FormOnly("This address only takes a form."))
            response["Allow"] = allowed
        elif request.method == "GET" and _is_page(response) and not _is_for_fragment(request):
            with suppress(OperationalError, InterfaceError):
                restore_draft(request, response)
        response.setdefault("Content-Security-Policy", CONTENT_POLICY)
        # The Back button must not bring up a decision that is no longer there to take.
        response.setdefault("Cache-Control", "no-store")
        return push_url(response, False) if response.status_code >= 400 else response


def _in_json(request: HttpRequest, response: HttpResponse) -> HttpResponse:
    """Replaces Django's own answer to a request that reached no route of the API."""
    if response.status_code not in (403, 404, 405) or response["Content-Type"].startswith("application/json"):
        return response
    missing = f"There is no route {request.method} {request.path}."
    if response.status_code == 405:
        allowed = ", ".join(sorted(response["Allow"].split(", ")))
        body = {"detail": f"{missing} This address takes {allowed}.", "code": "no_route"}
        return JsonResponse(body, status=405, headers={"Allow": allowed})
    return JsonResponse({"detail": f"{missing} /api/v1/openapi.json lists them.", "code": "no_route"}, status=404)


class FormOnly(Refusal):
    status = 405


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Returns a form of ours, whose token has expired, to its author. Any other is refused."""
    if reason.startswith(("Origin", "Referer")):
        cause = "The form seems to come from another site. Behind a proxy, set GEPA_URL to the address that people use."
    elif stamp_of(request):
        return _send_back(request)
    else:
        cause = "The form has expired. Load the page again."
    return _error_page(request, Forbidden(cause))


def _send_back(request: HttpRequest) -> HttpResponse:
    if request.path == reverse("logout") and not request.user.is_authenticated:
        return redirect_to_login(reverse("inbox"))
    return send_back(request)


def _is_form(request: HttpRequest) -> bool:
    return request.method == "POST" and request.content_type in FORM_TYPES


def _is_for_fragment(request: HttpRequest) -> bool:
    """Says whether htmx asks for part of a page. Such a request polls or previews, and never acts."""
    return "HX-Request" in request.headers


def _is_page(response: HttpResponse) -> bool:
    is_html = not response.streaming and response.get("Content-Type", "").startswith("text/html")
    return is_html and b"</main>" in response.content[-200:]


def _refusal_page(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    """Shows a refusal with what was typed, which is also back in its form when the user returns there."""
    if not _is_form(request) or isinstance(refusal, TooLarge):
        return _error_page(request, refusal)
    stamp = stamp_of(request)
    page = _error_page(request, refusal, typed=typed_text(kept_fields(request.POST)), back=stamp.page if stamp else "")
    if not isinstance(refusal, Unavailable):
        with suppress(OperationalError, InterfaceError):
            keep_refused(request, page, refusal)
    return page


def _error_page(request: HttpRequest, refusal: Refusal, *, typed: str = "", back: str = "") -> HttpResponse:
    context = {
        "title": TITLES[refusal.status],
        "message": str(refusal),
        "typed": typed,
        "back": back or came_from(request, "/"),
    }
    # Given the request, the template would ask the database who is signed in.
    page = render(None if isinstance(refusal, Unavailable) else request, "refusal.html", context, status=refusal.status)
    return reswap(retarget(page, "body"), "innerHTML")
