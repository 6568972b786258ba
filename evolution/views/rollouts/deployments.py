from datetime import UTC, datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.views.decorators.http import require_POST

from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.traffic.traces import YEARS
from evolution.queries.people.access import scenario_for
from evolution.queries.review.evidence import evidence_for
from evolution.queries.rollouts.deployments import current_deployment, rollback_targets
from evolution.views.base import PageRequest, came_from, deployment_seen, page_of, scenario_page, status_of
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.rollouts.environments import deploy_to_environment


def history(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    deployments = scenario.deployments.select_related("variant", "control", "proposal__variant", "proposal__replaces")
    return scenario_page(
        request,
        "deployments/history.html",
        scenario,
        page=page_of(request, deployments),
        deployment=current_deployment(scenario),
        targets=rollback_targets(scenario),
    )


class MomentField(forms.DateTimeField):
    """A time, returned in UTC. Of the two that a clock shows alike on the night it goes back, it takes the first."""

    def to_python(self, value: Any) -> datetime | None:
        try:
            given = datetime.fromisoformat(value.strip()) if value else None
        except ValueError:
            given = super().to_python(value)
        if given is None:
            return None
        if given.year < YEARS.start:
            raise forms.ValidationError(f"Give a year from {YEARS.start} on.")
        if given.year >= YEARS.stop:
            return datetime(YEARS.stop, 1, 1, tzinfo=UTC)
        moment = (given if given.tzinfo else timezone.make_aware(given)).astimezone(UTC)
        if not given.tzinfo and timezone.make_naive(moment) != given:
            raise forms.ValidationError("The clocks skipped that time when they went forward. Choose another.")
        return moment


class MomentForm(forms.Form):
    at = MomentField(required=False)


def _other_reading(moment: datetime) -> datetime | None:
    """Returns the other moment with the same local time, if this one is in a repeated hour."""
    local = timezone.localtime(moment)
    other = local.replace(fold=1 - local.fold)
    return other if other.utcoffset() != local.utcoffset() else None


def live_at(request: PageRequest, name: str) -> HttpResponse:
    """Shows what was live at a given time, who approved it, and on what evidence."""
    scenario, form, now = scenario_for(request.user, name), MomentForm(request.GET), timezone.now()
    if not form.is_valid():
        return scenario_page(request, "deployments/live_at.html", scenario, status=status_of(form), form=form)
    asked = form.cleaned_data["at"] or now
    at = min(asked, now)
    # Pages show times to the second, so a whole second includes the deployments made during it.
    until = at.replace(microsecond=at.microsecond or 999_999)
    deployments = scenario.deployments.select_related("variant", "control", "proposal")
    deployment = deployments.filter(created_at__lte=until).first()
    served = []
    if deployment:
        shares = {deployment.stable: ALL_TRAFFIC - deployment.traffic, deployment.variant: deployment.traffic}
        for variant, share in shares.items():
            # A rollback serves a variant on the strength of the approval that it had before.
            promotion = deployments.filter(
                variant=variant, proposal__isnull=False, number__lte=deployment.number
            ).first()
            proposal = promotion.proposal if promotion else None
            evidence = evidence_for(proposal) if proposal else []
            served.append({"variant": variant, "share": share, "proposal": proposal, "evidence": evidence})
    return scenario_page(
        request,
        "deployments/live_at.html",
        scenario,
        at=at,
        is_future=asked > now,
        other_reading=_other_reading(at),
        deployment=deployment,
        following=deployments.filter(created_at__gt=until).last(),
        served=served,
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


@require_POST
def deploy(request: PageRequest, name: str, environment: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    pin = deploy_to_environment(
        actor=request.user,
        scenario=scenario,
        environment=environment,
        variant=request.POST.get("variant") or None,
        reason=request.POST.get("reason", ""),
    ).pin
    state = f"serves {pin.variant}" if pin else "follows production"
    messages.success(request, f"The environment {environment} {state}. Production is as it was.")
    return redirect(came_from(request, scenario.get_absolute_url()))
