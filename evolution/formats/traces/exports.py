"""What a row says under the names that other tools use: Langfuse's and LangSmith's exports, and common logs."""

import json
from contextlib import suppress
from typing import Any

from evolution.core.dialects import MessageReader, failure_in, is_messages
from evolution.core.dialects.bodies import INSTRUCTION_KEYS, request_in
from evolution.core.inputs import decoded
from evolution.core.traffic.traces import PRODUCTION
from evolution.formats.tabular.cells import is_blank, to_number, to_structure
from evolution.formats.tabular.dates import to_moment
from evolution.formats.tabular.rows import Record
from evolution.formats.traces.span_conventions import THREADS
from evolution.formats.traces.span_texts import whole_input, whole_output

# A table whose header has one of these is a log, though it has no `session`.
KEY_COLUMNS = ("session_id", "trace_id", "conversation_id", "thread_id", "messages")
OTHER_NAMES = {"session": ("session_id", "conversation_id", "thread_id"), "at": ("timestamp",)}
NAMES_OF_PRODUCTION = ("default", "prod", PRODUCTION)
LANGFUSE_MARKS = (("bookmarked",), ("html_path",), ("trace_id", "parent_observation_id"), ("project_id", "release"))
LANGFUSE_NAMES = {
    "session": ("session_id", "trace_id", "id"),
    "trace_id": ("trace_id", "id"),
    "at": ("timestamp", "start_time"),
    "user": ("user_id",),
    "tokens": ("total_tokens", "usage_details.total", "usage.total", "usage.total_usage", "total_usage"),
    "cost": ("total_cost", "cost_details.total"),
}
# Its `session_id` is the project.
LANGSMITH_NAMES = {
    "session": (*(f"extra.metadata.{name}" for name in THREADS), "thread_id", "trace_id", "id"),
    "trace_id": ("id",),
    "at": ("start_time",),
    "tokens": ("total_tokens",),
    "cost": ("total_cost",),
}
# Anthropic counts cached tokens apart from the others.
USAGE_PARTS = (
    *("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
    *("prompt_tokens", "completion_tokens"),
)
INNER_STEP = "It is one step inside a trace, and only the trace's own row is read."
BOOKKEEPING = ("summary", "system", "progress", "attachment", "queue-operation", "file-history-snapshot")
NO_MESSAGE = "It is a note among a log's messages."
SCORES = "It is a Langfuse score, whose `value` is a rating. Import it with import_ratings, or on the Ratings page."


def is_langfuse(record: Record) -> bool:
    return any(record.has(*names) for names in LANGFUSE_MARKS)


def is_langfuse_score(record: Record) -> bool:
    return record.has("value", "trace_id") or record.has("value", "data_type")


def why_no_trace(record: Record) -> str | None:
    if record.has("session"):
        return None
    if is_langfuse_score(record):
        return SCORES
    if record.get("type") in BOOKKEEPING and not record.has("output"):
        return NO_MESSAGE
    return None if is_blank(record.first(["parent_run_id", "parent_observation_id"])) else INNER_STEP


def unquoted(cell: Any) -> Any:
    """Reads a cell of Langfuse's, which writes a text as JSON, and a text that holds JSON as JSON again."""
    while isinstance(cell, str) and cell.startswith('"'):
        try:
            cell = json.loads(cell)
        except ValueError:
            break
    return None if cell == "null" else cell


def known_fields(record: Record, reader: MessageReader) -> dict[str, Any]:
    """Returns the trace's fields that the row gives under other names, or in another form."""
    if record.has("run_type", "inputs"):
        known = _named(record, LANGSMITH_NAMES) | _exchange(record.get("inputs"), record.get("outputs"), reader)
    elif is_langfuse(record):
        known = _named(record, LANGFUSE_NAMES) | _langfuse_texts(record, reader)
    else:
        known = _named(record, OTHER_NAMES) | _logged_messages(record, reader)
    if (latency := _latency(record)) is not None:
        known["latency_ms"] = latency
    if str(record.get("environment")).strip().casefold() in NAMES_OF_PRODUCTION:
        known["environment"] = PRODUCTION
    return known


def _named(record: Record, names: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    found = {field: record.first(paths) for field, paths in names.items()}
    own = {field for field in names if field != "trace_id" and record.first([field]) is not None}
    return {field: value for field, value in found.items() if value is not None and field not in own}


def _langfuse_texts(record: Record, reader: MessageReader) -> dict[str, Any]:
    given, said = record.get("input"), record.get("output")
    failure = {"error": record.get("status_message") or True} if record.get("level") == "ERROR" else {}
    return _exchange(given, said, reader) | failure


def _exchange(given: Any, said: Any, reader: MessageReader) -> dict[str, Any]:
    """Reads what went into a traced function and what came out, as from a span."""
    asked = whole_input(to_structure(given), reader)
    answered = whole_output(to_structure(said), reader, asked.state)
    known = {"input": asked.text, "output": answered.text, "variables": asked.state or None}
    if failure := failure_in(to_structure(said)):
        known["error"] = failure
    if not asked.turns:
        return known
    repeats = answered.turns[: len(asked.turns)] == asked.turns
    transcript = answered.turns if repeats else [*asked.turns, *answered.turns]
    # With no input, the question is the transcript's, with the turns before it.
    return known | {"input": None, "transcript": transcript}


def _logged_messages(record: Record, reader: MessageReader) -> dict[str, Any]:
    known: dict[str, Any] = {}
    messages = None if record.has("transcript") else decoded(record.get("messages"))
    if is_messages(messages):
        known["transcript"] = with_instructions(messages, record)
    elif messages and isinstance(messages, list):
        reader.unread.add("a list under `messages` whose form is unknown")
    if record.get("isApiErrorMessage") is True:
        known["error"] = True
    if isinstance(usage := record.first(["message.usage"]), dict) and not record.has("tokens"):
        counts = [to_number(usage[name], ".", whole=True) for name in USAGE_PARTS if not is_blank(usage.get(name))]
        known["tokens"] = sum(counts) if counts and all(isinstance(each, int | float) for each in counts) else None
        known |= _named(record, {"model": ("message.model",)})
    return known


def with_instructions(messages: Any, record: Record) -> Any:
    """Adds the system message, which Anthropic, Gemini, the Responses API and ShareGPT keep beside the others."""
    system = record.first([*INSTRUCTION_KEYS, "system_prompt"]) if isinstance(messages, list) else None
    return request_in({"system": system, "messages": messages}) or messages


def _latency(record: Record) -> float | None:
    if record.has("latency_ms") or not (record.has("run_type") or is_langfuse(record)):
        return None
    with suppress(ValueError, TypeError):
        if record.has("start_time", "end_time"):
            start, end = (to_moment(record.get(name), None) for name in ("start_time", "end_time"))
            return float((end - start).total_seconds() * 1000)
        return float(to_number(record.get("latency"), ".")) * 1000
    return None
