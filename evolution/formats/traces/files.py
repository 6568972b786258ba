"""Traces from a file, an upload, a folder or a .zip."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from evolution.core.dialects import MessageReader
from evolution.core.settings.traces import TraceSettings
from evolution.core.traffic.traces import TraceReport, first_error
from evolution.formats.files import OtherKindOfFile, Unreadable, UserFile
from evolution.formats.tabular import read_rows
from evolution.formats.tabular.rows import BadRow, Record, Row
from evolution.formats.traces import exports, losless
from evolution.formats.traces.folders import files_in_folder, files_in_zip
from evolution.formats.traces.mapping import NO_SESSION, NOT_AN_OBJECT, RENAME_SESSION, TraceMapping
from evolution.formats.traces.message_lines import Exchange, Exchanges, message_of, with_named_messages

MAX_ROWS_BUFFERED = 10_000


@dataclass(frozen=True)
class ReadTrace:
    place: str
    report: TraceReport


@dataclass(frozen=True)
class SkippedFile:
    """A file in a folder, or a row in a log, that holds no trace. It is not an error."""

    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


Found = ReadTrace | BadRow | SkippedFile


class TraceReader:
    def __init__(self, settings: TraceSettings) -> None:
        self.settings, self.messages = settings, MessageReader()
        self.mapping = TraceMapping(settings, self.messages)
        self.losless_mapping = TraceMapping(settings, self.messages, losless.FIELDS)

    @property
    def warnings(self) -> list[str]:
        found = self.mapping.found | self.losless_mapping.found
        absent = [name for name, paths in self.settings.fields.items() if paths and found and name not in found]
        # A log may well have no errors.
        missing = [f"No row has a value at traces.fields.{name}." for name in absent if name != "error"]
        return missing + self.messages.warnings

    def read_source(self, source: Path | IO[bytes]) -> Iterator[Found]:
        """Yields the traces in `source`. Raises Invalid, before yielding anything, if none of it can be read.

        An upload is a seekable binary file with a `name`.
        """
        if isinstance(source, Path) and source.is_dir():
            return self.read_all(files_in_folder(source))
        file = UserFile.of(source)
        if isinstance(source, Path) and not source.exists():
            raise Unreadable(file.name, "There is no such file or folder.")
        return self.read_all(files_in_zip(file)) if file.suffix == ".zip" else self.read(file)

    def read_all(self, files: Iterable[UserFile | BadRow]) -> Iterator[Found]:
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

    def read(self, file: UserFile) -> Iterator[Found]:
        if file.path.name == losless.INDEX:
            raise OtherKindOfFile(file.name, losless.INDEX_CAUSE)
        key = losless.KEY_COLUMN if losless.is_iteration_file(file.path) else self.mapping.key_column
        location = losless.locate(file.path)
        begun, exchanges = False, Exchanges()
        try:
            for row in read_rows(file, key):
                yield from [row] if isinstance(row, BadRow) else self.to_traces(file, row, location, exchanges)
                begun = True
        except Unreadable as fault:
            if not begun:
                raise
            yield BadRow(fault.place, fault.cause)
        yield from map(_joined, exchanges.open.values())

    def to_traces(
        self, file: UserFile, row: Row, location: losless.Location | None, exchanges: Exchanges
    ) -> Iterator[Found]:
        row = with_named_messages(row)
        fields = row.value if isinstance(row.value, dict) else {}
        message = message_of(fields, may_be_flat=self.settings.fields.keys().isdisjoint(("input", "output")))
        if location:
            report = self.losless_mapping.to_report(row, session=location.session, defaults=location.defaults)
        elif losless.is_iteration(row.value) and losless.is_iteration_file(file.path):
            raise OtherKindOfFile(file.name, losless.COPY_CAUSE)
        elif fields.get("isSidechain") is True:
            yield SkippedFile(row.place, exports.INNER_STEP)
            return
        elif not message and (cause := exports.why_no_trace(Record(fields))):
            yield SkippedFile(row.place, cause)
            return
        else:
            report = self.mapping.to_report(row, defaults={"transcript": [message]} if message else None)
        if isinstance(report, BadRow):
            yield report
        elif message:
            yield from map(_joined, exchanges.add(row.place, report, message))
        else:
            yield ReadTrace(row.place, report)


def _joined(exchange: Exchange) -> ReadTrace | BadRow:
    try:
        return ReadTrace(exchange.place, exchange.report())
    except ValidationError as error:
        return BadRow(exchange.place, first_error(error))


def _unless_all_sessionless(file: UserFile, rows: Iterator[Found]) -> Iterator[Found]:
    """Skips a file in which no row has a session, since a folder may also hold settings or a data set."""
    held = []
    for row in rows:
        held.append(row)
        if isinstance(row, ReadTrace) or row.cause not in (NO_SESSION, NOT_AN_OBJECT) or len(held) > MAX_ROWS_BUFFERED:
            return chain(held, rows)
    raise OtherKindOfFile(file.name, f"No row has a session. {RENAME_SESSION}" if held else "It has no rows.")
