"""The scores that a run can reuse: all that its scenario has stored under the same setup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
from django.db.models import Min, Q, QuerySet
from numpy.typing import NDArray

from evolution.core.problems import Split
from evolution.core.review.diffs import altered_passages
from evolution.core.search import fronts
from evolution.core.search.race import divide_validation
from evolution.models import Evaluation, Purpose, Run, Scenario, Scorecard, Step, Variant
from evolution.queries.review.discussions import locked_passages
from evolution.queries.rollouts.deployments import declined_ids, only_checked_ids
from evolution.queries.scenarios.lineage import family_of
from evolution.queries.search.seal import held_back_ids

RUNS_RECALLED = 20
# A longer list takes more time to put into a query than it saves.
MOST_IDS_LISTED = 1000


def evaluations_of(run: Run, variant: Variant, problems: Sequence[int], *, sample: int = 0) -> QuerySet[Evaluation]:
    """Returns scores from any run, and this run's own errors. Another run's error is worth retrying."""
    return _usable(run, variant, sample).filter(problem__in=problems)


def _usable(run: Run, variant: Variant, sample: int) -> QuerySet[Evaluation]:
    return variant.evaluations.filter(Q(error="") | Q(run=run), setup_id=run.setup_key, sample=sample)


def scores_of(run: Run, variant: Variant, problems: Sequence[int], *, sample: int = 0) -> dict[int, float]:
    rows = evaluations_of(run, variant, problems, sample=sample).values_list("problem_id", "score")
    return {problem: score for problem, score in rows if score is not None}


@dataclass(frozen=True)
class ErrorRule:
    """The one rule for errors: a variant's error is the lowest score, wherever its baseline has a score."""

    scenario: int
    setup: int
    until: datetime | None = None

    @cached_property
    def lowest(self) -> float:
        """A hook's range is unknown, so it is 0 or the lowest score given, if lower."""
        scores = Evaluation.objects.filter(variant__scenario=self.scenario, setup=self.setup, score__lt=0)
        scores = scores.filter(created_at__lte=self.until) if self.until else scores
        return float(scores.aggregate(low=Min("score"))["low"] or 0)

    def scores_for(self, errors: Iterable[int], *, baseline: Mapping[int, float]) -> dict[int, float]:
        """Returns what each of these errors counts as. One that is absent says nothing of the variant."""
        own = [key for key in errors if key in baseline]
        return dict.fromkeys(own, min([self.lowest, *baseline.values()])) if own else {}


def counted_scores(
    run: Run, variant: Variant, problems: Sequence[int], *, rival: Mapping[int, float] | None = None, sample: int = 0
) -> dict[int, float]:
    """Returns a variant's scores with its errors counted. Its baseline is the run's first variant, and the `rival`."""
    rows = list(evaluations_of(run, variant, problems, sample=sample).values_list("problem_id", "score"))
    scores = {problem: score for problem, score in rows if score is not None}
    if errors := [problem for problem, _ in rows if problem not in scores]:
        baseline = {**scores_of(run, run.start, errors, sample=sample), **(rival or {})}
        scores |= ErrorRule(run.scenario_id, run.setup_key).scores_for(errors, baseline=baseline)
    return scores


def without_live_errors(run: Run, problems: Sequence[int]) -> list[int]:
    """Leaves out the problems on which the run could not score the live variant, as its comparisons do."""
    live = run.proposal.replaces_id if run.proposal else run.start_id
    errors = set(run.evaluations.filter(variant=live, sample=0, score=None).values_list("problem", flat=True))
    return [problem for problem in problems if problem not in errors]


def not_yet_evaluated(run: Run, variant: Variant, problems: Sequence[int], *, sample: int = 0) -> list[int]:
    usable = _usable(run, variant, sample)
    found = usable.filter(problem__in=problems) if len(problems) <= MOST_IDS_LISTED else usable
    done = set(found.values_list("problem_id", flat=True))
    return [problem for problem in problems if problem not in done]


@dataclass(frozen=True)
class Archive:
    """The validation scores of the variants that a search may choose from. Row 0 is the live variant."""

    variants: list[Variant]
    measured: fronts.Table
    scores: fronts.Table
    """The scores as they count. An error is the lowest score, and one of the live variant voids its problem."""

    @property
    def best(self) -> Variant:
        return self.variants[fronts.best_row(self.scores, against=0)]

    def mean(self, variant: Variant) -> float | None:
        row = self.scores[self.variants.index(variant)]
        return None if np.isnan(row).all() else float(np.nanmean(row))

    def reaches(self, variant: Variant, score: float) -> bool:
        """Says whether a variant has this mean, on all that it was scored on and with no error of its own."""
        row = self.measured[self.variants.index(variant)]
        mean, has_own_error = self.mean(variant), (np.isnan(row) & ~np.isnan(self.measured[0])).any()
        return mean is not None and not has_own_error and min(mean, float(np.nanmean(row))) >= score


