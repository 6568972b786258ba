"""Applies to every page: a login, a strict content security policy, safe forms, and one response for each refusal."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, JsonResponse
from django.shortcuts import render
from django.urls import reverse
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
from evolution.views.forms import (
    SentBack,
    claim,
    fields_sent,
    has_secret,
    new_stamp,
    settle_claim,
    stamp_of,
    typed_text,
)
from evolution.workflows.scenarios.named_models import follow_models_file

CONTENT_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
FORM_TYPES = ("multipart/form-data", "application/x-www-form-urlencoded")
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


class PageMiddleware(LoginRequiredMiddleware):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        """Refuses a large form before the CSRF check reads it to disk."""
        vars(request)["new_form_stamp"] = partial(new_stamp, request)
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
            stamp = stamp_of(request) if _is_form(request) and not getattr(view_func, "csrf_exempt", False) else None
            if stamp and not _is_for_fragment(request) and (repeat := claim(request, stamp)):
                return repeat
            to_login = super().process_view(request, view_func, view_args, view_kwargs)
            if to_login and request.method == "POST":
                return _send_back(request)
            if getattr(view_func, "login_required", True) and not to_login:
                follow_models_file()
        except Exception as error:
            if (refused := self.process_exception(request, error)) is None:
                raise
            return refused
        if to_login and "HX-Request" in request.headers:
            # Otherwise htmx would put the login form inside a fragment of the page.
            return trigger_client_event(HttpResponseClientRefresh(), "sessionEnded")
        return to_login

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return _refusal_page(request, refusal) if (refusal := refusal_for(error)) else None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        # The answer is true even if it cannot be noted, and the claim still stops a repeat.
        with suppress(OperationalError, InterfaceError):
            settle_claim(request, response)
        is_browsing = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
        if f"{request.path_info}/".startswith("/api/"):
            response = _in_json(request, response)
        elif is_browsing and response.status_code == 405:
            allowed, response = response["Allow"], _refusal_page(request, FormOnly("This address only takes a form."))
            response["Allow"] = allowed
        elif isinstance(response, HttpResponseRedirect):
            response = _for_script(request, response)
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
    """Answers a form whose session or CSRF token has ended. Its author returns to it, signing in if need be."""
    stamp, user = stamp_of(request), request.user.pk
    if request.path == reverse("logout") and not user:
        return SentBack(redirect_to_login(reverse("inbox")).url)
    page = stamp.page if stamp else came_from(request, request.get_full_path())
    must_sign_in = not user and (not stamp or stamp.user is not None)
    back = redirect_to_login(page).url if must_sign_in else page
    cause = f"{'Your session had ended' if must_sign_in else 'The page had expired'}, so the form was not sent."
    if stamp and stamp.user and user not in (None, stamp.user):
        cause = "That form was opened by another user, so it was not sent."
    elif stamp and stamp.user and not (_is_scripted(request) or _is_for_fragment(request) or has_secret(request)):
        # No script has kept a draft, so this page holds the form until it can be sent.
        context = {"cause": cause, "back": back, "fields": fields_sent(request), "typed": typed_text(request)}
        return render(request, "unsent.html", context | {"must_sign_in": must_sign_in}, status=Forbidden.status)
    messages.warning(request, f"{cause} Sign in to return to it." if must_sign_in else cause)
    return SentBack(back)


def _for_script(request: HttpRequest, redirect: HttpResponseRedirect) -> HttpResponse:
    """Names the next page in a header. A script that followed a redirect would use up that page's messages."""
    is_unsent = isinstance(redirect, SentBack)
    if not (_is_scripted(request) or (is_unsent and _is_for_fragment(request))):
        return redirect
    leaving = HttpResponseClientRedirect(redirect.url, headers={"Gepa-Unsent": "true"} if is_unsent else {})
    leaving.cookies = redirect.cookies
    return leaving


def _is_scripted(request: HttpRequest) -> bool:
    """Says whether static/forms.js sent the form."""
    return "Gepa-Form" in request.headers


def _is_form(request: HttpRequest) -> bool:
    return request.method == "POST" and request.content_type in FORM_TYPES


def _is_for_fragment(request: HttpRequest) -> bool:
    """Says whether htmx asks for part of a page. Such a request polls or previews, and never acts."""
    return "HX-Request" in request.headers


def _refusal_page(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    """Shows a refusal with what was typed."""
    if not _is_form(request) or isinstance(refusal, TooLarge):
        return _error_page(request, refusal)
    stamp = stamp_of(request)
    return _error_page(request, refusal, typed=typed_text(request), back=stamp.page if stamp else "")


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
