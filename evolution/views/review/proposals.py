from collections.abc import Iterable

from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.problems import Split
from evolution.core.review.rebasing import Side
from evolution.core.roles import Permission
from evolution.models import Proposal, Purpose, Run, Scenario, User
from evolution.models.runs import ACTIVE
from evolution.queries.estimates import Estimates
from evolution.queries.people.access import active_scenarios, permissions_of, readable, scenario_for
from evolution.queries.ratings.draws import scenarios_to_rate
from evolution.queries.ratings.pairs import BlindReview
from evolution.queries.review.approvals import approval_obstacle, approvers_of, revisable_components, void_approvals
from evolution.queries.review.blockers import Findings
from evolution.queries.review.conclusions import conclusion_of
from evolution.queries.review.discussions import locks_of, series_of, test_exposures_of, threads_of
from evolution.queries.review.standing import Standing, left_stale
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.scenarios.lineage import steps_leading_to
from evolution.views.base import PageRequest, deployment_seen, page_of, scenario_page, valid, wants_fragment
from evolution.views.review.edits import edits_context
from evolution.views.review.evidence import changes_context, evidence_context
from evolution.views.review.terms import TermsForm, terms_context
from evolution.views.scenarios.problem_forms import ProblemForm
from evolution.workflows.review.decisions import approve_proposal, reject_proposal
from evolution.workflows.review.revisions import propose_again, request_changes, settle_clashes
from evolution.workflows.search.measurements import score_proposal

# A verdict is worked out from evidence. A page reads that of this many problems, and later rows fetch their own.
INBOX_ROWS, INBOX_PROBLEMS = 15, 2000


def inbox(request: PageRequest) -> HttpResponse:
    scenarios = active_scenarios(request.user)
    waiting = Proposal.objects.filter(scenario__in=scenarios, status=Proposal.Status.OPEN)
    related = waiting.select_related("variant", "replaces", "evidence_run__setup")
    page = page_of(request, related.prefetch_related("scenario", "decisions", "pairs__ratings"), INBOX_ROWS)
    rows, allowance = [], INBOX_PROBLEMS
    for proposal in page:
        proposal.variant.scenario = proposal.replaces.scenario = proposal.scenario
        standing = Standing(proposal, request.user)
        is_deferred = standing.evidence_size > allowance
        allowance -= 0 if is_deferred else standing.evidence_size
        rows.append((standing, is_deferred))
    context = {
        "page": page,
        "rows": rows,
        "decides": _decided_by(request.user, {proposal.scenario for proposal in page}),
        "stale": left_stale(request.user, scenarios),
        "scenarios": scenarios,
        "to_rate": scenarios_to_rate(request.user),
    }
    return render(request, "proposals/inbox.html", context)


def _decided_by(user: User, scenarios: Iterable[Scenario]) -> list[int]:
    return [each.pk for each in scenarios if Permission.DECIDE in permissions_of(user, each)]


def proposal_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    page = page_of(request, scenario.proposals.select_related("variant", "replaces", "rollout"))
    return scenario_page(request, "proposals/list.html", scenario, page=page)


def proposal_detail(request: PageRequest, pk: int) -> HttpResponse:
    # Read first, so that a run which ends while the page is being built is still noticed.
    active_runs = _active_runs(pk)
    proposal = readable(request.user, Proposal, pk)
    findings, scenario = Findings(proposal), proposal.scenario
    if wants_fragment(request, f"standing-{pk}"):
        row = {"standing": Standing(proposal, request.user), "decides": _decided_by(request.user, [scenario])}
        return render(request, "proposals/_standing.html", row | {"proposal": proposal})
    evidence, series, decisions = findings.evidence, series_of(proposal), list(proposal.decisions.all())
    return scenario_page(
        request,
        "proposals/detail.html",
        scenario,
        deployment=current_deployment(scenario),
        findings=findings,
        active_runs=active_runs,
        conclusion=conclusion_of(findings),
        trade=findings.trade_at_todays_traffic,
        moves_address=_moves_address(proposal),
        blind=findings.blind,
        proposal=proposal,
        estimates=Estimates.like(proposal.fix_run, scenario),
        obstacle=approval_obstacle(request.user, proposal),
        approvers=approvers_of(proposal),
        void_approvals=void_approvals(proposal) if decisions else [],
        decisions=decisions,
        revision=proposal.runs.filter(kind=Run.Kind.REVISE).first(),
        revisable=revisable_components(proposal),
        successor=proposal.successors.first(),
        threads=list(threads_of(proposal)),
        locks=locks_of(scenario),
        trial_form=ProblemForm(None, scenario, None),
        trials=proposal.runs.filter(purpose=Purpose.TRIAL)[:10],
        steps=steps_leading_to(proposal.variant, since=proposal.replaces),
        cycles=proposal.runs.filter(kind=Run.Kind.TUNE)[:1],
        events=scenario.events.filter(subject__in=list(map(str, series))).order_by("number"),
        **changes_context(proposal.replaces, proposal.variant, evidence),
        **edits_context(request, proposal),
        **evidence_context(request, evidence, blind=_split_to_keep_blind(request, findings.blind)),
        **terms_context(findings),
    )


