"""Discussing a proposal."""

from evolution.core.errors import Invalid, NotFound
from evolution.core.roles import Permission
from evolution.core.text import storable
from evolution.models import Comment, Proposal, User
from evolution.queries.access import require
from evolution.queries.discussions import threads_of
from evolution.queries.passages import locate_passage
from evolution.workflows.audit import record_event
from evolution.workflows.locking import locked


def add_comment(
    *, actor: User, proposal: Proposal, text: str, passage: str = "", component: str = "", thread: int | None = None
) -> Comment:
    """With a `passage`, of either side of the diff. With a `thread`, as a reply."""
    require(actor, Permission.PROPOSE, proposal.scenario)
    text = storable(text).strip()
    if not text:
        raise Invalid("Write a comment.")
    comment = Comment(proposal=proposal, author=actor.username, text=text)
    if thread is not None:
        comment.thread = _thread(proposal, thread)
    elif passage.strip():
        sides = [proposal.variant, proposal.replaces]
        comment.component, comment.passage = locate_passage(sides, passage, component=component)
    with locked(proposal.scenario):
        comment.save()
        after = {"comment": comment.pk, "thread": thread, "passage": comment.passage}
        record_event(actor, "proposal.commented", proposal, reason=text, after=after)
    return comment


def resolve_thread(*, actor: User, proposal: Proposal, thread: int, resolved: bool = True) -> Comment:
    require(actor, Permission.PROPOSE, proposal.scenario)
    with locked(proposal.scenario):
        first = _thread(proposal, thread)
        if bool(first.resolved_by) != resolved:
            first.resolved_by = actor.username if resolved else ""
            first.save(update_fields=["resolved_by"])
            action = "proposal.thread_resolved" if resolved else "proposal.thread_reopened"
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
