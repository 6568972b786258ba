"""Variants' scores, costs and latencies, all on the same problems."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import BaseModel

from evolution.core.problems import Split
from evolution.core.statistics import Estimate, mean_score, paired_change, pareto_front
from evolution.models import Run, Variant
from evolution.queries.search.archive import counted_table
from evolution.queries.search.costs import usage_of

Expense = Literal["cost", "tokens", "latency_ms"]
MOST_POINTS = 30
FEWEST_PROBLEMS = 10


class Tradeoff(BaseModel, frozen=True):
    """One variant's means. Cost and tokens are the agent's own, for one call."""

    variant: str
    model: str | None
    score: Estimate
    change: Estimate
    """Against the variant that was live."""
    cost: float | None
    tokens: float | None
    latency_ms: float | None


@dataclass(frozen=True)
class Tradeoffs:
    points: list[Tradeoff]
    """The first is the variant that was live."""
    left_out: int = 0
    """How many variants were scored on too few of the same problems."""

    @property
    def expense(self) -> Expense:
        """Says what stands for cost. With no prices, tokens do, as long as they are all one model's."""
        is_priced = any(point.cost is not None for point in self.points)
        return "cost" if is_priced or len({point.model for point in self.points}) > 1 else "tokens"

    def front(self, expense: Expense) -> list[Tradeoff]:
        """Lists the points that no other matches on both score and this expense, and beats on one. Cheapest first."""
        known = [point for point in self.points if getattr(point, expense) is not None]
        front = pareto_front(known, lambda point: {"score": point.score.value, expense: -getattr(point, expense)})
        return sorted(front, key=lambda point: getattr(point, expense))


def variants_of(run: Run) -> list[Variant]:
    """Lists the variants that a search began with, made or chose."""
    ends = [run.start, run.best, run.first_parent]
    made = Variant.objects.filter(pk__in=run.steps.values("child")) | Variant.objects.filter(
        pk__in=run.evaluations.values("variant")
    )
    return list(dict.fromkeys([*ends, *made]))


def search_tradeoffs(run: Run) -> Tradeoffs:
    """Compares a search's variants. Test problems stay out, since a person may choose by these figures."""
    # A child was written to fix its minibatch, which would flatter it.
    shown = {problem for minibatch in run.steps.values_list("minibatch", flat=True) for problem in minibatch}
    unshown = [problem for problem in run.problems(Split.TRAIN) if problem not in shown]
    return tradeoffs(run, variants_of(run), list(dict.fromkeys([*run.problems(Split.VALIDATION), *unshown])))


def tradeoffs(run: Run, variants: Sequence[Variant], problems: Sequence[int]) -> Tradeoffs:
    """Compares the first variant with as many others as have enough of its problems in common."""
    table = counted_table(run.setup_key, [each.pk for each in variants], problems, live=variants[0])
    has_score = ~np.isnan(table)
    common, rows, least = has_score[0], [0], FEWEST_PROBLEMS
    overlaps = (has_score & common).sum(axis=1)
    for row in sorted(range(1, len(variants)), key=lambda row: (variants[row] != run.best, -overlaps[row])):
        shared = common & has_score[row]
        if shared.sum() >= max(min(least, common.sum()), 1) and len(rows) < MOST_POINTS:
            # One more point is not worth more than half of the evidence for the first pair.
            common, least = shared, least if len(rows) > 1 else max(least, shared.sum() // 2)
            rows.append(row)
    if not common.any():
        return Tradeoffs([])
    chosen = [variants[row] for row in sorted(rows)]
    usage = usage_of(run, chosen, np.array(problems)[common].tolist())
    points = []
    for row, variant in zip(sorted(rows), chosen, strict=True):
        scores, used = table[row][common].tolist(), usage[variant.pk].values()
        points.append(
            Tradeoff(
                variant=variant.name,
                model=run.setup.model_of(variant) if run.setup else None,
                score=mean_score(scores),
                change=paired_change(table[0][common].tolist(), scores).change,
                cost=_mean(each.cost for each in used),
                tokens=_mean(each.tokens for each in used),
                latency_ms=_mean(each.latency_ms for each in used),
            )
        )
    return Tradeoffs(points, left_out=len(variants) - len(points))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
