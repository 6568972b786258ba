"""Validation scores, with a row for each variant and a column for each problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from django.core.paginator import Page, Paginator
from django.http import HttpRequest
from numpy.typing import NDArray

from evolution.core.problems import Split
from evolution.core.search.fronts import fronts
from evolution.models import Scenario, Setup
from evolution.queries.rollouts.deployments import live_variant, variant_statuses
from evolution.queries.scenarios.scores import SplitScore, best_of, latest_setup
from evolution.queries.search.archive import counted_table
from evolution.views.base import page_of

CELL, ROW_HEIGHT, SHADES = 10, 26, 5
ROWS_A_PAGE, COLUMNS_A_PAGE = 30, 60


@dataclass(frozen=True)
class HeatRow:
    name: str
    status: str
    mean: float
    scored: int
    fronts: int
    is_best: bool
    shades: dict[int, str]
    """A path for each shade."""
    dots: str


@dataclass(frozen=True)
class HeatMap:
    rows: list[HeatRow]
    page: Page[Any]
    columns: Page[Any]
    problems: int
    low: float
    high: float
    setup: Setup

    @property
    def width(self) -> int:
        return len(self.columns) * CELL

    @property
    def heads(self) -> list[tuple[int, int]]:
        return [(place * CELL, problem) for place, (_, problem) in enumerate(self.columns)]


def heat_map(request: HttpRequest, scenario: Scenario) -> HeatMap | None:
    """Builds the heat map. Hard problems come first, and so do the best variants."""
    variants = list(scenario.variants.in_lineage().only("name", "scenario"))
    problems = list(scenario.problems.in_split(Split.VALIDATION).values_list("pk", flat=True))
    setup = latest_setup(scenario)
    if setup is None or not problems:
        return None
    table = counted_table(setup.pk, [each.pk for each in variants], problems, live=live_variant(scenario))
    known = ~np.isnan(table)
    if not known.any():
        return None
    scored = known.sum(axis=1)
    means = np.nansum(table, axis=1) / np.maximum(scored, 1)
    # A front that every variant is on says nothing.
    on_front = fronts(table) & (table > np.fmin.reduce(table, axis=0))
    statuses = variant_statuses(scenario)
    ranked = [row for row in np.lexsort((-means, -scored)).tolist() if scored[row]]
    scores = {variants[row].pk: SplitScore(Split.VALIDATION, table[row]) for row in sorted(ranked)}
    best = best_of(scores, statuses)
    ranked.sort(key=lambda row: variants[row].pk not in best)
    ease = np.nansum(table, axis=0) / np.maximum(known.sum(axis=0), 1)
    by_ease = [(column, problems[column]) for column in np.argsort(ease, kind="stable").tolist()]
    columns = Paginator(by_ease, COLUMNS_A_PAGE).get_page(request.GET.get("columns"))
    page, shown = page_of(request, ranked, size=ROWS_A_PAGE), [column for column, _ in columns]
    low, high = min(float(np.nanmin(table)), 0), max(float(np.nanmax(table)), 1)
    shades = np.round((table - low) / (high - low) * (SHADES - 1))
    rows = [
        HeatRow(
            name=variants[row].name,
            status=statuses.get(variants[row].pk, ""),
            mean=float(means[row]),
            scored=int(scored[row]),
            fronts=int(on_front[row].sum()),
            is_best=variants[row].pk in best,
            shades={shade: path for shade in range(SHADES) if (path := _cells(shades[row, shown] == shade))},
            dots="".join(f"M{place * CELL + 4.5},{ROW_HEIGHT / 2}h0" for place in np.flatnonzero(on_front[row, shown])),
        )
        for row in page
    ]
    return HeatMap(rows, page, columns, len(problems), low, high, setup)


def _cells(chosen: NDArray[np.bool_]) -> str:
    return "".join(f"M{place * CELL},1h{CELL - 1}v{ROW_HEIGHT - 2}h-{CELL - 1}z" for place in np.flatnonzero(chosen))
