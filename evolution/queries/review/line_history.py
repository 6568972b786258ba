"""The approved proposals that wrote each line and set each parameter of a variant that has served."""

from dataclasses import dataclass
from functools import cached_property

from evolution.core.content import ParameterValue
from evolution.core.errors import NotFound
from evolution.core.review.edit_lists import ContentEdit
from evolution.core.review.line_history import Block, blame
from evolution.models import Decision, Deployment, Proposal, Variant
from evolution.queries.review.approvals import latest_approvals
from evolution.queries.review.blame import Source, sources_of
from evolution.queries.review.edits import EditReview


@dataclass(frozen=True)
class Version:
    """A variant, and the proposal that put it in place of the version before. The first baseline has none."""

    variant: Variant
    proposal: Proposal | None = None

    @cached_property
    def title(self) -> str:
        return self.proposal.title if self.proposal else ""

    @cached_property
    def approvals(self) -> list[Decision]:
        """Those that counted when it was deployed."""
        if self.proposal is None:
            return []
        given = latest_approvals(self.proposal.decisions.all())
        return [each for each in given if each.reviewer not in self.proposal.void_approvals]


@dataclass(frozen=True)
class Reason:
    """The edits by which a version wrote a block, each with its sources."""

    version: Version
    edits: list[tuple[ContentEdit, list[Source]]]


class LineHistory:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.versions = variant, _versions_up_to(variant)

    @cached_property
    def blocks(self) -> list[Block]:
        texts = [version.variant.components for version in self.versions]
        return blame(texts, self.variant.scenario.settings.kinds_of({name for each in texts for name in each}))

    @property
    def parameters(self) -> list[tuple[str, ParameterValue, Version]]:
        """Lists each parameter with its value, and the version since which it has had that."""

        def since(name: str, value: ParameterValue) -> Version:
            others = (n for n, each in enumerate(self.versions) if each.variant.parameters.get(name) != value)
            return self.versions[max(others, default=-1) + 1]

        return [(name, value, since(name, value)) for name, value in self.variant.parameters.items()]

    def reasons_for(self, block: Block) -> list[Reason]:
        """Traces a block to the failures that it was written for, the latest version first."""
        reasons = []
        for number, pieces in reversed(block.written.items()):
            version, edits = self.versions[number], list[ContentEdit]()
            if (proposal := version.proposal) is None:
                continue
            listing = EditReview(proposal).listing
            for name in dict.fromkeys(piece.component for piece in pieces):
                edits += listing.that_wrote(name, [(each.start, each.end) for each in pieces if each.component == name])
            sources = sources_of(edits, before=proposal.replaces, after=proposal.variant)
            reasons.append(Reason(version, [(edit, sources[edit.id]) for edit in dict.fromkeys(edits)]))
        return reasons


def _versions_up_to(variant: Variant) -> list[Version]:
    """Follows approvals back to the first baseline, and lists them oldest first.

    Each step goes to the variant that a proposal replaced, so whatever was rolled back in between is passed over.
    """
    scenario, chain, wanted = variant.scenario, [], variant.pk
    deployments = scenario.deployments.filter(kind__in=[Deployment.Kind.PROMOTION, Deployment.Kind.BASELINE])
    for served, proposal, replaced in deployments.values_list("variant", "proposal", "proposal__replaces"):
        if served == wanted:
            chain.append(proposal)
            wanted = replaced
    if not chain:
        raise NotFound(f"{variant} has never served, so none of its lines has been approved.")
    approved = scenario.proposals.filter(pk__in=chain).select_related("variant", "replaces")
    proposals = sorted(approved.prefetch_related("decisions"), key=lambda each: -chain.index(each.pk))
    first = proposals[0].replaces if proposals else variant
    return [Version(first), *(Version(each.variant, each) for each in proposals)]
