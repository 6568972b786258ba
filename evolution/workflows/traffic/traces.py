"""Stores reported traces."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from evolution.agents.hooks import load_redactor
from evolution.core.dialects import MessageReader
from evolution.core.errors import Invalid
from evolution.core.roles import Permission
from evolution.core.settings.scenario import Settings
from evolution.core.text import as_text, shorten, storable
from evolution.core.traffic.context import as_tag
from evolution.core.traffic.exchanges import with_messages_read
from evolution.core.traffic.redaction import Report
from evolution.core.traffic.traces import CLOCK_SKEW, UNTAGGED, TraceReport, outcome, refusing_bad_reports
from evolution.core.variables import variables_kept
from evolution.models import Actor, Scenario, Trace
from evolution.queries.people.access import require
from evolution.workflows.traffic.reimports import Amendments, Reimport
from evolution.workflows.traffic.sessions import SessionBatch, transaction_chunks
from evolution.workflows.transactions import locked

UNTAGGED_WARNING = (
    f"Traces that name no variant and date from after the first promotion are kept apart, as {UNTAGGED}. "
    "Send the id of the variant that served each."
)
FUTURE_WARNING = (
    "Traces that are dated in the future were given the time at which they arrived. "
    "Check the clock, and send times with their offset."
)
NUMBERING_ADVICE = " Number a chat's turns with `turn`, and further attempts with `iteration`."
MOST_FIELDS_NAMED = 10


@dataclass(frozen=True)
class Rejection:
    index: int
    reason: str


@dataclass
class Receipt:
    accepted: int = 0
    duplicates: int = 0
    rejected: list[Rejection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def accept(self, report: TraceReport, trace: Trace) -> None:
        self.accepted += 1
        if trace.variant == UNTAGGED:
            self.warn(UNTAGGED_WARNING)
        if report.at and report.at != trace.at:
            self.warn(FUTURE_WARNING)

    def reject(self, index: int, reason: str) -> None:
        self.rejected.append(Rejection(index, reason))

    def warn(self, warning: str) -> None:
        if warning and warning not in self.warnings:
            self.warnings.append(warning)


def record_traces(
    *,
    actor: Actor,
    scenario: Scenario,
    reports: Sequence[object],
    tells_errors: bool = True,
    reimport: Reimport | None = None,
) -> Receipt:
    """Keeps the good ones. All that the receipt accepts is committed when this returns.

    Unless their source `tells_errors`, the traces stay out of the error rate, where they would pass for clean ones.
    """
    require(actor, Permission.REPORT, scenario)
    receipt, settings = Receipt(), scenario.settings
    # Hashed before the lock is taken, since a text may run to megabytes.
    valid = [
        (index, report.digest, redacted)
        for index, report, redacted in read_reports(TraceReport, reports, settings, receipt)
    ]
    for part in transaction_chunks(valid, key=lambda each: each[2].session):
        with locked(scenario):
            _store(scenario, part, receipt, tells_errors=tells_errors, reimport=reimport)
    receipt.rejected.sort(key=lambda rejection: rejection.index)
    return receipt


def amend_traces(*, actor: Actor, scenario: Scenario, reports: Sequence[object]) -> Receipt:
    """Gives each report's fields to the stored trace with its `trace_id`, or stores it if there is none."""
    amendments = Amendments()
    receipt = record_traces(actor=actor, scenario=scenario, reports=reports, reimport=amendments)
    receipt.accepted += amendments.completed
    receipt.duplicates += amendments.unchanged
    return receipt


