"""Stored traces and problems as JSON."""

from datetime import datetime
from typing import Annotated, Any

from evolution.core.problems import Split
from evolution.schemas.base import Document, From


class TraceDocument(Document):
    """A trace as it is stored, after any redaction, erasure or trimming."""

    id: int
    session: Annotated[str, From("session.key")]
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
    judged: Annotated[bool, From(lambda trace: any(each.is_its_outcome for each in trace.judgements.all()))]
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
    transcript: Annotated[list[dict[str, Any]], From("messages")]
    user: str
    tags: Annotated[list[str], From(lambda trace: trace.tags.splitlines())]


class ProblemDocument(Document):
    id: int
    input: str
    expected: str
    variables: Annotated[dict[str, Any], From("extra")]
    split: Annotated[Split | None, From(lambda problem: next(iter(problem.splits), None))]
    """Null if it is retired."""
    splits: list[Split]
    """A small data set may serve for both training and validation."""
    must_pass: bool
    origin: str


class DoubtDocument(Document):
    problem: Annotated[int, From("problem_id")]
    input: Annotated[str, From("problem.input")]
    expected: Annotated[str, From("problem.expected")]
    answer: str
    """What the model would expect."""
    reason: str
