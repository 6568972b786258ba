"""The rows of a file, one at a time, whatever its format."""

from collections.abc import Iterator

from evolution.formats.files import OtherKindOfFile, UserFile
from evolution.formats.tabular.csv_rows import read_csv
from evolution.formats.tabular.json_rows import read_json, read_json_lines
from evolution.formats.tabular.rows import BadRow, KeyColumn, Row


def read_rows(file: UserFile, key: KeyColumn) -> Iterator[Row | BadRow]:
    """Yields a file's rows, continuing after a bad one. Raises Unreadable if the rest cannot be read."""
    match file.suffix:
        case ".jsonl" | ".ndjson":
            return read_json_lines(file)
        case ".json":
            return read_json(file, key)
        case ".csv" | ".tsv":
            return read_csv(file, key)
        case ".xlsx":
            # openpyxl is slow to import, and most processes never read a workbook.
            from evolution.formats.tabular.workbook_rows import read_workbook

            return read_workbook(file, key)
    raise OtherKindOfFile(file.name, "Its name does not end in .jsonl, .json, .csv, .tsv or .xlsx.")


def sheets_of(file: UserFile) -> list[str]:
    """Names a workbook's visible sheets. Any other file has none."""
    if file.suffix != ".xlsx":
        return []
    from evolution.formats.tabular.workbook_rows import sheet_titles

    return sheet_titles(file)
