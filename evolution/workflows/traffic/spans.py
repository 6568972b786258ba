"""Stores OpenTelemetry spans as traces. A trace counts from its first span, and is corrected as others come."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from evolution.agents.hooks import load_redactor
from evolution.core.errors import Invalid, TooLarge
from evolution.core.roles import Permission
from evolution.core.traffic.redaction import Redactor
from evolution.core.traffic.spans import BODY_FIELDS, PartialTrace, SpanFacts
from evolution.core.traffic.traces import TraceReport, refusing_bad_reports
from evolution.models import Actor, Scenario, Trace
from evolution.queries.people.access import require
from evolution.workflows.traffic.sessions import SessionBatch, transaction_chunks
from evolution.workflows.traffic.standards import overrule_the_judge
from evolution.workflows.traffic.traces import Receipt, Rejection, to_trace, traces_with_ids
from evolution.workflows.transactions import locked

MOST_SPANS, MOST_TRACES = 100_000, 10_000
ID = re.compile("(?!0+$)[0-9a-f]+")

Spans = dict[int, SpanFacts]
"""One trace's spans, by their index in the request."""


@dataclass(frozen=True)
class _Arrival:
    report: TraceReport
    partial: PartialTrace
    new_texts: list[str]
    new_spans: list[int]
    stored: Trace | None


def record_spans(*, actor: Actor, scenario: Scenario, spans: Iterable[SpanFacts]) -> Receipt:
    """The receipt accepts traces and rejects spans. All that it does not reject is committed when this returns."""
    require(actor, Permission.REPORT, scenario)
    receipt, by_trace, warnings = Receipt(), defaultdict[str, Spans](dict), set[str]()
    for index, span in enumerate(spans):
        if (len(span.trace_id), len(span.span_id)) == (32, 16) and ID.fullmatch(span.trace_id):
            by_trace[span.trace_id][index] = span
            warnings.update(span.warnings)
        else:
            receipt.reject(index, "A span has no valid trace id and span id.")
        if index >= MOST_SPANS or len(by_trace) > MOST_TRACES:
            raise TooLarge(f"A request may hold {MOST_SPANS:,} spans, of {MOST_TRACES:,} traces. Send smaller batches.")
    # Redacted before the lock is taken, since a pattern or a hook may be slow.
    redactor = load_redactor(scenario.settings)
    is_redacted = redactor.patterns or redactor.hook
    texts = (
        {trace_id: _redacted(trace_id, group, redactor) for trace_id, group in by_trace.items()} if is_redacted else {}
    )
    in_order = sorted(by_trace.items(), key=lambda each: min(span.start_ns for span in each[1].values()))
    for part in transaction_chunks(in_order):
        with locked(scenario):
            _store(scenario, dict(part), texts, receipt)
    receipt.warn(redactor.warning)
    receipt.warnings += sorted(warnings)
    return receipt


def _store(
    scenario: Scenario, by_trace: dict[str, Spans], texts: dict[str, dict[str, Any] | Invalid], receipt: Receipt
) -> None:
    stored = {trace.trace_id: trace for trace in traces_with_ids(scenario, by_trace) if trace.spans}
    arrivals = [
        arrival
        for trace_id, group in by_trace.items()
        if (arrival := _combine(trace_id, group, stored.get(trace_id), texts.get(trace_id), receipt))
    ]
    keys = {each.report.session for each in arrivals} | {each.stored.session.key for each in arrivals if each.stored}
    batch = SessionBatch(scenario, keys)
    for arrival in sorted(arrivals, key=lambda each: each.partial.start_ns):
        _place(batch, arrival, receipt)
    batch.save()


def _redacted(trace_id: str, spans: Spans, redactor: Redactor) -> dict[str, Any] | Invalid:
    """Redacts the texts that rank highest among a trace's spans, since no others can be stored. Returns any refusal."""
    partial = PartialTrace()
    texts = {name: text for span in spans.values() for name, text in partial.take(span).items()}
    try:
        with refusing_bad_reports():
            report = TraceReport.model_validate({"session": trace_id} | texts)
            return redactor.redact(report).model_dump(include=set(texts))
    except Invalid as refusal:
        return refusal


def _combine(
    trace_id: str, spans: Spans, stored: Trace | None, redacted: dict[str, Any] | Invalid | None, receipt: Receipt
) -> _Arrival | None:
    partial = PartialTrace(**stored.spans) if stored else PartialTrace()
    partial.is_erased |= bool(stored and stored.session.erased_at)
    known = set(partial.span_ids)
    new = list({span.span_id: index for index, span in spans.items() if span.span_id not in known}.values())
    texts = {name: text for index in new for name, text in partial.take(spans[index]).items()}
    if not new:
        return None
    try:
        if isinstance(redacted, Invalid):
            raise redacted
        with refusing_bad_reports():
            texts = texts if redacted is None else {name: redacted[name] for name in texts}
            report = TraceReport.model_validate(partial.report(trace_id) | texts)
    except Invalid as refusal:
        receipt.rejected += [Rejection(index, str(refusal)) for index in new]
        return None
    return _Arrival(report, partial, list(texts), new, stored)


def _place(batch: SessionBatch, arrival: _Arrival, receipt: Receipt) -> None:
    report, stored = arrival.report, arrival.stored
    trace = to_trace(report, "", batch, batch.scenario.settings)
    trace.spans, siblings = arrival.partial.as_stored(), batch.traces(report.session)
    if not report.is_numbered and "session" in arrival.partial.values:
        # A session's traces are numbered as they come. The batch puts a conversation's in order of time.
        stays = stored is not None and stored.session.key == report.session
        trace.turn, trace.iteration = stored.place if stored and stays else batch.next_place(report.session)
        trace.final = report.final
    if (other := siblings.get(trace.place)) and other != stored:
        receipt.rejected += [Rejection(n, f"Another trace is {other} of its session.") for n in arrival.new_spans]
        return
    if stored:
        _carry_over(stored, trace, arrival.new_texts)
        batch.remove(stored.session.key, stored.place)
    batch.add(report.session, trace)
    receipt.accept(report, trace)


def _carry_over(stored: Trace, trace: Trace, new_texts: list[str]) -> None:
    """A later span takes away neither earlier texts, nor an outcome that came by the scores route, nor an erasure."""
    # An agent that hangs fails after it was judged.
    if stored.scored_at and trace.passed is not None:
        overrule_the_judge(stored)
    kept = ["pk", *(name for name in BODY_FIELDS if name not in new_texts)]
    kept += [] if "issues" in new_texts else ["issue_count"]
    kept += ["passed", "score", "scored_at"] if stored.scored_at else []
    for name in kept:
        setattr(trace, name, getattr(stored, name))
    if trace.spans["is_erased"]:
        vars(trace).update(Trace.no_body())
