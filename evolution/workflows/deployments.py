"""Changing what is served."""

from evolution.core.errors import Invalid
from evolution.core.roles import Permission
from evolution.models import SYSTEM, Actor, Deployment, Proposal, Scenario, Variant
from evolution.queries.access import require
from evolution.queries.deployments import rollback_targets
from evolution.queries.preconditions import require_current, require_reason
from evolution.workflows.audit import record_event
from evolution.workflows.locking import locked
from evolution.workflows.proposals import close_proposal

ACTIONS = {
    Deployment.Kind.BASELINE: "deployment.started",
    Deployment.Kind.PROMOTION: "deployment.promoted",
    Deployment.Kind.ROLLBACK: "deployment.rolled_back",
}


def roll_back(*, actor: Actor, scenario: Scenario, deployment: int, reason: str, to: str | None = None) -> Deployment:
    require(actor, Permission.DECIDE, scenario)
    with locked(scenario):
        require_current(scenario, deployment)
        reason = require_reason(reason)
        variant = _rollback_target(scenario, to)
        return deploy(actor=actor, scenario=scenario, variant=variant, kind=Deployment.Kind.ROLLBACK, reason=reason)


def deploy(
    *,
    actor: Actor,
    scenario: Scenario,
    variant: Variant,
    kind: Deployment.Kind,
    proposal: Proposal | None = None,
    reason: str = "",
) -> Deployment:
    """The only way that anything comes to be served. Needs the scenario's lock."""
    previous = scenario.deployments.first()
    deployment = scenario.deployments.create(
        number=previous.number + 1 if previous else 1,
        kind=kind,
        variant=variant,
        proposal=proposal,
        actor=actor.username,
        reason=reason,
    )
    record_event(actor, ACTIONS[kind], deployment, reason=reason, before=_state(previous), after=_state(deployment))
    for overtaken in scenario.proposals.filter(status=Proposal.Status.OPEN):
        close_proposal(SYSTEM, overtaken, Proposal.Status.STALE, reason=f"{variant} went live as {deployment}.")
    return deployment


def _rollback_target(scenario: Scenario, name: str | None) -> Variant:
    targets = rollback_targets(scenario)
    if not targets:
        raise Invalid("There is no earlier variant to return to.")
    for variant in targets:
        if name in (None, variant.name):
            return variant
    names = ", ".join(variant.name for variant in targets)
    raise Invalid(f"A rollback returns to a variant that served before and was not itself rolled back: {names}.")


def _state(deployment: Deployment | None) -> dict[str, object]:
    return {"deployment": deployment.number, "variant": deployment.variant.name} if deployment else {}
