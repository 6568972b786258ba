"""Variants as JSON, and as an agent is served them."""

from datetime import datetime

from pydantic import BaseModel

from evolution.core.content import ParameterValue
from evolution.core.requests import RequestFormat
from evolution.models import Deployment, Variant
from evolution.queries.rollouts.environments import Environment


class VariantDocument(BaseModel):
    id: str
    components: dict[str, str]
    parameters: dict[str, ParameterValue]


def variant_document(variant: Variant) -> VariantDocument:
    return VariantDocument(id=variant.name, components=variant.components, parameters=variant.parameters)


class ListedVariant(VariantDocument):
    status: str | None
    """Null for one that was never proposed or served."""
    origin: str
    parents: list[str]
    created_at: datetime


def listed_variant(variant: Variant, status: str | None) -> ListedVariant:
    parents = [parent.name for parent in variant.parents]
    facts = {"status": status, "origin": variant.origin, "parents": parents, "created_at": variant.created_at}
    return ListedVariant(**dict(variant_document(variant)) | facts)


class EnvironmentDocument(BaseModel):
    environment: str
    variant: str | None
    """Null while it follows production."""


def environment_document(environment: Environment) -> EnvironmentDocument:
    pin = environment.pin
    return EnvironmentDocument(environment=environment.name, variant=pin.variant.name if pin else None)


class Offered(VariantDocument):
    promoted: bool
    """False for a baseline that nobody approved, which a client does not put before the agent's own values."""
    request: RequestFormat
    """What a client needs, besides the components and parameters, to make the request that was tested."""


class Canary(Offered):
    traffic: float
    salt: str


class ServedVariant(Offered):
    deployment: int
    canary: Canary | None = None
    """Given when no session is named, so that a client can assign sessions itself."""


def served(deployment: Deployment, variant: Variant, *, with_canary: bool, asked_for: bool) -> ServedVariant:
    canary = None
    if with_canary and deployment.is_canary and deployment.rollout:
        offered = dict(_offered(deployment, deployment.variant, promoted=True))
        canary = Canary(**offered, traffic=deployment.traffic, salt=deployment.rollout.salt)
    promoted = asked_for or variant.origin != Variant.Origin.BASELINE or variant.rollouts.exists()
    offered = dict(_offered(deployment, variant, promoted=promoted))
    return ServedVariant(**offered, deployment=deployment.number, canary=canary)


def _offered(deployment: Deployment, variant: Variant, *, promoted: bool) -> Offered:
    if deployment.serves(variant):
        form, adaptations = deployment.request_format(variant), deployment.adaptations
    else:
        # A variant that is only being tried has no frozen format, so it gets the one that searches test it with.
        form, adaptations = RequestFormat.of(variant.scenario.settings, variant.content), variant.scenario.adaptations
    request = form.as_tested(variant.content, adaptations)
    return Offered(**dict(variant_document(variant)), promoted=promoted, request=request)
