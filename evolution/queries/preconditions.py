"""Checks that several decisions share."""

from evolution.core.errors import Invalid, Stale
from evolution.core.text import storable
from evolution.models import Deployment, Scenario
from evolution.queries.deployments import current_deployment


def require_current(scenario: Scenario, seen: int) -> Deployment:
    """A decision names the deployment that was seen, and not the variant, which a rollback can bring back."""
    current = current_deployment(scenario)
    if current.number != seen:
        raise Stale(
            f"You saw deployment {seen}, but {current} is in force and serves {current.variant}. Nothing was changed."
        )
    return current


def require_reason(reason: str) -> str:
    if not reason.strip():
        raise Invalid("Give a reason. It goes into the audit log.")
    return storable(reason).strip()
