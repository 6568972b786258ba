"""Proposals that a program sends again on every commit, under one key."""

from dataclasses import replace

from evolution.core.audit import AuditAction
from evolution.core.content import Content
from evolution.core.errors import NoChange
from evolution.core.roles import Permission
from evolution.models import Actor, Proposal, Scenario, Variant
from evolution.queries.people.access import require
from evolution.queries.review.authorship import Authorship, written_by
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.audit import record_event
from evolution.workflows.review.proposals import Labels, close_proposal, edited, open_proposal
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import queue_evaluation
from evolution.workflows.transactions import locked


def push_change(*, actor: Actor, scenario: Scenario, changes: Content, note: str, labels: Labels) -> Proposal:
    """Proposes the live variant with `changes` applied, in place of the actor's open proposal with the same key.

    A key never closes what someone else pushed or edited, since that would be a decision.
    """
    require(actor, Permission.PROPOSE, scenario)
    labels = replace(labels, pushed_by=actor.username if labels.key else "")
    with locked(scenario):
        live = live_variant(scenario)
        variant = store_variant(scenario, edited(live, changes), origin=Variant.Origin.HAND, parent=live)
        own = scenario.proposals.filter(status=Proposal.Status.OPEN, key=labels.key, pushed_by=actor.username)
        earlier = list(own.exclude(variant=variant))
        proposal = None if variant == live else _propose(actor, variant, note, labels, next(iter(earlier), None))
        reason = f"Proposal {proposal.pk} takes its place." if proposal else "A later push took the change back."
        for each in earlier:
            close_proposal(actor, each, Proposal.Status.SUPERSEDED, reason=reason, details=labels.audited)
    # Outside the transaction, so that a change which was taken back stays closed.
    if proposal is None:
        closed = "".join(f" Proposal {each.pk} is now superseded." for each in earlier)
        raise NoChange(f"This is the same as the live variant, so there is nothing to propose.{closed}")
    return proposal


def _propose(actor: Actor, variant: Variant, note: str, labels: Labels, earlier: Proposal | None) -> Proposal:
    scenario = variant.scenario
    if proposal := scenario.proposals.filter(variant=variant, status=Proposal.Status.OPEN).first():
        _relabel(actor, proposal, labels)
    else:
        authorship = written_by(variant, actor.username) | Authorship(
            unsealed_by=earlier.unsealed_by if earlier else {}
        )
        proposal = open_proposal(
            actor, scenario, variant, note=note, follows=earlier, authorship=authorship, clashes=[], labels=labels
        )
    if proposal.evidence_run is None:
        queue_evaluation(actor, proposal)
    return proposal


def _relabel(actor: Actor, proposal: Proposal, labels: Labels) -> None:
    """Updates the actor's own proposal of the very same content, which keeps its scores and approvals."""
    if actor.username != (proposal.pushed_by or proposal.author) or proposal.key not in ("", labels.key):
        return
    before = Labels.of(proposal)
    if (after := labels.over(before)) != before:
        Proposal.objects.filter(pk=proposal.pk).update(**vars(after))
        proposal.refresh_from_db(fields=list(vars(after)))
        record_event(actor, AuditAction.PROPOSAL_PUSHED_AGAIN, proposal, before=before.audited, after=after.audited)
