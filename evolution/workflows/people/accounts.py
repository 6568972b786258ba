"""Accounts and roles. A scenario of None means all scenarios."""

import re
from collections.abc import Sequence
from itertools import chain, count

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.errors import Forbidden, Invalid, Stale
from evolution.core.roles import Permission, Role, roles_with
from evolution.core.seen import Seen, require_unchanged
from evolution.core.text import digest
from evolution.models import SYSTEM, Actor, Membership, Scenario, Token, User
from evolution.queries.people.access import holds_everywhere, pending_invitations, require_admin
from evolution.queries.people.members import find_user
from evolution.workflows.audit import record_event, require_reason


@transaction.atomic
def add_user(*, name: str, role: Role, scenario: Scenario | None = None, password: str | None = None) -> User:
    """Gives a user a role, for the operator. Creates the account unless the name exists."""
    user = User.objects.filter(username=name).first() or create_user(SYSTEM, name)
    _reactivate(SYSTEM, user)
    if password:
        user.set_password(password)
        user.save(update_fields=["password"])
    grant_role(SYSTEM, user, role, scenario)
    return user


@transaction.atomic
def add_member(*, actor: Actor, scenario: Scenario, name: str, role: Role) -> None:
    """Gives a role to a user who has none there. It never replaces one."""
    require_admin(actor, scenario)
    user = user_named(name)
    if held := user.memberships.filter(scenario=scenario).first():
        raise Stale(f"{user} already has the role {held.role} here. To change it, use the list of members.")
    grant_role(actor, user, role, scenario)


@transaction.atomic
def set_role(
    *, actor: Actor, scenario: Scenario | None, name: str, role: Role | None, seen: Seen | None = None
) -> None:
    """Sets a user's role, or removes it if there is no `role`."""
    require_admin(actor, scenario)
    user = user_named(name)
    if role != Role.ADMIN:
        _require_another_admin(user, scenario)
    held = list(user.memberships.select_for_update().filter(scenario=scenario))
    # A form is about the one role that it showed.
    held = [each for each in held if seen and each.role == seen.get("role")] or held
    require_unchanged(seen, {"role": held[0].role if held else None})
    if role:
        grant_role(actor, user, role, scenario, replacing=held)
    else:
        for membership in held:
            _revoke_role(actor, membership)


@transaction.atomic
def remove_user(*, actor: Actor, name: str, reason: str) -> None:
    """Deactivates a user, ending their logins, roles and tokens. Their history stays, under their name."""
    require_admin(actor, None)
    user, reason = user_named(name), require_reason(reason)
    _require_another_admin(user, None)
    # Tokens first, while the roles still say whose logs they belong in.
    tokens = sum(end_token(actor, token) for token in user.tokens.filter(revoked_at=None))
    for membership in user.memberships.all():
        _revoke_role(actor, membership)
    user.is_active = False
    user.set_unusable_password()
    user.save()
    record_event(actor, AuditAction.USER_REMOVED, user, reason=reason, before={"tokens": tokens}, after={"tokens": 0})


@transaction.atomic
def restore_user(*, actor: Actor, name: str, reason: str) -> User:
    """Makes a removed account active again. Its roles, tokens, password, approvals and links stay ended."""
    require_admin(actor, None)
    reason = require_reason(reason)
    user = find_user(name)
    if user is None or not _reactivate(actor, user, reason=reason):
        raise Stale(f"There is no removed user {name!r}. They may have been restored already.")
    return user


@transaction.atomic
def user_from_sso(*, issuer: str, subject: str, name: str, role: Role | None) -> User:
    """Finds or creates the user for a single sign-on identity.

    It matches on issuer and subject, never on name, since a provider's users may choose any name.
    """
    key = digest([issuer, subject])
    if user := User.objects.filter(sso_subject=key).first():
        if not user.is_active:
            raise Forbidden("This account has been removed.")
        return user
    stem = re.sub(r"[^\w.@+-]+", "-", User.normalize_username(name))[:100] or "user"
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    user = create_user(SYSTEM, next(filter(_is_free, names)), sso_subject=key)
    if role:
        grant_role(SYSTEM, user, role, None)
    return user


