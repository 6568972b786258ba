"""Members, tokens and invitations. Wherever a scenario may be None, that stands for all of them."""

from django.db.models import QuerySet
from django.utils import timezone

from evolution.core.errors import NotFound, Refusal
from evolution.core.text import digest
from evolution.models import Invitation, Membership, Scenario, Token
from evolution.queries.access import require_admin

SPENT_INVITATION = "This invitation has been used, withdrawn, or is over a week old. Ask for a new one."


def tokens_within(scenario: Scenario | None) -> QuerySet[Token]:
    """Those in force. For one scenario, those of the users who have a role on it and nowhere else."""
    tokens = Token.objects.filter(revoked_at=None).select_related("user").order_by("-id")
    if scenario is None:
        return tokens
    elsewhere = Membership.objects.exclude(scenario=scenario).values("user")
    return tokens.filter(user__memberships__scenario=scenario).exclude(user__in=elsewhere)


def open_invitation(secret: str) -> Invitation:
    """It lapses with its maker's right to make it."""
    found = Invitation.objects.filter(digest=digest(secret), expires_at__gt=timezone.now()).first()
    if found is None:
        raise NotFound(SPENT_INVITATION)
    try:
        require_admin(found.invited_by, found.scenario)
    except Refusal:
        raise NotFound(SPENT_INVITATION) from None
    return found
