"""The `traces` block of a scenario: how its logs are read, and what is hidden before they are stored."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evolution.core.errors import suggestion
from evolution.core.settings.base import Count, HookName, Section
from evolution.core.traffic.metrics import Counting
from evolution.core.traffic.redaction import check_pattern
from evolution.core.traffic.traces import TraceReport

Paths = list[str]
"""Dotted paths into a record."""

FieldMap = dict[str, Paths | dict[str, Paths]]
"""Where each field of a trace is found. A field with named parts, such as kinds of issue, has paths for each."""

FIELDS_WITH_PARTS = ("issues", "latency_ms", "phases", "variables")


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _paths(field: str, given: Any) -> Paths:
    paths = _as_list(given)
    if not (isinstance(paths, list) and all(isinstance(path, str) and path.strip() for path in paths)):
        raise ValueError(f"For {field}, give a path such as result.text, or a list of paths.")
    return paths


def _field_map(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    fields: FieldMap = {}
    for field, source in given.items():
        if field not in TraceReport.model_fields:
            raise ValueError(f"A trace has no field {field!r}. {suggestion(field, TraceReport.model_fields)}")
        if field in FIELDS_WITH_PARTS and isinstance(source, dict):
            fields[field] = {part: _paths(f"{field}.{part}", paths) for part, paths in source.items()}
        else:
            fields[field] = _paths(field, source)
    return fields


class TrafficJudging(Section):
    share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of sessions that it scores."""
    daily_calls: Count = 1000
    """A cap on its calls in a day."""
    pass_at: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The lowest of its scores that passes."""
    rubric: str = ""
    """By default that of the first judge scorer, or else the agent's own instructions."""
    sees: list[Literal["variables", "transcript"]] = []
    """What else it is shown. By default the same as that scorer."""

    @property
    def last_sampled(self) -> int:
        """The highest tiebreaker in the sample. Whole sessions are sampled, by their keys."""
        return min(int((self.share - 0.5) * 2**64), 2**63 - 1)


class TraceSettings(Section):
    sessions: Literal["attempts", "conversation"] = "attempts"
    """Whether a session is the attempts at one task, or a conversation."""
    outcome: Literal["last", "all", "any"] = "last"
    """Which scored turns must pass for a conversation to pass."""
    judge: TrafficJudging | None = None
    """Has the judge model score a sample of the traces that have no outcome."""
    keep_days: Annotated[float, Field(gt=0, le=36500)] | None = None
    """Sessions that are older lose their texts, and keep their metrics."""
    fields: Annotated[FieldMap, BeforeValidator(_field_map)] = {}
    """Where each field of a trace is in your log: a dotted path, or a list of paths."""
    latency_unit: Literal["ms", "s"] = "ms"
    """The unit of the values that `fields.latency_ms` and `fields.phases` name."""
    date_order: Literal["day_first", "month_first"] | None = None
    """How to read `01/02/2026`, if the file does not show it."""
    decimal_mark: Literal[".", ","] | None = None
    """How to read `1,234`, if the file does not show it."""
    redact: Annotated[list[Annotated[str, AfterValidator(check_pattern)]], BeforeValidator(_as_list)] = []
    """Any of `email`, `phone`, `card`, `iban` and `ipv4`, and regular expressions."""
    redact_hook: HookName | None = None
    """Your function from text to text, which runs after the patterns. If it fails, the trace is rejected."""
    redact_seconds: Annotated[float, Field(gt=0, le=3600)] = 5
    """How long slow patterns and the hook may hold up one batch."""

    @model_validator(mode="after")
    def _outcome_is_of_conversations(self) -> Self:
        if self.sessions == "attempts" and self.outcome != "last":
            raise ValueError("outcome says which turns of a conversation must pass. Set sessions: conversation too.")
        return self

    @property
    def counting(self) -> Counting:
        return Counting(self.outcome) if self.sessions == "conversation" else Counting.ATTEMPTS
