"""Stored traces and problems as JSON."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from evolution.core.problems import Split
from evolution.models import Doubt, Problem, Trace


class TraceDocument(BaseModel, use_attribute_docstrings=True):
    """A trace as it is stored, after any redaction, erasure or trimming."""

    id: int
    session: str
    turn: int
    iteration: int
    final: bool
    trace_id: str
    variant: str
    deployment: int | None
    environment: str
    segment: str
    model: str
    at: datetime
    passed: bool | None
    score: float | None
    judged: bool
    """Whether the outcome is the judge's, and was not reported."""
    has_error: bool | None
    """Whether it ended in an error, which is a failure where no outcome was reported."""
    latency_ms: float | None
    phases: dict[str, float]
    tokens: int | None
    cost: float | None
    issue_count: int | None
    issues: dict[str, list[str]]
    input: str
    output: str
    expected: str
    feedback: str
    variables: dict[str, Any]
    transcript: list[dict[str, Any]]
    user: str
    tags: list[str]


def trace_document(trace: Trace) -> TraceDocument:
    derived = {
        "session": trace.session.key,
        "judged": any(judgement.is_its_outcome for judgement in trace.judgements.all()),
        "input": trace.input,
        "transcript": trace.messages,
        "tags": trace.tags.splitlines(),
    }
    return TraceDocument.model_validate(vars(trace) | derived)


class ProblemDocument(BaseModel, use_attribute_docstrings=True):
    id: int
    input: str
    expected: str
    variables: dict[str, Any]
    split: Split | None
    """Null if it is retired."""
    splits: list[Split]
    """A small data set may serve for both training and validation."""
    must_pass: bool
    origin: str


def problem_document(problem: Problem) -> ProblemDocument:
    return ProblemDocument(
        id=problem.pk,
        input=problem.input,
        expected=problem.expected,
        variables=problem.extra,
        split=next(iter(problem.splits), None),
        splits=problem.splits,
        must_pass=problem.must_pass,
        origin=problem.origin,
    )


class DoubtDocument(BaseModel, use_attribute_docstrings=True):
    problem: int
    input: str
    expected: str
    answer: str
    """What the model would expect."""
    reason: str


def doubt_document(doubt: Doubt) -> DoubtDocument:
    problem = doubt.problem
    return DoubtDocument(
        problem=problem.pk, input=problem.input, expected=problem.expected, answer=doubt.answer, reason=doubt.reason
    )
