"""Variants as JSON, and as an agent is served them."""

from datetime import datetime
from typing import Annotated

from evolution.core.content import ParameterValue
from evolution.core.requests import RequestFormat
from evolution.models import Deployment, Variant
from evolution.schemas.base import Document, From, Name


class VariantDocument(Document):
    id: Annotated[str, From("name")]
    components: dict[str, str]
    parameters: dict[str, ParameterValue]


class ListedVariant(VariantDocument):
    status: str | None
    """Null for one that was never proposed or served."""
    origin: str
    parents: list[Name]
    created_at: datetime


class EnvironmentDocument(Document):
    environment: Annotated[str, From("name")]
    variant: Annotated[str | None, From("pin.variant.name")]
    """Null while it follows production."""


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
        request, salt = _request(deployment, deployment.variant), deployment.rollout.salt
        canary = Canary.of(deployment.variant, promoted=True, request=request, traffic=deployment.traffic, salt=salt)
    promoted = asked_for or variant.origin != Variant.Origin.BASELINE or variant.rollouts.exists()
    request = _request(deployment, variant)
    return ServedVariant.of(variant, promoted=promoted, request=request, deployment=deployment.number, canary=canary)


def _request(deployment: Deployment, variant: Variant) -> RequestFormat:
    if deployment.serves(variant):
        form, adaptations = deployment.request_format(variant), deployment.adaptations
    else:
        # A variant that is only being tried has no frozen format, so it gets the one that searches test it with.
        form, adaptations = RequestFormat.of(variant.scenario.settings, variant.content), variant.scenario.adaptations
    return form.as_tested(variant.content, adaptations)
