"""Changing a proposal's course. Each change is a new variant and a new proposal, so no approval carries over."""

from dataclasses import replace

from django.db.models import QuerySet

from evolution.agents.briefs import write_revision_request
from evolution.core.content import Content
from evolution.core.errors import Invalid, Stale, suggestion
from evolution.core.roles import Permission
from evolution.models import SYSTEM, Actor, Comment, Decision, Proposal, Run, Step, User, Variant
from evolution.queries.access import require
from evolution.queries.deployments import current_deployment
from evolution.queries.discussions import sightings_by, threads_of
from evolution.queries.lessons import brief_for
from evolution.queries.plans import plan_evaluation
from evolution.queries.preconditions import require_reason
from evolution.queries.reviews import require_open, revisable_components, revision_under_way
from evolution.workflows.audit import record_event
from evolution.workflows.locking import locked
from evolution.workflows.proposals import close_proposal, edited, open_proposal
from evolution.workflows.runs import queue_evaluation, queue_run
from evolution.workflows.variants import store_variant


def edit_proposal(*, actor: User, proposal: Proposal, changes: Content, note: str) -> Proposal:
    """The editor is the new proposal's author."""
    scenario = proposal.scenario
    require(actor, Permission.PROPOSE, scenario)
    with locked(scenario, proposal):
        require_open(proposal)
        content = edited(proposal.variant, changes)
        if content.digest == proposal.variant.digest:
            raise Invalid("Nothing was changed.")
        if content.digest == proposal.replaces.digest:
            raise Invalid("This is the same as the live variant. Reject the proposal instead.")
        child = store_variant(scenario, content, origin=Variant.Origin.HAND, parent=proposal.variant)
        return _supersede(actor, proposal, child, author=actor.username, note=note, shaped_by=[actor.username])


def request_changes(*, actor: User, proposal: Proposal, reason: str, component: str = "") -> Run | None:
    """Has the reflection model revise one component. With no model or no text, the request is left to people."""
    scenario = proposal.scenario
    require(actor, Permission.DECIDE, scenario)
    with locked(scenario, proposal):
        require_open(proposal)
        if under_way := revision_under_way(proposal):
            raise Stale(f"Changes were requested already, and {under_way} is making them.")
        reason, seen = require_reason(reason), current_deployment(scenario)
        proposal.decisions.create(
            reviewer=actor.username, verdict=Decision.Verdict.REVISE, reason=reason, deployment=seen
        )
        record_event(actor, "proposal.changes_requested", proposal, reason=reason)
        if not (revisable := revisable_components(proposal)):
            return None
        if component and component not in revisable:
            raise Invalid(f"A run may not rewrite {component!r}. {suggestion(component, revisable)}")
        return _queue_revision(actor, proposal, wishes=reason, component=component or revisable[0])


def propose_revision(run: Run) -> Proposal:
    """It keeps its author, or anyone could approve their own words by asking for a comma. Needs the scenario's lock."""
    proposal = run.proposal
    assert proposal is not None
    request = proposal.decisions.filter(verdict=Decision.Verdict.REVISE).latest("id")
    heard = [comment.author for thread in _open_threads(proposal) for comment in (thread, *thread.replies.all())]
    note = f"Revised at the request of {request.reviewer}: {request.reason}"
    shaped_by = [request.reviewer, *heard]
    return _supersede(SYSTEM, proposal, run.best, author=proposal.author, note=note, shaped_by=shaped_by)


def _queue_revision(actor: User, proposal: Proposal, *, wishes: str, component: str) -> Run:
    parent = proposal.variant
    run = Run(kind=Run.Kind.REVISE, phase=Run.Phase.SEARCH, best=parent, proposal=proposal)
    queue_run(actor, run, replace(plan_evaluation(proposal.scenario), live=parent), foreground=False)
    remarks = [
        (thread.passage, "\n".join(comment.text for comment in (thread, *thread.replies.all())))
        for thread in _open_threads(proposal)
        if thread.component in ("", component)
    ]
    step = run.steps.create(
        number=1,
        stage=Step.Stage.REFLECTION,
        parent=parent,
        component=component,
        minibatch=[],
        calls_before=0,
        request=write_revision_request(brief_for(run, parent, component), wishes=wishes, remarks=remarks),
    )
    run.calls.create(variant=parent, step=step)
    return run


def _open_threads(proposal: Proposal) -> QuerySet[Comment]:
    return threads_of(proposal).filter(resolved_by="")


def _supersede(
    actor: Actor, proposal: Proposal, child: Variant, *, author: str, note: str, shaped_by: list[str]
) -> Proposal:
    scenario = proposal.scenario
    successor = open_proposal(actor, scenario, child, note=note, author=author, follows=proposal)
    close_proposal(actor, proposal, Proposal.Status.SUPERSEDED, reason=f"Proposal {successor.pk} takes its place.")
    if successor.follows == proposal:
        successor.unsealed_by |= sightings_by(scenario, shaped_by)
        successor.save(update_fields=["unsealed_by"])
        queue_evaluation(actor, successor)
    return successor
