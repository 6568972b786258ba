"""Variants' mean scores on today's splits."""

from collections.abc import Sequence
from dataclasses import dataclass

from evolution.core.examples import Split
from evolution.core.statistics import Estimate, mean_score
from evolution.models import Evaluation, Scenario, Setup, Variant
from evolution.models.problems import SPLIT_FIELDS


@dataclass(frozen=True)
class SplitScore:
    split: Split
    mean: Estimate
    problems: int

    @property
    def is_partial(self) -> bool:
        return self.mean.n < self.problems


def latest_setup(scenario: Scenario) -> Setup | None:
    run = scenario.runs.exclude(setup=None).select_related("setup").first()
    return run.setup if run else None


def split_scores(scenario: Scenario, variants: Sequence[Variant], split: Split) -> dict[int, SplitScore]:
    """By variant id, under the setup of the latest run. A variant with no scores there is absent."""
    evaluations = Evaluation.objects.filter(
        variant__in=variants, setup=latest_setup(scenario), sample=0, **{f"problem__{SPLIT_FIELDS[split]}": True}
    )
    scores: dict[int, list[float]] = {}
    for variant, score in evaluations.values_list("variant_id", "score"):
        if score is not None:
            scores.setdefault(variant, []).append(score)
    problems = scenario.problems.in_split(split).count()
    return {variant: SplitScore(split, mean_score(each), problems) for variant, each in scores.items()}
