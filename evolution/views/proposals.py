from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from evolution.core.rollouts import ALL_TRAFFIC
from evolution.models import Proposal, Run
from evolution.queries.access import readable, readable_scenarios, scenario_for
from evolution.queries.changes import changes_between
from evolution.queries.deployments import current_deployment
from evolution.queries.evidence import evidence_for
from evolution.queries.lineage import steps_leading_to
from evolution.queries.reviews import approval_blocker, approvers_of
from evolution.views.base import PageRequest, deployment_seen, page_of, scenario_page, valid, wants_fragment
from evolution.views.evidence import evidence_context
from evolution.views.terms import TermsForm, terms_context
from evolution.workflows.decisions import approve_proposal, reject_proposal
from evolution.workflows.reopening import propose_again


def inbox(request: PageRequest) -> HttpResponse:
    scenarios = readable_scenarios(request.user)
    waiting = Proposal.objects.filter(scenario__in=scenarios, status=Proposal.Status.OPEN)
    page = page_of(request, waiting.select_related("scenario", "variant"))
    return render(request, "proposals/inbox.html", {"page": page, "scenarios": scenarios})


def proposal_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    page = page_of(request, scenario.proposals.select_related("variant"))
    return scenario_page(request, "proposals/list.html", scenario, page=page)


def proposal_detail(request: PageRequest, pk: int) -> HttpResponse:
    proposal = readable(request.user, Proposal, pk)
    scenario = proposal.scenario
    context = {"proposal": proposal, **evidence_context(request, evidence_for(proposal))}
    if wants_fragment(request, "evidence"):
        return render(request, "proposals/_evidence.html", context)
    return scenario_page(
        request,
        "proposals/detail.html",
        scenario,
        deployment=current_deployment(scenario),
        blocker=approval_blocker(request.user, proposal),
        approvers=approvers_of(proposal),
        decisions=list(proposal.decisions.all()),
        changes=changes_between(proposal.replaces, proposal.variant),
        steps=steps_leading_to(proposal.variant, since=proposal.replaces),
        cycles=proposal.runs.filter(kind=Run.Kind.TUNE)[:1],
        events=scenario.events.filter(subject=str(proposal)).order_by("number"),
        **context,
        **terms_context(proposal),
    )


@require_POST
def approve(request: PageRequest, pk: int) -> HttpResponse:
    proposal = approve_proposal(
        actor=request.user,
        proposal=readable(request.user, Proposal, pk),
        deployment=deployment_seen(request),
        reason=request.POST.get("reason", ""),
        **TermsForm(request.POST).arguments(),
    )
    if proposal.is_open:
        messages.success(request, "Approved. It waits for another reviewer.")
        return redirect(proposal)
    traffic = proposal.rollout.terms.traffic
    share = f" for {traffic:g}% of sessions" if traffic < ALL_TRAFFIC else ""
    messages.success(request, f"Approved. {proposal.variant} is live{share}.")
    return redirect(proposal.rollout)


@require_POST
def reject(request: PageRequest, pk: int) -> HttpResponse:
    proposal = readable(request.user, Proposal, pk)
    reject_proposal(actor=request.user, proposal=proposal, reason=request.POST.get("reason", ""))
    messages.success(request, f"Rejected. No run will propose {proposal.variant} again.")
    return redirect(proposal)


class RepeatForm(forms.Form):
    reason = forms.CharField(required=False)
    mute_minutes = forms.IntegerField(required=False)


@require_POST
def again(request: PageRequest, pk: int) -> HttpResponse:
    proposal, given = readable(request.user, Proposal, pk), valid(RepeatForm(request.POST))
    minutes = given["mute_minutes"] or 0
    return redirect(propose_again(actor=request.user, proposal=proposal, reason=given["reason"], mute_minutes=minutes))
