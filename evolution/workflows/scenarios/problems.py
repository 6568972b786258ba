"""Stores problems, and records who saw test problems."""

from collections.abc import Iterable
from dataclasses import replace

from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.text import storable
from evolution.models import Actor, Problem, Scenario, TestExposure, User


def store_problem(scenario: Scenario, example: Example, *, origin: Problem.Origin) -> Problem:
    """Finds or creates a problem. A new one is in no split, and is linked to its source. Needs the scenario's lock."""
    example = replace(example, input=storable(example.input), expected=storable(example.expected))
    if not example.input.strip():
        raise Invalid("Give an input.")
    fields = {
        "input": example.input,
        "expected": example.expected,
        "extra": example.extra,
        "origin": origin,
        "source_id": example.source and example.source.trace,
        "variables_key": example.key_with(scenario.keyed_by),
    }
    return scenario.problems.get_or_create(digest=example.digest, defaults=fields)[0]


def record_test_exposure(actor: Actor, shown: Iterable[Problem]) -> None:
    """Records that a user saw test problems. Call it wherever a problem's text is shown to a person."""
    if isinstance(actor, User):
        # Only a fix's run knows which of its problems are its test.
        exposures = [TestExposure(user=actor, problem=each) for each in shown if each.in_test or each.fixes_id]
        TestExposure.objects.bulk_create(exposures, ignore_conflicts=True)
