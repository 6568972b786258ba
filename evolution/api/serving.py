"""The fetch route's fast path: one query for the token and deployment, and cached response bodies."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from django.db import DatabaseError, InterfaceError, connection

from evolution.core.roles import GRANTS, Permission
from evolution.core.text import digest, storable
from evolution.models import Deployment, Variant
from evolution.schemas.variants import served


@dataclass
class CachedDeployment:
    """A deployment's answers. They follow from the cache's key, so each is written once."""

    deployment: Deployment
    bodies: dict[tuple[int, bool, bool], bytes] = field(default_factory=dict)

    def body(self, variant: Variant, *, with_canary: bool, asked_for: bool) -> bytes:
        key = (variant.pk, with_canary, asked_for)
        # The request of a variant that is only being tried follows the scenario's file.
        if key not in self.bodies or not self.deployment.serves(variant):
            document = served(self.deployment, variant, with_canary=with_canary, asked_for=asked_for)
            self.bodies[key] = document.model_dump_json().encode()
        return self.bodies[key]


# Agents ask on every request, and the ORM would take ten times as long to write this as the database to answer it.
# It repeats the rules of queries/people/access.py, and tests/api/test_serving.py holds the two equal.
FETCH = """
    SELECT token.digest, member.role, deployment.id, deployment.created_at, scenario.adaptations
    FROM evolution_token token
    JOIN evolution_user person ON person.id = token.user_id AND person.is_active
    JOIN evolution_scenario scenario ON scenario.name = %s
    JOIN evolution_membership member
        ON member.user_id = person.id AND (member.scenario_id IS NULL OR member.scenario_id = scenario.id)
    JOIN evolution_deployment deployment ON deployment.scenario_id = scenario.id
        AND deployment.number = (SELECT MAX(number) FROM evolution_deployment WHERE scenario_id = scenario.id)
    WHERE token.digest IN ({digests}) AND token.revoked_at IS NULL
"""


def deployment_for_token(token: str, scenario: str) -> CachedDeployment | None:
    """None unless the token may fetch. Token, role and deployment are read afresh, so a change holds at once."""
    return next((_cached_deployment(*key) for _, key in _grants(scenario, [digest(token)])), None)


def tokens_that_may_fetch(scenario: str, tokens: list[str]) -> set[str]:
    """Checks many tokens in one query. If the database fails none passes, so that each one's own request says why."""
    by_digest = {digest(token): token for token in tokens}
    try:
        return {by_digest[found] for found, _ in _grants(scenario, list(by_digest))}
    except (DatabaseError, InterfaceError):
        return set()


def _grants(scenario: str, digests: list[str]) -> list[tuple[str, list[Any]]]:
    with connection.cursor() as cursor:
        cursor.execute(FETCH.format(digests=", ".join(["%s"] * len(digests))), [storable(scenario), *digests])
        return [(found, key) for found, role, *key in cursor.fetchall() if Permission.FETCH in GRANTS[role]]


@lru_cache(maxsize=256)
def _cached_deployment(deployment: int, _created_at: object, _adaptations: str) -> CachedDeployment:
    """The time is part of the key, because a restored database uses ids again. Adaptations change the answers."""
    return CachedDeployment(
        Deployment.objects.select_related("scenario", "variant", "control", "rollout").get(pk=deployment)
    )
