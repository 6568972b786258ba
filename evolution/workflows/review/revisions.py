"""Edits, trims, settles, revises or reopens a proposal. New content is a new proposal, so no approval carries over."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from django.db.models import QuerySet

from evolution.agents.reflection_prompts import write_revision_request
from evolution.core.audit import AuditAction
from evolution.core.content import Content
from evolution.core.errors import Invalid, Stale, suggestion
from evolution.core.review.diffs import altered_passages
from evolution.core.review.rebasing import Side, rebase
from evolution.core.roles import Permission
from evolution.core.text import shorten, storable
from evolution.models import SYSTEM, Actor, Comment, Decision, Proposal, Run, Step, User, Variant
from evolution.queries.people.access import require, require_unarchived
from evolution.queries.review.approvals import require_open, revisable_components, revision_under_way
from evolution.queries.review.authorship import Authorship, carried_over, written_by
from evolution.queries.review.discussions import locked_passages, test_exposures_of, threads_of
from evolution.queries.review.edits import EditReview
from evolution.queries.review.evidence import project
from evolution.queries.rollouts.deployments import current_deployment, live_variant
from evolution.queries.search.plans import plan_evaluation
from evolution.queries.search.reflection import readable_words, rewrite_target
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.engine.strategies.steps import make_child
from evolution.workflows.review.proposals import Labels, close_proposal, edited, open_proposal, queue_must_pass
from evolution.workflows.rollouts.mutes import mute_for_another_try
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import end_run, queue_evaluation, queue_run
from evolution.workflows.transactions import locked


def edit_proposal(*, actor: User, proposal: Proposal, changes: Content, note: str) -> Proposal:
    """Replaces a proposal with an edited one, whose author is the editor."""
    scenario = proposal.scenario
    require(actor, Permission.AMEND, scenario)
    with locked(scenario, proposal):
        require_open(proposal)
        content = edited(proposal.variant, changes)
        if content.digest == proposal.variant.digest:
            raise Invalid("Nothing was changed.")
        child = store_variant(scenario, content, origin=Variant.Origin.HAND, parent=proposal.variant)
        authorship = written_by(scenario, actor.username) | carried_over(proposal, child)
        return _supersede(actor, proposal, child, note=note, authorship=authorship)


def leave_out_edits(*, actor: User, proposal: Proposal, edits: Collection[str], note: str = "") -> Proposal:
    """Replaces a proposal with one that lacks these edits. It writes no words, so the authors stay the same."""
    scenario = proposal.scenario
    require(actor, Permission.AMEND, scenario)
    with locked(scenario, proposal):
        review = EditReview(proposal)
        left_out, count = review.chosen(edits), len(review.listing.edits)
        content = review.listing.without(left_out)
        if proposal.status == Proposal.Status.SUPERSEDED and (
            repeated := proposal.successors.filter(variant__digest=content.digest).first()
        ):
            return repeated
        require_open(proposal)
        if content.digest == proposal.variant.digest:
            raise Invalid("That leaves the proposal as it is. Choose the edits to leave out.")
        lost = altered_passages(proposal.variant.components, content.components, locked_passages(scenario))
        if lost and content.digest != proposal.replaces.digest:
            raise Invalid(f"That would alter a locked passage. Keep it, or unlock it first: “{shorten(lost[0], 200)}”")
        child = store_variant(scenario, content, origin=Variant.Origin.SUBSET, parent=proposal.variant)
        # The log can never be erased, so it names the edits and holds none of their words.
        named = [{"number": each.number, "id": each.id, "in": each.name} for each in left_out]
        after = {"left_out": named, "edits": count, "variant": child.name}
        record_event(actor, AuditAction.PROPOSAL_EDITS_LEFT_OUT, proposal, reason=storable(note).strip(), after=after)
        note = f"{actor.username} left out {len(left_out):,} of the {count:,} edits of {proposal}. {note}".strip()
        # The sender's title may name what was left out, and their next push must not undo the reviewer's choice.
        labels, note = Labels(key=proposal.key), f"{proposal.note}\n{note}"
        return _supersede(
            actor, proposal, child, note=note, authorship=_shaped(proposal, [actor.username]), labels=labels
        )


def settle_clashes(*, actor: User, proposal: Proposal, keep: Sequence[Side]) -> Proposal:
    """Keeps the given side of each clash. If that changes the content, returns a new proposal by the same authors."""
    scenario = proposal.scenario
    require(actor, Permission.AMEND, scenario)
    with locked(scenario, proposal):
        require_open(proposal)
        if not (clashes := proposal.clashes):
            raise Stale(f"Proposal {proposal.pk} has no clash left to settle.")
        content = proposal.merged.settled(keep)
        after = {"kept": [{"in": clash.name, "side": side} for clash, side in zip(clashes, keep, strict=True)]}
        record_event(actor, AuditAction.PROPOSAL_CLASHES_SETTLED, proposal, after=after)
        # A successor takes over whatever clashes are left, and none is.
        proposal.stored_clashes = []
        if content.digest == proposal.variant.digest:
            proposal.save(update_fields=["stored_clashes"])
            return proposal
        child = store_variant(scenario, content, origin=Variant.Origin.REBASE, parent=proposal.variant)
        note = f"{proposal.note}\nIts clashes were settled by {actor.username}."
        return _supersede(actor, proposal, child, note=note, authorship=_shaped(proposal, [actor.username]))


def request_changes(*, actor: User, proposal: Proposal, reason: str, component: str = "") -> Run | None:
    """Has the reflection model revise one component, and then each other one that has open comments.

    With no model or no text, the request is left to people.
    """
    scenario = proposal.scenario
    require(actor, Permission.DECIDE, scenario)
    with locked(scenario, proposal):
        require_unarchived(scenario)
        require_open(proposal)
        if under_way := revision_under_way(proposal):
            raise Stale(f"Changes were requested already, and {under_way} is making them.")
        reason, seen = require_reason(reason), current_deployment(scenario)
        proposal.decisions.create(reviewer=actor.username, verdict=Decision.Kind.REVISE, reason=reason, deployment=seen)
        record_event(actor, AuditAction.PROPOSAL_CHANGES_REQUESTED, proposal, reason=reason)
        if not (revisable := revisable_components(proposal)):
            return None
        if component and component not in revisable:
            raise Invalid(f"A run may not rewrite {component!r}. {suggestion(component, revisable)}")
        run = Run(kind=Run.Kind.REVISE, phase=Run.Phase.SEARCH, best=proposal.variant, proposal=proposal)
        queue_run(actor, run, replace(plan_evaluation(scenario), live=proposal.variant), foreground=False)
        component = component or revisable[0]
        # No step will be about a component that no run may rewrite, so its comments go with the first.
        threads = [each for each in _open_threads(proposal) if each.component not in set(revisable) - {component}]
        _ask_for_revision(run, component, wishes=reason, threads=threads)
        return run


def advance_revision(run: Run) -> None:
    """Takes in a rewritten component. Then asks for the next one that has open comments, or proposes the result."""
    proposal, steps = run.proposal, list(run.steps.all())
    assert proposal is not None
    step = steps[-1]
    make_child(run, step)
    step.outcome = step.outcome or Step.Outcome.KEPT
    if step.outcome == Step.Outcome.KEPT and step.child:
        run.best = step.child
    step.save()
    waiting = set(revisable_components(proposal)) - {each.component for each in steps}
    if threads := [thread for thread in _open_threads(proposal) if thread.component in waiting]:
        component = threads[0].component
        threads = [thread for thread in threads if thread.component == component]
        _ask_for_revision(run, component, wishes="Do what the comments below ask.", threads=threads)
    elif run.best == proposal.variant:
        end_run(SYSTEM, run, Run.Status.FAILED, cause=f"No revision came of it. {_left_unrevised(steps)}")
    elif run.best == live_variant(run.scenario):
        end_run(SYSTEM, run, Run.Status.FAILED, cause="No revision came of it. It came back as the live variant.")
    else:
        run.end = Run.End.REVISED
        end_run(SYSTEM, run, Run.Status.SUCCEEDED)
        _propose_revision(proposal, run.best, steps)


def _ask_for_revision(run: Run, component: str, *, wishes: str, threads: Sequence[Comment]) -> None:
    remarks = []
    for thread in threads:
        words = "\n".join(comment.text for comment in (thread, *thread.replies.all()))
        where = "" if thread.component in ("", component) else f"(in {thread.component}, which you cannot change) "
        remarks.append((thread.passage, where + words))
    readable = readable_words(run.scenario, chain([wishes], *remarks), may_quote_validation=True)
    wishes, remarks = readable[wishes], [(readable[passage], readable[words]) for passage, words in remarks]
    step = run.steps.create(
        number=run.steps.count() + 1,
        stage=Step.Stage.REFLECTION,
        parent=run.best,
        component=component,
        minibatch=[],
        calls_before=0,
        request=write_revision_request(rewrite_target(run, run.best, component), wishes=wishes, remarks=remarks),
    )
    run.calls.create(variant=run.best, step=step)


def _left_unrevised(steps: Sequence[Step]) -> str:
    return " ".join(
        f"{step.component} was not revised: {step.get_outcome_display().lower()}. {step.note}".strip()
        for step in steps
        if step.outcome != Step.Outcome.KEPT
    )


def _propose_revision(proposal: Proposal, revised: Variant, steps: Sequence[Step]) -> Proposal:
    """Proposes the revised variant. Needs the scenario's lock.

    The author stays the same, or anyone could approve their own text by requesting a trivial change.
    """
    request = proposal.decisions.filter(verdict=Decision.Kind.REVISE).latest("id")
    commenters = [comment.author for thread in _open_threads(proposal) for comment in (thread, *thread.replies.all())]
    note = f"Revised at the request of {request.reviewer}: {request.reason}\n{_left_unrevised(steps)}"
    return _supersede(
        SYSTEM, proposal, revised, note=note, authorship=_shaped(proposal, [request.reviewer, *commenters])
    )


def _open_threads(proposal: Proposal) -> QuerySet[Comment]:
    return threads_of(proposal).filter(resolved_by="")


def _shaped(proposal: Proposal, names: list[str]) -> Authorship:
    """Returns a proposal's authorship after these people have steered it without writing it."""
    return Authorship.of(proposal) | Authorship(unsealed_by=test_exposures_of(proposal.scenario, names))