def create_user(actor: Actor, name: str, *, sso_subject: str = "", is_agent: bool = False) -> User:
    user = User(username=name, sso_subject=sso_subject, is_agent=is_agent)
    user.set_unusable_password()
    if name.casefold() == SYSTEM.username:
        raise Invalid(f"{name!r} is the name under which the product itself acts. Choose another.")
    try:
        user.clean_fields()
    except ValidationError as error:
        raise Invalid(f"{name!r} cannot be a user name. {error.messages[0]}") from None
    user.clean()
    if not _is_free(user.username):
        raise Invalid(f"The name {name!r} is taken.")
    user.save()
    record_event(actor, AuditAction.USER_ADDED, user)
    return user


def grant_role(
    actor: Actor,
    user: User,
    role: Role,
    scenario: Scenario | None,
    *,
    replacing: Sequence[Membership] | None = None,
    reason: str = "",
) -> None:
    """Gives a role in place of the user's others there, or of only those in `replacing`."""
    held = user.memberships.filter(scenario=scenario)
    replaced = [each for each in (held if replacing is None else replacing) if each.role != role]
    if not held.filter(role=role).exists():
        if role == Role.ADMIN:
            _end_lapsed_links(actor, user)
        membership = replaced.pop() if replaced else Membership(user=user, scenario=scenario)
        before, after = {"role": membership.role or None}, {"role": role}
        if membership.role not in roles_with(Permission.DECIDE):
            membership.since = timezone.now()
        membership.role = role
        membership.save()
        record_event(
            actor, AuditAction.ROLE_GRANTED, user, scenario=scenario, reason=reason, before=before, after=after
        )
    for each in replaced:
        _revoke_role(actor, each)


def _end_lapsed_links(actor: Actor, maker: User) -> None:
    """Ends the invitations and password links that stopped working with an admin's role, before that comes back."""
    for invitation in pending_invitations().filter(Q(works=False), invited_by=maker):
        record_event(actor, AuditAction.INVITATION_WITHDRAWN, invitation, before={"role": invitation.role})
        invitation.delete()
    if not holds_everywhere(maker, Permission.MANAGE):
        User.objects.filter(password_link_by=maker).update(password_link_by=None, password_link_key="")


def end_token(actor: Actor, token: Token, *, scenario: Scenario | None = None) -> bool:
    """Revokes a token, and returns whether it was still in force. `scenario` is where that was asked for."""
    if not Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        return False
    before = {"token": token.pk, "name": token.name}
    after = before | {"revoked": True}
    for each in logs_for_tokens(token.user, scenario):
        record_event(actor, AuditAction.TOKEN_REVOKED, token.user, scenario=each, before=before, after=after)
    return True


def logs_for_tokens(user: User, also: Scenario | None = None) -> list[Scenario | None]:
    """Returns the scenarios whose audit logs record a user's tokens: those that record their roles."""
    scenarios = [each.scenario for each in user.memberships.select_related("scenario").order_by("id")]
    if also and also not in scenarios:
        scenarios.append(also)
    return scenarios or [None]


def user_named(name: str) -> User:
    if (user := find_user(name)) is None:
        raise Invalid(f"There is no user {name!r}. Check the name, or invite them.")
    if not user.is_active:
        raise Invalid(f"{user} was removed. An admin of every scenario can restore them on the People page.")
    return user


def _reactivate(actor: Actor, user: User, *, reason: str = "") -> bool:
    """Returns whether the user had been removed."""
    user.is_active = True
    if was_removed := bool(User.objects.filter(pk=user.pk, is_active=False).update(is_active=True)):
        record_event(actor, AuditAction.USER_RESTORED, user, reason=reason)
    return was_removed


def _revoke_role(actor: Actor, membership: Membership) -> None:
    before, after = {"role": membership.role}, {"role": None}
    record_event(
        actor, AuditAction.ROLE_REVOKED, membership.user, scenario=membership.scenario, before=before, after=after
    )
    membership.delete()


def _require_another_admin(user: User, scenario: Scenario | None) -> None:
    """Refuses to take away the last admin who is a person. Nobody can sign in to an agent's account."""
    # Locked, so that two admins cannot each remove the other.
    admins = Membership.objects.select_for_update().filter(Q(scenario=scenario) | Q(scenario=None), role=Role.ADMIN)
    people = admins.filter(user__in=User.objects.filter(is_active=True, is_agent=False))
    if list(people.order_by("id").values_list("user", "scenario")) == [(user.pk, scenario.pk if scenario else None)]:
        raise Stale(f"{user} is the only admin. Make someone else one first.")


def _is_free(name: str) -> bool:
    return name.casefold() != SYSTEM.username and find_user(name) is None
