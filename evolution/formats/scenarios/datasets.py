"""Problems from a data file, or from a list in the scenario file."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

from pydantic import model_validator

from evolution.core.dialects import MessageReader
from evolution.core.dialects.bodies import INSTRUCTION_KEYS
from evolution.core.dialects.parts import to_tool_choice
from evolution.core.errors import Invalid, suggestion
from evolution.core.inputs import decoded, fields_of
from evolution.core.problems import Example
from evolution.core.scorers import Scoring, Scorings
from evolution.core.settings.base import Section
from evolution.core.templates import listed, value_of
from evolution.core.text import as_text, counted, storable_json
from evolution.core.variables import TOOL_OPTIONS
from evolution.formats.files import UserFile
from evolution.formats.scenarios import conventions
from evolution.formats.tabular import read_rows
from evolution.formats.tabular.cells import TRUTHS
from evolution.formats.tabular.rows import SUMMARY_ROW, TOO_DEEP, BadRow, KeyColumn, Row, column_key

MOST_PROBLEMS, ROWS_NAMED = 200_000, 5
LAST_TURN = (
    "Where a conversation ends with the assistant's turn, that turn is taken as the expected answer and is not sent. "
    "To send it, give the row another expected answer."
)
# The judge takes any answer, or none.
NO_SCORER = Scoring(name="judge")
LEFT_OUT = "This row is left out."
RENAME_INPUT = "If that field goes by another name, give the name under evolution.columns."


class Columns(Section):
    """The names that a data set uses for the two fields of a problem. A list of columns is read as one object."""

    input: str | list[str] = "input"
    """The column of inputs, or a list of columns."""
    expected: str | list[str] = "expected"
    """The column of expected answers, or a list of columns."""
    sheet: str = ""
    """In a workbook, the sheet to read. By default every sheet that has the column of inputs."""

    @model_validator(mode="after")
    def _each_column_has_one_use(self) -> Self:
        if not (self.inputs and self.answers):
            raise ValueError("A list of columns needs at least one name.")
        keys = [column_key(name) for name in (*self.inputs, *self.answers)]
        again = [name for name in self.inputs + self.answers if keys.count(column_key(name)) > 1]
        if again and not (isinstance(self.input, str) and isinstance(self.expected, str)):
            raise ValueError(f"The column {again[0]!r} is named twice. It is either an input or an answer.")
        return self

    @property
    def inputs(self) -> list[str]:
        return [self.input] if isinstance(self.input, str) else self.input

    @property
    def answers(self) -> list[str]:
        return [self.expected] if isinstance(self.expected, str) else self.expected


@dataclass(frozen=True)
class Reading:
    """How a scenario reads its rows."""

    columns: Columns
    scoring: Scoring | Scorings = NO_SCORER
    reader: MessageReader = field(default_factory=MessageReader)
    advice: str = RENAME_INPUT
    variables_needed: Collection[str] = ()
    """Those that the runner's messages take from each row."""
    leaves_out: bool = False
    """Rows that cannot be scored are left out and named, as long as most can."""
    notes: list[str] = field(default_factory=list)
    """Collects what was left out, or was not read as it is written."""

    @property
    def needs_answers(self) -> bool:
        return not self.scoring.needs_no_answer

    def why_unusable(self, example: Example) -> str | None:
        values = (fields_of(example.input) or {}) | example.extra if self.variables_needed else {}
        if missing := [name for name in self.variables_needed if value_of(name, values) is None]:
            return f"The runner's messages ask for {listed(missing)}, which this row does not have."
        return self.scoring.why_unscorable(example)


def read_examples(source: Path | IO[bytes], reading: Reading) -> list[Example]:
    """Reads a data set. It stops at the first bad row, since a search on part of the data would mislead."""
    file, columns = UserFile.of(source), reading.columns
    examples = to_examples(read_rows(file, KeyColumn(columns.inputs, reading.advice, sheet=columns.sheet)), reading)
    if not examples:
        raise Invalid(f"{file.name}: The file holds no problems.")
    return examples


def to_examples(source: Iterable[Row | BadRow], reading: Reading) -> list[Example]:
    rows = usable_rows(source, reading.notes)
    for names in (reading.columns.input, reading.columns.expected):
        if rows and isinstance(names, list):
            _require_columns(rows, names)
    if reading.needs_answers:
        rows = _without_assertions(rows, reading)
    examples = [_to_example(row, reading) for row in rows]
    if reading.needs_answers:
        examples = _with_plain_answers(examples, rows, reading)
    is_summed = rows and rows[-1].from_table and SUMMARY_ROW.fullmatch(examples[-1].input.strip())
    examples = _usable(examples, rows, reading)
    if is_summed and reading.scoring.expects_numbers:
        raise Invalid(f"{rows[-1].place}: It looks like a spreadsheet's summary, and not a problem. Remove it.")
    if rows and reading.needs_answers and not any(example.expected for example in examples):
        # A scorer that takes a blank for "none" would otherwise accept a misspelt column.
        _require_columns(rows, reading.columns.answers)
    reading.notes.extend(conventions.assertion_warnings(example.expected for example in examples))
    reading.notes.extend(reading.reader.warnings)
    return examples


