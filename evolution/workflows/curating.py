"""Adding, correcting and retiring problems by hand. What a person decides here outlasts any later `apply`."""

from collections.abc import Sequence
from dataclasses import replace

from evolution.agents.scorers import complaint
from evolution.core.errors import Invalid, Stale
from evolution.core.examples import Example, Split, deal
from evolution.core.roles import Permission
from evolution.core.text import storable
from evolution.models import Actor, Problem, Scenario
from evolution.queries.access import require
from evolution.queries.preconditions import require_reason
from evolution.workflows.audit import record_event
from evolution.workflows.locking import locked
from evolution.workflows.problems import store_problem
from evolution.workflows.sightings import note_sightings


def add_problems(
    *,
    actor: Actor,
    scenario: Scenario,
    examples: Sequence[Example],
    split: Split | None,
    origin: Problem.Origin = Problem.Origin.HAND,
) -> list[Problem]:
    """With no `split` they are dealt among the three. Returns the new ones: an input in use is passed over."""
    require(actor, Permission.PROPOSE, scenario)
    with locked(scenario):
        in_use = {problem.input: problem.splits[0] for problem in scenario.problems.in_use().defer("extra")}
        fresh = list({example.input: example for example in examples if example.input not in in_use}.values())
        reflected_on = scenario.problems.filter(origin=Problem.Origin.TRAFFIC).values_list("input", flat=True)
        earlier = dict.fromkeys(reflected_on, Split.TRAIN) | in_use
        # Those in use are dealt too, so that the new ones go where the shares fall short.
        everything = [*map(Example, in_use), *fresh]
        dealt = (
            {split: fresh} if split else deal(everything, seed=scenario.settings.evolution.gepa.seed, earlier=earlier)
        )
        added = [
            _put_to_use(scenario, example, [place], origin)
            for place, group in dealt.items()
            for example in group
            if example.input not in in_use
        ]
        if added:
            after = {place.value: [each.pk for each in added if place in each.splits] for place in dealt}
            record_event(actor, "problems.added", scenario, after={"from": origin, **after})
    if split == Split.TEST:
        note_sightings(actor, added)
    return added


def correct_problem(*, actor: Actor, problem: Problem, example: Example, reason: str) -> Problem:
    """The correction is a new problem in the old one's place, so the old one's scores stay true."""
    scenario = problem.scenario
    require(actor, Permission.PROPOSE, scenario)
    with locked(scenario, problem):
        _require_in_use(problem)
        example = replace(example, extra=problem.extra)
        if example.digest == problem.digest:
            raise Invalid("Nothing was changed.")
        if (
            twin := scenario.problems.in_use()
            .filter(input=storable(example.input))
            .exclude(input=problem.input)
            .first()
        ):
            raise Invalid(f"Problem {twin.pk} has this input already.")
        correction = _put_to_use(scenario, example, problem.splits, Problem.Origin.HAND)
        correction.corrects, correction.must_pass = problem, problem.must_pass
        correction.save()
        before = _state(problem)
        _retire(problem)
        record_event(actor, "problem.corrected", problem, reason=reason, before=before, after=_state(correction))
    return correction


def retire_problem(*, actor: Actor, problem: Problem, reason: str) -> Problem:
    require(actor, Permission.PROPOSE, problem.scenario)
    with locked(problem.scenario, problem):
        _require_in_use(problem)
        reason, before = require_reason(reason), _state(problem)
        _retire(problem)
        record_event(actor, "problem.retired", problem, reason=reason, before=before, after=_state(problem))
    return problem


def set_must_pass(*, actor: Actor, problem: Problem, must_pass: bool) -> Problem:
    require(actor, Permission.DECIDE, problem.scenario)
    with locked(problem.scenario, problem):
        _require_in_use(problem)
        if problem.must_pass != must_pass:
            before, problem.must_pass = _state(problem), must_pass
            problem.save(update_fields=["must_pass"])
            action = "problem.marked_must_pass" if must_pass else "problem.unmarked_must_pass"
            record_event(actor, action, problem, before=before, after=_state(problem))
    return problem


def _put_to_use(scenario: Scenario, example: Example, splits: list[Split], origin: Problem.Origin) -> Problem:
    if cause := complaint(example, scenario.settings.evolution.evaluate):
        raise Invalid(cause)
    problem = store_problem(scenario, example, origin=origin)
    problem.origin, problem.is_curated = origin, True
    problem.place_in(splits)
    problem.save()
    return problem


def _retire(problem: Problem) -> None:
    problem.is_curated, problem.must_pass = True, False
    problem.place_in([])
    problem.save()


def _require_in_use(problem: Problem) -> None:
    if not problem.splits:
        raise Stale(f"Problem {problem.pk} is retired.")


def _state(problem: Problem) -> dict[str, object]:
    """Without its text, since the audit log must not unseal a test problem."""
    return {"problem": problem.pk, "digest": problem.digest, "splits": problem.splits, "must_pass": problem.must_pass}
