"""Raters' comments and corrected answers, as far as the seal lets reflection read them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from django.db.models import Count, F, Q, QuerySet

from evolution.agents.reflection_prompts import Case
from evolution.core.problems import Example, Split, input_key
from evolution.core.search.sampling import rng_for
from evolution.core.text import shorten
from evolution.models import Rating, Run, Step
from evolution.models.problems import RETIRED
from evolution.models.ratings import NO_TEXTS
from evolution.queries.ratings.outputs import WITH_OUTPUT, example_behind
from evolution.queries.search.reflection import readable_words
from evolution.queries.search.seal import sessions_of

MOST_LOADED = 200
FOR_EACH_CASE = 3
OTHERS_IN_A_STEP, UNREAD_IN_A_STEP = 3, 8
LONGEST_REMARK = 600


@dataclass(frozen=True)
class RatedCases:
    cases: list[Case]
    """The step's own, with what people said of their inputs added to the feedback."""
    others: list[Case]
    """A few more outputs that people commented on. Their scores are the raters'."""
    ratings: list[Rating]
    """All that are quoted."""


def with_ratings(run: Run, step: Step, cases: Sequence[Case]) -> RatedCases:
    """Adds raters' words to a step's cases.

    The least read of the others are shown too, since one that the scorer wrongly passed may never be a failed case.
    """
    if not _has_words(run):
        return RatedCases(list(cases), [], [])
    scenario, keys = run.scenario, {input_key(case.input) for case in cases}
    worded = _worded(run)
    alike = _without_test_inputs(run, list(worded.filter(input_key__in=keys)[:MOST_LOADED]))
    owns = []
    for case in cases:
        key = Example(case.input, extra=dict(case.variables)).key_with(scenario.keyed_by)
        own = [each for each in alike if example_behind(scenario, each.output).key_with(scenario.keyed_by) == key]
        owns.append(sorted(own, key=lambda each: each.output.output != case.output)[:FOR_EACH_CASE])
    quoted = [each for own in owns for each in own]
    rest = [each for each in _open_to(run) if each not in quoted]
    rng_for(run.search.seed, "ratings", run.steps_before + step.number).shuffle(rest)
    rest.sort(key=lambda each: (_readings(each), each.passed))
    unread = sum(not _readings(each) for each in rest)
    others = rest[: max(OTHERS_IN_A_STEP, min(unread, UNREAD_IN_A_STEP))]
    words = readable_words(scenario, (text for each in quoted + others for text in (each.comment, each.expected)))
    told = []
    for case, own in zip(cases, owns, strict=True):
        remarks = [_remark(each, words, beside=case.output) for each in own]
        told.append(replace(case, feedback=" ".join(filter(None, [case.feedback, *remarks]))))
    return RatedCases(told, [_case_of(run, each, words) for each in others], quoted + others)


def has_unread_objections(run: Run) -> bool:
    """Says whether a person has failed an output in words that reflection may read, and has not.

    That is worth a reflection even where the scorer finds nothing to fix.
    """
    return _has_words(run) and any(not (each.passed or _readings(each)) for each in _open_to(run))


def _has_words(run: Run) -> bool:
    """Spares most searches the queries below, which are slow to build, at every step and under the lock."""
    return run.scenario.ratings.exclude(**NO_TEXTS).exists()


def _worded(run: Run) -> QuerySet[Rating]:
    ratings = (
        run.scenario.ratings.exclude(**NO_TEXTS).exclude(input_key=None).exclude(evaluation__problem__in_test=True)
    )
    ratings = ratings.exclude(trace__session__in=sessions_of(run.scenario.problems.filter(in_test=True)))
    ratings = ratings if run.search.use_traffic else ratings.filter(trace=None)
    # An earlier search may have read other words than it has now.
    since_rated = Q(steps__run=run) | Q(steps__run__created_at__gte=F("rated_at"))
    counted = ratings.annotate(readings=Count("steps", filter=since_rated))
    return counted.prefetch_related(*WITH_OUTPUT).order_by("readings", "-id")


def _readings(rating: Rating) -> int:
    return int(vars(rating)["readings"])


def _without_test_inputs(run: Run, ratings: list[Rating]) -> list[Rating]:
    """Leaves out ratings of traces that share an input with a test problem, whatever their variables."""
    return _without(run, ratings, Q(in_test=True), run.splits.get(Split.TEST, []))


def _open_to(run: Run) -> list[Rating]:
    """Lists the least read ratings of training problems, and of traces whose input is not held out in any way."""
    held_out = {*run.splits.get(Split.VALIDATION, []), *run.splits.get(Split.TEST, []), *run.holdout}
    training = set(run.splits.get(Split.TRAIN, [])).difference(run.holdout)
    problems, is_held_out = run.scenario.problems, Q(in_test=True) | Q(in_validation=True)
    # A retired problem may have been held out, unless a correction has taken its place in training.
    in_training = Q(input_key__in=problems.filter(in_train=True).values("input_key"))
    barred = is_held_out | RETIRED & ~in_training
    # Left out before the limit, since those that can never be read would always be the least read.
    is_open = ~Q(input_key__in=problems.filter(barred).values("input_key"))
    of_trace = Q(evaluation=None) & is_open & ~Q(trace__session__in=sessions_of(problems.filter(is_held_out)))
    of_training = Q(evaluation__problem__in_train=True) | Q(evaluation__isnull=False) & in_training & is_open
    ratings = [
        each
        for each in _worded(run).filter(of_trace | of_training)[:MOST_LOADED]
        if each.evaluation is None
        or (problem := each.evaluation.problem).pk in training
        or not (problem.in_validation or problem.pk in held_out)
    ]
    return _without(run, ratings, barred, held_out)


def _without(run: Run, ratings: list[Rating], barred: Q, also: Iterable[int]) -> list[Rating]:
    """Leaves out ratings of traces with the input of a `barred` problem, or of one that the run `also` names."""
    # Derived again, since the input's form follows the scenario's columns, which may have changed.
    keys = {each: example_behind(run.scenario, each.trace).key for each in ratings if each.trace}
    alike, also = run.scenario.problems.filter(input_key__in=set(keys.values())), set(also)
    found = set(alike.filter(barred).values_list("input_key", flat=True))
    found |= {key for pk, key in alike.values_list("pk", "input_key") if pk in also}
    return [each for each in ratings if keys.get(each) not in found]


def _case_of(run: Run, rating: Rating, words: Mapping[str, str]) -> Case:
    example, reply = example_behind(run.scenario, rating.output), rating.output.output
    variables = {name: value for name, value in example.extra.items() if name in run.scenario.keyed_by}
    return Case(example.input, reply, rating.score, _remark(rating, words, beside=reply), variables=variables)


def _remark(rating: Rating, words: Mapping[str, str], *, beside: str) -> str:
    """Words a rating. One of another reply quotes that reply, or its comment would be read as of this one."""
    reply = "this reply" if rating.output.output == beside else f"another reply, {_quoted(rating.output.output)}"
    verdict = f"A person {'passed' if rating.passed else 'failed'} {reply}."
    comment = rating.comment and f"They said: {_quoted(words[rating.comment])}"
    answer = rating.expected and f"They would have answered: {_quoted(words[rating.expected])}"
    return " ".join(filter(None, [verdict, comment, answer]))


def _quoted(text: str) -> str:
    return f"“{shorten(' '.join(text.split()), LONGEST_REMARK)}”"