def _usable(examples: list[Example], rows: list[Row], reading: Reading) -> list[Example]:
    faults = {index: cause for index, each in enumerate(examples) if (cause := reading.why_unusable(each))}
    first = min(faults, default=0)
    # With so many, the fault is more likely a column's name than the rows.
    if len(faults) > len(rows) / 2:
        example = examples[first]
        others = f" Its other fields are: {', '.join(example.extra)}." if example.extra and not example.expected else ""
        raise Invalid(f"{rows[first].place}: {faults[first]}{others}")
    if faults and not reading.leaves_out:
        more = f", and {counted(len(faults) - 1, 'more row')} that cannot be scored" if len(faults) > 1 else ""
        raise Invalid(f"{rows[first].place}: {faults[first]} No row is taken until you mend or delete this one{more}.")
    reading.notes.extend(f"{rows[index].place}: {faults[index]} {LEFT_OUT}" for index in islice(faults, ROWS_NAMED))
    if len(faults) > ROWS_NAMED:
        reading.notes.append(f"Left out {counted(len(faults) - ROWS_NAMED, 'more row')} that cannot be scored.")
    return [each for index, each in enumerate(examples) if index not in faults]


def usable_rows(source: Iterable[Row | BadRow], notes: list[str]) -> list[Row]:
    rows: list[Row] = []
    archived = 0
    for row in source:
        if isinstance(row, BadRow):
            raise Invalid(str(row))
        if len(rows) == MOST_PROBLEMS:
            raise Invalid(f"{row.place}: A data set may have {MOST_PROBLEMS:,} problems. A search needs only a sample.")
        if isinstance(row.value, dict) and conventions.is_archived(row.value):
            archived += 1
        else:
            rows.append(row)
    if archived:
        notes.append(f"Left out {counted(archived, 'row')} that Langfuse marks as archived.")
    return rows


def _without_assertions(rows: list[Row], reading: Reading) -> list[Row]:
    """Reads a promptfoo assertion as its answer if this scorer checks the same. Under another, right replies fail."""
    kept = []
    for row in rows:
        answer = as_text(row.value.get(conventions.PROMPTFOO_ANSWER, "")) if isinstance(row.value, dict) else ""
        if (scorer := conventions.scorer_asserted(answer)) is None:
            kept.append(row)
        elif scorer == reading.scoring.name or (scorer == "exact" and reading.scoring.name != "regex"):
            kept.append(
                replace(row, value=row.value | {conventions.PROMPTFOO_ANSWER: answer.partition(":")[2].strip()})
            )
    if left_out := len(rows) - len(kept):
        cause = f"a promptfoo assertion that the {reading.scoring.name} scorer cannot check. The judge or a hook can."
        if not kept:
            raise Invalid(f"{rows[0].place}: Every expected answer is {cause}")
        reading.notes.append(f"Left out {counted(left_out, 'row')} whose expected answer is {cause}")
    return kept


def _require_columns(rows: list[Row], wanted: list[str]) -> None:
    """Refuses a column that no row has, which would otherwise be read as empty throughout."""
    names = dict.fromkeys(str(name) for row in rows if isinstance(row.value, dict) for name in row.value)
    for name in wanted:
        if column_key(name) not in map(column_key, names):
            raise Invalid(f"{rows[0].place}: There is no column {name!r}. {suggestion(name, names)}")


def _to_example(row: Row, reading: Reading) -> Example:
    columns = reading.columns
    fields = {columns.inputs[0]: row.value} if isinstance(row.value, str) else row.value
    if not isinstance(fields, dict):
        raise Invalid(f"{row.place}: A problem is an object with {', '.join(columns.inputs + columns.answers)}.")
    extra = _storable(fields, row.place)
    given, expected = _take(extra, columns.input), _take(extra, columns.expected)
    if given is None and columns.input == "input":
        chats = (name for name in conventions.CHAT_COLUMNS if reading.reader.conversation(decoded(extra.get(name))))
        columns = Columns(input=next(chats, "input"), expected=columns.expected)
        given = _take(extra, columns.input)
    if given and row.from_table and conventions.is_langfuse_item(fields):
        given = conventions.unquoted(given)
    cells = json.loads(given).values() if given and isinstance(columns.input, list) else [given]
    if given is None or not any(cell is not None and as_text(cell).strip() for cell in cells):
        raise Invalid(f"{row.place}: It has no {' or '.join(columns.inputs)}. {reading.advice}")
    given = _with_messages_read(given, extra, reading.reader)
    given, expected = _without_the_answer(given, _as_answer(expected, reading.reader), columns, reading.notes)
    # Where the scorer needs no answer these stay among the other fields, for a hook to read.
    if expected is None and columns.expected == "expected" and reading.needs_answers:
        expected = next(filter(None, (_take(extra, name) for name in conventions.ANSWER_COLUMNS)), None)
        expected = _as_answer(expected, reading.reader)
    if expected and reading.scoring.expects_numbers and row.from_table:
        expected = _with_a_decimal_point(expected, row)
    return Example(given, expected or "", extra)


