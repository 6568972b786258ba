"""Problems from a data file, or from a list in the scenario file."""

from collections.abc import Callable, Iterable
from pathlib import Path

from evolution.core.errors import Invalid
from evolution.core.examples import Example
from evolution.core.sections import Section
from evolution.core.text import as_text, storable_json
from evolution.formats.rows import Row, column_key, read_rows

Check = Callable[[Example], str | None]


class Columns(Section):
    """The names that a data set uses for the two fields of a problem."""

    input: str = "input"
    expected: str = "expected"


def read_examples(path: Path, columns: Columns, check: Check) -> list[Example]:
    examples = to_examples(read_rows(path, key_column=columns.input), columns, check)
    if not examples:
        raise Invalid(f"{path}: The file holds no problems.")
    return examples


def to_examples(rows: Iterable[Row], columns: Columns, check: Check) -> list[Example]:
    """`check` says what else, if anything, is wrong with a problem."""
    examples = []
    for row in rows:
        example = _to_example(row, columns)
        if complaint := check(example):
            others = f" Its other fields are: {', '.join(example.extra)}." if example.extra else ""
            raise Invalid(f"{row.place}: {complaint}{'' if example.expected else others}")
        examples.append(example)
    return examples


def _to_example(row: Row, columns: Columns) -> Example:
    fields = {columns.input: row.value} if isinstance(row.value, str) else row.value
    if not isinstance(fields, dict):
        raise Invalid(f"{row.place}: A problem is an object with {columns.input} and {columns.expected}.")
    extra = storable_json(fields)
    names = {column_key(name): name for name in extra}
    given, expected = (extra.pop(names.get(column_key(name)), None) for name in (columns.input, columns.expected))
    if given is None or not as_text(given).strip():
        raise Invalid(
            f"{row.place}: It has no {columns.input}. "
            "If that field goes by another name, give the name under evolution.columns."
        )
    return Example(as_text(given), "" if expected is None else as_text(expected), extra)
