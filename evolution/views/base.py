from collections.abc import Sequence
from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django_htmx.middleware import HtmxDetails

from evolution.core.errors import Invalid
from evolution.models import Proposal, Scenario, User
from evolution.queries.access import permissions_of


class PageRequest(HttpRequest):
    """The middleware lets no anonymous request through to a page."""

    user: User
    htmx: HtmxDetails


def scenario_page(
    request: PageRequest, template: str, scenario: Scenario, *, status: int = 200, **context: Any
) -> HttpResponse:
    """`may` only decides which controls are drawn. The workflows decide what is allowed."""
    may = {permission.name.lower(): True for permission in permissions_of(request.user, scenario)}
    waiting = scenario.proposals.filter(status=Proposal.Status.OPEN).count()
    return render(request, template, {"scenario": scenario, "may": may, "waiting": waiting, **context}, status=status)


def page_of(request: HttpRequest, rows: QuerySet[Any] | Sequence[Any], size: int = 50) -> Page[Any]:
    return Paginator(rows, size).get_page(request.GET.get("page"))


def wants_fragment(request: PageRequest, target: str) -> bool:
    return request.htmx.target == target


def deployment_seen(request: HttpRequest) -> int:
    try:
        return int(request.POST["deployment"])
    except (KeyError, ValueError):
        raise Invalid("The form does not say which deployment you saw. Load the page again.") from None
