"""Failure modes and diagnoses of traffic as JSON."""

from pydantic import BaseModel

from evolution.core.statistics import Estimate
from evolution.models import FailureMode, Occurrence, Run
from evolution.queries.failures.modes import DiagnosisProgress, Failures, RankedMode

EXAMPLES = 3


class OccurrenceDocument(BaseModel):
    session: str
    description: str
    quote: str
    """Checked to be in the session."""


class FailureModeDocument(BaseModel):
    id: int
    name: str
    test: str
    status: str
    rate: Estimate | None
    """Among the sessions that were drawn at random and could be read."""
    basis: str
    fixable: str
    """By `prompt` or by `code`."""
    component: str | None
    sessions: int
    examples: list[OccurrenceDocument]


class FailureModesDocument(BaseModel):
    failure_modes: list[FailureModeDocument]
    rate: Estimate | None
    """Of sessions with any material mistake. It is null until one has been read."""
    basis: str
    unread: int


class DiagnosisDocument(FailureModesDocument):
    run: int
    status: str
    sessions: int
    """Those that this run set out to read, of which it could not read `unread`."""
    tokens: int | None
    cost: float | None
    currency: str
    warnings: list[str]
    simulated: bool


def failure_modes_document(failures: Failures) -> FailureModesDocument:
    modes = [_mode_document(failures, each) for each in failures.modes]
    return FailureModesDocument(failure_modes=modes, rate=failures.rate, basis=failures.basis, unread=failures.unread)


def failure_mode_document(mode: FailureMode) -> FailureModeDocument:
    failures = Failures(mode.scenario)
    return _mode_document(failures, failures.ranked(mode))


def diagnosis_document(run: Run) -> DiagnosisDocument:
    progress = DiagnosisProgress.of(run)
    return DiagnosisDocument(
        **dict(failure_modes_document(Failures(run.scenario))) | {"unread": progress.unread},
        run=run.pk,
        status=run.status,
        sessions=progress.sessions,
        tokens=run.tokens,
        cost=run.cost,
        currency=run.settings.currency,
        warnings=run.warnings + progress.advice,
        simulated=run.settings.is_simulated,
    )


def _mode_document(failures: Failures, ranked: RankedMode) -> FailureModeDocument:
    mode = ranked.mode
    return FailureModeDocument(
        id=mode.pk,
        name=mode.title,
        test=mode.test,
        status=mode.status,
        rate=ranked.rate,
        basis=ranked.basis,
        fixable=mode.fixable,
        component=mode.component or None,
        sessions=ranked.sessions,
        examples=list(map(occurrence_document, failures.examples(mode)[:EXAMPLES])),
    )


def occurrence_document(found: Occurrence) -> OccurrenceDocument:
    return OccurrenceDocument(session=found.reading.session.key, description=found.description, quote=found.quote)
