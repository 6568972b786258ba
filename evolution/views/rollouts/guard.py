from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from evolution.core.text import counted
from evolution.models import Notice, Rollout
from evolution.queries.people.access import readable, scenario_for
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.rollouts.guard import is_worker_alive, report_of
from evolution.queries.rollouts.mutes import mute_events, mute_in_force
from evolution.queries.rollouts.track_record import AS_PROJECTED, track_record
from evolution.views.base import PageRequest, deployment_seen, page_of, scenario_page, valid, wants_fragment
from evolution.views.rollouts.charts import rollout_cards
from evolution.workflows.rollouts.deployments import widen
from evolution.workflows.rollouts.mutes import mute_guard, unmute_guard
from evolution.workflows.rollouts.notices import dismiss_failed_notices, retry_failed_notices


class WideningForm(forms.Form):
    traffic = forms.FloatField(label="Share of traffic")


class MuteForm(forms.Form):
    minutes = forms.IntegerField()
    minutes_back = forms.IntegerField(required=False)
    reason = forms.CharField(required=False)


class UnmuteForm(forms.Form):
    mute = forms.IntegerField(required=False)


def rollout_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    page = page_of(
        request,
        scenario.rollouts.select_related("variant", "control", "proposal__variant", "proposal__replaces"),
        size=20,
    )
    current = current_deployment(scenario)
    records = [track_record(rollout, current) for rollout in page]
    verdicts = [each.verdict for record in records for each in record.outcomes if each.verdict]
    return scenario_page(
        request,
        "rollouts/list.html",
        scenario,
        page=page,
        records=records,
        judged=len(verdicts),
        within=verdicts.count(AS_PROJECTED),
    )


def rollout_detail(request: PageRequest, pk: int) -> HttpResponse:
    rollout = readable(request.user, Rollout, pk)
    scenario, report = rollout.scenario, report_of(rollout)
    current, mute = current_deployment(scenario), mute_in_force(scenario, rollout)
    # The forms stand outside the fragment, so that a refresh never takes what is being typed in them.
    situation = f"{current.number}-{report.state}-{mute is None}-{is_worker_alive()}"
    context: dict[str, Any] = {
        "rollout": rollout,
        "report": report,
        "cards": rollout_cards(rollout, report),
        "situation": situation,
    }
    if wants_fragment(request, "watch"):
        if request.GET.get("situation") != situation:
            return HttpResponseClientRefresh()
        return render(request, "rollouts/_guard.html", context | {"scenario": scenario, "is_refresh": True})
    deployments = list(rollout.deployments.all())
    subjects = [str(each) for each in (rollout, *deployments, rollout.ended_by, rollout.rolled_back_by) if each]
    events = [*scenario.events.filter(subject__in=subjects), *mute_events(rollout)]
    return scenario_page(
        request,
        "rollouts/detail.html",
        scenario,
        deployment=deployments[0],
        is_live=rollout.variant_id == current.stable.pk,
        stages=rollout.terms.stages_beyond(deployments[0].traffic),
        unproven=", ".join(metric.label for metric in report.unproven),
        mute=mute,
        events=sorted(events, key=lambda event: event.number),
        **context,
    )


@require_POST
def widen_canary(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    traffic = valid(WideningForm(request.POST))["traffic"]
    deployment = widen(actor=request.user, scenario=scenario, deployment=deployment_seen(request), traffic=traffic)
    messages.success(request, f"{deployment.variant} serves {traffic:g}% of sessions.")
    return redirect(deployment.rollout or scenario)


@require_POST
def mute(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    given = valid(MuteForm(request.POST))
    mute_guard(actor=request.user, scenario=scenario, **given | {"minutes_back": given["minutes_back"] or 0})
    return redirect(current_deployment(scenario).rollout or scenario)


@require_POST
def unmute(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    unmute_guard(actor=request.user, scenario=scenario, **valid(UnmuteForm(request.POST)))
    messages.success(request, "That mute is lifted.")
    return redirect(current_deployment(scenario).rollout or scenario)


class NoticesForm(forms.Form):
    notice = forms.IntegerField(required=False)
    dismiss = forms.BooleanField(required=False)


def notice_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    if request.method == "POST":
        asked = valid(NoticesForm(request.POST))
        act = dismiss_failed_notices if asked["dismiss"] else retry_failed_notices
        notices = counted(act(actor=request.user, scenario=scenario, only=asked["notice"]), "notice")
        messages.success(request, f"Dismissed {notices}." if asked["dismiss"] else f"{notices} will be sent again.")
        return redirect("notices", name)
    page = page_of(request, Notice.objects.filter(scenario=scenario))
    return scenario_page(request, "rollouts/notices.html", scenario, page=page)
