"""Tells a log from a data set, and finds the agent in it: its prompt and its tools. Its replies are never answers."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

from evolution.core.components import ComponentKind
from evolution.core.dialects import MessageReader, is_messages
from evolution.core.errors import Invalid
from evolution.core.inputs import Message, calls_in, decoded, prompt_in
from evolution.core.settings.traces import TraceSettings
from evolution.core.structured import why_malformed
from evolution.core.text import as_text, counted, storable
from evolution.core.traffic.exchanges import with_messages_read
from evolution.formats.files import UserFile
from evolution.formats.scenarios import conventions
from evolution.formats.scenarios.suggestions import ANSWERS, INPUTS, AnyColumn, suggest
from evolution.formats.tabular import read_rows
from evolution.formats.tabular.cells import TRUTHS, is_blank
from evolution.formats.tabular.rows import Record, Row
from evolution.formats.traces.exports import is_langfuse
from evolution.formats.traces.files import ReadTrace, TraceReader
from evolution.formats.traces.message_lines import with_named_messages

REPLIES = ("output", "response", "completion")
OUTCOMES = ("passed", "thumb", "thumbs", "thumbs_up", "liked", "helpful", "success", "resolved", "reward", "feedback")
SESSIONS = ("session", "session_id", "conversation_id", "thread_id")
# Only something that happened has one of these.
MARKS = (*SESSIONS, "trace_id", "timestamp", "at", *OUTCOMES)
# Beside a whole conversation with its prompt, these describe it, and are no answer to it.
TOPICS = ("category", "categories", "intent", "intents", "sentiment", "tags")
# OpenAI refuses a line for fine-tuning that has any other key.
FINE_TUNING_KEYS = {*conventions.CHAT_COLUMNS, "system", "tools", "functions", "tool_choice", "parallel_tool_calls"}
TOOL_PATHS = ("tools", "functions", "input.tools", "inputs.tools", "request.tools")
JSON_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
ROWS_LOOKED_AT, TRACES_LOOKED_AT = 1000, 20_000
NO_PROMPT = "The log holds no system prompt. Give your agent's own, since its replies are judged by it."


@dataclass(frozen=True)
class Log:
    traces: dict[str, Any]
    """The `traces` block that reads it."""
    sessions: int
    """How many were looked at, which in a very large log is not all."""
    prompt: str
    tools: str
    """Their JSON, or nothing."""
    notes: list[str]


def read_log(source: Path | IO[bytes], *, sheet: str = "", is_certain: bool = False) -> Log | None:
    """Reads a file as a log. Returns None if it looks like a data set, unless it `is_certain` to be a log."""
    found = islice(read_rows(UserFile.of(source), AnyColumn(INPUTS, sheet=sheet)), ROWS_LOOKED_AT)
    given = [row for row in found if isinstance(row, Row)]
    rows = [Record(row.value) for row in map(with_named_messages, given) if isinstance(row.value, dict)]
    chat = _conversation_column(rows)
    # A data set's rows are objects, so bare lists of messages can only be a log.
    is_bare = bool(chat) and any(isinstance(row.value, list) for row in given)
    if not (is_certain or is_bare or _is_log(source, sheet, rows, chat)):
        return None
    fields = {"transcript": chat if chat not in ("messages", "transcript", "input") else None}
    fields |= {"passed": _outcome_column(rows)} | {"output": _first_held(REPLIES, rows)}
    if not chat:
        fields["input"] = _first_held(["request", *(name for name in INPUTS if name != "message")], rows)
    if chat != "messages" and not _first_held(SESSIONS, rows) and not any(map(_is_an_export, rows)):
        fields["session"] = _first_held(("trace_id", "id", "request_id", *([] if chat else ["timestamp"])), rows)
    named = {field: column for field, column in fields.items() if column not in (None, field)}
    block = {"sessions": "conversation"} | ({"fields": named} if named else {})
    sessions, prompts, calls = _survey(source, TraceSettings.model_validate(block))
    if not sessions:
        if is_certain:
            raise Invalid(f"{UserFile.of(source).name}: No row holds a conversation, or a session and an input.")
        return None
    tools, notes = _tools(rows, calls)
    if len(prompts) > 1:
        notes.append(f"The log holds {counted(len(prompts), 'system prompt')}. The commonest was taken.")
    return Log(block, sessions, max(reversed(prompts), key=prompts.__getitem__, default=""), tools, notes)


def _is_log(source: Path | IO[bytes], sheet: str, rows: list[Record], chat: str | None) -> bool:
    chats = [turns for row in rows if chat and (turns := MessageReader().conversation(decoded(row.get(chat))))]
    is_whole = any({"system", "assistant"} <= {turn["role"] for turn in turns} for turns in chats)
    if _first_held([name for name in ANSWERS if name not in (*REPLIES, "tags", *(TOPICS if is_whole else ()))], rows):
        return False
    has_marks, has_reply = bool(_first_held(MARKS, rows)), bool(_first_held(REPLIES, rows))
    if chat is None:
        return has_marks and (has_reply or bool(_first_held(("role", "message.role", "outputs"), rows)))
    if not any(turn["role"] == "assistant" for turns in chats for turn in turns):
        return has_marks and has_reply
    if has_marks or any(row.values.keys() - FINE_TUNING_KEYS for row in rows):
        return has_marks or not has_reply
    if any("weight" in turn for turns in chats for turn in turns):
        return False
    # Bare conversations are a data set only if each ends in an answer that a rule could match.
    is_unanswered = any(turns[-1]["role"] != "assistant" for turns in chats)
    return is_unanswered or suggest(source, sheet=sheet).scorer in ("judge", "exact")


def _is_an_export(row: Record) -> bool:
    return is_langfuse(row) or row.has("run_type")


def _conversation_column(rows: list[Record]) -> str | None:
    cells = ((name, decoded(cell)) for row in rows for name, cell in row.values.items())
    return next((name for name, cell in cells if isinstance(cell, list) and is_messages(cell)), None)


def _first_held(names: Iterable[str], rows: list[Record]) -> str | None:
    return next((name for name in names if any(row.first([name]) is not None for row in rows)), None)


def _outcome_column(rows: list[Record]) -> str | None:
    for name in OUTCOMES:
        cells = {as_text(cell).strip().casefold() for row in rows if not is_blank(cell := row.get(name))}
        if cells and cells <= TRUTHS.keys():
            return name
    return None


def _survey(source: Path | IO[bytes], settings: TraceSettings) -> tuple[int, Counter[str], list[dict[str, Any]]]:
    """Reads the traces as an import would. Returns how many sessions they have, their prompts and their tool calls."""
    reader, sessions, prompts = TraceReader(settings), set[str](), Counter[str]()
    calls: list[dict[str, Any]] = []
    try:
        for found in islice(reader.read_source(source), TRACES_LOOKED_AT):
            if isinstance(found, ReadTrace) and (report := with_messages_read(found.report, reader.messages)).input:
                sessions.add(report.session)
                turns: list[Message] = report.transcript or []
                prompts.update(filter(None, [storable(prompt_in(turns)[0])]))
                calls += (call for turn in turns for call in calls_in(turn))
    except Invalid:
        return 0, prompts, calls
    return len(sessions), prompts, calls


def _tools(rows: list[Record], calls: list[dict[str, Any]]) -> tuple[str, list[str]]:
    """Gathers the tools that the log defines. Any other is described by the calls that were made to it."""
    offered = (tool for row in rows for tool in MessageReader().tools(decoded(row.first(TOOL_PATHS))))
    defined = {tool["function"]["name"]: tool for tool in offered}
    guessed = sorted({call["name"] for call in calls} - defined.keys())
    tools = [*defined.values(), *(_tool_from(name, calls) for name in guessed)]
    usable = [tool for tool in tools if not why_malformed(as_text([tool]), ComponentKind.TOOLS)]
    notes = [f"Left out {counted(len(tools) - len(usable), 'tool')} that a model would refuse."] * (usable != tools)
    if guessed:
        notes.append(
            f"The log does not define {counted(len(guessed), 'tool')}, so only the names and arguments are known, "
            "from the calls. Put in the real definitions if you have them."
        )
    return storable(json.dumps(usable, indent=2, ensure_ascii=False)) + "\n" if usable else "", notes


def _tool_from(name: str, calls: list[dict[str, Any]]) -> dict[str, Any]:
    given = [call["arguments"] for call in calls if call["name"] == name and isinstance(call["arguments"], dict)]
    properties = {key: _schema_of(value) for each in given for key, value in each.items() if value not in (None, [])}
    required = [key for key in properties if all(key in each for each in given)]
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}


def _schema_of(value: Any) -> dict[str, Any]:
    items = {"items": _schema_of(value[0]) if value else {}} if isinstance(value, list) else {}
    return {"type": JSON_TYPES.get(type(value), "string"), **items}
