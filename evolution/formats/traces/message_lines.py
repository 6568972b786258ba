"""Joins the rows of a log that has a message, or a part of one, on each line. A question and its answer are a trace."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from evolution.core.dialects import MessageReader, is_messages
from evolution.core.inputs import Message, text_in
from evolution.core.traffic.traces import TraceReport
from evolution.formats.tabular.rows import Row

MOST_OPEN_SESSIONS = 10_000
OF_THE_FIRST_LINE = {"at", "trace_id", "turn", "iteration"}
SUMMED = ("tokens", "cost")


def with_named_messages(row: Row) -> Row:
    """Makes a row that is a bare list of messages into one that has them under `messages`."""
    is_bare = isinstance(row.value, list) and is_messages(row.value)
    return replace(row, value={"messages": row.value}) if is_bare else row


def message_of(row: dict[str, Any], *, may_be_flat: bool) -> dict[str, Any] | None:
    if not row.keys().isdisjoint(("input", "output", "messages", "transcript")):
        return None
    if isinstance(inner := row.get("message"), dict) and is_messages(inner):
        return inner
    if may_be_flat and "role" in row and is_messages(row):
        names = ("role", "content", "parts", "text", "message", "tool_calls", "tool_call_id")
        return {name: row[name] for name in names if row.get(name) not in (None, "")}
    return None


@dataclass
class Exchange:
    place: str
    number: int
    earlier: list[Message]
    """The session's earlier questions and answers, without which a later question cannot be replayed."""
    is_asked: bool
    is_answered: bool = False
    reports: dict[object, TraceReport] = field(default_factory=dict)
    """For each message, its last line's. Every line of a reply repeats the reply's usage."""
    messages: list[dict[str, Any]] = field(default_factory=list)

    def takes(self, message: dict[str, Any], *, is_question: bool) -> bool:
        if is_question:
            return not self.is_answered
        return self.is_asked or (_id_of(message) is not None and _id_of(message) in self.reports)

    def add(self, report: TraceReport, message: dict[str, Any]) -> None:
        id = _id_of(message)
        self.reports[id or len(self.reports)] = report
        if id and self.messages and _id_of(last := self.messages[-1]) == id:
            parts = _parts(self.messages.pop())
            message = last | message | {"content": [*parts, *(each for each in _parts(message) if each not in parts)]}
        self.messages.append(message)

    def report(self) -> TraceReport:
        first, *_ = reports = list(self.reports.values())
        fields = {name: value for each in reports for name, value in each.model_dump(exclude_defaults=True).items()}
        fields |= first.model_dump(include=OF_THE_FIRST_LINE, exclude_defaults=True)
        for name in fields.keys() & SUMMED:
            fields[name] = sum(getattr(each, name) or 0 for each in reports)
        if self.is_asked:
            numbered = {} if first.is_numbered or first.trace_id else {"turn": self.number}
            fields |= {"input": None, "output": None} | numbered
        elif _id_of(self.messages[-1]):
            fields["output"] = None
        return TraceReport.model_validate(fields | {"transcript": [*self.earlier, *self.messages]})

    def history(self) -> list[Message]:
        turns = [each for each in MessageReader().messages(self.messages) if each["role"] in ("user", "assistant")]
        said = ({"role": each["role"], "content": text_in(each)} for each in turns)
        return [*self.earlier, *(each for each in said if each["content"])] if self.is_asked else self.earlier


class Exchanges:
    """Holds each session's latest exchange until its next begins, since sessions may be interleaved."""

    def __init__(self) -> None:
        self.open: dict[str, Exchange] = {}

    def add(self, place: str, report: TraceReport, message: dict[str, Any]) -> Iterator[Exchange]:
        """Yields the exchanges that this line ends."""
        roles = {each["role"] for each in MessageReader().messages(message)}
        is_question = roles.isdisjoint(("assistant", "tool"))
        exchange = self.open.pop(report.session, None)
        if exchange is None:
            exchange = Exchange(place, 1, [], is_question)
        elif not exchange.takes(message, is_question=is_question):
            yield exchange
            exchange = Exchange(place, exchange.number + 1, exchange.history(), is_question)
        exchange.add(report, message)
        exchange.is_answered |= not is_question
        self.open[report.session] = exchange
        if len(self.open) > MOST_OPEN_SESSIONS:
            yield self.open.pop(next(iter(self.open)))


def _id_of(message: dict[str, Any]) -> str | None:
    return str(message["id"]) if message.get("id") else None


def _parts(message: dict[str, Any]) -> list[Any]:
    content = message.get("content") or []
    return content if isinstance(content, list) else [content]
