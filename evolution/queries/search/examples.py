"""The problems that a search may turn into worked examples, and a right answer to each."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from evolution.core.components import ComponentKind
from evolution.core.example_outputs import example_output
from evolution.core.inputs import turns_of
from evolution.core.scorers.answers import acceptable
from evolution.models import Doubt, Evaluation, Problem, Run, Scenario

# Under these scorers the expected answer is itself a good reply. Under the others it is a pattern, a part or a hint.
LITERAL, ANY_OF = {"label", "exact", "json", "set"}, {"label", "exact", "contains", "number"}


def example_problems(scenario: Scenario) -> QuerySet[Problem]:
    """Selects the training problems whose words may be served.

    A customer's words may not, nor an answer in doubt, nor an input that is also held out. An example shows no
    variables, so a problem whose answer is known to depend on them is left out too.
    """
    alike = Problem.objects.in_use().filter(scenario=OuterRef("scenario"), input_key=OuterRef("input_key"))
    is_held_out = Q(in_validation=True) | Q(in_test=True)
    differs_by_variables = Q(variables_key__isnull=False) & ~Q(expected=OuterRef("expected"))
    is_from_traffic = Q(source__isnull=False) | Q(origin__in=[Problem.Origin.TRAFFIC, Problem.Origin.RATING])
    return (
        scenario.problems.filter(~Exists(alike.filter(is_held_out | differs_by_variables)), in_train=True)
        .exclude(is_from_traffic | Q(corrects__origin=Problem.Origin.TRAFFIC) | Q(input=""))
        .exclude(pk__in=Doubt.objects.open().values("problem"))
    )


def worked_answers(run: Run, problems: Sequence[int]) -> dict[str, str]:
    """Finds a right answer to the input of each problem that may become an example. People's corrections come first.

    It is the expected answer where that is a whole reply, and otherwise an output that passed.
    """
    components, scorers = run.first_parent.components, {each.name for each in run.settings.evolution.evaluate.scorers}
    kinds = run.settings.kinds_of(components)
    # An example's answer is sent as text, which would teach the model to write a call and not to make one.
    if "tool_call" in scorers or ComponentKind.EXAMPLES not in kinds.values():
        return {}
    found = example_problems(run.scenario).in_bulk(problems)
    usable = [found[pk] for pk in problems if pk in found and not _gives_instructions(found[pk])]
    passes = Evaluation.objects.filter(
        Q(variant=run.first_parent) | Q(variant__in=run.steps.values("parent")),
        setup=run.setup_key,
        problem__in=found,
        score__gte=run.search.perfect_score,
        sample=0,
    )
    outputs = {} if scorers <= LITERAL else dict(passes.order_by("variant").values_list("problem", "output"))
    answers = {}
    for problem in sorted(usable, key=lambda each: not each.is_vouched_for):
        expected = acceptable(problem.expected)[0] if scorers <= ANY_OF else problem.expected.strip()
        is_reply = scorers <= LITERAL or (scorers <= {*LITERAL, "judge"} and problem.is_vouched_for)
        answer = expected if is_reply and expected else outputs.get(problem.pk, "").strip()
        if answer and (output := example_output(answer, components, kinds)):
            answers[problem.input] = output
    return answers


def _gives_instructions(problem: Problem) -> bool:
    """Whether it is a conversation with a system message, which as an example would be sent with every request."""
    return any(turn["role"] in ("system", "developer") for turn in turns_of(problem.input) or [])
