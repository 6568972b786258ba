"""Two variants' results on the same problems."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from evolution.core.examples import Split
from evolution.core.statistics import PairedChange, paired_change
from evolution.models import Evaluation, Problem, Proposal, Run, Variant
from evolution.queries.archive import evaluations_of


@dataclass(frozen=True)
class Pair:
    problem: Problem
    before: Evaluation | None
    after: Evaluation | None

    @property
    def scores(self) -> tuple[float, float] | None:
        before, after = (side.score if side else None for side in (self.before, self.after))
        return None if before is None or after is None else (before, after)

    @property
    def direction(self) -> str:
        if self.scores is None:
            return "error" if any(side and side.error for side in (self.before, self.after)) else "pending"
        before, after = self.scores
        return "same" if before == after else "better" if after > before else "worse"


@dataclass(frozen=True)
class Comparison:
    split: Split
    pairs: list[Pair]

    @cached_property
    def result(self) -> PairedChange | None:
        """A problem that either side has no score for is left out of both."""
        scores = [pair.scores for pair in self.pairs if pair.scores]
        return paired_change(*zip(*scores, strict=True)) if scores else None

    def going(self, direction: str) -> list[Pair]:
        return [pair for pair in self.pairs if pair.direction == direction]

    @property
    def errors(self) -> int:
        return len(self.going("error"))

    @property
    def pending(self) -> int:
        return len(self.going("pending"))


def pairs_of(run: Run, before: Variant, after: Variant | None, problems: Sequence[int]) -> list[Pair]:
    old, new = (_by_problem(run, variant, problems) if variant else {} for variant in (before, after))
    found = Problem.objects.in_bulk(problems)
    return [Pair(found[problem], old.get(problem), new.get(problem)) for problem in problems]


def evidence_splits(run: Run) -> list[Split]:
    """The splits that a proposal is judged on, the most trustworthy first."""
    return [split for split in (Split.TEST, Split.VALIDATION) if run.problems(split)] or [Split.TRAIN]


def evidence_for(proposal: Proposal) -> list[Comparison]:
    run = proposal.evidence_run
    if run is None:
        return []
    return [
        Comparison(split, pairs_of(run, proposal.replaces, proposal.variant, run.problems(split)))
        for split in evidence_splits(run)
    ]


def project(evidence: list[Comparison]) -> dict[str, Any]:
    """Only a test split played no part in choosing the variant, so any other basis is optimistic."""
    for comparison in evidence:
        if (result := comparison.result) and not comparison.pending:
            basis = {"basis": comparison.split.value, "optimistic": comparison.split != Split.TEST}
            return {"score": asdict(result.after) | basis | {"change": asdict(result.change)}}
    return {}


def _by_problem(run: Run, variant: Variant, problems: Sequence[int]) -> dict[int, Evaluation]:
    evaluations = evaluations_of(run, variant, problems).defer("transcript")
    # A later run's score must not change the evidence that a finished run left.
    if run.finished_at:
        evaluations = evaluations.filter(created_at__lte=run.finished_at)
    return {evaluation.problem_id: evaluation for evaluation in evaluations}
