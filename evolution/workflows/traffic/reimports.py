"""Adds to stored traces: what an earlier import of the same rows did not read, and what an agent reports late."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from django.db.models import Max

from evolution.core.traffic.traces import ENDED_IN_ERROR, PRODUCTION, TraceReport
from evolution.models import Session, Trace
from evolution.workflows.traffic.sessions import SessionBatch
from evolution.workflows.traffic.standards import overrule_the_judge

WORDLESS_FIELDS = (
    "trace_id",
    "deployment",
    "segment",
    "model",
    "latency_ms",
    "phases",
    "tokens",
    "cost",
    "issue_count",
)
BLANK: tuple[object, ...] = (None, "", {})


def last_trace_id() -> int:
    return Trace.objects.aggregate(last=Max("pk"))["last"] or 0


class Reimport:
    """Matches one import's rows to the traces that were stored before it began, each at most once."""

    def __init__(self) -> None:
        self.last_pk = last_trace_id()
        self.matched: set[int] = set()
        self.completed = self.unchanged = 0
        self.stored: dict[int, list[Trace]] = {}

    def load(self, batch: SessionBatch) -> None:
        self.stored = defaultdict(list)
        sessions = [entry.session.pk for entry in batch.entries.values()]
        for trace in Trace.objects.filter(session__in=sessions, pk__lte=self.last_pk).order_by("turn", "iteration"):
            self.stored[trace.session_id].append(trace)

    def takes(self, batch: SessionBatch, report: TraceReport, trace: Trace) -> bool:
        """Says whether the row was stored before, and if so fills in what that trace lacks."""
        if (entry := batch.entries.get(report.session)) is None:
            return False
        for stored in self._candidates(entry.session, report, trace):
            missing, differing = _compared(stored, trace, report, entry.session, batch)
            is_displaced = "turn" in missing and trace.place != stored.place and trace.place in entry.traces
            if is_displaced or (differing and stored.digest != trace.digest):
                continue
            self.matched.add(stored.pk)
            self._fill(batch, report.session, stored, missing)
            return True
        return False

    def _fill(self, batch: SessionBatch, key: str, stored: Trace, values: dict[str, Any]) -> None:
        self.completed += bool(values)
        self.unchanged += not values
        if values:
            batch.remove(key, stored.place)
            if stored.pk in batch.judged and "passed" in values:
                overrule_the_judge(stored)
            for name, value in values.items():
                setattr(stored, name, value)
            batch.add(key, stored)

    def _candidates(self, session: Session, report: TraceReport, trace: Trace) -> Iterator[Trace]:
        for stored in sorted(self.stored[session.pk], key=lambda each: each.digest != trace.digest):
            is_other_turn = report.turn is not None and stored.is_turn_fixed and stored.turn != report.turn
            is_other_attempt = report.iteration not in (None, stored.iteration)
            if not (stored.spans or stored.pk in self.matched or is_other_turn or is_other_attempt):
                yield stored


class Amendments(Reimport):
    """Matches each report to the trace that has its id. Its texts and measures replace that trace's own."""

    def takes(self, batch: SessionBatch, report: TraceReport, trace: Trace) -> bool:
        entry = batch.entries.get(report.session)
        known = self.stored[entry.session.pk] if entry and report.trace_id else []
        stored = next((each for each in known if each.trace_id == report.trace_id), None)
        if entry is None or stored is None:
            return False
        changes, _ = _compared(stored, trace, report, entry.session, batch, replaced=(*WORDLESS_FIELDS, *Trace.BODY))
        if report.is_numbered and trace.place not in entry.traces:
            changes |= {name: getattr(trace, name) for name in ("turn", "iteration", "is_turn_fixed", "final")}
        elif trace.place != stored.place:
            changes = {name: value for name, value in changes.items() if name not in ("turn", "iteration")}
        self._fill(batch, report.session, stored, changes)
        return True


def _compared(
    stored: Trace,
    trace: Trace,
    report: TraceReport,
    session: Session,
    batch: SessionBatch,
    replaced: Collection[str] = (),
) -> tuple[dict[str, Any], bool]:
    """Returns the row's values that the stored trace lacks, and whether the two differ in any other."""
    names = [*WORDLESS_FIELDS, *(() if session.erased_at or session.is_trimmed else Trace.BODY)]
    held = {name: getattr(stored, name) for name in (*names, "passed", "score", "at", "variant", "environment")}
    given = {name: getattr(trace, name) for name in (*names, "score")}
    given |= {name: getattr(trace, name) for name in report.model_fields_set & {"at", "variant", "environment"}}
    given["passed"] = None if stored.passed is not None and trace.has_failed_by_error else trace.passed
    # These stand in for values that were not reported.
    defaults = {"at": session.received_at, "variant": batch.timeline.variant_of("", stored.at)}
    defaults |= {"environment": PRODUCTION, "feedback": ENDED_IN_ERROR}
    lacking = {name for name, value in held.items() if value in BLANK or value == defaults.get(name)} | {*replaced}
    if stored.has_failed_by_error or stored.pk in batch.judged:
        lacking |= {"passed", "score", "feedback"}
    elif trace.has_error and not stored.has_error:
        lacking |= {"feedback"} if trace.feedback.endswith(stored.feedback) else set()
    changed = {name: value for name, value in given.items() if value not in BLANK and value != held[name]}
    missing = {name: value for name, value in changed.items() if name in lacking}
    if "at" in missing and not report.variant and "variant" in lacking:
        missing["variant"] = trace.variant
    if trace.has_error is not None and not stored.has_error and trace.has_error != stored.has_error:
        missing["has_error"] = trace.has_error
    if report.turn is not None and not stored.is_turn_fixed:
        missing |= {"turn": trace.turn, "iteration": trace.iteration, "is_turn_fixed": True, "final": trace.final}
    elif report.final and not stored.final:
        missing["final"] = True
    return missing, bool(changed.keys() - lacking)
