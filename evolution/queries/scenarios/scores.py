"""Variants' mean scores on the current splits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
from django.db.models import Max
from numpy.typing import NDArray

from evolution.core.content import Content
from evolution.core.errors import Refusal
from evolution.core.problems import Split
from evolution.core.statistics import Estimate, mean_score
from evolution.core.text import digest
from evolution.models import Purpose, Run, Scenario, Scorecard, Setup, Variant
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.archive import counted_scores, counted_table, scores_of
from evolution.queries.search.plans import current_setup


@dataclass(frozen=True)
class SplitScore:
    split: Split
    row: NDArray[np.float64]
    """A score for each of the split's problems, or NaN."""

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        return self.row[~np.isnan(self.row)]

    @property
    def problems(self) -> int:
        return len(self.row)

    @property
    def value(self) -> float:
        return float(self.scores.mean())

    @cached_property
    def mean(self) -> Estimate:
        return mean_score(self.scores.tolist())

    @property
    def is_partial(self) -> bool:
        return len(self.scores) < self.problems


def latest_setup(scenario: Scenario) -> Setup | None:
    """Returns the setup behind the scenario's own figures: of this generation, the latest on its task model.

    Failing that it is the latest on an earlier task model, or an import's. It is never one that was only tried out,
    nor a fix's. One that scored as the scenario does today comes before any that did not.
    """
    own = scenario.runs.filter(setup__isnull=False, fixes=None)
    runs = own.order_by().values("setup", "kind", "purpose").annotate(last=Max("pk"))
    used = [(each["setup"], each["purpose"] or each["kind"]) for each in sorted(runs, key=lambda each: -each["last"])]
    setups, generation = Setup.objects.in_bulk({pk for pk, _ in used}), scenario.settings.generation
    measured = [
        (setups[pk], kind) for pk, kind in used if kind != Run.Kind.IMPORT and setups[pk].generation == generation
    ]
    if len(setups) > 1:
        today = scoring_today(scenario)
        measured.sort(key=lambda each: is_outdated(each[0], today))
    choices = chain(
        (setup for setup, _ in measured if is_on_own_model(scenario, setup)),
        (setup for setup, kind in measured if kind != Purpose.MEASUREMENT),
        (setups[pk] for pk, kind in reversed(used) if kind == Run.Kind.IMPORT and not generation),
    )
    return next(choices, None)


def scoring_today(scenario: Scenario, *, like: Run | None = None) -> dict[str, Any]:
    """Returns the parts of today's setup that decide a score. It is empty if the scenario cannot be scored."""
    try:
        today = current_setup(scenario, like=like)
    except Refusal:
        return {}
    return {key: today.get(key) for key in ("scorer", "judge", "scorer_version", "generation")}


def is_outdated(setup: Setup, today: Mapping[str, Any]) -> bool:
    """Says whether a setup's scores came from another scorer, rubric or judge than today's."""
    return not setup.imported_from and any(digest(setup.description.get(key)) != digest(today[key]) for key in today)


def is_on_own_model(scenario: Scenario, setup: Setup) -> bool:
    model = scenario.settings.task_model(Content())
    own = model.identity if model else None
    return not setup.imported_from and setup.description.get("model") == own


def setups_of(*variants: Variant) -> list[Setup]:
    """Lists the setups under which any of these variants was evaluated."""
    return list(Setup.objects.filter(pk__in=Scorecard.objects.filter(variant__in=variants).values("setup")))


def pass_scores(run: Run, split: Split) -> list[Estimate]:
    """Returns the mean score of each pass of a measurement."""
    problems, live = run.problems(split), live_variant(run.scenario)
    rival = {} if run.best == live else scores_of(run, live, problems)
    passes = (counted_scores(run, run.best, problems, rival=rival, sample=sample) for sample in range(run.samples))
    return [mean_score(list(scores.values())) for scores in passes if scores]


def imported_means(run: Run) -> list[dict[str, Any]]:
    """Lists the mean validation score of each imported candidate, the most fully scored and then the best first."""
    names = dict(run.evaluations.order_by().values_list("variant", "variant__name").distinct())
    table = counted_table(run.setup_key, list(names), run.problems(Split.VALIDATION), live=run.start)
    means = [
        {"variant__name": name, "mean": float(np.nanmean(row)), "problems": int((~np.isnan(row)).sum())}
        for name, row in zip(names.values(), table, strict=True)
        if not np.isnan(row).all()
    ]
    return sorted(means, key=itemgetter("problems", "mean"), reverse=True)


def split_scores(
    scenario: Scenario, setup: Setup | None, variants: Sequence[Variant], splits: Iterable[Split] = (Split.VALIDATION,)
) -> list[tuple[int, SplitScore]]:
    """Lists variants' ids with their scores. A variant with no score on a split is absent."""
    if setup is None:
        return []
    ids, live, found = [variant.pk for variant in variants], live_variant(scenario), []
    for split in splits:
        problems = list(scenario.problems.in_split(split).values_list("pk", flat=True))
        scores = (SplitScore(split, row) for row in counted_table(setup.pk, ids, problems, live=live))
        found += [(pk, score) for pk, score in zip(ids, scores, strict=True) if score.scores.size]
    return found


def best_of(scores: Mapping[int, SplitScore], statuses: Mapping[int, str]) -> set[int]:
    """Returns the keys of the best variants. With fewer than two there is no contest.

    Means on different problems cannot be compared. So each variant is ranked by its total gain on the most fully
    scored one, and a problem that it was not scored on counts as no change. A tie goes to the more fully scored,
    and then to one that people have not turned down.
    """
    if len(scores) < 2:
        return set()
    fullest = max(scores.values(), key=lambda score: score.scores.size)
    declined = {key for key, status in statuses.items() if status in ("rejected", "rolled back")}
    ranks = {
        key: (round(np.nansum(each.row - fullest.row), 9), each.scores.size, key not in declined)
        for key, each in scores.items()
    }
    top = max(ranks.values())
    return {key for key, rank in ranks.items() if rank == top}
