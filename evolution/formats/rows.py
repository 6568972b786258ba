"""Rows of named values, each with its place in a file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

MAX_ROW_CHARACTERS = 16_000_000
TOO_LONG = f"This row is longer than {MAX_ROW_CHARACTERS:,} characters."
TOO_DEEP = "This row is nested too deeply."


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
    """Its cause never quotes the row, which may hold a customer's words."""

    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def read_line(text: IO[str]) -> str:
    """Of a line that is too long for a row, just enough to show that it is."""
    line = rest = text.readline(MAX_ROW_CHARACTERS + 1)
    while len(line) > MAX_ROW_CHARACTERS and rest and not rest.endswith("\n"):
        rest = text.readline(MAX_ROW_CHARACTERS)
    return line


def column_key(name: str) -> str:
    """The same for "Latency (ms)", " latency_ms" and "latencyMs"."""
    return _column_key(name) if len(name) <= 200 else name


@lru_cache(maxsize=4096)
def _column_key(name: str) -> str:
    return re.sub(r"(?<=.)[\s_()-]+", "", name.strip().casefold())


class KeyColumn:
    """The column that every row must have, by which a header or a row is told from what surrounds it."""

    def __init__(self, paths: Iterable[str], advice: str = "") -> None:
        """`advice` is for someone whose file lacks it."""
        self.paths, self.advice = list(paths), advice
        self.keys = {column_key(name) for path in self.paths for name in (path, path.partition(".")[0])}

    def is_named(self, name: str) -> bool:
        return column_key(name) in self.keys

    def __str__(self) -> str:
        return " or ".join(map(repr, self.paths))
