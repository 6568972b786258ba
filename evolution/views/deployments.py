from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from evolution.queries.access import scenario_for
from evolution.queries.deployments import current_deployment, rollback_targets
from evolution.views.base import PageRequest, deployment_seen, page_of, scenario_page
from evolution.workflows.deployments import roll_back


def history(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    return scenario_page(
        request,
        "deployments/history.html",
        scenario,
        page=page_of(request, scenario.deployments.select_related("variant", "control", "proposal")),
        deployment=current_deployment(scenario),
        targets=rollback_targets(scenario),
    )


@require_POST
def rollback(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    deployment = roll_back(
        actor=request.user,
        scenario=scenario,
        deployment=deployment_seen(request),
        reason=request.POST.get("reason", ""),
        to=request.POST.get("to") or None,
    )
    messages.success(request, f"Rolled back. {deployment.variant} is live.")
    return redirect(scenario)
