"""Approving and rejecting. Each locks, compares, decides, deploys and audits in one transaction."""

from collections.abc import Collection, Sequence
from dataclasses import asdict

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.guard.rollouts import ALL_TRAFFIC, FloorChanges, Terms, most_cautious, with_changes
from evolution.core.roles import Permission
from evolution.core.text import storable
from evolution.models import Decision, Proposal, User
from evolution.queries.people.access import require
from evolution.queries.review.approvals import approvers_of, require_may_approve, require_open, terms_agreed
from evolution.queries.review.blockers import MUST_PASS, Findings
from evolution.queries.review.projections import stored_form
from evolution.queries.rollouts.deployments import current_deployment, require_current
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.review.proposals import close_proposal
from evolution.workflows.rollouts.deployments import promote
from evolution.workflows.rollouts.environments import release_rejected
from evolution.workflows.transactions import locked


def approve_proposal(
    *,
    actor: User,
    proposal: Proposal,
    deployment: int,
    reason: str = "",
    traffic: float | None = None,
    stages: Sequence[float] = (),
    floors: FloorChanges | None = None,
    margin: float | None = None,
    override: str = "",
    blockers_shown: Collection[str] | None = None,
) -> Proposal:
    """Records an approval. The last one required promotes the variant, on the most cautious terms given.

    `override` is the reason to approve in spite of blockers. A page also gives the kinds of blocker that it showed.
    """
    scenario, reason = proposal.scenario, storable(reason).strip()
    with locked(scenario, proposal):
        require_may_approve(actor, proposal)
        seen = require_current(scenario, deployment)
        findings = Findings(proposal)
        limits = with_changes(findings.floors, floors)
        asked = Terms.asked(traffic=traffic, stages=stages, floors=limits, margin=margin, within=findings.margin)
        if scenario.parent_id and asked.traffic < ALL_TRAFFIC:
            raise Invalid("A rubric cannot be a canary, as scores are compared under one. Approve it for all traffic.")
        terms = asdict(asked)
        override = _answer_for_blockers(actor, findings, storable(override).strip(), shown=blockers_shown)
        passed = {"blockers": [blocker.kind for blocker in findings.blockers]} | findings.blind.audited
        # Someone who has approved may do so again to finish, after the number needed was lowered.
        if actor.username not in approvers_of(proposal):
            given = {"reason": reason, "deployment": seen, "terms": terms, "override": override}
            proposal.decisions.create(reviewer=actor.username, verdict=Decision.Kind.APPROVE, **given)
        if actor.username in proposal.authors:
            record_event(actor, AuditAction.PROPOSAL_SELF_APPROVED, proposal, reason=reason)
        approvers, needed = approvers_of(proposal), scenario.settings.review.approvals
        if len(approvers) < needed:
            after = {"approvers": approvers, "needed": needed, "terms": terms} | passed
            record_event(actor, AuditAction.PROPOSAL_APPROVAL_ADDED, proposal, reason=reason, after=after)
            return proposal
        proposal.projection |= stored_form(findings.projection)
        close_proposal(actor, proposal, Proposal.Status.APPROVED, reason=reason, details=passed)
        promote(actor, proposal, most_cautious(terms_agreed(proposal), scenario.settings.guard), reason=reason)
    return proposal


def reject_proposal(*, actor: User, proposal: Proposal, reason: str) -> Proposal:
    require(actor, Permission.DECIDE, proposal.scenario)
    with locked(proposal.scenario, proposal):
        require_open(proposal)
        reason, seen = require_reason(reason), current_deployment(proposal.scenario)
        proposal.decisions.create(reviewer=actor.username, verdict=Decision.Kind.REJECT, reason=reason, deployment=seen)
        close_proposal(actor, proposal, Proposal.Status.REJECTED, reason=reason)
        release_rejected(actor, proposal)
    return proposal


def _answer_for_blockers(actor: User, findings: Findings, override: str, *, shown: Collection[str] | None) -> str:
    """Requires an override if there are blockers, and audits it. Returns it, if it overrode anything."""
    proposal, blockers = findings.proposal, findings.blockers
    if blockers and not override:
        texts = " ".join(blocker.text for blocker in blockers)
        raise Stale(f"{texts} To approve it anyway, give a reason to override that.")
    if shown is not None:
        # An override covers only the blockers that the reviewer saw.
        if unseen := [blocker.text for blocker in blockers if blocker.kind not in shown]:
            raise Stale(f"This is new since you loaded the page: {' '.join(unseen)} Look at the proposal again.")
        # A page from before the scores were in has no floors to send.
        if set(shown) - findings.blocker_kinds:
            raise Stale(
                "Its evidence has changed since you loaded the page, and its limits may have. Look at it again."
            )
    if findings.must_pass.shortfall:
        after = asdict(findings.must_pass)
        record_event(actor, AuditAction.PROPOSAL_MUST_PASS_OVERRIDDEN, proposal, reason=override, after=after)
    if others := {blocker.kind: blocker.text for blocker in blockers if blocker.kind != MUST_PASS}:
        record_event(actor, AuditAction.PROPOSAL_BLOCKERS_OVERRIDDEN, proposal, reason=override, after=others)
    return override if blockers else ""
