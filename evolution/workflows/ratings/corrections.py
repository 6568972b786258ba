"""Turns a rater's corrected answer into a problem."""

from dataclasses import replace

from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.roles import Permission
from evolution.models import Actor, Evaluation, Problem, Rating, Trace, User
from evolution.queries.people.access import require
from evolution.queries.ratings.outputs import example_behind
from evolution.workflows.scenarios.curation import add_problems, correct_problem, plan_conversion, withdraw_problem
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.transactions import locked


def make_problem(*, actor: Actor, rating: Rating) -> Problem:
    """Adds the rated input as a problem with the corrected answer, or corrects the problem that was evaluated.

    A new problem is for training, so that reflection may read the rating. No input or session changes its split.
    """
    scenario = rating.scenario
    require(actor, Permission.CURATE, scenario)
    with locked(scenario, rating):
        if not rating.expected:
            raise Invalid("This rating has no corrected answer.")
        example = replace(example_behind(scenario, rating.output), expected=rating.expected)
        alike = scenario.problems.in_use().filter(input_key=example.key)
        twins = [each for each in alike if each.key == example.key_with(scenario.keyed_by)]
        if not (problem := next((each for each in twins if each.expected == example.expected), None)):
            problem = _correct(actor, rating, twins, example) if twins else _add(actor, rating, example)
            # Saving the rating would mark it as changed.
            Rating.objects.filter(pk=rating.pk).update(problem=problem)
    for person in {actor, *User.objects.filter(username=rating.rater)}:
        record_test_exposure(person, [problem])
    return problem


def _correct(actor: Actor, rating: Rating, twins: list[Problem], example: Example) -> Problem:
    if (made := rating.problem) and made in twins:
        # Its rater has changed the answer. The first is taken back, so that an undo leaves neither.
        withdraw_problem(actor=actor, problem=made, reason=f"{rating.rater} changed the corrected answer.")
        return make_problem(actor=actor, rating=rating)
    # The trace may only share its input with that problem, whose answer is not this rater's to change.
    if not isinstance(output := rating.output, Evaluation):
        raise Invalid(f"Problem {twins[0].pk} has this input already, with another answer. Correct it on its page.")
    problem = output.problem if output.problem in twins else twins[0]
    return correct_problem(actor=actor, problem=problem, example=example, reason=f"Corrected by {rating.rater}.")


def _add(actor: Actor, rating: Rating, example: Example) -> Problem:
    scenario, output, left_out = rating.scenario, rating.output, "Its input was retired or erased."
    if isinstance(output, Trace):
        plan = plan_conversion(scenario, Trace.objects.filter(pk=output.pk), {output.pk: example.expected})
        examples, origin, left_out = plan.ready, Problem.Origin.TRAFFIC, plan.left_out or left_out
    elif scenario.problems.retired().filter(pk=output.problem_id).exists():
        # It may have been a test problem, or have been corrected to one.
        raise Invalid(f"Problem {output.problem_id} has been retired since.")
    else:
        examples, origin = [example], Problem.Origin(output.problem.origin)
    added = add_problems(
        actor=actor, scenario=scenario, examples=examples, split=None, origin=origin, for_training=examples
    )
    if not added:
        raise Invalid(f"It cannot be a problem. {left_out}")
    return added[0]
