from dataclasses import dataclass

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.db.models import Q
from django.utils import timezone

from evolution.core.roles import Role
from evolution.models.fields import NAME_LENGTH, one_of


@dataclass(frozen=True)
class System:
    """The actor for the product's own actions, and for an operator at the server's shell."""

    username: str = "system"


SYSTEM = System()


class User(AbstractUser):
    """An account. A removed user is kept as inactive, so that nobody else can take a name that appears in history."""

    sso_subject = models.CharField(max_length=64, blank=True, help_text="A digest of their issuer and subject.")
    is_agent = models.BooleanField(default=False, help_text="It was made for an agent token, and is not a person.")
    password_link_key = models.CharField(max_length=32, blank=True, help_text="Each new password link replaces it.")
    password_link_by = models.ForeignKey(
        "self", models.SET_NULL, null=True, blank=True, related_name="+", help_text="The admin who made that link."
    )

    class Meta:
        constraints = [
            models.CheckConstraint(condition=~Q(username__iexact=SYSTEM.username), name="user_is_not_the_system"),
            models.UniqueConstraint(fields=["sso_subject"], condition=~Q(sso_subject=""), name="one_user_per_subject"),
        ]

    @property
    def has_only_sso(self) -> bool:
        return bool(self.sso_subject) and not self.has_usable_password()


Actor = User | System


class Membership(models.Model):
    """A role on one scenario, or on all of them when it names none. Someone may hold several there."""

    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    scenario = models.ForeignKey("Scenario", models.CASCADE, null=True, related_name="memberships")
    role = models.CharField(max_length=20, choices=[(role.value, role.value) for role in Role])
    since = models.DateTimeField(default=timezone.now, help_text="Approvals that they gave before do not count.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user", "scenario", "role"], name="role_once_per_scenario"),
            models.UniqueConstraint(fields=["user", "role"], condition=Q(scenario=None), name="role_once_everywhere"),
            one_of("role", Role, name="membership_role_is_known"),
        ]

    def __str__(self) -> str:
        return f"{self.user} as {self.role}"


class Token(models.Model):
    """An API token. Only its digest is kept."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)
    revoked_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name


class Invitation(models.Model):
    """A role offered to whoever first opens its link. Only the link's digest is stored."""

    scenario = models.ForeignKey("Scenario", models.CASCADE, null=True, related_name="invitations")
    role = models.CharField(max_length=20, choices=[(role.value, role.value) for role in Role])
    invitee = models.CharField(max_length=NAME_LENGTH, help_text="Who it is meant for, as the admin put it.")
    invited_by = models.ForeignKey(User, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()
    accepted_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"the invitation of {self.invitee}"
