"""The Failures page, starting a diagnosis, and each failure mode's page."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from evolution.core.errors import Invalid
from evolution.core.roles import Permission
from evolution.models import FailureMode, Proposal, Run
from evolution.queries.failures.modes import Failures
from evolution.queries.failures.plans import DEFAULT_SESSIONS, MOST_SESSIONS, plan_diagnosis
from evolution.queries.people.access import readable, require, scenario_for
from evolution.views.base import PageRequest, page_of, scenario_page, valid, values_seen
from evolution.workflows.failures.diagnoses import start_diagnosis, unfinished_diagnosis
from evolution.workflows.failures.modes import confirm_mode, dismiss_mode, merge_mode, rename_mode

EXAMPLES_ON_A_PAGE = 20


@require_GET
def failure_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    failures = Failures(scenario)
    return scenario_page(
        request,
        "failures/list.html",
        scenario,
        failures=failures,
        standing=[each for each in failures.modes if each.mode.status != FailureMode.Status.DISMISSED],
        dismissed=[each for each in failures.modes if each.mode.status == FailureMode.Status.DISMISSED],
        latest=scenario.runs.filter(kind=Run.Kind.DIAGNOSE).first(),
        page=page_of(request, failures.examples(None), size=EXAMPLES_ON_A_PAGE),
    )


class DiagnosisForm(forms.Form):
    sessions = forms.IntegerField(label="Sessions to read", min_value=1, max_value=MOST_SESSIONS)


@require_http_methods(["GET", "POST"])
def diagnose(request: PageRequest, name: str) -> HttpResponse:
    """Shows what a diagnosis would read and cost, and on a POST starts it."""
    scenario, is_post = scenario_for(request.user, name, Permission.RUN), request.method == "POST"
    form = DiagnosisForm(request.POST if is_post else {"sessions": request.GET.get("sessions", DEFAULT_SESSIONS)})
    if "preview" in request.POST:
        return redirect(reverse("diagnose", args=[name], query={"sessions": form["sessions"].data or ""}))
    context: dict[str, Any] = {"form": form, "unfinished": unfinished_diagnosis(scenario)}
    try:
        if is_post:
            return redirect(start_diagnosis(actor=request.user, scenario=scenario, **valid(form)))
        context["plan"] = plan_diagnosis(scenario, **valid(form))
    except Invalid as refusal:
        context["obstacle"] = str(refusal)
    return scenario_page(request, "failures/new.html", scenario, status=Invalid.status if is_post else 200, **context)


@require_GET
def mode_detail(request: PageRequest, pk: int) -> HttpResponse:
    mode = readable(request.user, FailureMode, pk)
    if mode.merged_into:
        return redirect(mode.merged_into)
    failures = Failures(mode.scenario)
    return scenario_page(
        request,
        "failures/mode.html",
        mode.scenario,
        mode=mode,
        ranked=failures.ranked(mode),
        fix=failures.ranked(mode).fix,
        attempt=mode.runs.filter(kind=Run.Kind.REFLECT).first(),
        proposal=mode.scenario.proposals.filter(evidence_run__fixes=mode, status=Proposal.Status.OPEN).first(),
        others=[each.mode for each in failures.modes if each.mode != mode],
        words={"name": mode.name, "test": mode.test},
        page=page_of(request, failures.examples(mode), size=EXAMPLES_ON_A_PAGE),
    )


@require_POST
def confirm(request: PageRequest, pk: int) -> HttpResponse:
    return redirect(confirm_mode(actor=request.user, mode=readable(request.user, FailureMode, pk)))


@require_POST
def dismiss(request: PageRequest, pk: int) -> HttpResponse:
    mode = dismiss_mode(actor=request.user, mode=readable(request.user, FailureMode, pk))
    messages.success(request, f"Failure mode {mode.pk} is dismissed, and later diagnoses will leave it so.")
    return redirect("failures", mode.scenario.name)


@require_POST
def rename(request: PageRequest, pk: int) -> HttpResponse:
    mode, name, test = readable(request.user, FailureMode, pk), request.POST.get("name", ""), request.POST.get("test")
    return redirect(rename_mode(actor=request.user, mode=mode, name=name, test=test, seen=values_seen(request)))


class MergeForm(forms.Form):
    into = forms.IntegerField(label="Merge it into")


@require_POST
def merge(request: PageRequest, pk: int) -> HttpResponse:
    mode = readable(request.user, FailureMode, pk)
    require(request.user, Permission.CURATE, mode.scenario)
    target = merge_mode(actor=request.user, mode=mode, **valid(MergeForm(request.POST)))
    messages.success(request, f"Failure mode {mode.pk} is merged into this one.")
    return redirect(target)
