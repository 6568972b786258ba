"""Rows of named values, each with its place in a file, the header that names them, and a value's lookup."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest
from typing import IO, Any

from evolution.formats.files import OtherKindOfFile, Unreadable, UserFile
from evolution.formats.tabular.cells import to_structure

MAX_ROW_CHARACTERS = 16_000_000
TOO_LONG = f"This row is longer than {MAX_ROW_CHARACTERS:,} characters."
TOO_DEEP = "This row is nested too deeply."

HEADER_WITHIN_ROWS = 50
SUMMARY_ROW = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    place: str
    value: Any
    from_table: bool = False
    """Every value of a table is a text, whatever it stands for."""
    decimal_mark: str | None = "."
    """None where the file does not show which it uses."""


@dataclass(frozen=True)
class BadRow:
    """A row that cannot be read. Its cause never quotes the row, which may hold customer data."""

    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def read_line(text: IO[str]) -> str:
    """Reads one line. If it is too long for a row, returns just enough to show that."""
    line = rest = text.readline(MAX_ROW_CHARACTERS + 1)
    while len(line) > MAX_ROW_CHARACTERS and rest and not rest.endswith("\n"):
        rest = text.readline(MAX_ROW_CHARACTERS)
    return line


def column_key(name: str) -> str:
    """Normalises a column name, so that "Latency (ms)", " latency_ms" and "latencyMs" match."""
    return _column_key(name) if len(name) <= 200 else name


@lru_cache(maxsize=4096)
def _column_key(name: str) -> str:
    return re.sub(r"(?<=.)[\s_()-]+", "", name.strip().casefold())


class KeyColumn:
    """The column that every row must have, which identifies the header and rows among other content."""

    def __init__(self, paths: Iterable[str], advice: str = "", *, sheet: str = "") -> None:
        """`advice` is for someone whose file lacks it. With a `sheet`, a workbook's other sheets are not read."""
        self.paths, self.advice, self.sheet = list(paths), advice, sheet
        self.keys = {column_key(name) for path in self.paths for name in (path, path.partition(".")[0])}

    def is_named(self, name: str) -> bool:
        return column_key(name) in self.keys

    def find_header(self, rows: Iterable[Sequence[str]]) -> tuple[int, Sequence[str]] | None:
        """The index and cells of the first row that names the key column, so a title may stand above it."""
        for index, cells in enumerate(islice(rows, HEADER_WITHIN_ROWS)):
            if any(map(self.is_named, cells)):
                return index, cells
        return None

    def no_header(self, file: UserFile) -> OtherKindOfFile:
        cause = f"No header in its first {HEADER_WITHIN_ROWS} rows names the column {self}. {self.advice}"
        return OtherKindOfFile(file.name, cause)

    def __str__(self) -> str:
        return " or ".join(map(repr, self.paths))


class Header:
    def __init__(self, cells: Sequence[str], place: str) -> None:
        self.names = [cell.strip() for cell in cells]
        self.keys = list(map(column_key, self.names))
        counts = Counter(self.keys)
        for name, key in zip(self.names, self.keys, strict=True):
            if name and counts[key] > 1:
                raise Unreadable(place, f"Two columns are named {name!r}. Rename one.")

    def holds_data(self, cells: Sequence[str]) -> bool:
        """Whether a row holds data: it is not empty, a Markdown fence, or a header repeated in joined files."""
        again = all(
            column_key(cell.lstrip("\ufeff")) == key for cell, key in zip_longest(cells, self.keys, fillvalue="")
        )
        is_fence = list(cells) == ["```"] and len(self.names) > 1
        return not (again or is_fence) and any(cell.strip() for cell in cells)

    def is_overrun_by(self, cells: Sequence[str]) -> bool:
        return any(cell.strip() for cell in cells[len(self.names) :])

    def label(self, cells: Sequence[str]) -> dict[str, str]:
        return {name: cell for name, cell in zip_longest(self.names, cells, fillvalue="") if name}


class Record:
    """A row's values, looked up by dotted path through objects, lists, JSON in a cell, and names with dots."""

    def __init__(self, values: dict[Any, Any]) -> None:
        self.values = values
        self.by_key = {column_key(str(name)): value for name, value in values.items()}

    def has(self, *names: str) -> bool:
        return all(column_key(name) in self.by_key for name in names)

    def first(self, paths: Iterable[str]) -> Any:
        """The first value that is neither null nor an empty text."""
        for path in paths:
            if (value := self.get(path)) not in (None, ""):
                return value
        return None

    def get(self, path: str) -> Any:
        if path in self.values:
            return self.values[path]
        if (value := self.by_key.get(column_key(path))) is not None:
            return value
        head = path
        while head := head.rpartition(".")[0]:
            inner = to_structure(self.by_key.get(column_key(head)))
            if isinstance(inner, list):
                inner = dict(enumerate(inner))
            if isinstance(inner, dict):
                return Record(inner).get(path[len(head) + 1 :])
        return None

    def under(self, path: str) -> dict[str, Any]:
        """An object that was flattened into columns, such as phases.search and phases.answer."""
        names = (name.rpartition(".") for name in self.values if "." in name)
        return {
            tail: self.values[head + dot + tail] for head, dot, tail in names if column_key(head) == column_key(path)
        }
