"""Variants' mean scores on today's splits."""

from collections.abc import Sequence
from dataclasses import dataclass

from evolution.core.examples import Split
from evolution.core.statistics import Estimate, mean_score
from evolution.models import Evaluation, Run, Scenario, Setup, Variant
from evolution.models.problems import SPLIT_FIELDS
from evolution.queries.archive import scores_of


@dataclass(frozen=True)
class SplitScore:
    split: Split
    mean: Estimate
    problems: int

    @property
    def is_partial(self) -> bool:
        return self.mean.n < self.problems


def latest_setup(scenario: Scenario) -> Setup | None:
    runs = scenario.runs.exclude(setup=None).select_related("setup")
    # A measurement or an import may be on another model than the scenario's.
    run = runs.exclude(kind__in=[Run.Kind.MEASURE, Run.Kind.IMPORT]).first() or runs.last()
    return run.setup if run else None


def setups_of(*variants: Variant) -> list[Setup]:
    """Those under which any of these variants was evaluated."""
    return list(Setup.objects.filter(pk__in=Evaluation.objects.filter(variant__in=variants).values("setup")))


def pass_scores(run: Run, split: Split) -> list[Estimate]:
    """The mean of each pass of a measurement."""
    passes = (scores_of(run, run.best, run.problems(split), sample=sample) for sample in range(run.samples))
    return [mean_score(list(scores.values())) for scores in passes if scores]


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
