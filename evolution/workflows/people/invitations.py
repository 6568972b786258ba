"""Links that give a role to the first person who uses them."""

import secrets
from datetime import timedelta

from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.errors import NotFound, Stale
from evolution.core.roles import GRANTS, Role
from evolution.core.text import digest
from evolution.models import Invitation, Scenario, User
from evolution.queries.people.access import SPENT_INVITATION, open_invitation, require_admin
from evolution.workflows.audit import record_event
from evolution.workflows.people.accounts import create_user, grant_role

LIFETIME = timedelta(days=7)


@transaction.atomic
def invite(*, actor: User, scenario: Scenario | None, invitee: str, role: Role) -> str:
    """Creates an invitation and returns its link's path, which cannot be read again."""
    require_admin(actor, scenario)
    secret = secrets.token_urlsafe(32)
    invitation = Invitation.objects.create(
        scenario=scenario,
        role=role,
        invitee=invitee,
        invited_by=actor,
        digest=digest(secret),
        expires_at=timezone.now() + LIFETIME,
    )
    record_event(actor, AuditAction.INVITATION_MADE, invitation, after={"role": role})
    return reverse("invitation", args=[secret])


@transaction.atomic
def withdraw_invitation(*, actor: User, scenario: Scenario | None, invitation: int) -> None:
    require_admin(actor, scenario)
    # Locked, so that it is either withdrawn or accepted.
    found = Invitation.objects.select_for_update().filter(scenario=scenario, pk=invitation).first()
    if found is None:
        raise Stale("This invitation was already withdrawn.")
    if found.accepted_by:
        raise Stale(
            f"{found.accepted_by} has already accepted this invitation, so it cannot be withdrawn. "
            "To take their role away, use the list of members."
        )
    record_event(actor, AuditAction.INVITATION_WITHDRAWN, found, before={"role": found.role})
    found.delete()


@transaction.atomic
def accept_invitation(*, secret: str, user: User) -> Invitation:
    """Gives the user the invitation's role. It replaces only roles that allow nothing more."""
    invitation = _use_up(secret, user)
    role, scenario = Role(invitation.role), invitation.scenario
    held = {each: GRANTS[Role(each.role)] for each in user.memberships.filter(scenario=scenario)}
    if not any(GRANTS[role] <= grants for grants in held.values()):
        lesser, reason = [each for each in held if held[each] < GRANTS[role]], f"They accepted {invitation}."
        grant_role(invitation.invited_by, user, role, scenario, replacing=lesser, reason=reason)
    return invitation


@transaction.atomic
def sign_up(*, secret: str, name: str, password: str) -> User:
    # Locked before the audit log is, as a withdrawal does, or the two could deadlock.
    invitation = open_invitation(secret)
    Invitation.objects.select_for_update().filter(pk=invitation.pk).first()
    user = create_user(invitation.invited_by, name)
    user.set_password(password)
    user.save(update_fields=["password"])
    accept_invitation(secret=secret, user=user)
    return user


def _use_up(secret: str, user: User) -> Invitation:
    invitation = open_invitation(secret)
    # Of two people who accept at once, one updates the row.
    if not Invitation.objects.filter(pk=invitation.pk, accepted_by=None).update(accepted_by=user):
        raise NotFound(SPENT_INVITATION)
    return invitation
