"""Finds a value in a row."""

from collections.abc import Iterable
from typing import Any

from evolution.formats.tabular.cells import to_structure
from evolution.formats.tabular.rows import column_key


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
