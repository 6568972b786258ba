"""A scenario's own data: its problems, the doubts about their answers, and its variants."""

from typing import Any

from ninja import Body as InBody
from ninja import Query, Router
from pydantic import BaseModel

from evolution.api.base import ApiRequest, Body, Paging, Reason, paged
from evolution.api.definitions import SentFile
from evolution.core.errors import Invalid
from evolution.core.problems import Example, Split
from evolution.core.roles import Permission
from evolution.core.text import as_text, storable_json
from evolution.core.traffic.traces import PRODUCTION
from evolution.formats.scenarios.sent import upload
from evolution.models import Doubt, Problem, Rating
from evolution.queries.paging import OpenPage
from evolution.queries.people.access import readable, require, scenario_for
from evolution.queries.rollouts.deployments import variant_statuses
from evolution.queries.scenarios.listing import ProblemFilter, TraceFilter, VariantFilter
from evolution.queries.scenarios.problems import doubt_about, open_doubts
from evolution.schemas.records import DoubtDocument, ProblemDocument
from evolution.schemas.variants import ListedVariant
from evolution.workflows.ratings.corrections import make_problem
from evolution.workflows.scenarios.batches import Additions, Upload, add_batch, add_file
from evolution.workflows.scenarios.curation import (
    correct_problem,
    plan_conversion,
    problems_from_traces,
    retire_problem,
    set_must_pass,
)
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.search.doubts import confirm_doubted_answer, correct_doubted_answer

router = Router(tags=["data"])

Input = str | list[Any] | dict[str, Any]


class Asked(Body):
    input: Input
    """A text, a conversation, or named fields."""
    expected: Any = None
    variables: dict[str, Any] = {}

    @property
    def example(self) -> Example:
        expected = "" if self.expected is None else as_text(self.expected)
        return Example(as_text(self.input or ""), expected, storable_json(self.variables))


class NewProblem(Asked):
    split: Split | None = None
    """By default, whichever is short of its share."""


class NewProblems(Body):
    problems: list[NewProblem]
    revive: bool = False
    """Whether to add a problem that was retired or corrected."""


@router.get("/scenarios/{name}/problems", response=paged("problems", ProblemDocument))
def list_problems(
    request: ApiRequest, name: str, filters: Query[ProblemFilter], paging: Query[Paging]
) -> OpenPage[Problem]:
    """Lists problems. Whoever lists the test split is recorded as having seen those problems, as on a page."""
    page = paging.of(filters.problems(scenario_for(request.auth, name)))
    record_test_exposure(request.auth, page.rows)
    return page


@router.post("/scenarios/{name}/problems", response=Additions)
def add_problems(request: ApiRequest, name: str, body: NewProblems) -> Additions:
    """Adds problems. One whose input is in use is skipped, so a request may be sent again."""
    rows = [(each.example, each.split) for each in body.problems]
    return add_batch(actor=request.auth, scenario=scenario_for(request.auth, name), rows=rows, revive=body.revive)


class DataFile(SentFile):
    columns: dict[str, str | list[str]] = {}
    """Its `input`, `expected` and `sheet`, where they are not the scenario's own."""
    split: Split | None = None


@router.post("/scenarios/{name}/problems/file", response=Upload)
def add_problem_file(request: ApiRequest, name: str, body: DataFile) -> Upload:
    """Adds the rows of a CSV, JSONL, JSON or .xlsx file, as the Upload page does. It may be sent again."""
    scenario, file = scenario_for(request.auth, name), upload(body.name, body.content)
    return add_file(actor=request.auth, scenario=scenario, file=file, columns=body.columns, split=body.split)


class FromTraces(Body):
    split: Split | None = None
    answers: dict[int, str] = {}
    """Expected answers, by the id of a trace."""
    dry_run: bool = False


class MadeProblems(BaseModel, use_attribute_docstrings=True):
    added: int
    ready: int
    """How many traces could make a problem."""
    unanswered: list[int]
    """The traces that lack only an answer."""
    summary: str


