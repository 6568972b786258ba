"""Proposals that a program sends again on every commit, under one key."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from evolution.core.audit import AuditAction
from evolution.core.content import Content
from evolution.core.errors import NoChange
from evolution.core.review.rebasing import Merged, rebase
from evolution.core.roles import Permission
from evolution.core.text import storable_json
from evolution.models import Actor, Proposal, Scenario, Variant
from evolution.queries.people.access import require
from evolution.queries.people.members import accounts_of
from evolution.queries.review.authorship import Authorship, carried_over, written_by
from evolution.queries.review.blame import versions_up_to
from evolution.queries.review.discussions import test_exposures_of
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.audit import record_event
from evolution.workflows.review.proposals import Labels, close_proposal, edited, open_proposal
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import queue_evaluation
from evolution.workflows.transactions import locked


@dataclass(frozen=True)
class Folder:
    """A folder of prompts as someone keeps it in git, to be merged with what has gone live since it was pulled."""

    pulled: Variant
    deployment: int | None
    changes: Content
    """What was edited since the pull."""
    sender: str
    key: str
    place: str
    """Tells the sender's folders apart where they give no key."""

    @property
    def stored(self) -> dict[str, Any]:
        return vars(self) | {"pulled": self.pulled.name, "changes": asdict(self.changes)}

    def merged_with(self, live: Variant) -> Merged:
        base = self.pulled.content.updated(self._last_served(live))
        return rebase(self.pulled.content.updated(self.changes), made_to=base, onto=live.content)

    def _last_served(self, live: Variant) -> Content:
        """Finds this folder's edits as they were when last approved. One that it no longer has was reverted in git."""
        mine, same = self.stored, ("pulled", "deployment", "sender", "key" if self.key else "place")
        for version in reversed(versions_up_to(live)):
            # A reviewer may have edited or reapplied what was sent.
            proposal = version.proposal
            while proposal and proposal.folder is None:
                proposal = proposal.follows
            if proposal and all(proposal.folder.get(name) == mine[name] for name in same):
                return Content(**proposal.folder["changes"])
        return Content()


def push_change(
    *,
    actor: Actor,
    scenario: Scenario,
    changes: Content,
    note: str,
    labels: Labels,
    folder: Folder | None = None,
    authors: Sequence[str] = (),
) -> Proposal:
    """Proposes the live variant with `changes` applied, in place of the actor's open proposal with the same key.

    A key never closes what someone else pushed or edited, since that would be a decision.
    `authors` are those who wrote the change, as git names them.
    """
    require(actor, Permission.PROPOSE, scenario)
    labels = replace(labels, pushed_by=actor.username if labels.key else "")
    with locked(scenario):
        live = live_variant(scenario)
        change = pushed_content(live, changes, folder)
        variant = store_variant(scenario, change.content, origin=Variant.Origin.HAND, parent=live)
        own = scenario.proposals.filter(status=Proposal.Status.OPEN, key=labels.key, pushed_by=actor.username)
        earlier = list(own.exclude(variant=variant))
        proposal, follows = None, next(iter(earlier), None)
        if variant != live:
            accounts = accounts_of(authors)
            names = [name for found in accounts.values() for name in found]
            in_git = Authorship(coauthors=names, unsealed_by=test_exposures_of(scenario, names))
            authorship = written_by(scenario, actor.username) | in_git
            if unknown := [author for author in accounts if not accounts[author]]:
                note = f"{note}\nNo account matches its author in git: {', '.join(unknown)}."
            proposal = _propose(actor, variant, change, note, labels, authorship, follows)
            if proposal.folder is None or actor.username == (proposal.pushed_by or proposal.author):
                proposal.folder = storable_json(folder.stored) if folder else {}
                proposal.save(update_fields=["folder"])
        reason = f"Proposal {proposal.pk} takes its place." if proposal else "A later push took the change back."
        for each in earlier:
            close_proposal(actor, each, Proposal.Status.SUPERSEDED, reason=reason, details=labels.audited)
    # Outside the transaction, so that a change which was taken back stays closed.
    if proposal is None:
        closed = "".join(f" Proposal {each.pk} is now superseded." for each in earlier)
        raise NoChange(f"This is the same as the live variant, so there is nothing to propose.{closed}")
    return proposal


def pushed_content(live: Variant, changes: Content, folder: Folder | None) -> Merged:
    """Merges a folder's edits into the live variant, and then makes `changes`, which replace whole values."""
    if folder is None:
        return Merged(edited(live, changes))
    # These refuse whatever the sender may not change.
    edited(folder.pulled, folder.changes)
    edited(live, changes)
    merged, named = folder.merged_with(live), {*changes.components, *changes.parameters}
    content = Content(**storable_json(asdict(merged.content.updated(changes))))
    return Merged(
        live.scenario.settings.canonical(content), [each for each in merged.clashes if each.name not in named]
    )


def _propose(
    actor: Actor,
    variant: Variant,
    change: Merged,
    note: str,
    labels: Labels,
    authorship: Authorship,
    follows: Proposal | None,
) -> Proposal:
    scenario = variant.scenario
    if twin := scenario.proposals.filter(variant=variant, status=Proposal.Status.OPEN).first():
        _relabel(actor, twin, labels)
        # A program sends its note again with every commit.
        note = ""
    elif follows:
        authorship |= carried_over(follows, variant)
    clashes = change.clashes or (follows.merged.edited(variant.content).clashes if follows else [])
    proposal = open_proposal(
        actor, scenario, variant, note=note, follows=follows, authorship=authorship, clashes=clashes, labels=labels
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
