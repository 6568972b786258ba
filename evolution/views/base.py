import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.forms import Form
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.middleware import HtmxDetails

from evolution.core.errors import Invalid, Stale
from evolution.core.seen import Seen
from evolution.models import Notice, Proposal, Scenario, User
from evolution.queries.estimates import Estimates
from evolution.queries.paging import OpenPage, open_page
from evolution.queries.people.access import permissions_of
from evolution.queries.rollouts.guard import is_unguarded
from evolution.queries.rollouts.mutes import mutes_in_force


class PageRequest(HttpRequest):
    """A request from a signed-in user. The middleware lets no anonymous request through to a page."""

    user: User
    htmx: HtmxDetails


def scenario_page(
    request: PageRequest, template: str, scenario: Scenario, *, status: int = 200, **context: Any
) -> HttpResponse:
    """Renders one of a scenario's pages. `may` only decides which controls are drawn; workflows enforce permissions."""
    may = {permission.name.lower(): True for permission in permissions_of(request.user, scenario)}
    waiting = scenario.proposals.filter(status=Proposal.Status.OPEN).count()
    shared = {
        "scenario": scenario,
        "may": may,
        "waiting": waiting,
        "estimates": Estimates(scenario),
        "is_unguarded": is_unguarded(scenario),
        "mutes_in_force": mutes_in_force(scenario),
        "failed_notices": scenario.notices.filter(status=Notice.Status.FAILED).count(),
    }
    return render(request, template, shared | context, status=status)


def page_of(request: HttpRequest, rows: QuerySet[Any] | Sequence[Any], size: int = 50) -> Page[Any]:
    return Paginator(rows, size).get_page(request.GET.get("page"))


def open_page_of(request: HttpRequest, rows: QuerySet[Any], size: int = 50) -> OpenPage[Any]:
    asked = request.GET.get("page", "")
    number = max(int(asked), 1) if asked.isdecimal() and len(asked) < 8 else 1
    return open_page(rows, number=number, size=size)


def valid(form: Form) -> dict[str, Any]:
    """Returns the cleaned data or raises Invalid. Meant for a small form inside another page."""
    for field in form:
        for error in field.errors:
            raise Invalid(f"{field.label}: {error}")
    return form.cleaned_data


@contextmanager
def refusals_on(form: Form) -> Iterator[None]:
    """Shows a refusal on the form, so that what was typed is not lost."""
    try:
        yield
    except (Invalid, Stale) as refusal:
        form.add_error(None, forms.ValidationError(str(refusal), code=str(refusal.status)))


def status_of(form: Form) -> int:
    if form.has_error(NON_FIELD_ERRORS, str(Stale.status)):
        return Stale.status
    return Invalid.status if form.errors else 200


class TextArea(forms.CharField):
    """A multi-line field that normalises line breaks, which browsers send as CRLF."""

    def __init__(self, *, rows: int, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows, "class": "code"}), strip=False, **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n").replace("\r", "\n")


def wants_fragment(request: PageRequest, target: str) -> bool:
    return request.htmx.target == target


def deployment_seen(request: HttpRequest) -> int:
    try:
        return int(request.POST["deployment"])
    except (KeyError, ValueError):
        raise Invalid("The form does not say which deployment you saw. Load the page again.") from None


def values_seen(request: HttpRequest) -> Seen | None:
    """Reads what `{% seen %}` put in the form, for a workflow to pass to `require_unchanged`."""
    if "seen" not in request.POST:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(seen := json.loads(request.POST["seen"]), dict):
            return seen
    raise Invalid("The form was damaged. Load the page again.")


def came_from(request: HttpRequest, otherwise: str) -> str:
    address = request.headers.get("Referer", "")
    return address if url_has_allowed_host_and_scheme(address, request.get_host()) else otherwise


def upload_page(request: PageRequest, template: str, scenario: Scenario, store: Callable[..., object]) -> HttpResponse:
    """Shows a form for files, and on a POST what `store` made of them."""
    if request.method != "POST":
        return scenario_page(request, template, scenario)
    try:
        if not (files := request.FILES.getlist("files")):
            raise Invalid("Choose a file.")
        return scenario_page(request, template, scenario, imported=store(sources=files))
    except Invalid as refusal:
        return scenario_page(request, template, scenario, error=str(refusal), status=refusal.status)