def _moves_address(proposal: Proposal) -> bool:
    models = (proposal.scenario.settings.task_model(each.content) for each in (proposal.replaces, proposal.variant))
    return len({model.url for model in models if model}) > 1


def _split_to_keep_blind(request: PageRequest, review: BlindReview) -> Split | None:
    """Names the split whose table would show the sides of pairs that this person is rating, or has to rate."""
    proposal = review.proposal
    if not proposal.is_open or review.comparison is None:
        return None
    has_begun = any(rating.rater == request.user.username for rating in review.ratings)
    is_awaited = review.independent.pairs < review.required
    is_rater = has_begun or (is_awaited and Permission.RATE in permissions_of(request.user, proposal.scenario))
    return review.comparison.split if is_rater else None


def progress(request: PageRequest, pk: int) -> HttpResponse:
    """Answers the page's polling. Scores bring concerns and floors with them, so the whole page is fetched again."""
    proposal = readable(request.user, Proposal, pk)
    if request.GET.get("runs") == _active_runs(pk):
        return HttpResponse(status=204)
    is_revised = proposal.runs.filter(kind=Run.Kind.REVISE, status=Run.Status.SUCCEEDED).exists()
    if is_revised and (successor := proposal.successors.first()):
        return HttpResponseClientRedirect(successor.get_absolute_url())
    return HttpResponseClientRefresh()


def _active_runs(proposal: int) -> str:
    """Names the runs that are scoring it, measuring its edits or revising it."""
    evidence = Proposal.objects.filter(pk=proposal).values("evidence_run")
    runs = Run.objects.filter(Q(proposal=proposal) | Q(pk__in=evidence), status__in=ACTIVE)
    return "-".join(map(str, runs.exclude(purpose=Purpose.TRIAL).values_list("pk", flat=True)))


@require_POST
def approve(request: PageRequest, pk: int) -> HttpResponse:
    proposal = approve_proposal(
        actor=request.user,
        proposal=readable(request.user, Proposal, pk),
        deployment=deployment_seen(request),
        reason=request.POST.get("reason", ""),
        override=request.POST.get("override", ""),
        blockers_shown=request.POST.getlist("blocker"),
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
    if test_exposures_of(proposal.scenario, [request.user.username]):
        messages.info(request, "You have seen test problems, so searches are not shown your reason.")
    texts = proposal.variant.components
    if any(not is_live and lock.text in texts.get(lock.component, "") for lock, is_live in locks_of(proposal.scenario)):
        messages.warning(request, "It has a locked passage that is not live, so later searches will not keep that.")
    return redirect(proposal)


@require_POST
def settle(request: PageRequest, pk: int) -> HttpResponse:
    proposal = readable(request.user, Proposal, pk)
    given = (request.POST.get(f"keep-{place}") for place in range(len(proposal.clashes)))
    keep = [Side(side) for side in given if side in list(Side)]
    settled = settle_clashes(actor=request.user, proposal=proposal, keep=keep)
    messages.success(request, "The clashes are settled.")
    return redirect(settled)


@require_POST
def revise(request: PageRequest, pk: int) -> HttpResponse:
    proposal, given = readable(request.user, Proposal, pk), request.POST
    request_changes(
        actor=request.user, proposal=proposal, reason=given.get("reason", ""), component=given.get("component", "")
    )
    return redirect(proposal)


@require_POST
def score(request: PageRequest, pk: int) -> HttpResponse:
    proposal = readable(request.user, Proposal, pk)
    score_proposal(actor=request.user, proposal=proposal)
    return redirect(proposal)


class RepeatForm(forms.Form):
    reason = forms.CharField(required=False)
    mute_minutes = forms.IntegerField(required=False)


@require_POST
def again(request: PageRequest, pk: int) -> HttpResponse:
    proposal, given = readable(request.user, Proposal, pk), valid(RepeatForm(request.POST))
    minutes = given["mute_minutes"] or 0
    return redirect(propose_again(actor=request.user, proposal=proposal, reason=given["reason"], mute_minutes=minutes))