def _with_messages_read(given: str, extra: dict[str, Any], reader: MessageReader) -> str:
    """Converts the conversations in an input, and in the `extra` fields that go to the model with it."""
    value = decoded(given)
    for name in extra.keys() & reader.variables:
        if (turns := reader.conversation(cell := decoded(extra[name]))) and turns != cell:
            extra[name] = turns
    if turns := reader.request(value):
        extra.update({name: value[name] for name in TOOL_OPTIONS if name in value})
    elif turns := reader.conversation(value):
        # Anthropic, Gemini and the Responses API keep the system message beside the others.
        beside = {
            name: decoded(extra.pop(name)) for name in INSTRUCTION_KEYS if name in extra.keys() - reader.variables
        }
        turns = reader.request(beside | {"messages": turns}) or turns if beside else turns
    elif isinstance(value, dict):
        chats = {name: reader.conversation(decoded(cell)) for name, cell in value.items()}
        converted = {name: chat for name, chat in chats.items() if chat and chat != decoded(value[name])}
        return as_text(value | converted) if converted else given
    offered = None if "tools" in reader.variables else extra.get("tools") or extra.get("functions")
    if tools := reader.tools(decoded(offered)):
        extra.pop("functions", None)
        extra["tools"] = tools
        if isinstance(parallel := extra.get("parallel_tool_calls"), str):
            extra["parallel_tool_calls"] = TRUTHS.get(parallel.strip().casefold())
        if "tool_choice" in extra:
            extra["tool_choice"] = to_tool_choice(decoded(extra["tool_choice"]))
    return as_text(turns) if turns and turns != value else given


def _as_answer(expected: str | None, reader: MessageReader) -> str | None:
    if (reply := reader.reply(decoded(expected))) is None:
        return expected
    return conventions.as_expected(reply[-1]) if reply else ""


def _without_the_answer(given: str, expected: str | None, columns: Columns, notes: list[str]) -> tuple[str, str | None]:
    """Takes a conversation's last turn out of the input, if that turn is the assistant's and is the answer."""
    wanted = (expected or "").strip()
    cells = json.loads(given) if isinstance(columns.input, list) else {columns.input: given}
    for name, cell in cells.items():
        if not (divided := conventions.split_off_answer(as_text(cell))):
            continue
        is_fine_tuning = column_key(name) in conventions.CHAT_COLUMNS
        # Beside other columns, a history ends with the assistant's turn as a matter of course.
        if divided[1].strip() == wanted or (not wanted and (is_fine_tuning or len(cells) == 1)):
            if not (wanted or is_fine_tuning or LAST_TURN in notes):
                notes.append(LAST_TURN)
            is_listed = isinstance(columns.input, list)
            return as_text(cells | {name: json.loads(divided[0])}) if is_listed else divided[0], divided[1]
    return given, expected


def _take(fields: dict[str, Any], columns: str | list[str]) -> str | None:
    """Removes a column and returns its text. Several give one object, in which a cell that is missing is empty."""
    names = {column_key(name): name for name in fields}

    def cell(name: str, missing: str | None) -> Any:
        return fields.pop(name if name in fields else names.get(column_key(name), name), missing)

    if isinstance(columns, list):
        return as_text({name: cell(name, "") for name in columns})
    return None if (value := cell(columns, None)) is None else as_text(value)


def _with_plain_answers(examples: list[Example], rows: list[Row], reading: Reading) -> list[Example]:
    """Takes Langfuse's answers out of their JSON, unless the scorer could then not read them."""
    if not (rows and isinstance(rows[0].value, dict) and conventions.is_langfuse_item(rows[0].value)):
        return examples
    texts = conventions.plain_answers([each.expected for each in examples], from_table=rows[0].from_table)
    plain = [replace(each, expected=text) for each, text in zip(examples, texts, strict=True)]
    if any(each.expected and reading.why_unusable(each) for each in plain):
        return examples
    if count := sum(conventions.only_value(each.expected) == text for each, text in zip(examples, texts, strict=True)):
        reading.notes.append(f"In {counted(count, 'row')}, the answer is an object of one field, so its value is used.")
    return plain


def _with_a_decimal_point(number: str, row: Row) -> str:
    if row.decimal_mark == "." or not re.fullmatch(r"-?(\d+|\d{1,3}([.\s]\d{3})+)(,\d+)?", number.strip()):
        return number
    if row.decimal_mark is None and "," in number:
        raise Invalid(
            f"{row.place}: {number} can be read in two ways. Write it with a decimal point, or with no comma."
        )
    return re.sub(r"[.\s]", "", number).replace(",", ".") if row.decimal_mark else number


def _storable(fields: dict[str, Any], place: str) -> Any:
    try:
        json.dumps(fields, allow_nan=False, default=str)
        return storable_json(fields)
    except ValueError:
        raise Invalid(f"{place}: NaN and Infinity are not allowed. Write null for a missing value.") from None
    except RecursionError:
        raise Invalid(f"{place}: {TOO_DEEP}") from None
