from dataclasses import dataclass

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.db.models import Q

from evolution.core.roles import Role
from evolution.models.fields import one_of


@dataclass(frozen=True)
class System:
    """Acts for the product itself, and for an operator at the server's shell."""

    username: str = "system"


SYSTEM = System()


class User(AbstractUser):
    class Meta:
        constraints = [
            models.CheckConstraint(condition=~Q(username__iexact=SYSTEM.username), name="user_is_not_the_system")
        ]


Actor = User | System


class Membership(models.Model):
    """A role on one scenario, or on all of them when it names none."""

    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    scenario = models.ForeignKey("Scenario", models.CASCADE, null=True, related_name="memberships")
    role = models.CharField(max_length=20, choices=[(role.value, role.value) for role in Role])

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user", "scenario"], name="one_role_per_scenario"),
            models.UniqueConstraint(fields=["user"], condition=Q(scenario=None), name="one_role_everywhere"),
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
