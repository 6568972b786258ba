"""Records which inputs a search may learn from, and which it holds back. Each function needs the scenario's lock."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from django.utils import timezone

from evolution.agents.reflection_prompts import Case
from evolution.core.problems import Example
from evolution.models import Problem, Rating, Run, Scenario, SearchedInput, Step
from evolution.models.bulk import insert_rows, update_rows
from evolution.models.problems import KEY
from evolution.queries.ratings.feedback import RatedCases, with_ratings
from evolution.queries.ratings.outputs import example_behind
from evolution.queries.scenarios.problems import changed_keys


def record_seen(scenario: Scenario, keys: Iterable[int]) -> None:
    """Marks inputs as seen, for good. One that was held back no longer is."""
    keys, now = set(keys), timezone.now()
    known = dict(_among(scenario, keys))
    insert_rows([SearchedInput(scenario_id=scenario.pk, key=key, seen_at=now) for key in sorted(keys - known.keys())])
    if released := [key for key in keys & known.keys() if known[key]]:
        scenario.searched_inputs.filter(key__in=released).update(seen_at=now)


def record_split(scenario: Scenario, problems: Collection[int], *, held_back: Collection[int] = ()) -> None:
    """Marks a search's problems as seen, but for those that it holds back."""
    keys = dict(scenario.problems.order_by().values_list("pk", KEY))
    record_seen(scenario, (keys[problem] for problem in set(problems).difference(held_back)))
    held = [SearchedInput(scenario=scenario, key=keys[problem]) for problem in held_back]
    SearchedInput.objects.bulk_create(held, ignore_conflicts=True)


def inherit_standing(scenario: Scenario, example: Example, *, original: Problem) -> None:
    """Gives a corrected input the standing of the original, since fixing a typo does not make it new."""
    key, is_held = example.key_with(scenario.keyed_by), dict(_among(scenario, {original.key, original.input_key}))
    if not all(is_held.values()):
        record_seen(scenario, [key])
    elif original.key in is_held:
        scenario.searched_inputs.get_or_create(key=key)


def key_problems_by(scenario: Scenario, variables: Collection[str]) -> None:
    """Makes these the variables that tell problems apart. What was seen or held back stays so, under its new key."""
    if sorted(variables) == scenario.keyed_by:
        return
    changes = changed_keys(scenario, variables)
    update_rows([Problem(pk=each.problem, variables_key=each.new) for each in changes], ["variables_key"])
    before = {each.key: each for each in scenario.searched_inputs.all()} if changes else {}
    inherited = defaultdict(list)
    for each in changes:
        if each.old in before:
            inherited[each.new].append(before[each.old].seen_at)
    records = []
    for key, times in inherited.items():
        record = before.get(key) or SearchedInput(scenario_id=scenario.pk, key=key)
        record.seen_at = min(filter(None, [record.seen_at, *times]), default=None)
        records.append(record)
    update_rows([record for record in records if record.pk], ["seen_at"])
    insert_rows([record for record in records if not record.pk])
    scenario.keyed_by = sorted(variables)
    scenario.save(update_fields=["keyed_by"])


def _among(scenario: Scenario, keys: set[int]) -> Iterable[tuple[int, bool]]:
    """Yields known inputs, each with whether it is held back. Many keys are quicker to match here than in SQL."""
    inputs = scenario.searched_inputs.filter(key__in=keys) if len(keys) < 1000 else scenario.searched_inputs.all()
    return ((key, seen_at is None) for key, seen_at in inputs.values_list("key", "seen_at"))


def show_ratings(run: Run, step: Step, cases: Sequence[Case]) -> RatedCases:
    """Adds ratings to a step's cases. An input that is shown can never be sealed."""
    rated = with_ratings(run, step, cases)
    if rated.ratings:
        step.ratings.add(*rated.ratings)
        step.sources.add(*(each.trace_id for each in rated.ratings if each.trace_id))
        record_seen(run.scenario, map(_key_of, rated.ratings))
    return rated


def _key_of(rating: Rating) -> int:
    return rating.evaluation.problem.key if rating.evaluation else example_behind(rating.scenario, rating.output).key
