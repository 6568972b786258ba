"""What an agent is given."""

from dataclasses import dataclass, field
from functools import lru_cache

from django.db import connection

from evolution.core.roles import GRANTS, Permission
from evolution.core.rollouts import is_in_canary
from evolution.core.text import digest, storable
from evolution.models import Deployment, Variant
from evolution.queries.documents import VariantDocument, variant_document


class Offered(VariantDocument):
    promoted: bool
    """False for a baseline that nobody approved, which a client does not put before the agent's own values."""


class Canary(Offered):
    traffic: float
    salt: str


class ServedVariant(Offered):
    deployment: int
    canary: Canary | None = None
    """Given when no session is named, so that a client can assign sessions itself."""


def variant_for(deployment: Deployment, session: str | None) -> Variant:
    if deployment.is_canary and deployment.rollout and session:
        taken = is_in_canary(session, salt=deployment.rollout.salt, traffic=deployment.traffic)
        return deployment.variant if taken else deployment.stable
    return deployment.stable


def served(deployment: Deployment, variant: Variant, *, with_canary: bool, asked_for: bool) -> ServedVariant:
    canary = None
    if with_canary and deployment.is_canary and deployment.rollout:
        values = dict(variant_document(deployment.variant))
        canary = Canary(**values, promoted=True, traffic=deployment.traffic, salt=deployment.rollout.salt)
    promoted = asked_for or variant.origin != Variant.Origin.BASELINE or variant.rollouts.exists()
    return ServedVariant(
        **dict(variant_document(variant)), promoted=promoted, deployment=deployment.number, canary=canary
    )


@dataclass
class Offer:
    """A deployment's answers. It never changes, so each is written once."""

    deployment: Deployment
    bodies: dict[tuple[int, bool, bool], bytes] = field(default_factory=dict)

    def body(self, variant: Variant, *, with_canary: bool, asked_for: bool) -> bytes:
        key = (variant.pk, with_canary, asked_for)
        if key not in self.bodies:
            document = served(self.deployment, variant, with_canary=with_canary, asked_for=asked_for)
            self.bodies[key] = document.model_dump_json().encode()
        return self.bodies[key]


# Agents ask on every request, and the ORM would take ten times as long to write this as the database to answer it.
FETCH = """
    SELECT member.role, deployment.id, deployment.created_at
    FROM evolution_token token
    JOIN evolution_user person ON person.id = token.user_id AND person.is_active
    JOIN evolution_scenario scenario ON scenario.name = %s
    JOIN evolution_membership member
        ON member.user_id = person.id AND (member.scenario_id IS NULL OR member.scenario_id = scenario.id)
    JOIN evolution_deployment deployment ON deployment.scenario_id = scenario.id
        AND deployment.number = (SELECT MAX(number) FROM evolution_deployment WHERE scenario_id = scenario.id)
    WHERE token.digest = %s AND token.revoked_at IS NULL
"""


def offer_to(token: str, scenario: str) -> Offer | None:
    """None unless the token may fetch. Token, role and deployment are read afresh, so a change holds at once."""
    with connection.cursor() as cursor:
        cursor.execute(FETCH, [storable(scenario), digest(token)])
        rows = cursor.fetchall()
    return next((_offer(pk, at) for role, pk, at in rows if Permission.FETCH in GRANTS[role]), None)


@lru_cache(maxsize=256)
def _offer(deployment: int, _created_at: object) -> Offer:
    """The time is part of the key, because a restored database uses ids again."""
    return Offer(Deployment.objects.select_related("scenario", "variant", "control", "rollout").get(pk=deployment))
