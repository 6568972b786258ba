"""Accounts, roles and tokens."""

import secrets

from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import ValidationError
from django.db import transaction
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from evolution.core.errors import Invalid
from evolution.core.roles import Role
from evolution.core.text import digest
from evolution.models import SYSTEM, Membership, Scenario, User
from evolution.workflows.audit import record_event


@transaction.atomic
def add_user(*, name: str, role: Role, scenario: Scenario | None = None, password: str | None = None) -> User:
    """For the operator. A name that exists keeps its account, and gets this role."""
    user = User.objects.filter(username=name).first() or _create_user(name)
    if password:
        user.set_password(password)
        user.save(update_fields=["password"])
    earlier = user.memberships.filter(scenario=scenario).values_list("role", flat=True).first()
    if earlier != role:
        Membership.objects.update_or_create(user=user, scenario=scenario, defaults={"role": role})
        record_event(SYSTEM, "role.granted", user, scenario=scenario, before={"role": earlier}, after={"role": role})
    return user


@transaction.atomic
def issue_token(*, user: User, name: str) -> str:
    """Returns the token, which cannot be read again."""
    secret = f"gepa_{secrets.token_urlsafe(32)}"
    user.tokens.create(name=name, digest=digest(secret))
    record_event(SYSTEM, "token.issued", user, after={"name": name})
    return secret


def password_link(user: User) -> str:
    """A path that works until the password is set, and for three days at most."""
    account = urlsafe_base64_encode(str(user.pk).encode())
    return reverse("set_password", args=[account, default_token_generator.make_token(user)])


def _create_user(name: str) -> User:
    user = User(username=name)
    user.set_unusable_password()
    if name.casefold() == SYSTEM.username:
        raise Invalid(f"{name!r} is the name under which the product itself acts. Choose another.")
    try:
        user.full_clean()
    except ValidationError as error:
        raise Invalid(f"{name!r} cannot be a user name. {error.messages[0]}") from None
    user.save()
    record_event(SYSTEM, "user.added", user)
    return user
