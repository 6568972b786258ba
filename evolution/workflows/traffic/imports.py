"""Reading traces from files, a batch at a time, so that a file of any size fits in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from django.db import transaction

from evolution.core.audit import AuditAction
from evolution.core.dialects import failure_in
from evolution.core.errors import Invalid
from evolution.core.inputs import decoded
from evolution.core.roles import Permission
from evolution.core.text import counted, storable
from evolution.core.traffic.context import texts_in
from evolution.core.traffic.traces import PRODUCTION, TraceReport
from evolution.formats.tabular.rows import BadRow
from evolution.formats.traces.files import Found, ReadTrace, SkippedFile, TraceReader
from evolution.models import Actor, Scenario, Trace
from evolution.models.bulk import update_rows
from evolution.queries.people.access import require
from evolution.workflows.audit import record_event
from evolution.workflows.traffic.reimports import Reimport, last_trace_id
from evolution.workflows.traffic.sessions import SessionBatch, transaction_chunks
from evolution.workflows.traffic.traces import MOST_FIELDS_NAMED, record_traces
from evolution.workflows.transactions import locked

BATCH_TRACES = 1000
BATCH_CHARACTERS = 8_000_000
MOST_LISTED = 200


@dataclass
class Imported:
    accepted: int = 0
    duplicates: int = 0
    rejected: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)
    """The first of those rejected."""
    skipped: list[SkippedFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Why each file that could not be read at all was left out."""
    completed: int = 0
    """How many stored traces gained values that they lacked."""

    @property
    def document(self) -> dict[str, object]:
        rejected = [{"place": row.place, "reason": row.cause} for row in self.bad_rows]
        counts = {"accepted": self.accepted, "completed": self.completed, "duplicates": self.duplicates}
        return counts | {"bad_rows": self.rejected, "rejected": rejected, "warnings": self.warnings}

    def __str__(self) -> str:
        completed = f", and filled in what {counted(self.completed, 'stored trace')} lacked" * bool(self.completed)
        return (
            f"Stored {counted(self.accepted, 'new trace')}{completed}. {self.duplicates:,} had been stored before, "
            f"and {counted(self.rejected, 'row')} could not be used."
        )


def import_traces(
    *,
    actor: Actor,
    scenario: Scenario,
    sources: Iterable[Path | IO[bytes]],
    on_bad_row: Callable[[BadRow], None] = lambda row: None,
) -> Imported:
    """Imports traces from files. One that cannot be read is left out, and if none can, it raises Invalid."""
    require(actor, Permission.REPORT, scenario)
    imported, names, reimport = Imported(), [], Reimport()
    reader, environments = TraceReader(scenario.settings.traces), set[str]()

    def note(row: BadRow | SkippedFile) -> None:
        if isinstance(row, SkippedFile):
            imported.skipped += [row][: MOST_LISTED - len(imported.skipped)]
            return
        imported.rejected += 1
        imported.bad_rows += [row][: MOST_LISTED - len(imported.bad_rows)]
        on_bad_row(row)

    def rows_of(source: Path | IO[bytes]) -> Iterator[Found]:
        try:
            yield from reader.read_source(source)
        except Invalid as fault:
            imported.unreadable.append(str(fault))

    try:
        for source in sources:
            names.append(storable(source.name))
            tells_errors, before = bool(scenario.settings.traces.fields.get("error")), last_trace_id()
            for batch in _batches(rows_of(source), note):
                reports = [each.report for each in batch]
                environments.update(report.environment for report in reports)
                if not tells_errors and (tells_errors := any(map(_tells_of_errors, reports))):
                    _count_as_clean(scenario, after=before)
                receipt = record_traces(
                    actor=actor, scenario=scenario, reports=reports, tells_errors=tells_errors, reimport=reimport
                )
                imported.accepted += receipt.accepted
                imported.duplicates += receipt.duplicates
                imported.warnings = list(dict.fromkeys(imported.warnings + receipt.warnings))
                for rejection in receipt.rejected:
                    note(BadRow(batch[rejection.index].place, rejection.reason))
    finally:
        imported.completed = reimport.completed
        imported.duplicates += reimport.unchanged
        if imported.accepted or imported.completed:
            counts = {name: getattr(imported, name) for name in ("accepted", "completed", "duplicates", "rejected")}
            with transaction.atomic():
                record_event(
                    actor, AuditAction.TRACES_IMPORTED, scenario, after={"files": names[:MOST_LISTED], **counts}
                )
    if names and len(imported.unreadable) == len(names) and not imported.accepted:
        raise Invalid("\n".join(imported.unreadable))
    imported.warnings += reader.warnings
    if others := sorted(environments - {PRODUCTION})[:MOST_FIELDS_NAMED]:
        imported.warnings.append(f"Traces of the environment {', '.join(others)} do not count for production.")
    return imported


def _tells_of_errors(report: TraceReport) -> bool:
    return report.error is not None or bool(failure_in(decoded(report.output)))


def _count_as_clean(scenario: Scenario, *, after: int) -> None:
    """Puts the traces that a file gave before its first error into the error rate, which would else be too high."""
    unknown = Trace.objects.filter(pk__gt=after, has_error=None, session__scenario=scenario)
    for keys in transaction_chunks(list(unknown.values_list("session__key", flat=True).distinct())):
        with locked(scenario):
            batch, clean = SessionBatch(scenario, keys), []
            for key in batch.entries:
                batch.touch(key, is_news=False)
                clean += [each for each in batch.traces(key).values() if each.pk > after and each.has_error is None]
            for trace in clean:
                trace.has_error = False
            update_rows(clean, ["has_error"])
            batch.save()


def _batches(rows: Iterable[Found], note: Callable[[BadRow | SkippedFile], None]) -> Iterator[list[ReadTrace]]:
    batch: list[ReadTrace] = []
    characters = 0
    for row in rows:
        if not isinstance(row, ReadTrace):
            note(row)
            continue
        batch.append(row)
        characters += len(row.report.input) + len(row.report.output)
        characters += sum(map(len, texts_in([row.report.variables, row.report.transcript])))
        if len(batch) == BATCH_TRACES or characters > BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
