"""What is derived from a trace, found by the links that were recorded when it was made.

Erasure and retention both work from `DERIVED`. A table that holds such text needs one line there.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import Case, Model, Q, QuerySet, TextField, Value, When

from evolution.models import (
    Call,
    Doubt,
    Evaluation,
    FailureMode,
    Judgement,
    Occurrence,
    Problem,
    Proposal,
    Rating,
    Reading,
    Run,
    Session,
    Step,
    Trace,
)
from evolution.models.history import ERASED
from evolution.models.ratings import NO_TEXTS, Draw
from evolution.models.runs import UNFINISHED
from evolution.queries.ratings.judges import with_judges
from evolution.queries.scenarios.lineage import steps_leading_to
from evolution.queries.traffic.copies import sharing_an_input

NO_ERROR_TEXT = {"error": Case(When(error="", then=Value("")), default=Value(ERASED), output_field=TextField())}
# A step of this strategy keeps what it found in its state, and tells the later steps. The others keep only numbers.
IN_AUTO = Q(run__in=Run.objects.filter(strategy="auto"))
NO_FINDINGS = Case(When(IN_AUTO, then=Value("{}")), default="state", output_field=TextField())
NO_PROBLEM = {"input": "", "expected": "", "extra": {}}
NO_REFLECTION = {"request": ERASED, "reply": "", "new_text": "", "note": "", "state": NO_FINDINGS}


@dataclass(frozen=True)
class Derived:
    """A table that holds derived text, with the lookups that lead from a row to what it was derived from."""

    name: str
    model: type[Model]
    blanks: Mapping[str, Any] | None
    """What is left of a row's texts. With None the row is deleted."""
    trace: str = ""
    problem: str = ""
    step: str = ""
    proposal: str = ""
    session: str = ""
    """Followed by an erasure, and not by retention."""

    def rows(
        self,
        *,
        traces: QuerySet[Trace],
        problems: Collection[int] = (),
        steps: Collection[int] = (),
        proposals: Collection[int] = (),
        sessions: Collection[int] = (),
    ) -> QuerySet[Any]:
        lookups = (self.trace, self.problem, self.step, self.proposal, self.session)
        links = zip(lookups, (traces, problems, steps, proposals, sessions), strict=True)
        found = Q(*((f"{lookup}__in", sources) for lookup, sources in links if lookup), _connector=Q.OR)
        return self.model._default_manager.filter(found)

    def remove_from(self, rows: QuerySet[Any]) -> int:
        return rows.delete()[0] if self.blanks is None else rows.update(**self.blanks)


DERIVED = [
    Derived("problems", Problem, NO_PROBLEM, problem="pk"),
    # The variables of a fix's problems tell its judges the failure mode, in words that came from other sessions.
    Derived("fix_problems", Problem, {"extra": {}}, session="fixes__sources"),
    Derived("evaluations", Evaluation, Evaluation.BLANKS | NO_ERROR_TEXT, problem="problem"),
    Derived("reflections", Step, NO_REFLECTION, step="pk", session="run__fixes__sources"),
    Derived("doubts", Doubt, None, problem="problem", step="step"),
    Derived("titles", Proposal, {"given_title": ""}, step="runs__steps", proposal="pk", session="runs__fixes__sources"),
    Derived("judgements", Judgement, {"feedback": ""} | NO_ERROR_TEXT, trace="trace"),
    Derived("ratings", Rating, NO_TEXTS | {"input_key": None}, trace="trace", problem="evaluation__problem"),
    Derived("draws", Draw, NO_TEXTS, trace="trace", problem="evaluation__problem"),
    Derived("readings", Reading, {"reason": ""}, trace="trace", session="session"),
    Derived("occurrences", Occurrence, {"description": "", "quote": ""}, trace="trace", session="reading__session"),
    Derived("failure_modes", FailureMode, {"name": "", "test": ""}, session="sources"),
    # An answer whose call is gone is dropped, so those in flight cannot bring the words back.
    Derived("calls", Call, None, trace="reading__trace", problem="problem", step="step"),
    Derived("traces", Trace, Trace.no_body(), trace="pk"),
]


def problems_from(session: Session) -> set[int]:
    """Finds the problems that were made from a session, and those that were made from these in turn."""
    # What a person pasted into a trial has no link, and belongs to no data set.
    trials = session.scenario.problems.filter(origin=Problem.Origin.TRIAL, is_curated=False, source=None)
    judged = Problem.objects.filter(rated_cases__trace__session=session)
    found = latest = _ids(judged, Problem.objects.filter(source__session=session)) | sharing_an_input(session, trials)
    while latest := _made_from(latest) - found:
        found = found | latest
    return found


def _made_from(problems: Collection[int]) -> set[int]:
    judged = Problem.objects.filter(rated_cases__evaluation__problem__in=problems)
    return _ids(judged, Problem.objects.filter(corrects__in=problems))


def steps_from(session: Session, problems: set[int]) -> set[int]:
    """Finds the steps whose reflection was shown the session or these problems, also at second hand."""
    rated = Step.objects.filter(ratings__evaluation__problem__in=problems)
    shown = _ids(rated, Step.objects.filter(sources__session=session))
    steps = Step.objects.filter(run__scenario__in=with_judges(session.scenario)).annotate(is_quoted_later=IN_AUTO)
    found, quoting_runs = set(), set()
    for step in steps.values("pk", "run", "minibatch", "is_quoted_later").iterator():
        if step["pk"] in shown or step["run"] in quoting_runs or not problems.isdisjoint(step["minibatch"]):
            found.add(step["pk"])
            if step["is_quoted_later"]:
                quoting_runs.add(step["run"])
    return found


def proposals_named_by(session: Session, steps: Collection[int]) -> list[int]:
    """Finds the proposals that are named for these steps' failure modes, and the later versions that kept the name."""
    titled = Proposal.objects.filter(scenario__in=with_judges(session.scenario)).exclude(given_title="")
    titles: dict[int, str] = {}
    for each in titled.select_related("variant", "replaces").order_by("pk") if steps else ():
        behind = () if each.follows_id else steps_leading_to(each.variant, since=each.replaces)
        if titles.get(each.follows_id or 0) == each.given_title or any(step.pk in steps for step in behind):
            titles[each.pk] = each.given_title
    return list(titles)


def runs_from(session: Session, problems: set[int], steps: Collection[int]) -> Iterator[Run]:
    """Yields the runs that would go on to send the words to a model, or whose failure may quote them."""
    runs = Run.objects.filter(scenario__in=with_judges(session.scenario), status__in=[*UNFINISHED, Run.Status.FAILED])
    using = _ids(
        runs.filter(steps__in=steps), runs.filter(calls__problem__in=problems), runs.filter(fixes__sources=session)
    )
    # An active diagnosis only loses the session's reading.
    using |= _ids(runs.filter(readings__session=session, cause__contains="“"))
    return (run for run in runs if run.pk in using or not all(map(problems.isdisjoint, run.splits.values())))


def _ids(*selections: QuerySet[Any]) -> set[int]:
    return {pk for rows in selections for pk in rows.order_by().values_list("pk", flat=True)}
