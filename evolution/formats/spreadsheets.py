"""CSV that a spreadsheet shows as text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from evolution.core.text import as_text

FORMULA_MARKS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Begins with a byte-order mark, by which Excel knows UTF-8."""
    yield "\ufeff"
    for row in chain([header], rows):
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_inert, row))
        yield line.getvalue()


def _inert(value: object) -> str:
    text = "" if value is None else as_text(value)
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(FORMULA_MARKS) else text
