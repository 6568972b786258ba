"""Failure modes and diagnoses of traffic as JSON."""

from typing import Annotated

from evolution.core.statistics import Estimate
from evolution.models import FailureMode, Run
from evolution.queries.failures.modes import DiagnosisProgress, Failures, RankedMode
from evolution.schemas.base import Document, From, NullIfBlank

EXAMPLES = 3


class OccurrenceDocument(Document):
    session: Annotated[str, From("reading.session.key")]
    description: str
    quote: str
    """Checked to be in the session."""


class FailureModeDocument(Document):
    id: int
    name: Annotated[str, From("title")]
    test: str
    status: str
    rate: Estimate | None
    """Among the sessions that were drawn at random and could be read."""
    basis: str
    fixable: str
    """By `prompt` or by `code`."""
    component: NullIfBlank
    sessions: int
    examples: list[OccurrenceDocument]


class FailureModesDocument(Document):
    failure_modes: list[FailureModeDocument]
    rate: Estimate | None
    """Of sessions with any material mistake. It is null until one has been read."""
    basis: str
    unread: int


class DiagnosisDocument(FailureModesDocument):
    run: Annotated[int, From("pk")]
    status: str
    sessions: int
    """Those that this run set out to read, of which it could not read `unread`."""
    tokens: int | None
    cost: float | None
    currency: Annotated[str, From("settings.currency")]
    warnings: list[str]
    simulated: Annotated[bool, From("settings.is_simulated")]


def failure_modes_document(failures: Failures) -> FailureModesDocument:
    return FailureModesDocument.of(failures, failure_modes=[_mode_document(failures, each) for each in failures.modes])


def failure_mode_document(mode: FailureMode) -> FailureModeDocument:
    failures = Failures(mode.scenario)
    return _mode_document(failures, failures.ranked(mode))


def diagnosis_document(run: Run) -> DiagnosisDocument:
    progress = DiagnosisProgress.of(run)
    found = dict(failure_modes_document(Failures(run.scenario))) | {"unread": progress.unread}
    return DiagnosisDocument.of(run, **found, sessions=progress.sessions, warnings=run.warnings + progress.advice)


def _mode_document(failures: Failures, ranked: RankedMode) -> FailureModeDocument:
    examples = list(failures.examples(ranked.mode)[:EXAMPLES])
    return FailureModeDocument.of(
        ranked.mode, rate=ranked.rate, basis=ranked.basis, sessions=ranked.sessions, examples=examples
    )
