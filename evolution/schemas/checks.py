"""Checks as JSON."""

from typing import Annotated

from evolution.core.review.checks import CheckOutcome
from evolution.core.spending import CostEstimate
from evolution.core.text import shorten
from evolution.models import Check, Problem, Run
from evolution.queries.estimates import estimate_if_queued
from evolution.queries.review.cautions import MustPass
from evolution.queries.review.checks import CheckResult
from evolution.queries.review.evidence import ShownPair
from evolution.queries.rollouts.guard import is_worker_alive
from evolution.queries.search.remote import wait_for_a_process
from evolution.schemas.base import Document, From, Name
from evolution.schemas.proposals import EvidenceDocument

LONGEST_TEXT = 200


class ProblemResult(Document):
    """How the changed variant did on one problem. Long texts are shortened."""

    problem: int
    from_traffic: bool
    """Its texts are a customer's, and an erasure could not reach a copy of them."""
    input: str
    expected: str
    output: str
    error: str
    before: float | None
    after: float | None


class CheckDocument(Document):
    id: int
    status: str
    """Its run's. Ask again while it is `queued` or `running`."""
    verdict: CheckOutcome | None
    """Null until it is scored, and when errors leave it open."""
    sure: bool
    """False if the data are too few to be sure of the verdict."""
    summary: str
    notes: list[str]
    cause: str
    """Why its run is paused, was cancelled or failed."""
    no_worker: bool
    """It is unfinished, and no worker has checked in lately."""
    waiting: str
    """Says so if it is waiting for a remote runner."""
    variant: Name
    live: Name
    outdated: bool
    """Whether another variant than `live` has gone live since."""
    max_drop: float
    strict: bool
    evidence: list[EvidenceDocument]
    must_pass: MustPass
    worst: list[ProblemResult]
    run: Annotated[int | None, From("run_id")]
    """Null if the change is no change."""
    estimate: CostEstimate | None
    """What that run may cost, while it is queued."""


def check_document(check: Check) -> CheckDocument:
    result, run = CheckResult(check), check.run
    return CheckDocument.of(
        check,
        status=result.status,
        verdict=result.ruling.verdict,
        sure=result.ruling.is_sure,
        summary=result.ruling.summary,
        notes=result.notes,
        cause=run.cause if run and run.status != Run.Status.SUCCEEDED else "",
        no_worker=bool(run and run.is_active and not is_worker_alive()),
        waiting=wait_for_a_process(run) if run else "",
        outdated=result.is_outdated,
        evidence=[result.comparison] if result.comparison else [],
        must_pass=result.must_pass,
        worst=list(map(_problem_result, result.worst)),
        estimate=estimate_if_queued(run),
    )


def _problem_result(pair: ShownPair) -> ProblemResult:
    evaluation = next(iter(pair.after.evaluations), None)
    output, error = (evaluation.output, evaluation.error) if evaluation else ("", "")
    return ProblemResult(
        problem=pair.problem.pk,
        from_traffic=pair.problem.source_id is not None or pair.problem.origin == Problem.Origin.TRAFFIC,
        input=shorten(pair.problem.input, LONGEST_TEXT),
        expected=shorten(pair.problem.expected, LONGEST_TEXT),
        output=shorten(output, LONGEST_TEXT),
        error=shorten(error, LONGEST_TEXT),
        before=pair.before.score,
        after=None if error else pair.after.score,
    )
