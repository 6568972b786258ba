"""The approval status of a proposal."""

from django.db.models import Exists, OuterRef, Q

from evolution.core.errors import Forbidden, Refusal, Stale
from evolution.core.guard.rollouts import Terms
from evolution.core.roles import Permission, roles_with
from evolution.models import Decision, Membership, Proposal, Run, User
from evolution.models.runs import UNFINISHED
from evolution.queries.people.access import require, require_unarchived
from evolution.queries.rollouts.deployments import current_deployment


def void_approvals(proposal: Proposal) -> list[str]:
    """Names those whose approval does not count: they may not give it, or at some time since could not have.

    Closing freezes the list.
    """
    if not proposal.is_open:
        return list(proposal.void_approvals)
    entitled = Membership.objects.filter(
        Q(scenario__in=proposal.scenario.granting_roles) | Q(scenario=None),
        role__in=roles_with(Permission.DECIDE),
        user__username=OuterRef("reviewer"),
        user__is_active=True,
        user__is_agent=False,
        since__lte=OuterRef("created_at"),
    )
    if not proposal.scenario.settings.review.self_approval:
        entitled = entitled.exclude(user__username__in=proposal.authors)
    stands = dict(proposal.decisions.filter(verdict=Decision.Kind.APPROVE).values_list("reviewer", Exists(entitled)))
    return [reviewer for reviewer in stands if not stands[reviewer]]


def approvers_of(proposal: Proposal) -> list[str]:
    return [approval.reviewer for approval in counted_approvals(proposal)]


def terms_agreed(proposal: Proposal) -> list[Terms]:
    return [Terms.stored(approval.terms) for approval in counted_approvals(proposal)]


def counted_approvals(proposal: Proposal) -> list[Decision]:
    """Gives each reviewer's last approval, if it counts. They give another if their first stopped counting."""
    given = {each.reviewer: each for each in proposal.decisions.all() if each.verdict == Decision.Kind.APPROVE}
    void = void_approvals(proposal) if given else []
    return [approval for reviewer, approval in given.items() if reviewer not in void]


def revision_under_way(proposal: Proposal) -> Run | None:
    return proposal.runs.filter(kind=Run.Kind.REVISE, status__in=UNFINISHED).first()


def revisable_components(proposal: Proposal) -> list[str]:
    """Lists the components that the reflection model may be asked to revise, changed ones first."""
    settings, texts = proposal.scenario.settings, proposal.variant.components
    names = [name for name in settings.editable(settings.rewritable(texts)) if settings.evolution.models]
    return sorted(names, key=lambda name: texts[name] == proposal.replaces.components.get(name))


def require_open(proposal: Proposal) -> None:
    if proposal.status == Proposal.Status.STALE:
        raise Stale(f"Proposal {proposal.pk} is stale: what is live has changed since it was made.")
    if not proposal.is_open:
        raise Stale(f"Proposal {proposal.pk} has already been {proposal.status}.")


def require_may_approve(user: User, proposal: Proposal) -> None:
    require(user, Permission.DECIDE, proposal.scenario)
    require_unarchived(proposal.scenario)
    review = proposal.scenario.settings.review
    if user.is_agent:
        raise Forbidden("This account belongs to an agent token. Only a person may approve.")
    if user.username in proposal.authors and not review.self_approval:
        raise Forbidden(
            "You wrote, proposed or ran this change, so someone else must approve it. "
            "If you work alone, let authors approve in the scenario's review policy."
        )
    require_open(proposal)
    if user.username in (approvers := approvers_of(proposal)) and len(approvers) < review.approvals:
        raise Stale("You have approved this already. It waits for another reviewer.")
    if revision := revision_under_way(proposal):
        raise Stale(f"Changes were requested, and {revision} is making them. Wait for it, or cancel it.")
    if (current := current_deployment(proposal.scenario)).is_canary:
        raise Stale(
            f"{current.variant} is a canary at {current.traffic:g}%, and a scenario has one at a time. "
            "Widen it to 100% or roll it back first."
        )


def approval_obstacle(user: User, proposal: Proposal) -> str:
    try:
        require_may_approve(user, proposal)
    except Refusal as refusal:
        return str(refusal)
    return ""
