"""Rows from an Excel workbook, as texts, so that it reads as the same table saved as CSV does."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import islice
from typing import IO, Any

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from evolution.core.errors import suggestion
from evolution.core.text import storable
from evolution.formats.files import Unreadable, UserFile
from evolution.formats.tabular.rows import Header, KeyColumn, Row

# Sheets are streamed, but a workbook's shared texts and styles are held in memory.
MAX_SHARED_MEGABYTES, MAX_MEGABYTES = 100, 1000


def read_workbook(file: UserFile, key: KeyColumn) -> Iterator[Row]:
    """Reads every visible sheet that has the header, or the one that the key names."""
    with _visible_sheets(file) as sheets:
        wanted = [sheet for sheet in sheets if key.sheet.casefold() in ("", sheet.title.casefold())]
        if key.sheet and not wanted:
            advice = suggestion(key.sheet, (sheet.title for sheet in sheets))
            raise Unreadable(file.name, f"It has no sheet {key.sheet!r}. {advice}")
        yield from _rows_of_sheets(file, wanted, key)


def sheet_titles(file: UserFile) -> list[str]:
    with _visible_sheets(file) as sheets:
        return [storable(sheet.title) for sheet in sheets]


@contextmanager
def _visible_sheets(file: UserFile) -> Iterator[list[Any]]:
    with file.binary() as stream:
        try:
            _check_size(file, stream)
            with closing(load_workbook(stream, read_only=True, data_only=True, keep_links=False)) as workbook:
                yield [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        except Unreadable:
            raise
        except Exception:
            # openpyxl passes on whatever its zip and XML readers raise.
            cause = "This is not an .xlsx workbook, or it is damaged or has a password. Save it again as .xlsx."
            raise Unreadable(file.name, cause) from None


def _check_size(file: UserFile, stream: IO[bytes]) -> None:
    with zipfile.ZipFile(stream) as archive:
        sizes = {part.filename: part.file_size / 10**6 for part in archive.infolist()}
    shared = sum(size for name, size in sizes.items() if not name.startswith(("xl/worksheets/", "xl/media/")))
    if shared > MAX_SHARED_MEGABYTES or sum(sizes.values()) > MAX_MEGABYTES:
        cause = (
            f"A workbook may unpack to {MAX_MEGABYTES:,} MB, with {MAX_SHARED_MEGABYTES} MB of text. Save it as CSV."
        )
        raise Unreadable(file.name, cause)


def _rows_of_sheets(file: UserFile, sheets: list[Any], key: KeyColumn) -> Iterator[Row]:
    tables = [(sheet, found) for sheet in sheets if (found := key.find_header(_texts(sheet)))]
    if not tables:
        raise key.no_header(file)
    for sheet, (index, names) in tables:
        where = f"{file.name}, sheet {sheet.title}, row"
        header = Header(names, f"{where} {index + 1}")
        for number, cells in islice(enumerate(_texts(sheet), 1), index + 1, None):
            values = header.label(cells)
            if header.holds_data(cells) and any(values.values()):
                yield Row(f"{where} {number}", values, from_table=True)


def _texts(sheet: Any) -> Iterator[list[str]]:
    # Some programs record a wrong size for the sheet, at which reading would stop.
    sheet.reset_dimensions()
    for row in sheet.iter_rows():
        yield [_text(cell) for cell in row]


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return re.sub(r"\r\n?", "\n", unescape(value))
        case bool():
            return str(value).upper()
        case datetime():
            return value.date().isoformat() if value.time() == time() else value.isoformat()
        case int() | float() if value == int(value):
            # A key such as 007 may be the number 7 in the format 000.
            return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return str(value)
