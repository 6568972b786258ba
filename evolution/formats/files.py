"""Reading a user's file, with failures that name it."""

from pathlib import Path

from evolution.core.errors import Invalid


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{path}, line {line}: This is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}.") from None
