"""Shows raters' words to reflection, and records that it has seen them."""

from collections.abc import Sequence

from evolution.agents.reflection_prompts import Case
from evolution.models import Rating, Run, Step
from evolution.queries.ratings.feedback import RatedCases, with_ratings
from evolution.queries.ratings.outputs import example_behind
from evolution.workflows.search.seal import record_seen


def show_ratings(run: Run, step: Step, cases: Sequence[Case]) -> RatedCases:
    """Adds ratings to a step's cases. An input that is shown can never be sealed. Needs the scenario's lock."""
    rated = with_ratings(run, step, cases)
    if rated.ratings:
        step.ratings.add(*rated.ratings)
        step.sources.add(*(each.trace_id for each in rated.ratings if each.trace_id))
        record_seen(run.scenario, map(_key_of, rated.ratings))
    return rated


def _key_of(rating: Rating) -> int:
    return rating.evaluation.problem.key if rating.evaluation else example_behind(rating.scenario, rating.output).key
