"""What an agent is given."""

from evolution.core.rollouts import is_in_canary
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
