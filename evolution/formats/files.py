"""Reading a user's file or upload, with failures that name it."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Self

from evolution.core.errors import Invalid
from evolution.core.text import storable

NOT_UTF8 = "This is not UTF-8 text. Save the file as UTF-8."
UNDECODED = re.compile("[\udc80-\udcff]")


class Unreadable(Invalid):
    """An error that stops a file from being read any further."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")
        self.place, self.cause = place, cause


class OtherKindOfFile(Unreadable):
    """The file may be valid, but it does not hold what was asked for."""


def read_text(source: Path | IO[bytes], *, exactly: bool = False) -> str:
    """Reads a UTF-8 file. `exactly` keeps the byte-order mark and line endings, so it can be written back as is."""
    file = UserFile.of(source)
    try:
        with file.binary() as stream:
            text = stream.read().decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(file.line(line), NOT_UTF8) from None
    return text if exactly else re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def has_undecoded_bytes(text: str) -> bool:
    return not text.isascii() and UNDECODED.search(text) is not None


@dataclass(frozen=True)
class UserFile:
    """A file on disk, an upload or a member of an archive, which can be read more than once."""

    name: str
    """Its name in messages."""
    path: PurePath
    """Its path, as far as that is known."""
    opener: Callable[[], AbstractContextManager[IO[bytes]]]

    @classmethod
    def of(cls, source: Path | IO[bytes]) -> Self:
        """Wraps a path or an open file. An open file must be seekable and have a `name`, and is left open."""
        if isinstance(source, Path):
            return cls(storable(str(source)), source.parent.resolve() / source.name, lambda: source.open("rb"))
        return cls(storable(source.name), PurePath(source.name), lambda: nullcontext(source))

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def line(self, number: int) -> str:
        return f"{self.name}, line {number}"

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as stream:
                stream.seek(0)
                yield stream
        except OSError as error:
            raise Unreadable(self.name, f"{error.strerror or error}.") from None

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """Opens the file as text. Invalid UTF-8 bytes are kept, for `has_undecoded_bytes`, so only their row fails."""
        with self.binary() as stream:
            text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
            try:
                # UTF-16, or a workbook under the wrong name, is one error and not one for each line.
                if "\0" in text.read(8):
                    raise Unreadable(self.line(1), NOT_UTF8)
                text.seek(0)
                yield text
            finally:
                if not text.closed:
                    text.detach()
