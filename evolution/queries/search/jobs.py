"""The scoring job: these variants on these problems, within this budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from evolution.core.problems import Split
from evolution.models import Purpose, Variant
from evolution.queries.review.cautions import must_pass_ids
from evolution.queries.search.plans import Plan, plan_comparison


class Pass(NamedTuple):
    """Each of some variants on each of some problems, by their ids. Its calls are queued together or not at all."""

    variants: list[int]
    problems: list[int]
    samples: int = 1
    sealed: bool = False
    """Whether it counts apart from the budget."""


@dataclass(frozen=True)
class ScoringJob:
    purpose: Purpose
    plan: Plan
    """It holds the budget, and as `live` the variant to compare with."""
    variant: Variant
    passes: list[Pass]

    @classmethod
    def of(
        cls,
        purpose: Purpose,
        plan: Plan,
        variants: Sequence[Variant],
        problems: Mapping[Split, list[int]],
        *,
        samples: int = 1,
        budget: int | None = None,
    ) -> Self:
        """Orders one pass. The last variant is compared with the first, and the budget by default pays for it all."""
        ids = list(dict.fromkeys(each.pk for each in variants))
        splits = {split: problems.get(split, []) for split in Split}
        only = Pass(ids, list(dict.fromkeys(problem for each in splits.values() for problem in each)), samples)
        calls = len(ids) * len(only.problems) * samples if budget is None else budget
        return cls(purpose, replace(plan, live=variants[0], splits=splits, max_calls=calls), variants[-1], [only])


def evidence_job(variant: Variant, plan: Plan | None = None) -> ScoringJob:
    """Orders the scores by which a proposal of this variant is judged."""
    plan = plan or plan_comparison(variant.scenario)
    test, passes = plan.splits[Split.TEST], plan.settings.evolution.gepa.test_passes
    compared = plan.splits[Split.VALIDATION] or ([] if test else plan.splits[Split.TRAIN])
    final = final_passes(plan.live, variant, test, samples=passes, is_a_fix=bool(plan.fixes))
    return ScoringJob(Purpose.EVIDENCE, plan, variant, [Pass([plan.live.pk, variant.pk], compared), *final])


def final_passes(live: Variant, variant: Variant, test: list[int], *, samples: int, is_a_fix: bool) -> list[Pass]:
    """Returns the passes that serve only a proposal's review, and so are outside the budget.

    A fix's judges cannot score must-pass problems, so those get a job of their own.
    """
    return [
        Pass([live.pk, variant.pk], test, samples, sealed=True),
        Pass([variant.pk], [] if is_a_fix else must_pass_ids(variant.scenario), sealed=True),
    ]