def _store(
    scenario: Scenario,
    reports: Sequence[tuple[int, str, TraceReport]],
    receipt: Receipt,
    *,
    tells_errors: bool,
    reimport: Reimport | None,
) -> None:
    """Stores reports, each given with its index and digest. Needs the scenario's lock."""
    batch = SessionBatch(scenario, {report.session for _, _, report in reports})
    if reimport:
        reimport.load(batch)
    for index, digest, report in reports:
        trace = to_trace(report, digest, batch, scenario.settings)
        if not tells_errors:
            trace.has_error = None
        if reimport and reimport.takes(batch, report, trace):
            continue
        siblings = batch.traces(report.session)
        stored = siblings.get(trace.place)
        # Two ids are two traces, and not two accounts of one.
        if not report.is_numbered and (batch.counting.has_turns or (stored and stored.trace_id and trace.trace_id)):
            trace.turn = max(siblings, default=(0, 0))[0] + 1
            stored = _repeated(report, digest, siblings.values(), has_turns=batch.counting.has_turns)
        if stored is None:
            batch.add(report.session, trace)
            receipt.accept(report, trace)
        elif stored.digest == trace.digest:
            receipt.duplicates += 1
        else:
            receipt.reject(index, f"This session already has a different {stored}.{NUMBERING_ADVICE}")
    batch.save()


def _repeated(report: TraceReport, digest: str, traces: Iterable[Trace], *, has_turns: bool) -> Trace | None:
    """Finds the trace that a report with no number repeats: one with its content or its id. Turns may share an id."""
    for trace in traces:
        if trace.digest == digest or (
            report.trace_id == trace.trace_id != "" and (report.at == trace.at or not has_turns)
        ):
            return trace
    return None


def read_reports(
    kind: type[Report], given: Sequence[object], settings: Settings, receipt: Receipt
) -> Iterator[tuple[int, Report, Report]]:
    """Each valid report's index, the report as it came, and the report as it may be stored."""
    redactor = load_redactor(settings)
    reader: MessageReader = MessageReader(variables_kept(settings))
    for index, values in enumerate(given):
        try:
            with refusing_bad_reports():
                report = kind.model_validate(values)
                read = with_messages_read(report, reader) if isinstance(report, TraceReport) else report
                redacted = redactor.redact(read)
            yield index, report, redacted
        except Invalid as refusal:
            receipt.reject(index, str(refusal))
    for warning in (redactor.warning, *reader.warnings):
        receipt.warn(warning)
    names = {name for values in given if isinstance(values, dict) for name in values}
    if unknown := sorted(names - kind.model_fields.keys())[:MOST_FIELDS_NAMED]:
        receipt.warn(f"Unknown fields were ignored: {', '.join(shorten(storable(name), 60) for name in unknown)}.")


def to_trace(report: TraceReport, digest: str, batch: SessionBatch, settings: Settings) -> Trace:
    at = report.at if report.at and report.at <= batch.now + CLOCK_SKEW else batch.now
    has_turns, has_error = batch.counting.has_turns or report.turn is not None, bool(report.error)
    return Trace.unsaved(
        turn=1 if report.turn is None else report.turn,
        is_turn_fixed=has_turns and report.is_numbered,
        iteration=1 if report.iteration is None else report.iteration,
        final=report.final or (report.iteration is None and not has_turns),
        trace_id=report.trace_id,
        digest=digest,
        variant=batch.timeline.variant_of(report.variant, at),
        deployment=report.deployment,
        environment=report.environment,
        segment=report.segment,
        model=report.model,
        at=at,
        passed=outcome(
            passed=report.passed, score=report.score, threshold=settings.pass_threshold, has_error=has_error
        ),
        has_error=has_error,
        score=report.score,
        latency_ms=report.latency,
        tokens=report.tokens,
        cost=report.cost,
        issue_count=report.issue_count,
        phases=report.phases,
        issues=report.issues_by_kind,
        input=report.input,
        output=report.output,
        expected=report.expected,
        feedback=report.feedback_with_error,
        variables=report.variables or {},
        transcript=as_text(report.transcript) if report.transcript else "",
        user=report.user or "",
        tags="\n".join(map(as_tag, report.tags)) if report.tags else "",
    )


def traces_with_ids(scenario: Scenario, ids: Collection[str]) -> list[Trace]:
    # Most ids are new, and a query for whole rows takes long to build.
    if not (
        known := list(Trace.objects.filter(trace_id__among=set(ids)).exclude(trace_id="").values_list("pk", flat=True))
    ):
        return []
    traces = Trace.objects.filter(pk__in=known).select_related("session")
    # The scenario is checked here, or SQLite would walk its sessions and not the index of ids.
    return [trace for trace in traces if trace.session.scenario_id == scenario.pk]
