"""Giving a closed proposal's change another review."""

from evolution.core.errors import Invalid, Stale
from evolution.core.rebasing import rebase
from evolution.core.roles import Permission
from evolution.models import Actor, Proposal, Variant
from evolution.queries.access import require
from evolution.queries.deployments import current_deployment
from evolution.queries.preconditions import require_reason
from evolution.workflows.audit import record_event
from evolution.workflows.locking import locked
from evolution.workflows.mutes import mute_guard
from evolution.workflows.proposals import open_proposal
from evolution.workflows.runs import queue_evaluation
from evolution.workflows.variants import store_variant


def propose_again(*, actor: Actor, proposal: Proposal, reason: str = "", mute_minutes: int = 0) -> Proposal:
    """Lays what it changed over whatever is live now. No earlier approval carries over."""
    scenario = proposal.scenario
    require(actor, Permission.PROPOSE, scenario)
    with locked(scenario, proposal):
        if proposal.is_open:
            raise Stale(f"Proposal {proposal.pk} is still open.")
        # Overruling a rejection or a rollback takes a reason. Having been overtaken is reason enough.
        was_overtaken = proposal.status == Proposal.Status.STALE and not reason.strip()
        reason = proposal.note if was_overtaken else require_reason(reason)
        current = current_deployment(scenario)
        live = current.stable
        content, clashes = rebase(proposal.variant.content, made_to=proposal.replaces.content, onto=live.content)
        if content.digest in (current.stable.digest, current.variant.digest):
            raise Invalid("This change is being served already.")
        note = f"Proposal {proposal.pk} again. {reason}".strip()
        if clashes:
            note += f"\nIn {', '.join(clashes)}, {live} changed some of the same words. This change's words were kept."
        variant = store_variant(scenario, content, origin=Variant.Origin.REBASE, parent=live)
        # Whoever lays a stale change over did not write it, and whoever did must still not approve it.
        author = proposal.author if proposal.status == Proposal.Status.STALE else actor.username
        again = open_proposal(actor, scenario, variant, note=note, author=author, follows=proposal)
        if live == proposal.replaces and proposal.projection:
            again.evidence_run, again.projection = proposal.evidence_run, proposal.projection
            again.save(update_fields=["evidence_run", "projection"])
        elif again.evidence_run is None:
            queue_evaluation(actor, again)
        record_event(actor, "proposal.proposed_again", proposal, reason=reason, after={"proposal": again.pk})
        if mute_minutes:
            mute_guard(actor=actor, scenario=scenario, minutes=mute_minutes, reason=reason)
    return again
