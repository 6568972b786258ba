"""Two variants' results on the same problems."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

from django.db.models import TextField
from django.db.models.functions import Cast

from evolution.core.problems import Split, normalized
from evolution.core.review.named_scores import NamedScores
from evolution.core.review.slices import Slice, slices_of
from evolution.core.statistics import PairedChange, paired_change
from evolution.models import Evaluation, Problem, Proposal, Run, Setup, Variant
from evolution.queries.search.archive import ErrorRule
from evolution.queries.search.seal import count_seen, seen_ids

LONGEST_LABEL = 100


class Attempts(NamedTuple):
    """One variant's evaluations of one problem, one for each sample, without their texts."""

    ids: Sequence[int] = ()
    score: float | None = None
    tokens: int | None = None
    """The agent's, without any judge's."""
    has_own_error: bool = False
    """Whether `score` counts an error as the lowest score."""
    named: Sequence[str | None] = ()
    """The named scores behind `score`, as JSON that is parsed only if they are shown. None is such an error."""


@dataclass(frozen=True)
class Pair:
    problem: int
    before: Attempts
    after: Attempts

    @cached_property
    def scores(self) -> tuple[float, float] | None:
        before, after = self.before.score, self.after.score
        return None if before is None or after is None else (before, after)

    @property
    def change(self) -> float:
        return self.scores[1] - self.scores[0] if self.scores else 0

    @cached_property
    def direction(self) -> str:
        if self.scores is None:
            return "error" if self.before.ids and self.before.score is None else "pending"
        return "better" if self.change > 0 else "worse" if self.change < 0 else "same"


@dataclass(frozen=True)
class Comparison:
    split: Split
    pairs: list[Pair]
    held_back_of: int | None = None
    """The size of the split, if these are only the part of it that played no part in choosing the variant."""
    seen: int = 0
    """How many of them a search had seen, if they are test problems."""
    sample_of: int | None = None
    """The size of the split, if the budget paid for only a sample of it."""

    @property
    def paired_scores(self) -> list[tuple[float, float]]:
        """A problem with no score on one side is left out of both."""
        return [pair.scores for pair in self.pairs if pair.scores]

    @cached_property
    def result(self) -> PairedChange | None:
        return paired_change(*zip(*scores, strict=True)) if (scores := self.paired_scores) else None

    @cached_property
    def named(self) -> NamedScores:
        return NamedScores((pair.before.named, pair.after.named) for pair in self.pairs if pair.scores)

    @property
    def scores(self) -> dict[str, PairedChange]:
        """The paired change in each scorer's own score, and in each field's."""
        return self.named.changes

    def going(self, direction: str) -> list[Pair]:
        return [pair for pair in self.pairs if pair.direction == direction]

    @property
    def errors(self) -> int:
        """Counts the problems that are left out, for an error of the first variant or of both."""
        return len(self.going("error"))

    @property
    def failures(self) -> int:
        """Counts the problems with an error of the second variant alone, which counts as the lowest score."""
        return sum(pair.after.has_own_error for pair in self.pairs)

    @property
    def pending(self) -> int:
        return len(self.going("pending"))


class TokensPerCall(NamedTuple):
    before: float
    after: float
    problems: int


def tokens_per_call(evidence: list[Comparison]) -> TokensPerCall | None:
    sides = [(pair.before.tokens, pair.after.tokens) for comparison in evidence for pair in comparison.pairs]
    if not (known := [(before, after) for before, after in sides if before is not None and after is not None]):
        return None
    before, after = map(fmean, zip(*known, strict=True))
    return TokensPerCall(before, after, len(known))


def slices_in(evidence: list[Comparison]) -> list[Slice]:
    """Divides the results on all splits by expected answer, by the value of each other column, and by named score."""
    pairs = [pair for comparison in evidence for pair in comparison.pairs if pair.scores]
    named = NamedScores((pair.before.named, pair.after.named) for pair in pairs).pairs
    fields = [Slice(f"the score “{name}”", each) for name, each in named.items() if len(named) > 1]
    scores = {pair.problem: pair.scores for pair in pairs if pair.scores}
    groups = defaultdict(list)
    for pk, expected, extra in Problem.objects.filter(pk__in=scores).values_list("pk", "expected", "extra").iterator():
        for column, value in [("the label", expected), *extra.items()]:
            if isinstance(value, str | int) and 0 < len(text := normalized(str(value))) <= LONGEST_LABEL:
                groups[f"{column} “{text}”"].append(pk)
    return slices_of(scores, groups) + fields


def pairs_of(
    run: Run, before: Variant, after: Variant | None, problems: Sequence[int], *, samples: int = 1
) -> list[Pair]:
    # A later run's score must not change the evidence that a finished run left.
    return _paired(run.setup_key, before, after, problems, samples=samples, until=run.finished_at)


def evidence_splits(run: Run) -> list[Split]:
    """Lists the splits that a proposal is judged on, the most trustworthy first."""
    return [split for split in (Split.TEST, Split.VALIDATION) if run.problems(split)] or [Split.TRAIN]


def evidence_for(proposal: Proposal) -> list[Comparison]:
    run, sides = proposal.evidence_run, (proposal.replaces, proposal.variant)
    if run is None:
        return []
    evidence = []
    for split in evidence_splits(run):
        problems = run.problems(split)
        if split == Split.VALIDATION and run.holdout:
            size = None if count_seen(run, run.holdout) else len(problems)
            evidence.append(Comparison(split, pairs_of(run, *sides, run.holdout), held_back_of=size))
        else:
            seen = count_seen(run, problems) if split == Split.TEST else 0
            pairs = pairs_of(run, *sides, problems, samples=run.passes(split))
            evidence.append(Comparison(split, pairs, seen=seen, sample_of=run.sample_of(split)))
    return evidence


