"""One trace from its OpenTelemetry spans. The result is the same in whatever order and however often they come."""

from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any, NamedTuple

from evolution.core.traffic.context import CONTEXT_FIELDS
from evolution.core.traffic.traces import TEXT_FIELDS

Rank = list[int | str]
BODY_FIELDS = frozenset({*TEXT_FIELDS, *CONTEXT_FIELDS, "issues"})
MOST_PARALLEL_CALLS = 64


class Standing(IntEnum):
    """How surely a span's value is the trace's. These are stored, as the start of a rank."""

    TOOL_CALL = -2
    GUESS = -1
    STANDARD = 0
    OWN = 1


class SpanFacts(NamedTuple):
    trace_id: str
    span_id: str
    start_ns: int
    end_ns: int
    tokens: int | None
    sums_its_children: bool
    claims: dict[str, tuple[Rank, Any]]
    """For each trace field that it gives a value, the rank of that value, and the value."""
    inside: str | None = None
    """The parent that may repeat its tokens, or None for the root. It is empty for a tool, whose calls are its own."""
    has_failed: bool = False
    reply: str = ""
    """A digest of the id that the provider gave its reply."""
    instrumentation: str = ""
    """For a model call, a digest of what tells its instrumentation from another."""
    warnings: tuple[str, ...] = ()


@dataclass
class PartialTrace:
    """What a trace's spans have told so far. It keeps no text, since those are stored only once they are redacted."""

    span_ids: list[str] = field(default_factory=list)
    start_ns: int = 0
    end_ns: int = 0
    summed_tokens: int | None = None
    ranks: dict[str, Rank] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    is_erased: bool = False
    """A later span may move the trace out of the session that was erased."""
    usage: dict[str, int] = field(default_factory=dict)
    """The tokens of each model call."""
    parents: dict[str, str] = field(default_factory=dict)
    """What each span but the root is `inside`."""
    failed_ids: list[str] = field(default_factory=list)
    replies: dict[str, tuple[str, int, int]] = field(default_factory=dict)
    """For each model call that may have a twin: its `reply`, its start and its end."""
    instrumentations: dict[str, str] = field(default_factory=dict)

    def as_stored(self) -> dict[str, Any]:
        stored = vars(self).copy()
        for name in ("usage", "parents", "failed_ids", "replies", "instrumentations"):
            if not stored[name]:
                del stored[name]
        return stored

    @property
    def has_error(self) -> bool:
        """Whether it ended in an error. The root's word holds once it has come, since a caller may recover."""
        if not self.failed_ids:
            return False
        roots = set(self.span_ids) - self.parents.keys()
        return not roots or not roots.isdisjoint(self.failed_ids)

    def take(self, span: SpanFacts) -> dict[str, Any]:
        """Adds a span, and returns the texts for which it ranks highest so far."""
        self.start_ns = min(self.start_ns, span.start_ns) if self.span_ids else span.start_ns
        self.end_ns = max(self.end_ns, span.end_ns, span.start_ns)
        self.span_ids.append(span.span_id)
        if span.inside is not None:
            self.parents[span.span_id] = span.inside
        if span.has_failed:
            self.failed_ids.append(span.span_id)
        if span.tokens is not None and span.sums_its_children:
            self.summed_tokens = max(self.summed_tokens or 0, span.tokens)
        elif span.tokens is not None:
            self.usage[span.span_id] = span.tokens
            if span.inside is not None or span.reply:
                self.replies[span.span_id] = span.reply, span.start_ns, span.end_ns
                self.instrumentations[span.span_id] = span.instrumentation
        texts: dict[str, Any] = {}
        for name, (rank, value) in span.claims.items():
            if name not in self.ranks or rank > self.ranks[name]:
                self.ranks[name] = rank
                (texts if name in BODY_FIELDS else self.values)[name] = value
        return texts

    def report(self, trace_id: str) -> dict[str, Any]:
        measured = {
            "session": trace_id,
            "trace_id": trace_id,
            "at": datetime.fromtimestamp(self.start_ns / 1e9, UTC) if self.start_ns else None,
            "latency_ms": (self.end_ns - self.start_ns) / 1e6 if self.start_ns else None,
            "tokens": self._counted_tokens(),
        }
        return measured | self.values | {"error": True} if self.has_error else measured | self.values

    def _counted_tokens(self) -> int | None:
        """Sums the innermost model calls, since each layer of instrumentation reports the same call again."""
        if not self.usage:
            return self.summed_tokens
        outer: set[str] = set()
        for span_id, tokens in self.usage.items():
            while tokens and (span_id := self.parents.get(span_id, "")) and span_id not in outer:
                outer.add(span_id)
        innermost = self.usage.keys() - outer
        return sum(self.usage[span_id] for span_id in innermost - self._repeats(innermost))

    def _repeats(self, span_ids: set[str]) -> set[str]:
        """Returns the spans that report a call which another, beside them, reports too."""
        calls: deque[list[str]] = deque(maxlen=MOST_PARALLEL_CALLS)
        repeats = set()
        for span_id in sorted(span_ids & self.replies.keys(), key=lambda each: (*self.replies[each][1:], each)):
            if call := next((call for call in calls if self._is_of(call, span_id)), None):
                call.append(span_id)
                repeats.add(span_id)
            else:
                calls.append([span_id])
        return repeats

    def _is_of(self, call: list[str], span_id: str) -> bool:
        """Says whether a span reports the same call as these earlier ones.

        Parallel calls may have the same tokens, and some servers give every reply one id, so neither is enough.
        """
        (reply, start, _), (first_reply, _, end) = self.replies[span_id], self.replies[call[0]]
        if reply and first_reply and reply != first_reply:
            return False
        is_another_view = self.instrumentations.get(span_id) not in map(self.instrumentations.get, call)
        signs = [bool(reply and first_reply), is_another_view, self.usage[span_id] == self.usage[call[0]]]
        return start < end and sum(signs) >= 2