def load_archive(run: Run, live: Variant) -> Archive:
    problems = np.array(run.problems(Split.VALIDATION), dtype=np.int64)
    stored = Scorecard.objects.filter(setup=run.setup_key, variant__scenario=run.scenario_id)
    cards = {card.variant_id: card for card in stored if card.has_tried(problems)}
    others = run.scenario.variants.in_lineage().filter(pk__in=cards.keys() - {live.pk})
    variants = [live, *eligible_variants(run, live, others)]
    table = _table(cards, [each.pk for each in variants], problems)
    counted = _with_errors_counted(table, np.isnan(table), table[0], ErrorRule(run.scenario_id, run.setup_key))
    return Archive(variants, table, np.where(np.isnan(table[0]), np.nan, counted))


def validated_ids(scenario: Scenario, setup: int) -> set[int]:
    """Returns the variants that were run on the whole validation split, as it stood for some recent run."""
    runs = scenario.runs.filter(setup=setup).exclude(purpose__in=[Purpose.TRIAL, Purpose.EDITS])[:RUNS_RECALLED]
    versions = {tuple(splits[Split.VALIDATION]) for splits in runs.values_list("splits", flat=True)}
    splits = [np.array(version, dtype=np.int64) for version in versions if version]
    cards = Scorecard.objects.filter(setup=setup, variant__scenario=scenario)
    return {card.variant_id for card in cards if any(map(card.has_tried, splits))}


def variants_behind(run: Run, archive: Archive) -> list[Variant]:
    """Lists the variants that were validated before the split last changed, the best first."""
    steps = Step.objects.filter(run__scenario=run.scenario_id, run__setup=run.setup_key).exclude(validation_score=None)
    validated = {*validated_ids(run.scenario, run.setup_key), *steps.values_list("child", flat=True)}
    found = (
        run.scenario.variants.in_lineage()
        .filter(pk__in=validated)
        .exclude(pk__in=[each.pk for each in archive.variants])
    )
    behind = eligible_variants(run, run.start, found)
    table = counted_table(run.setup_key, [each.pk for each in behind], run.problems(Split.VALIDATION), live=run.start)
    changes = table - archive.scores[0]
    gains = np.nansum(changes, axis=1) / np.maximum((~np.isnan(changes)).sum(axis=1), 1)
    return [behind[row] for row in np.argsort(-gains, kind="stable")]


def eligible_variants(run: Run, live: Variant, variants: Iterable[Variant]) -> list[Variant]:
    """Selects the variants that a search may choose from.

    Leaves out those that people declined or only checked, and those that differ from `live` where this run
    may not write. A run with a seed chooses only among what was built on that.
    """
    base = run.seed_variant or live
    if run.seed_variant:
        family = family_of(run.seed_variant)
        variants = (variant for variant in variants if variant.pk in family)
    rewritable, locked = run.settings.rewritable(base.components), locked_passages(run.scenario)
    declined = declined_ids(run.scenario) | (only_checked_ids(run.scenario) - {base.pk})
    return [
        variant
        for variant in variants
        if variant.pk not in declined
        and variant.content.differs_only_in(base.content, rewritable)
        and not altered_passages(live.components, variant.components, locked)
    ]


def score_table(setup: int, variants: Sequence[int], problems: Sequence[int]) -> fronts.Table:
    return _table(_cards(setup, variants), variants, np.array(problems, dtype=np.int64))


def counted_table(setup: int, variants: Sequence[int], problems: Sequence[int], *, live: Variant) -> fronts.Table:
    """Returns a table of scores in which an error is the lowest score, wherever the live variant has a score."""
    rows, wanted = [live.pk, *variants], np.array(problems, dtype=np.int64)
    cards = _cards(setup, rows)
    table = _table(cards, rows, wanted)
    errors = np.array([cards[each].errors(wanted) if each in cards else np.zeros_like(wanted, bool) for each in rows])
    return _with_errors_counted(table, errors, table[0], ErrorRule(live.scenario_id, setup))[1:]


def _cards(setup: int, variants: Sequence[int]) -> dict[int, Scorecard]:
    return {card.variant_id: card for card in Scorecard.objects.filter(setup=setup, variant__in=variants)}


def _table(cards: Mapping[int, Scorecard], variants: Sequence[int], problems: NDArray[np.int64]) -> fronts.Table:
    unknown = np.full(len(problems), np.nan)
    rows = [cards[each].row(problems) if each in cards else unknown for each in variants]
    return np.array(rows).reshape(len(variants), len(problems))


def _with_errors_counted(
    table: fronts.Table, errors: NDArray[np.bool_], baseline: fronts.Table, rule: ErrorRule
) -> fronts.Table:
    columns = np.flatnonzero(errors.any(axis=0) & ~np.isnan(baseline)).tolist()
    counted = np.full(len(baseline), np.nan)
    for column, score in rule.scores_for(columns, baseline={each: baseline[each] for each in columns}).items():
        counted[column] = score
    return np.where(errors, counted, table)


def divided_validation(run: Run) -> tuple[list[int], list[int]]:
    """Returns the run's holdout, and the validation problems that it may choose by."""
    validation, held = run.problems(Split.VALIDATION), held_back_ids(run.scenario)
    return divide_validation(validation, set(run.problems(Split.TRAIN)), seen=set(validation) - held, held=held)


def last_component(variant: Variant) -> str | None:
    """Returns the round robin's cursor: the component last rewritten.

    A child inherits that of the step which made it.
    """
    steps = Step.objects.filter(Q(parent=variant) | Q(child=variant, outcome=Step.Outcome.KEPT))
    return steps.exclude(component="").values_list("component", flat=True).last()
