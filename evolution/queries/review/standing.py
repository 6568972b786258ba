"""Where an open proposal stands, as the inbox shows it to one person."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from evolution.core.review.concerns import Concern
from evolution.core.roles import Permission
from evolution.models import Decision, Proposal, Run, Scenario, User
from evolution.queries.people.access import permissions_of
from evolution.queries.review.approvals import approvers_of
from evolution.queries.review.blockers import Findings
from evolution.queries.review.evidence import evidence_splits

STALE_LISTED_FOR = timedelta(days=14)


@dataclass(frozen=True)
class Standing:
    proposal: Proposal
    approvers: list[str]
    request: Decision | None
    """The latest request for changes."""
    revision: Run | None
    has_approved: bool
    is_author: bool
    awaits_user: bool

    @cached_property
    def blockers(self) -> list[Concern]:
        """Finds the blockers afresh, as the proposal's own page does, so that the two never disagree."""
        return Findings(self.proposal).blockers

    @property
    def evidence_size(self) -> int:
        """Counts the problems whose scores `blockers` may have to read."""
        run = self.proposal.evidence_run
        return sum(len(run.problems(split)) for split in evidence_splits(run)) if run else 0

    @property
    def blocker_kinds(self) -> set[str]:
        return {blocker.kind for blocker in self.blockers}


def standing_of(proposal: Proposal, user: User) -> Standing:
    approvers, review = approvers_of(proposal), proposal.scenario.settings.review
    requests = list(proposal.decisions.filter(verdict=Decision.Kind.REVISE))
    revision = proposal.runs.filter(kind=Run.Kind.REVISE).first() if requests else None
    # After a policy is relaxed, it takes one more approval to deploy, and that may come from an earlier approver.
    has_answered = user.username in approvers and len(approvers) < review.approvals
    awaits_user = (
        not has_answered
        and _may_review(proposal, user)
        and (revision.is_finished if revision else all(each.reviewer != user.username for each in requests))
        and Permission.DECIDE in permissions_of(user, proposal.scenario)
    )
    return Standing(
        proposal,
        approvers,
        request=requests[-1] if requests else None,
        revision=revision,
        has_approved=user.username in approvers,
        is_author=user.username in proposal.authors,
        awaits_user=awaits_user,
    )


def awaiting_review(scenario: Scenario, user: User) -> list[Proposal]:
    """Lists the open proposals that wait for someone who may decide. Only those with a decision cost more queries."""
    proposals = scenario.proposals.filter(status=Proposal.Status.OPEN)
    return [
        each
        for each in proposals.annotate(has_decisions=Exists(Decision.objects.filter(proposal=OuterRef("pk"))))
        if (standing_of(each, user).awaits_user if each.has_decisions else _may_review(each, user))
    ]


def left_stale(user: User, scenarios: QuerySet[Scenario]) -> QuerySet[Proposal]:
    """Selects someone's proposals that went stale lately, and that nobody has reapplied or pushed again."""
    later = Proposal.objects.filter(scenario=OuterRef("scenario"), key=OuterRef("key"), pk__gt=OuterRef("pk"))
    stale = Proposal.objects.filter(
        ~Exists(later.exclude(key="")),
        scenario__in=scenarios,
        status=Proposal.Status.STALE,
        closed_at__gt=timezone.now() - STALE_LISTED_FOR,
        successors=None,
    )
    own = [each.pk for each in stale.only("author", "coauthors") if user.username in each.authors]
    return Proposal.objects.filter(pk__in=own).select_related("scenario", "variant", "replaces")


def _may_review(proposal: Proposal, user: User) -> bool:
    return proposal.scenario.settings.review.self_approval or user.username not in proposal.authors
