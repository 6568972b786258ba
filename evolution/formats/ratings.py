"""Reads ratings from a file, and writes them as CSV that it can read again."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from evolution.core.ratings.reports import FiledRating
from evolution.core.text import shorten
from evolution.core.traffic.traces import first_error
from evolution.formats.files import Unreadable, UserFile
from evolution.formats.tabular import read_rows
from evolution.formats.tabular.cells import TRUTHS as TRUTH_WORDS
from evolution.formats.tabular.cells import is_blank, to_number, to_truth
from evolution.formats.tabular.csv_rows import FORMULA_MARKS, csv_lines
from evolution.formats.tabular.rows import SUMMARY_ROW, TOO_DEEP, BadRow, KeyColumn, Record, Row, column_key
from evolution.formats.traces.exports import is_langfuse_score

KEY_COLUMN = KeyColumn(["session", "trace_id", "evaluation"], "One of these says which output a row rates.")
FIELDS = {column_key(name): name for name in FiledRating.model_fields}
TRUTHS = ("passed", "random", "simulated", "blind_passed")
SCORES = ("score", "blind_score")
WHOLE_NUMBERS = ("turn", "iteration", "evaluation")
COLUMNS = (
    *("session", "turn", "iteration", "trace_id", "evaluation", "rater", "passed", "score", "comment", "expected"),
    *("random", "simulated", "blind_passed", "blind_score", "rated_at"),
)
PAIR_COLUMNS = (
    *("proposal", "problem", "rater", "skipped", "before", "after", "a", "b"),
    *("changed", "simulated", "answered_at"),
)
WRITTEN_ONLY = {column_key(name) for name in ("id", "rated_at")}


@dataclass(frozen=True)
class ReadRating:
    place: str
    report: FiledRating
    unread: set[str]
    """The row's columns that are no part of a rating."""


def read_ratings(source: Path | IO[bytes]) -> Iterator[ReadRating | BadRow]:
    file, score_names = UserFile.of(source), set()
    for row in read_rows(file, KEY_COLUMN):
        if isinstance(row, Row) and isinstance(row.value, dict) and _is_langfuse_score(record := Record(row.value)):
            score_names.add(str(record.get("name")))
            row = _from_langfuse(row, record)
        if len(score_names) > 1:
            names = shorten(" and ".join(sorted(score_names)), 200)
            raise Unreadable(file.name, f"It holds scores of two names, {names}. Export the one that is the verdict.")
        yield row if isinstance(row, BadRow) else _to_rating(row)


def _is_langfuse_score(record: Record) -> bool:
    return is_langfuse_score(record) and not (record.has("passed") or record.has("score"))


def _from_langfuse(row: Row, record: Record) -> Row | BadRow:
    """Rewrites a score as a rating. One number off the scale refuses the file, or a 1 out of 5 would be perfect."""
    if record.get("source") == "EVAL":
        return BadRow(row.place, "It is a model's score, and a rating is a person's.")
    kind, value = record.get("data_type"), record.get("value")
    if kind in ("BOOLEAN", "CATEGORICAL"):
        verdict = {"passed": str(record.first(["string_value", "value"]))}
        if verdict["passed"].strip().casefold() not in TRUTH_WORDS:
            return BadRow(row.place, "value: Its category says neither pass nor fail. Add a `passed` column.")
    else:
        verdict = {"score": value}
        with suppress(ValueError, TypeError):
            if not 0 <= to_number(value, ".") <= 1:
                raise Unreadable(row.place, "Its `value` is not from 0 to 1. Add a `score` or `passed` column.")
    names = {"trace_id": ["trace_id"], "rater": ["rater", "author_user_id"], "comment": ["comment"]}
    names |= {} if record.first(["trace_id"]) else {"session": ["session_id"]}
    cells = {name: cell for name, paths in names.items() if (cell := record.first(paths)) is not None}
    return replace(row, value=cells | verdict)


def ratings_csv(ratings: Iterable[Mapping[str, Any]], *, of_pairs: bool = False) -> Iterator[str]:
    columns = PAIR_COLUMNS if of_pairs else COLUMNS
    return csv_lines(columns, ([rating[name] for name in columns] for rating in ratings))


def _to_rating(row: Row) -> ReadRating | BadRow:
    if not isinstance(row.value, dict):
        return BadRow(row.place, "It should be an object with named fields.")
    cells = {FIELDS[key]: value for name, value in row.value.items() if (key := column_key(name)) in FIELDS}
    unread = {name for name in row.value if column_key(name) not in FIELDS.keys() | WRITTEN_ONLY}
    if row.from_table and any(SUMMARY_ROW.fullmatch(cells.get(name, "").strip()) for name in KEY_COLUMN.paths):
        return BadRow(row.place, "It looks like a spreadsheet's summary, and not a rating.")
    values = {}
    try:
        for field, cell in cells.items():
            values[field] = _value_of(field, cell, row)
        return ReadRating(row.place, FiledRating.model_validate(values), unread)
    except ValidationError as error:
        return BadRow(row.place, first_error(error))
    except ValueError as error:
        return BadRow(row.place, f"{field}: {error}")
    except RecursionError:
        return BadRow(row.place, TOO_DEEP)


def _value_of(field: str, cell: Any, row: Row) -> Any:
    if field not in (*TRUTHS, *SCORES, *WHOLE_NUMBERS):
        return (_as_typed(cell).strip() or None) if row.from_table else cell
    if is_blank(cell):
        return None
    if field in TRUTHS:
        return to_truth(cell)
    # No score has a thousands separator, so any comma in one is a decimal mark.
    return to_number(cell, "," if "," in str(cell) else ".", whole=field in WHOLE_NUMBERS)


def _as_typed(cell: str) -> str:
    """Removes the apostrophe that an export puts before what a spreadsheet would take for a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip().startswith(FORMULA_MARKS) else cell
