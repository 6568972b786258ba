"""Traces from a file, an upload, a folder or a .zip."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from evolution.core.settings.traces import TraceSettings
from evolution.core.traffic.traces import TraceReport
from evolution.formats.files import OtherKindOfFile, Unreadable, UserFile
from evolution.formats.tabular import read_rows
from evolution.formats.tabular.rows import BadRow, Row
from evolution.formats.traces import losless
from evolution.formats.traces.folders import files_in_folder, files_in_zip
from evolution.formats.traces.mapping import NO_SESSION, NOT_AN_OBJECT, RENAME_SESSION, TraceMapping

MAX_ROWS_BUFFERED = 10_000


@dataclass(frozen=True)
class ReadTrace:
    place: str
    report: TraceReport


@dataclass(frozen=True)
class SkippedFile:
    """A file in a folder that holds no traces. It is not an error."""

    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def read_traces(source: Path | IO[bytes], settings: TraceSettings) -> Iterator[ReadTrace | BadRow | SkippedFile]:
    """Yields the traces in `source`. Raises Invalid, before yielding anything, if none of it can be read.

    An upload is a seekable binary file with a `name`.
    """
    reader = _Reader(settings)
    if isinstance(source, Path) and source.is_dir():
        return reader.read_all(files_in_folder(source))
    file = UserFile.of(source)
    if isinstance(source, Path) and not source.exists():
        raise Unreadable(file.name, "There is no such file or folder.")
    return reader.read_all(files_in_zip(file)) if file.suffix == ".zip" else reader.read(file)


class _Reader:
    def __init__(self, settings: TraceSettings) -> None:
        self.mapping = TraceMapping(settings)
        self.losless_mapping = TraceMapping(settings, losless.FIELDS)

    def read_all(self, files: Iterable[UserFile | BadRow]) -> Iterator[ReadTrace | BadRow | SkippedFile]:
        for file in files:
            if isinstance(file, BadRow):
                yield file
                continue
            try:
                yield from _unless_all_sessionless(file, self.read(file))
            except OtherKindOfFile as other:
                yield SkippedFile(other.place, other.cause)
            except Unreadable as fault:
                yield BadRow(fault.place, fault.cause)

    def read(self, file: UserFile) -> Iterator[ReadTrace | BadRow]:
        if file.path.name == losless.INDEX:
            raise OtherKindOfFile(file.name, losless.INDEX_CAUSE)
        key = losless.KEY_COLUMN if losless.is_iteration_file(file.path) else self.mapping.key_column
        location = losless.locate(file.path)
        begun = False
        try:
            for row in read_rows(file, key):
                yield row if isinstance(row, BadRow) else self.to_trace(file, row, location)
                begun = True
        except Unreadable as fault:
            if not begun:
                raise
            yield BadRow(fault.place, fault.cause)

    def to_trace(self, file: UserFile, row: Row, location: losless.Location | None) -> ReadTrace | BadRow:
        if location:
            report = self.losless_mapping.to_report(row, session=location.session, defaults=location.defaults)
        elif losless.is_iteration(row.value) and losless.is_iteration_file(file.path):
            raise OtherKindOfFile(file.name, losless.COPY_CAUSE)
        else:
            report = self.mapping.to_report(row)
        return report if isinstance(report, BadRow) else ReadTrace(row.place, report)


def _unless_all_sessionless(file: UserFile, rows: Iterator[ReadTrace | BadRow]) -> Iterator[ReadTrace | BadRow]:
    """Skips a file in which no row has a session, since a folder may also hold settings or a data set."""
    held = []
    for row in rows:
        held.append(row)
        if isinstance(row, ReadTrace) or row.cause not in (NO_SESSION, NOT_AN_OBJECT) or len(held) > MAX_ROWS_BUFFERED:
            return chain(held, rows)
    raise OtherKindOfFile(file.name, f"No row has a session. {RENAME_SESSION}" if held else "It has no rows.")
