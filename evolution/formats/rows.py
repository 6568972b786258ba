"""Rows of named values from JSONL, JSON and CSV, each with its place in the file."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from evolution.core.errors import Invalid
from evolution.formats.files import read_text

DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 20

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Row:
    place: str
    value: Any


def column_key(name: str) -> str:
    """The same for "Expected Answer", " expected_answer" and "EXPECTED-ANSWER"."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_rows(path: Path, *, key_column: str) -> Iterator[Row]:
    """A table's header is its first row that names `key_column`, so a title may stand above it."""
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _json_lines(path)
        case ".json":
            return _json_array(path)
        case ".csv" | ".tsv":
            return _table(path, key_column)
    raise Invalid(f"{path}: Use a file whose name ends in .jsonl, .json or .csv.")


def _parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    def refuse(constant: str) -> None:
        raise json.JSONDecodeError(f"{constant} is not allowed", text, text.find(constant))

    try:
        return json.loads(text, parse_constant=refuse)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise Invalid(f"{place}: This is not valid JSON ({error.msg}).") from None


def _json_lines(path: Path) -> Iterator[Row]:
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield Row(f"{path}, line {number}", _parse_json(line, path, number))


def _json_array(path: Path) -> Iterator[Row]:
    items = _parse_json(read_text(path), path)
    if not isinstance(items, list):
        raise Invalid(f"{path}, line 1: The file should hold one list of rows.")
    for number, item in enumerate(items, 1):
        yield Row(f"{path}, item {number}", item)


def _table(path: Path, key_column: str) -> Iterator[Row]:
    text = read_text(path)
    delimiter, title_rows = _find_header(path, text, key_column)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    header, line = [], 1
    try:
        for number, cells in enumerate(reader):
            place, line = f"{path}, line {line}", reader.line_num + 1
            if number == title_rows:
                header = _column_names(cells, place)
            elif number > title_rows and any(cell.strip() for cell in cells) and cells != header:
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise Invalid(
                        f"{place}: This row has {len(cells)} cells and the header has {len(header)}. "
                        f"Put quotes round any text that holds {delimiter!r}."
                    )
                yield Row(
                    place, {name.strip(): cell for name, cell in zip(header, cells, strict=False) if name.strip()}
                )
    except csv.Error as error:
        raise Invalid(f"{path}, line {line}: A quote in this row is out of place or never closed ({error}).") from None


def _find_header(path: Path, text: str, key_column: str) -> tuple[str, int]:
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for number, cells in enumerate(islice(rows, HEADER_WITHIN_ROWS)):
            if column_key(key_column) in map(column_key, cells):
                return delimiter, number
    first_line = text.partition("\n")[0][:200]
    raise Invalid(f"{path}, line 1: No header names the column {key_column!r}. The file begins {first_line!r}.")


def _column_names(cells: list[str], place: str) -> list[str]:
    keys = [column_key(cell) for cell in cells]
    if repeated := next((key for key in keys if key and keys.count(key) > 1), None):
        raise Invalid(f"{place}: Two columns are named {repeated!r}.")
    return cells
