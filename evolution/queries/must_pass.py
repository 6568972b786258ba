"""How a proposal does on the problems that may not be failed."""

from dataclasses import dataclass

from django.db.models import Min

from evolution.core.text import counted
from evolution.models import Proposal, Scenario


@dataclass(frozen=True)
class MustPass:
    problems: int
    failed: list[int]
    unscored: list[int]
    """With no score there is nothing to show that it passes."""

    @property
    def shortfall(self) -> str:
        parts = [
            f"{verb} {counted(len(found), 'must-pass problem')}"
            for verb, found in (("fails", self.failed), ("has no score on", self.unscored))
            if found
        ]
        return f"It {' and '.join(parts)}." if parts else ""


def must_pass_ids(scenario: Scenario) -> list[int]:
    return list(scenario.problems.in_use().filter(must_pass=True).values_list("pk", flat=True))


def must_pass_results(proposal: Proposal) -> MustPass:
    """Where a problem was run several times, every try must pass."""
    problems, run = must_pass_ids(proposal.scenario), proposal.evidence_run
    setup = run.setup_id if run and not proposal.is_imported else None
    scored = proposal.variant.evaluations.filter(setup=setup, problem__in=problems, error="")
    worst = dict(scored.order_by().values_list("problem").annotate(Min("score")))
    threshold = proposal.scenario.settings.pass_threshold
    return MustPass(
        problems=len(problems),
        failed=[problem for problem in problems if worst.get(problem, threshold) < threshold],
        unscored=[problem for problem in problems if problem not in worst],
    )
