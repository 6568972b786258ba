from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import render

from evolution.core.roles import Permission
from evolution.models import AuditEvent
from evolution.queries.access import holds_everywhere, readable_scenarios, scenario_for
from evolution.views.base import PageRequest, page_of, scenario_page


def audit_log(request: PageRequest) -> HttpResponse:
    visible = Q(scenario__in=readable_scenarios(request.user))
    if holds_everywhere(request.user, Permission.MANAGE):
        visible |= Q(scenario=None)
    events = AuditEvent.objects.filter(visible).select_related("scenario")
    return render(request, "audit/all.html", {"page": page_of(request, events)})


def scenario_audit_log(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    return scenario_page(request, "audit/scenario.html", scenario, page=page_of(request, scenario.events.all()))
