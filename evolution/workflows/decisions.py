"""Approving and rejecting. Each locks, compares, decides, deploys and audits in one transaction."""

from evolution.core.roles import Permission
from evolution.core.text import storable
from evolution.models import Decision, Deployment, Proposal, User
from evolution.queries.access import require
from evolution.queries.deployments import current_deployment
from evolution.queries.preconditions import require_current, require_reason
from evolution.queries.reviews import approvers_of, require_may_approve, require_open
from evolution.workflows.audit import record_event
from evolution.workflows.deployments import deploy
from evolution.workflows.locking import locked
from evolution.workflows.proposals import close_proposal


def approve_proposal(*, actor: User, proposal: Proposal, deployment: int, reason: str = "") -> Proposal:
    """The approval that completes the scenario's number promotes the variant."""
    scenario, reason = proposal.scenario, storable(reason).strip()
    with locked(scenario, proposal):
        require_may_approve(actor, proposal)
        seen = require_current(scenario, deployment)
        proposal.decisions.create(
            reviewer=actor.username, verdict=Decision.Verdict.APPROVE, reason=reason, deployment=seen
        )
        if proposal.author == actor.username:
            record_event(actor, "proposal.self_approved", proposal, reason=reason)
        approvers, needed = approvers_of(proposal), scenario.settings.review.approvals
        if len(approvers) < needed:
            after = {"approvers": approvers, "needed": needed}
            record_event(actor, "proposal.approval_added", proposal, reason=reason, after=after)
            return proposal
        close_proposal(actor, proposal, Proposal.Status.APPROVED, reason=reason)
        deploy(
            actor=actor,
            scenario=scenario,
            variant=proposal.variant,
            kind=Deployment.Kind.PROMOTION,
            proposal=proposal,
            reason=reason,
        )
    return proposal


def reject_proposal(*, actor: User, proposal: Proposal, reason: str) -> Proposal:
    require(actor, Permission.DECIDE, proposal.scenario)
    with locked(proposal.scenario, proposal):
        require_open(proposal)
        reason, seen = require_reason(reason), current_deployment(proposal.scenario)
        proposal.decisions.create(
            reviewer=actor.username, verdict=Decision.Verdict.REJECT, reason=reason, deployment=seen
        )
        close_proposal(actor, proposal, Proposal.Status.REJECTED, reason=reason)
    return proposal
