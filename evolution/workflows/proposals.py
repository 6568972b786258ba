"""Opening and closing proposals."""

from django.utils import timezone

from evolution.core.content import Content
from evolution.core.errors import Invalid, suggestion
from evolution.core.notices import Occasion
from evolution.core.roles import Permission
from evolution.core.text import storable, storable_json
from evolution.models import SYSTEM, Actor, Proposal, Run, Scenario, Variant
from evolution.models.runs import UNFINISHED
from evolution.queries.access import require
from evolution.queries.deployments import current_deployment, live_variant
from evolution.queries.preconditions import require_current
from evolution.workflows.audit import record_event
from evolution.workflows.locking import locked
from evolution.workflows.notices import notify
from evolution.workflows.runs import end_run, queue_evaluation
from evolution.workflows.variants import store_variant


def propose_change(
    *, actor: Actor, scenario: Scenario, changes: Content, note: str, deployment: int | None = None
) -> Proposal:
    """Lays `changes` over the live variant. With `deployment`, only if that is still the one in force."""
    require(actor, Permission.PROPOSE, scenario)
    with locked(scenario):
        current = current_deployment(scenario) if deployment is None else require_current(scenario, deployment)
        _check_changes(scenario, current.stable, changes)
        content = current.stable.content.updated(
            Content(storable_json(changes.components), storable_json(changes.parameters))
        )
        if content.digest == current.stable.digest:
            raise Invalid("This is the same as the live variant, so there is nothing to propose.")
        return propose_content(actor, scenario, content, origin=Variant.Origin.HAND, note=note)


def propose_content(
    actor: Actor, scenario: Scenario, content: Content, *, origin: Variant.Origin, note: str
) -> Proposal:
    """Opens a proposal, and has it evaluated if the scenario can. Needs the scenario's lock."""
    variant = store_variant(scenario, content, origin=origin, parent=live_variant(scenario))
    proposal = open_proposal(actor, scenario, variant, note=note)
    if proposal.evidence_run is None:
        queue_evaluation(actor, proposal)
    return proposal


def open_proposal(actor: Actor, scenario: Scenario, variant: Variant, *, note: str) -> Proposal:
    """A variant that is proposed already keeps its proposal. Needs the scenario's lock."""
    proposal, created = scenario.proposals.get_or_create(
        variant=variant,
        status=Proposal.Status.OPEN,
        defaults={"replaces": live_variant(scenario), "author": actor.username, "note": storable(note).strip()},
    )
    if created:
        after = {"status": proposal.status, "variant": variant.name, "replaces": proposal.replaces.name}
        record_event(actor, "proposal.opened", proposal, reason=proposal.note, after=after)
        title = f"{actor.username} proposes {variant} in place of {proposal.replaces}"
        notify(scenario, Occasion.PROPOSAL, title=title, text=proposal.note, link=proposal.get_absolute_url())
    return proposal


def close_proposal(actor: Actor, proposal: Proposal, status: str, *, reason: str) -> None:
    """Also stops paying for evidence that can no longer inform a decision. Needs the scenario's lock."""
    proposal.status, proposal.closed_at = status, timezone.now()
    proposal.save(update_fields=["status", "closed_at", "projection"])
    after = {"status": status, "variant": proposal.variant.name, "projection": proposal.projection}
    record_event(actor, f"proposal.{status}", proposal, reason=reason, before={"status": "open"}, after=after)
    for run in proposal.runs.filter(kind=Run.Kind.EVALUATE, status__in=UNFINISHED):
        end_run(SYSTEM, run, Run.Status.CANCELLED, cause=f"Its proposal is {status}.")


def _check_changes(scenario: Scenario, live: Variant, changes: Content) -> None:
    for name in changes.components:
        if name not in live.components:
            raise Invalid(f"There is no component {name!r}. {suggestion(name, live.components)}")
    declared = scenario.settings.parameters
    for name, value in changes.parameters.items():
        if name not in declared:
            raise Invalid(f"There is no parameter {name!r}. {suggestion(name, declared)}")
        if complaint := declared[name].complaint(value):
            raise Invalid(f"The parameter {name} {complaint}.")
