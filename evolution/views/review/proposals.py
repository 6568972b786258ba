from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.problems import Split
from evolution.core.review.rebasing import Side
from evolution.core.roles import Permission
from evolution.models import Proposal, Purpose, Run
from evolution.models.runs import ACTIVE
from evolution.queries.estimates import Estimates
from evolution.queries.failures.fixes import result_of_fix
from evolution.queries.people.access import active_scenarios, permissions_of, readable, scenario_for
from evolution.queries.ratings.draws import scenarios_to_rate
from evolution.queries.ratings.pairs import BlindReview
from evolution.queries.review.approvals import approval_obstacle, approvers_of, revisable_components, void_approvals
from evolution.queries.review.blockers import Findings
from evolution.queries.review.conclusions import conclusion_of
from evolution.queries.review.discussions import locks_of, series_of, test_exposures_of, threads_of
from evolution.queries.review.standing import left_stale, standing_of
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.scenarios.lineage import steps_leading_to
from evolution.views.base import PageRequest, deployment_seen, page_of, scenario_page, valid, wants_fragment
from evolution.views.review.edits import edits_context, edits_once_measured
from evolution.views.review.evidence import changes_context, evidence_context
from evolution.views.review.terms import TermsForm, terms_context
from evolution.workflows.review.decisions import approve_proposal, reject_proposal
from evolution.workflows.review.proposals import SCORING
from evolution.workflows.review.revisions import propose_again, request_changes, settle_clashes
from evolution.workflows.search.measurements import score_proposal

# Blockers are worked out from evidence. A page reads that of this many problems, and later rows fetch their own.
INBOX_ROWS, INBOX_PROBLEMS = 15, 2000


def inbox(request: PageRequest) -> HttpResponse:
    scenarios = active_scenarios(request.user)
    waiting = Proposal.objects.filter(scenario__in=scenarios, status=Proposal.Status.OPEN)
    page = page_of(
        request, waiting.select_related("scenario", "variant", "replaces", "evidence_run__setup"), INBOX_ROWS
    )
    rows, allowance = [], INBOX_PROBLEMS
    for proposal in page:
        standing = standing_of(proposal, request.user)
        is_deferred = standing.evidence_size > allowance
        allowance -= 0 if is_deferred else standing.evidence_size
        rows.append((standing, is_deferred))
    context = {
        "page": page,
        "rows": rows,
        "stale": left_stale(request.user, scenarios),
        "scenarios": scenarios,
        "to_rate": scenarios_to_rate(request.user),
    }
    return render(request, "proposals/inbox.html", context)


def proposal_list(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    page = page_of(request, scenario.proposals.select_related("variant", "replaces"))
    return scenario_page(request, "proposals/list.html", scenario, page=page)


def proposal_detail(request: PageRequest, pk: int) -> HttpResponse:
    proposal = readable(request.user, Proposal, pk)
    findings, scenario = Findings(proposal), proposal.scenario
    if wants_fragment(request, "blockers"):
        return _refresh_once_scored(findings)
    if wants_fragment(request, f"standing-{pk}"):
        standing = standing_of(proposal, request.user)
        return render(request, "proposals/_standing.html", {"proposal": proposal, "standing": standing})
    if wants_fragment(request, "edits"):
        return edits_once_measured(request, proposal)
    evidence, fix = findings.evidence, result_of_fix(proposal, findings.evidence)
    series, decisions = series_of(proposal), list(proposal.decisions.all())
    return scenario_page(
        request,
        "proposals/detail.html",
        scenario,
        deployment=current_deployment(scenario),
        findings=findings,
        conclusion=conclusion_of(findings, fix),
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
        trials=proposal.runs.filter(purpose=Purpose.TRIAL)[:10],
        steps=steps_leading_to(proposal.variant, since=proposal.replaces),
        cycles=proposal.runs.filter(kind=Run.Kind.TUNE)[:1],
        events=scenario.events.filter(subject__in=list(map(str, series))).order_by("number"),
        **changes_context(request, proposal.replaces, proposal.variant, evidence),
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


def _refresh_once_scored(findings: Findings) -> HttpResponse:
    """Answers the page's polling. Scores bring concerns and floors with them, so the whole page is fetched again."""
    if findings.proposal.runs.filter(purpose__in=SCORING, status__in=ACTIVE).exists() or findings.is_being_scored:
        return HttpResponse(status=204)
    return HttpResponseClientRefresh()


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


def revision_progress(request: PageRequest, pk: int) -> HttpResponse:
    """Reports a revision's progress. The page polls this while the revision is being written."""
    proposal = readable(request.user, Proposal, pk)
    if proposal.runs.filter(kind=Run.Kind.REVISE, status__in=ACTIVE).exists():
        return HttpResponse(status=204)
    return HttpResponseClientRedirect((proposal.successors.first() or proposal).get_absolute_url())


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
