"""Where a proposal's review stands."""

from evolution.core.errors import Forbidden, Refusal, Stale
from evolution.core.roles import Permission
from evolution.core.rollouts import Terms
from evolution.models import Decision, Proposal, User
from evolution.queries.access import require
from evolution.queries.deployments import current_deployment


def approvers_of(proposal: Proposal) -> list[str]:
    return list(proposal.decisions.filter(verdict=Decision.Verdict.APPROVE).values_list("reviewer", flat=True))


def terms_agreed(proposal: Proposal) -> list[Terms]:
    return [Terms.stored(each.terms) for each in proposal.decisions.filter(verdict=Decision.Verdict.APPROVE)]


def require_open(proposal: Proposal) -> None:
    if proposal.status == Proposal.Status.STALE:
        raise Stale(f"Proposal {proposal.pk} is stale: what is live has changed since it was made.")
    if not proposal.is_open:
        raise Stale(f"Proposal {proposal.pk} has already been {proposal.status}.")


def require_may_approve(user: User, proposal: Proposal) -> None:
    require(user, Permission.DECIDE, proposal.scenario)
    if proposal.author == user.username and not proposal.scenario.settings.review.self_approval:
        raise Forbidden("You wrote this proposal, so someone else must approve it.")
    require_open(proposal)
    if user.username in approvers_of(proposal):
        raise Stale("You have approved this already. It waits for another reviewer.")
    if (current := current_deployment(proposal.scenario)).is_canary:
        raise Stale(
            f"{current.variant} is a canary at {current.traffic:g}%, and a scenario has one at a time. "
            "Widen it to 100% or roll it back first."
        )


def approval_blocker(user: User, proposal: Proposal) -> str:
    try:
        require_may_approve(user, proposal)
    except Refusal as refusal:
        return str(refusal)
    return ""
