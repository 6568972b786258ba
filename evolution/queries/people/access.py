"""Permission checks, and the one way to load an object for a user. A scenario of None means all scenarios."""

from typing import TypeVar

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from evolution.core.errors import Forbidden, NotFound, Stale, suggestion
from evolution.core.roles import GRANTS, SUSPENDED_BY_ARCHIVING, Permission, Role, roles_with
from evolution.core.text import digest, storable
from evolution.models import (
    Actor,
    Check,
    FailureMode,
    Invitation,
    Membership,
    Problem,
    Proposal,
    Rating,
    Rollout,
    Run,
    Scenario,
    Session,
    Step,
    System,
    User,
    Variant,
)

Owned = TypeVar("Owned", Proposal, Run, Rollout, Session, Problem, Rating, Check, FailureMode)

# The same message whether it is missing or hidden.
NOT_FOUND = "There is no such thing here, or you have no role on its scenario."

SPENT_INVITATION = "This invitation has been used, withdrawn, or is over a week old. Ask for a new one."


def permissions_of(actor: Actor, scenario: Scenario) -> set[Permission]:
    granted = granted_to(actor, scenario)
    return granted - SUSPENDED_BY_ARCHIVING if scenario.archived_at else granted


def granted_to(actor: Actor, scenario: Scenario) -> set[Permission]:
    """Returns what the actor's roles allow, including what archiving suspends."""
    if isinstance(actor, System):
        return set(Permission)
    # Every request asks this, and a person has so few roles that a filter costs more to build than it saves.
    held, places = actor.memberships.values_list("scenario", "role"), {None, *scenario.granting_roles}
    return {permission for place, role in held if place in places for permission in GRANTS[Role(role)]}


def require(actor: Actor, permission: Permission, scenario: Scenario) -> None:
    permissions = granted_to(actor, scenario)
    if not permissions:
        raise NotFound(NOT_FOUND)
    if permission not in permissions:
        raise Forbidden(f"Your role may not {permission}. That takes: {' or '.join(roles_with(permission))}.")
    if permission in SUSPENDED_BY_ARCHIVING:
        require_unarchived(scenario)


def require_unarchived(scenario: Scenario) -> None:
    if scenario.archived_at:
        raise Stale(f"{scenario} is archived. An admin can restore it on its Settings page.")


def holds_everywhere(user: User, permission: Permission) -> bool:
    return user.memberships.filter(scenario=None, role__in=roles_with(permission)).exists()


def require_admin(actor: Actor, scenario: Scenario | None) -> None:
    """Requires the admin role on the scenario, or on every scenario if it is None."""
    if scenario:
        require(actor, Permission.MANAGE, scenario)
    elif isinstance(actor, User) and not holds_everywhere(actor, Permission.MANAGE):
        raise Forbidden("That takes an admin of every scenario.")


def require_may_create(user: User) -> None:
    if not holds_everywhere(user, Permission.CURATE):
        raise Forbidden("Creating a scenario takes a reviewer or an admin of every scenario.")


def require_somewhere(user: User, permission: Permission) -> None:
    if not user.memberships.filter(role__in=roles_with(permission)).exists():
        raise Forbidden(f"That takes one of these roles on a scenario: {', '.join(roles_with(permission))}.")


def readable_scenarios(user: User) -> QuerySet[Scenario]:
    if holds_everywhere(user, Permission.READ):
        return Scenario.objects.all()
    held = user.memberships.filter(role__in=roles_with(Permission.READ)).values("scenario")
    return Scenario.objects.filter(Q(pk__in=held) | Q(parent__in=held))


def active_scenarios(user: User) -> QuerySet[Scenario]:
    return readable_scenarios(user).filter(archived_at=None)


def scenario_for(actor: Actor, name: str, permission: Permission = Permission.READ) -> Scenario:
    scenario = Scenario.objects.filter(name=storable(name)).first()
    if scenario is None and isinstance(actor, System):
        known = Scenario.objects.values_list("name", flat=True)
        raise NotFound(f"There is no scenario {name!r}. {suggestion(name, known)}")
    if scenario is None:
        raise NotFound(NOT_FOUND)
    require(actor, permission, scenario)
    return scenario


def readable(actor: Actor, model: type[Owned], pk: int, *related: str) -> Owned:
    found = model.objects.select_related("scenario", *related).filter(pk=pk).first()
    if found is None:
        raise NotFound(NOT_FOUND)
    require(actor, Permission.READ, found.scenario)
    return found


def variant_named(scenario: Scenario, name: str) -> Variant:
    variant = scenario.variants.filter(name=storable(name)).first()
    if variant is None:
        raise NotFound(f"{scenario} has no variant {storable(name)!r}.")
    return variant


def step_numbered(run: Run, number: int) -> Step:
    if (step := run.steps.filter(number=number).first()) is None:
        raise NotFound(f"Run {run.pk} has no step {number}.")
    return step


def user_with_token(token: str) -> User | None:
    return User.objects.filter(is_active=True, tokens__digest=digest(token), tokens__revoked_at=None).first()


def pending_invitations() -> QuerySet[Invitation]:
    """Lists invitations that are neither accepted nor expired. One `works` only while its maker may still invite."""
    there = Q(scenario=OuterRef("scenario")) | Q(scenario=OuterRef("scenario__parent")) | Q(scenario=None)
    admins = Membership.objects.filter(there, user=OuterRef("invited_by"), role__in=roles_with(Permission.MANAGE))
    pending = Invitation.objects.filter(accepted_by=None, expires_at__gt=timezone.now())
    return pending.select_related("invited_by").annotate(works=Exists(admins))


def open_invitation(secret: str) -> Invitation:
    if (found := pending_invitations().filter(Q(works=True), digest=digest(secret)).first()) is None:
        raise NotFound(SPENT_INVITATION)
    return found