def _supersede(
    actor: Actor, proposal: Proposal, child: Variant, *, note: str, authorship: Authorship, labels: Labels | None = None
) -> Proposal:
    if child == proposal.replaces:
        raise Invalid("That leaves the live variant as it is. Reject the proposal instead.")
    clashes = proposal.merged.edited(child.content).clashes
    successor = open_proposal(
        actor,
        proposal.scenario,
        child,
        note=note,
        follows=proposal,
        authorship=authorship,
        clashes=clashes,
        labels=labels,
    )
    close_proposal(actor, proposal, Proposal.Status.SUPERSEDED, reason=f"Proposal {successor.pk} takes its place.")
    if successor.follows == proposal:
        queue_evaluation(actor, successor)
    return successor


def propose_again(*, actor: Actor, proposal: Proposal, reason: str = "", mute_minutes: int = 0) -> Proposal:
    """Applies a closed proposal's change to the live variant, as a new proposal. No earlier approval carries over."""
    scenario = proposal.scenario
    require(actor, Permission.AMEND, scenario)
    with locked(scenario, proposal):
        if proposal.is_open:
            raise Stale(f"Proposal {proposal.pk} is still open.")
        # The page may have been open while someone else reapplied it.
        if proposal.status == Proposal.Status.STALE and (latest := _last_successor(proposal)):
            if latest.is_open:
                return latest
            if latest.status != Proposal.Status.STALE:
                raise Stale(f"It was reapplied already, and proposal {latest.pk} has been {latest.status}.")
            proposal = latest
        # Overruling a rejection or a rollback takes a reason. A superseded proposal needs none.
        was_overtaken = proposal.status == Proposal.Status.STALE and not reason.strip()
        reason = proposal.note if was_overtaken else require_reason(reason)
        current = current_deployment(scenario)
        live = current.stable
        # Approving it settled its clashes.
        unsettled = [] if proposal.status == Proposal.Status.APPROVED else proposal.clashes
        change, base = proposal.variant.content, proposal.replaces.content
        merged = rebase(change, made_to=base, onto=live.content, unsettled=unsettled)
        if merged.content.digest in (current.stable.digest, current.variant.digest):
            raise Invalid("This change is being served already.")
        variant = store_variant(scenario, merged.content, origin=Variant.Origin.REBASE, parent=live)
        authorship = Authorship.of(proposal)
        # Reapplying a stale change takes no judgement. Whoever revives any other needs someone else to approve it.
        if proposal.status != Proposal.Status.STALE and isinstance(actor, User):
            authorship |= Authorship([actor.username])
        note = f"Proposal {proposal.pk} again. {reason}"
        again = open_proposal(
            actor, scenario, variant, note=note, follows=proposal, authorship=authorship, clashes=merged.clashes
        )
        if again.evidence_run is None:
            _give_evidence(actor, again, earlier=proposal)
        record_event(actor, AuditAction.PROPOSAL_PROPOSED_AGAIN, proposal, reason=reason, after={"proposal": again.pk})
        if mute_minutes:
            mute_for_another_try(actor=actor, earlier=proposal, again=again, minutes=mute_minutes, reason=reason)
    return again


def _last_successor(proposal: Proposal) -> Proposal | None:
    successor = proposal.successors.first()
    return successor and (_last_successor(successor) or successor)


def _give_evidence(actor: Actor, proposal: Proposal, *, earlier: Proposal) -> None:
    """Reuses an earlier proposal's evidence if it compared the same two variants, and otherwise has it scored."""
    if proposal.replaces != earlier.replaces or not earlier.projection:
        queue_evaluation(actor, proposal)
        return
    proposal.evidence_run = earlier.evidence_run
    # Projected afresh, since the seal may have been broken in between.
    proposal.projection = earlier.projection | project(proposal)
    proposal.save(update_fields=["evidence_run", "projection"])
    if not proposal.is_imported:
        queue_must_pass(actor, proposal)
