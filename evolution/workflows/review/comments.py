"""Comments on a proposal, and locks on passages that no run may alter."""

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, NotFound, Stale
from evolution.core.review.diffs import new_side
from evolution.core.roles import Permission
from evolution.core.text import storable
from evolution.models import Comment, LockedPassage, Proposal, Scenario, User, Variant
from evolution.queries.people.access import require
from evolution.queries.review.discussions import locate_passage, locate_quote, threads_of
from evolution.workflows.audit import record_event
from evolution.workflows.transactions import locked


def add_comment(
    *, actor: User, proposal: Proposal, text: str, passage: str = "", component: str = "", thread: int | None = None
) -> Comment:
    """Adds a comment. `passage` quotes the diff, and `thread` makes it a reply."""
    require(actor, Permission.PROPOSE, proposal.scenario)
    text = storable(text).strip()
    if not text:
        raise Invalid("Write a comment.")
    comment = Comment(proposal=proposal, author=actor.username, text=text)
    if thread is not None:
        comment.thread = _thread(proposal, thread)
    elif passage.strip():
        comment.component, comment.passage = locate_quote(proposal, passage, component=component)
    with locked(proposal.scenario):
        comment.save()
        after = {"comment": comment.pk, "thread": thread, "passage": comment.passage}
        record_event(actor, AuditAction.PROPOSAL_COMMENTED, proposal, reason=text, after=after)
    return comment


def resolve_thread(*, actor: User, proposal: Proposal, thread: int, resolved: bool = True, reply: str = "") -> Comment:
    """Resolves or reopens a thread, after adding the `reply` if there is one."""
    require(actor, Permission.AMEND, proposal.scenario)
    with locked(proposal.scenario):
        first = _thread(proposal, thread)
        if storable(reply).strip():
            add_comment(actor=actor, proposal=proposal, text=reply, thread=thread)
        if bool(first.resolved_by) != resolved:
            first.resolved_by = actor.username if resolved else ""
            first.save(update_fields=["resolved_by"])
            action = AuditAction.PROPOSAL_THREAD_RESOLVED if resolved else AuditAction.PROPOSAL_THREAD_REOPENED
            record_event(
                actor,
                action,
                proposal,
                before={"resolved": not resolved},
                after={"comment": first.pk, "resolved": resolved},
            )
    return first


def _thread(proposal: Proposal, pk: int) -> Comment:
    if (first := threads_of(proposal).filter(pk=pk).first()) is None:
        raise NotFound(f"Proposal {proposal.pk} has no thread {pk}.")
    return first


def lock_passage(
    *, actor: User, variant: Variant, passage: str, component: str = "", reason: str = ""
) -> LockedPassage:
    scenario = variant.scenario
    require(actor, Permission.DECIDE, scenario)
    component, text = locate_passage([variant], new_side(passage), component=component)
    with locked(scenario):
        lock, created = scenario.locked_passages.get_or_create(
            component=component, text=text, defaults={"actor": actor.username, "reason": storable(reason).strip()}
        )
        if created:
            record_event(actor, AuditAction.PASSAGE_LOCKED, lock, reason=lock.reason, after={"text": text})
    return lock


def unlock_passage(*, actor: User, scenario: Scenario, lock: int) -> None:
    require(actor, Permission.DECIDE, scenario)
    with locked(scenario):
        if (found := scenario.locked_passages.filter(pk=lock).first()) is None:
            raise Stale("That passage is not locked.")
        record_event(actor, AuditAction.PASSAGE_UNLOCKED, found, before={"text": found.text})
        found.delete()
