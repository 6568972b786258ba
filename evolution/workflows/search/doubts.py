"""A model's doubts about expected answers. Only a person settles one, by correcting the answer or confirming it."""

from collections.abc import Sequence

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Example, normalized
from evolution.core.roles import Permission
from evolution.core.search.diagnosis import DoubtedAnswer
from evolution.models import Actor, Doubt, Problem, Step
from evolution.queries.people.access import require
from evolution.workflows.audit import record_event
from evolution.workflows.scenarios.curation import correct_problem
from evolution.workflows.transactions import locked


def record_doubts(step: Step, doubted: Sequence[DoubtedAnswer]) -> None:
    """Stores a diagnosis's doubts about training problems. An answer is doubted once, and a correction never."""
    problems = Problem.objects.filter(in_train=True, corrects=None).exclude(expected="")
    found = problems.in_bulk([each.case for each in doubted])
    doubts = [
        Doubt(problem_id=each.case, step=step, answer=each.answer.strip(), reason=each.reason.strip())
        for each in doubted
        if each.case in found and normalized(each.answer) != normalized(found[each.case].expected)
    ]
    Doubt.objects.bulk_create(doubts, ignore_conflicts=True)


def correct_doubted_answer(*, actor: Actor, doubt: Doubt, answer: str) -> Problem:
    problem = doubt.problem
    require(actor, Permission.CURATE, problem.scenario)
    with locked(problem.scenario, problem):
        _require_open(doubt)
        if not answer.strip():
            raise Invalid("Give the correct answer.")
        example = Example(problem.input, answer.strip())
        return correct_problem(actor=actor, problem=problem, example=example, reason="A diagnosis doubted its answer.")


def confirm_doubted_answer(*, actor: Actor, doubt: Doubt) -> None:
    require(actor, Permission.CURATE, doubt.problem.scenario)
    with locked(doubt.problem.scenario):
        _require_open(doubt)
        doubt.confirmed_by = actor.username
        doubt.save(update_fields=["confirmed_by"])
        record_event(actor, AuditAction.PROBLEM_CONFIRMED, doubt.problem)


def _require_open(doubt: Doubt) -> None:
    if not Doubt.objects.open().filter(pk=doubt.pk).exists():
        raise Stale(f"The doubt about {doubt.problem} has been settled meanwhile.")
