"""Proposes a variant that a search found and did not choose."""

from evolution.core.errors import Invalid, Stale
from evolution.core.roles import Permission
from evolution.models import Actor, Proposal, Run
from evolution.queries.people.access import require
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.tradeoffs import variants_of
from evolution.workflows.review.proposals import open_proposal
from evolution.workflows.search.options import require_undeclined
from evolution.workflows.search.runs import queue_evaluation
from evolution.workflows.transactions import locked


def propose_point(*, actor: Actor, run: Run, variant: str) -> Proposal:
    """Proposes one of a search's variants, with the search's margin. It is scored against what is live now."""
    scenario = run.scenario
    require(actor, Permission.PROPOSE, scenario)
    with locked(scenario):
        found = {each.name: each for each in variants_of(run)} if run.kind == Run.Kind.REFLECT else {}
        if (chosen := found.get(variant)) is None:
            raise Invalid(f"{variant!r} is not a variant that the search of {run} tried.")
        if (live := live_variant(scenario)) == chosen:
            raise Invalid(f"{chosen} is live, so there is nothing to propose.")
        if live.name not in found:
            raise Stale(f"{live} went live after {run}, and this would undo it. Start a new search from {chosen}.")
        require_undeclined(chosen)
        proposal = open_proposal(actor, scenario, chosen, note=f"Chosen from the variants of {run}")
        if proposal.evidence_run is None:
            queue_evaluation(actor, proposal, like=run)
        return proposal
