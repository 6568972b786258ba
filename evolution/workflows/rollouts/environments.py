"""Points an environment at a variant. It takes no approval, and never touches production's deployments."""

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, NotFound, suggestion
from evolution.core.roles import Permission
from evolution.core.structured import check_structured
from evolution.core.text import storable
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import Actor, Pin, Proposal, Scenario, Variant
from evolution.queries.people.access import require, variant_named
from evolution.queries.rollouts.environments import Environment, pinned_variant
from evolution.workflows.audit import record_event
from evolution.workflows.transactions import locked


def deploy_to_environment(
    *, actor: Actor, scenario: Scenario, environment: str, variant: str | None, reason: str = ""
) -> Environment:
    """Has a declared environment serve this variant. With none, it follows production again."""
    require(actor, Permission.DECIDE, scenario)
    if environment == PRODUCTION:
        raise Invalid("Production changes only by an approval or a rollback.")
    with locked(scenario):
        if environment not in (declared := scenario.settings.environments):
            advice = suggestion(environment, declared) if declared else "Add it to `environments` in the Settings."
            raise NotFound(f"{scenario} declares no environment {storable(environment)!r}. {advice}")
        chosen = None if variant is None else variant_named(scenario, variant)
        if chosen:
            check_structured(chosen.components, scenario.settings.kinds_of(chosen.components))
        _point(actor, scenario, environment, chosen, reason=storable(reason).strip())
        return Environment(environment, scenario.pins.filter(environment=environment).first())


def release_undeclared(actor: Actor, scenario: Scenario) -> None:
    """Returns to production's variant each environment that is no longer declared. Needs the scenario's lock."""
    for pin in scenario.pins.exclude(environment__in=scenario.settings.environments):
        _point(actor, scenario, pin.environment, None, reason="The scenario no longer declares it.")


def release_rejected(actor: Actor, proposal: Proposal) -> None:
    """Returns to production's variant each environment that serves a rejected change. Needs the scenario's lock."""
    for pin in proposal.scenario.pins.filter(variant=proposal.variant):
        _point(actor, proposal.scenario, pin.environment, None, reason=f"Proposal {proposal.pk} was rejected.")


def _point(actor: Actor, scenario: Scenario, environment: str, variant: Variant | None, *, reason: str) -> None:
    if (earlier := pinned_variant(scenario.pk, environment)) == variant:
        return
    scenario.pins.filter(environment=environment).delete()
    if variant:
        Pin.objects.create(
            scenario=scenario, environment=environment, variant=variant, actor=actor.username, reason=reason
        )
    before, after = ({"environment": environment, "variant": each and each.name} for each in (earlier, variant))
    record_event(actor, AuditAction.ENVIRONMENT_DEPLOYED, scenario, reason=reason, before=before, after=after)
