"""What CSV files and workbooks share: a header, and rows of cells under it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest

from evolution.formats.files import OtherKindOfFile, Unreadable, UserFile
from evolution.formats.rows import KeyColumn, column_key

HEADER_WITHIN_ROWS = 50
SUMMARY_ROW = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)


def find_header(rows: Iterable[Sequence[str]], key: KeyColumn) -> tuple[int, Sequence[str]] | None:
    """The index and cells of the first row that names the key column, so a title may stand above it."""
    for index, cells in enumerate(islice(rows, HEADER_WITHIN_ROWS)):
        if any(map(key.is_named, cells)):
            return index, cells
    return None


def no_header(file: UserFile, key: KeyColumn) -> OtherKindOfFile:
    cause = f"No header in its first {HEADER_WITHIN_ROWS} rows names the column {key}. {key.advice}"
    return OtherKindOfFile(file.name, cause)


class Header:
    def __init__(self, cells: Sequence[str], place: str) -> None:
        self.names = [cell.strip() for cell in cells]
        self.keys = list(map(column_key, self.names))
        counts = Counter(self.keys)
        for name, key in zip(self.names, self.keys, strict=True):
            if name and counts[key] > 1:
                raise Unreadable(place, f"Two columns are named {name!r}. Rename one.")

    def holds_data(self, cells: Sequence[str]) -> bool:
        """Not so for an empty row, or the header again where two files were joined."""
        again = all(
            column_key(cell.lstrip("\ufeff")) == key for cell, key in zip_longest(cells, self.keys, fillvalue="")
        )
        return not again and any(cell.strip() for cell in cells)

    def is_overrun_by(self, cells: Sequence[str]) -> bool:
        return any(cell.strip() for cell in cells[len(self.names) :])

    def label(self, cells: Sequence[str]) -> dict[str, str]:
        return {name: cell for name, cell in zip_longest(self.names, cells, fillvalue="") if name}
