"""The earlier versions of a change, whose concerns follow it."""

from copy import copy
from itertools import takewhile

from django.db.models import Q

from evolution.models import Proposal, Purpose, Run
from evolution.queries.review.authorship import proposals_alike
from evolution.queries.review.discussions import series_of
from evolution.queries.scenarios.lineage import undeployed_seeds

GIVE_EVIDENCE = Q(kind__in=[Run.Kind.REFLECT, Run.Kind.TUNE, Run.Kind.IMPORT]) | Q(purpose=Purpose.EVIDENCE)


def earlier_versions(proposal: Proposal) -> list[Proposal]:
    """Lists a change's earlier versions, latest first. A proposal is there once for each run that scored it.

    They are what it was edited, revised or reapplied from, other proposals of its text, and what its search began at.
    The list ends at an approval, which answered for all that came before.
    """
    seeds = proposal.scenario.proposals.filter(variant__in=undeployed_seeds(proposal))
    alike = (each for each in (*proposals_alike(proposal.variant), *seeds) if each != proposal)
    related = {each for latest in (proposal, *alike) for each in series_of(latest)} - {proposal}
    by_age = sorted(related, key=lambda each: (each.closed_at or each.created_at, each.pk), reverse=True)
    proposals = [proposal, *takewhile(lambda each: each.status != Proposal.Status.APPROVED, by_age)]
    # Proposing the same variant again may borrow a run, so runs go by the variants that they compared.
    compared = {each.pk: (each.replaces_id, each.variant_id) for each in proposals}
    runs = Run.objects.filter(GIVE_EVIDENCE, proposal__in=proposals).exclude(setup=None).order_by("-id")
    versions = []
    for each in proposals:
        own = [run for run in runs if compared[run.proposal_id or 0] == compared[each.pk]]
        versions += [each, *(_as_scored_by(each, run) for run in own if run.pk != each.evidence_run_id)]
    return versions[1:]


def _as_scored_by(proposal: Proposal, run: Run) -> Proposal:
    earlier = copy(proposal)
    earlier.evidence_run = run
    return earlier