def compare_variants(before: Variant, after: Variant, setup: Setup) -> list[Comparison]:
    """Compares two variants on the current splits, using every stored sample.

    A split on which neither has been run is left out.
    """
    comparisons = []
    for split in reversed(Split):
        problems = list(before.scenario.problems.in_split(split).values_list("pk", flat=True))
        pairs = _paired(setup.pk, before, after, problems)
        if any(pair.before.ids or pair.after.ids for pair in pairs):
            seen = len(seen_ids(before.scenario).intersection(problems)) if split == Split.TEST else 0
            comparisons.append(Comparison(split, pairs, seen=seen))
    return comparisons


def is_unbiased(proposal: Proposal, comparison: Comparison) -> bool:
    """Says whether these problems played no part in making the variant: they are a sealed test, or a holdout."""
    is_unsealed = comparison.seen or proposal.unsealed_by or proposal.is_imported
    if comparison.split == Split.TEST:
        return not is_unsealed
    # Whoever wrote or picked another text to begin at could read the whole validation split, the holdout included.
    seed = proposal.evidence_run.seed_variant if proposal.evidence_run else None
    return bool(comparison.held_back_of) and (seed is None or seed.components == proposal.replaces.components)


def project(proposal: Proposal) -> dict[str, Any]:
    """Projects a proposal's score from its evidence."""
    for comparison in evidence_for(proposal):
        if (result := comparison.result) and not comparison.pending:
            basis = {
                "basis": comparison.split.value,
                "optimistic": not is_unbiased(proposal, comparison),
                "imported": proposal.is_imported,
                **({"sample_of": comparison.sample_of} if comparison.sample_of else {}),
            }
            return {"score": asdict(result.after) | basis | {"change": asdict(result.change)}}
    return {}


def _paired(
    setup: int,
    before: Variant,
    after: Variant | None,
    problems: Sequence[int],
    *,
    samples: int | None = None,
    until: datetime | None = None,
) -> list[Pair]:
    """Pairs two variants' results. An error of `after` is the lowest score, unless `before` has an error there too."""
    old, new = before.pk, after.pk if after else None
    rows = Evaluation.objects.filter(setup=setup, variant__in=[old, new])
    rows = rows.filter(sample__lt=samples) if samples else rows
    rows = rows.filter(created_at__lte=until) if until else rows
    tries: dict[tuple[int | None, int], dict[int, _Try]] = defaultdict(dict)
    for variant, problem, sample, pk, score, tokens, named in rows.values_list(
        "variant", "problem", "sample", "pk", "score", "agent_tokens", Cast("scores", TextField())
    ):
        # A score takes the place of an error, whichever came first.
        if (earlier := tries[variant, problem].get(sample)) is None or earlier.score is None:
            tries[variant, problem][sample] = _Try(pk, score, tokens, named)
    rule = ErrorRule(before.scenario_id, setup, until)

    def attempts(found: dict[int, _Try], own_errors: Collection[float] = ()) -> Attempts:
        if not found:
            return Attempts()
        ids, scores, tokens, _ = zip(*found.values(), strict=True)
        known = [score for score in scores if score is not None] + list(own_errors)
        named = [*(each.named for each in found.values() if each.score is not None), *[None] * len(own_errors)]
        score = math.fsum(known) / len(known) if known else None
        return Attempts(ids, score, tokens[0], bool(own_errors), named)

    def pair(problem: int) -> Pair:
        first, second = tries.get((old, problem), {}), tries.get((new, problem), {})
        baseline = attempts(first)
        scored = {} if baseline.score is None else dict.fromkeys(second.keys() - _errors(first), baseline.score)
        return Pair(problem, baseline, attempts(second, rule.scores_for(_errors(second), baseline=scored).values()))

    return [pair(problem) for problem in problems]


class _Try(NamedTuple):
    pk: int
    score: float | None
    tokens: int | None
    named: str


def _errors(tries: dict[int, _Try]) -> set[int]:
    return {sample for sample, each in tries.items() if each.score is None}


@dataclass(frozen=True)
class ShownSide:
    evaluations: list[Evaluation]
    score: float | None


@dataclass(frozen=True)
class ShownPair:
    problem: Problem
    before: ShownSide
    after: ShownSide
    direction: str


def with_texts(pairs: Sequence[Pair]) -> list[ShownPair]:
    problems = Problem.objects.in_bulk([pair.problem for pair in pairs])
    evaluations = Evaluation.objects.select_related("setup").defer("transcript").in_bulk(_ids(pairs))

    def shown(side: Attempts) -> ShownSide:
        return ShownSide([evaluations[pk] for pk in side.ids], side.score)

    return [ShownPair(problems[pair.problem], shown(pair.before), shown(pair.after), pair.direction) for pair in pairs]


def mentioning(pairs: Sequence[Pair], words: str) -> list[Pair]:
    """Finds the text in the problem, or in either side's output or feedback.

    Matching is done in Python, since SQLite folds case only for ASCII.
    """
    texts = chain(
        Problem.objects.filter(pk__in=[pair.problem for pair in pairs]).values_list("pk", "input", "expected"),
        Evaluation.objects.filter(pk__in=_ids(pairs)).values_list("problem", "output", "feedback"),
    )
    sought = words.casefold()
    found = {problem for problem, one, other in texts if sought in one.casefold() or sought in other.casefold()}
    return [pair for pair in pairs if pair.problem in found]


def _ids(pairs: Sequence[Pair]) -> list[int]:
    return [pk for pair in pairs for pk in (*pair.before.ids, *pair.after.ids)]