@router.post("/scenarios/{name}/problems/from-traces", response=MadeProblems)
def make_problems(
    request: ApiRequest,
    name: str,
    filters: Query[TraceFilter],
    body: InBody[FromTraces] = FromTraces(),  # noqa: B008
) -> MadeProblems:
    """Makes problems of the traces that match the filters, which are production's unless they say otherwise."""
    scenario = scenario_for(request.auth, name, Permission.CURATE)
    traces = filters.model_copy(update={"environment": filters.environment or PRODUCTION}).traces(scenario)
    if body.dry_run:
        plan = plan_conversion(scenario, traces, body.answers)
        added, summary = 0, plan.left_out
    else:
        made = problems_from_traces(
            actor=request.auth, scenario=scenario, traces=traces, split=body.split, answers=body.answers
        )
        plan, added, summary = made.plan, made.added, str(made)
    unanswered = [trace.pk for trace in plan.unanswered]
    return MadeProblems(added=added, ready=len(plan.ready), unanswered=unanswered, summary=summary)


@router.post("/ratings/{int:id}/problem", response=ProblemDocument)
def problem_from_rating(request: ApiRequest, id: int) -> Problem:
    """Makes a problem of a rating's corrected answer."""
    return _shown(request, make_problem(actor=request.auth, rating=readable(request.auth, Rating, id)))


@router.get("/problems/{int:id}", response=ProblemDocument)
def get_problem(request: ApiRequest, id: int) -> Problem:
    """Returns a problem."""
    return _shown(request, readable(request.auth, Problem, id))


class ProblemCorrection(Body):
    reason: str
    input: Input | None = None
    expected: Any = None
    variables: dict[str, Any] = {}


@router.post("/problems/{int:id}/correct", response=ProblemDocument)
def correct(request: ApiRequest, id: int, body: ProblemCorrection) -> Problem:
    """Retires a problem, and returns the corrected copy that takes its place. What is left out stays as it is."""
    problem = readable(request.auth, Problem, id)
    example = Example(
        problem.input if body.input is None else as_text(body.input or ""),
        problem.expected if body.expected is None else as_text(body.expected),
        storable_json(body.variables),
    )
    return _shown(request, correct_problem(actor=request.auth, problem=problem, example=example, reason=body.reason))


@router.post("/problems/{int:id}/retire", response=ProblemDocument)
def retire(request: ApiRequest, id: int, body: Reason) -> Problem:
    """Takes a problem out of use. Its scores are kept."""
    problem = readable(request.auth, Problem, id)
    return _shown(request, retire_problem(actor=request.auth, problem=problem, reason=body.reason))


class MustPassMark(Body):
    must_pass: bool


@router.post("/problems/{int:id}/must-pass", response=ProblemDocument)
def mark_must_pass(request: ApiRequest, id: int, body: MustPassMark) -> Problem:
    """Says whether every proposal must pass this problem."""
    problem = readable(request.auth, Problem, id)
    return _shown(request, set_must_pass(actor=request.auth, problem=problem, must_pass=body.must_pass))


@router.get("/scenarios/{name}/doubts", response=paged("doubts", DoubtDocument))
def list_doubts(request: ApiRequest, name: str, paging: Query[Paging]) -> OpenPage[Doubt]:
    """Lists the expected answers that a diagnosis doubted and nobody has settled, oldest first."""
    return paging.of(open_doubts(scenario_for(request.auth, name)))


class DoubtSettlement(Body):
    answer: Any = None
    """The right answer."""
    confirm: bool = False
    """The answer is right as it is."""


@router.post("/problems/{int:id}/doubt", response=ProblemDocument)
def settle_doubt(request: ApiRequest, id: int, body: DoubtSettlement) -> Problem:
    """Settles the doubt about a problem's answer. Returns the problem that is in use afterwards."""
    problem = readable(request.auth, Problem, id)
    require(request.auth, Permission.CURATE, problem.scenario)
    if body.confirm == (body.answer is not None):
        raise Invalid('Give either the right answer, or "confirm": true.')
    doubt = doubt_about(problem)
    if body.confirm:
        confirm_doubted_answer(actor=request.auth, doubt=doubt)
        return _shown(request, doubt.problem)
    return _shown(request, correct_doubted_answer(actor=request.auth, doubt=doubt, answer=as_text(body.answer)))


def _shown(request: ApiRequest, problem: Problem) -> Problem:
    record_test_exposure(request.auth, [problem])
    return problem


@router.get("/scenarios/{name}/variants", response=paged("variants", ListedVariant))
def list_variants(
    request: ApiRequest, name: str, filters: Query[VariantFilter], paging: Query[Paging]
) -> OpenPage[ListedVariant]:
    """Lists variants, newest first."""
    scenario = scenario_for(request.auth, name)
    statuses = variant_statuses(scenario)
    page = paging.of(filters.variants(scenario, statuses))
    return page.map(lambda each: ListedVariant.of(each, status=statuses.get(each.pk)))
