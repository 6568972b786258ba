"""Where an open proposal stands, as the inbox shows it to one person."""

from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from evolution.core.roles import Permission
from evolution.models import SYSTEM, Decision, Proposal, Run, Scenario, User
from evolution.queries.people.access import permissions_of
from evolution.queries.review.approvals import approvers_of
from evolution.queries.review.blockers import Findings
from evolution.queries.review.conclusions import Conclusion, conclusion_of
from evolution.queries.review.evidence import evidence_splits

STALE_LISTED_FOR = timedelta(days=14)


class Standing(Findings):
    """It finds the verdict and blockers afresh, as the proposal's own page does, so that the two never disagree."""

    def __init__(self, proposal: Proposal, user: User) -> None:
        super().__init__(proposal)
        self.name, self.approvers = user.username, approvers_of(proposal)
        self.requests = [each for each in proposal.decisions.all() if each.verdict == Decision.Kind.REVISE]
        self.revision = proposal.runs.filter(kind=Run.Kind.REVISE).first() if self.requests else None

    @property
    def awaits_user(self) -> bool:
        """Says whether it waits for this person, supposing that they may decide."""
        review, has_asked = self.scenario.settings.review, any(each.reviewer == self.name for each in self.requests)
        # After a policy is relaxed, it takes one more approval to deploy, and that may come from an earlier approver.
        has_answered = self.name in self.approvers and len(self.approvers) < review.approvals
        may_review = review.self_approval or self.name not in self.proposal.authors
        return may_review and not has_answered and (self.revision.is_finished if self.revision else not has_asked)

    @property
    def conclusion(self) -> Conclusion:
        return conclusion_of(self)

    @property
    def evidence_size(self) -> int:
        """Counts the problems whose scores `blockers` may have to read."""
        run = self.proposal.evidence_run
        return sum(len(run.problems(split)) for split in evidence_splits(run)) if run else 0


def awaiting_review(scenario: Scenario, user: User) -> list[Proposal]:
    """Lists the open proposals that wait for someone who may decide. Only those with a decision cost more queries."""
    proposals = scenario.proposals.filter(status=Proposal.Status.OPEN).prefetch_related("decisions")
    return [each for each in proposals if Standing(each, user).awaits_user]


def left_stale(user: User, scenarios: QuerySet[Scenario]) -> list[Proposal]:
    """Lists the proposals that went stale lately, and that nobody has reapplied or pushed again.

    They are this person's own, and those that a run made, if this person may reapply them.
    """
    later = Proposal.objects.filter(scenario=OuterRef("scenario"), key=OuterRef("key"), pk__gt=OuterRef("pk"))
    stale = Proposal.objects.filter(
        ~Exists(later.exclude(key="")),
        scenario__in=scenarios,
        status=Proposal.Status.STALE,
        closed_at__gt=timezone.now() - STALE_LISTED_FOR,
        successors=None,
    )
    return [
        each
        for each in stale.select_related("variant", "replaces").prefetch_related("scenario")
        if user.username in each.authors
        or (each.author == SYSTEM.username and Permission.AMEND in permissions_of(user, each.scenario))
    ]
