"""The scores that a run can build on: all that its scenario has paid for under the same setup."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from django.db.models import Count, Q, QuerySet

from evolution.core import fronts
from evolution.core.examples import Split
from evolution.core.passages import altered_passages
from evolution.models import Evaluation, Run, Step, Variant
from evolution.queries.deployments import declined_ids
from evolution.queries.passages import locked_passages


def evaluations_of(run: Run, variant: Variant, problems: Sequence[int], *, sample: int = 0) -> QuerySet[Evaluation]:
    """Scores from any run, and this run's own errors. Another run's error is worth a new try."""
    usable = Q(error="") | Q(run=run)
    return variant.evaluations.filter(usable, setup_id=run.setup_key, problem__in=problems, sample=sample)


def scores_of(run: Run, variant: Variant, problems: Sequence[int], *, sample: int = 0) -> dict[int, float]:
    rows = evaluations_of(run, variant, problems, sample=sample).values_list("problem_id", "score")
    return {problem: score for problem, score in rows if score is not None}


def not_yet_evaluated(run: Run, variant: Variant, problems: Sequence[int], *, sample: int = 0) -> list[int]:
    done = set(evaluations_of(run, variant, problems, sample=sample).values_list("problem_id", flat=True))
    return [problem for problem in problems if problem not in done]


@dataclass(frozen=True)
class Archive:
    """The validation scores of the variants that a search may choose from. Row 0 is the live variant."""

    variants: list[Variant]
    scores: fronts.Table

    @property
    def best(self) -> Variant:
        return self.variants[fronts.best_row(self.scores, against=0)]

    def mean(self, variant: Variant) -> float | None:
        row = self.scores[self.variants.index(variant)]
        return None if np.isnan(row).all() else float(np.nanmean(row))


def load_archive(run: Run, live: Variant) -> Archive:
    """Leaves out what people turned down, and what differs from `live` where this run may not write."""
    problems = run.problems(Split.VALIDATION)
    evaluations = Evaluation.objects.filter(setup_id=run.setup_key, problem__in=problems, sample=0).order_by()
    counts = evaluations.values("variant").annotate(problems=Count("problem", distinct=True))
    validated = run.scenario.variants.filter(pk__in=counts.filter(problems=len(problems)).values("variant"))
    rewritable, locked = run.settings.rewritable(live.components), locked_passages(run.scenario)
    variants = [live] + [
        variant
        for variant in validated.exclude(pk__in={live.pk, *declined_ids(run.scenario)})
        if variant.content.differs_only_in(live.content, rewritable)
        and not altered_passages(live.components, variant.components, locked)
    ]
    return Archive(variants, score_table(run.setup_key, [variant.pk for variant in variants], problems))


def score_table(setup: int, variants: Sequence[int], problems: Sequence[int]) -> fronts.Table:
    rows = {variant: row for row, variant in enumerate(variants)}
    columns = {problem: column for column, problem in enumerate(problems)}
    scores = np.full((len(rows), len(columns)), np.nan)
    scored = Evaluation.objects.filter(setup=setup, variant__in=variants, problem__in=problems, sample=0, error="")
    for variant, problem, score in scored.order_by().values_list("variant_id", "problem_id", "score"):
        scores[rows[variant], columns[problem]] = score
    return scores


def last_component(variant: Variant) -> str | None:
    """The round robin's cursor. A child starts from that of the step which made it."""
    steps = Step.objects.filter(Q(parent=variant) | Q(child=variant, outcome=Step.Outcome.KEPT))
    return steps.exclude(component="").values_list("component", flat=True).last()
