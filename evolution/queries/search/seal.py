"""Which inputs a search has seen. Inputs that differ only in case or spacing count as one.

An input that was recorded with no variables, as a trace's is, counts as seen whatever variables a problem gives it.
A problem that was made from traffic also counts as seen if any other part of its session does.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from evolution.core.problems import Split
from evolution.models import Problem, RatedCase, Run, Scenario, SearchedInput, Session, Step
from evolution.models.problems import KEY


def seen_keys(scenario: Scenario) -> set[int]:
    return set(scenario.searched_inputs.exclude(seen_at=None).values_list("key", flat=True))


def seen_ids(scenario: Scenario) -> set[int]:
    return _ids(scenario.problems.filter(_is_seen(scenario.pk)))


def seen_sessions(scenario: Scenario) -> set[int]:
    return set(Session.objects.filter(_of_a_seen_session("pk", scenario.pk)).values_list("pk", flat=True))


def held_back_ids(scenario: Scenario) -> set[int]:
    """Returns the problems that a search set aside, and that none has seen since."""
    held = scenario.searched_inputs.filter(seen_at=None)
    problems = scenario.problems.alias(sealed_as=KEY).filter(sealed_as__in=held.values("key"))
    sources = dict(problems.exclude(_among(_seen_inputs(scenario.pk, None))).order_by().values_list("pk", "source"))
    # A search asks between any two passes, and the rule for sessions takes three times as long to put into SQL.
    return _ids(problems.exclude(_is_seen(scenario.pk))) if any(sources.values()) else set(sources)


def count_seen(run: Run, problems: Sequence[int]) -> int:
    """Counts the problems that some search had seen by the time that this run ended."""
    return Problem.objects.filter(_is_seen(run.scenario_id, until=run.finished_at), pk__in=problems).count()


def sessions_of(problems: QuerySet[Problem]) -> QuerySet[Problem, Any]:
    """Selects the ids of the sessions that these problems were made from."""
    return problems.filter(source__isnull=False).order_by().values_list("source__session", flat=True)


def first_of_each_session(scenario: Scenario, problems: Sequence[int]) -> dict[int, int]:
    """Maps each of these problems to the first of them that was made from its session, or else to itself."""
    sessions = dict(scenario.problems.filter(source__isnull=False).values_list("pk", "source__session"))
    first = {sessions[problem]: problem for problem in reversed(problems) if problem in sessions}
    return {problem: first[sessions[problem]] if problem in sessions else problem for problem in problems}


def _is_seen(scenario: int, *, until: datetime | None = None) -> Q:
    # Earlier releases dealt a session's turns to different splits. Anyone may read those outside the test split.
    in_the_open = Problem.objects.filter(scenario=scenario, in_test=False).in_use()
    is_divided = Q(in_test=True, source__session__in=sessions_of(in_the_open))
    by_session = is_divided | _of_a_seen_session("source__session", scenario, until=until)
    return _among(_seen_inputs(scenario, until)) | Q(source__isnull=False) & by_session


def _of_a_seen_session(session: str, scenario: int, *, until: datetime | None = None) -> Q:
    """Matches where the field `session` names one that a search has read, or that a judge's rubric may quote."""
    problems = Problem.objects.filter(_among(_seen_inputs(scenario, until)), scenario=scenario, in_test=False)
    read = Step.sources.through.objects.filter(step__run__scenario=scenario)
    judged = RatedCase.objects.filter(problem__scenario__parent=scenario, trace__isnull=False).exclude(split=Split.TEST)
    if until:
        read, judged = read.filter(step__run__created_at__lte=until), judged.filter(created_at__lte=until)
    found = (sessions_of(problems), read.values("trace__session"), judged.values("trace__session"))
    return Q(*((f"{session}__in", sessions) for sessions in found), _connector=Q.OR)


def _seen_inputs(scenario: int, until: datetime | None) -> QuerySet[SearchedInput]:
    seen = SearchedInput.objects.filter(scenario=scenario).exclude(seen_at=None)
    return seen.filter(seen_at__lte=until) if until else seen


def _among(inputs: QuerySet[SearchedInput]) -> Q:
    return Q(input_key__in=inputs.values("key")) | Q(variables_key__in=inputs.values("key"))


def _ids(problems: QuerySet[Problem]) -> set[int]:
    return set(problems.order_by().values_list("pk", flat=True))
