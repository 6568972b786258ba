"""Parses values as people and spreadsheets write them. A ValueError names the cause, and quotes only digits."""

import ast
import json
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from evolution.core.text import YES_OR_NO

NOT_REPORTED = frozenset({"", "-", "–", "—", "n/a", "#n/a", "na", "null", "none", r"\n"})
TRUTHS = {
    **YES_OR_NO,
    **dict.fromkeys(["pass", "passed", "up", "thumbs_up", "👍"], True),
    **dict.fromkeys(["fail", "failed", "down", "thumbs_down", "👎"], False),
}
NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d{{1,3}})?"
    )
    for mark, group in ((".", ","), (",", "."))
}
LONGEST_NUMBER = 50


def is_blank(value: Any) -> bool:
    """Whether it says that a number, a date or an outcome was not reported."""
    return value is None or (isinstance(value, str) and value.strip().casefold() in NOT_REPORTED)


def to_truth(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if (truth := TRUTHS.get(value.strip().casefold())) is None:
        raise ValueError("Write true or false, yes or no, or 1 or 0.")
    return truth


def to_number(value: Any, decimal_mark: str | None, *, whole: bool = False) -> Any:
    """Parses a number. `decimal_mark` is used only if it is ambiguous, such as 1,234."""
    if isinstance(value, bool):
        raise ValueError("It should be a number.")
    if not isinstance(value, str):
        return value
    digits = " ".join(value.replace("−", "-").split()).strip("$€£ ")
    scale = 100 if digits.endswith("%") else 1
    digits = digits.removesuffix("%").rstrip()
    readings = _readings(digits)
    if not readings:
        raise ValueError("It should be a number.")
    numbers = set(readings.values())
    if whole and len(numbers) > 1:
        numbers = {number for number in numbers if number == int(number)}
    if len(numbers) == 1:
        return float(numbers.pop() / scale)
    if decimal_mark is None:
        raise ValueError(f'{digits} can be read in two ways. Set traces.decimal_mark to "." or ",".')
    return float(readings[decimal_mark] / scale)


def _readings(digits: str) -> dict[str, Decimal]:
    """The number under each decimal mark with which it can be read."""
    return {
        mark: Decimal(re.sub(rf"[^\deE+{mark}-]", "", digits).replace(mark, "."))
        for mark, pattern in NUMBER.items()
        if len(digits) <= LONGEST_NUMBER and pattern.fullmatch(digits)
    }


def decimal_mark_shown(cells: Iterable[str]) -> str | None:
    """Infers the decimal mark from the unambiguous numbers, if they agree."""
    marks = {
        mark for cell in cells if len(readings := _readings(cell.strip())) == 1 for mark in readings if mark in cell
    }
    return marks.pop() if len(marks) == 1 else None


def to_structure(value: Any) -> Any:
    """The list or object in a cell, written as JSON or as Python prints it. Any other value stays as it is."""
    if isinstance(value, str) and value.startswith(('"[', '"{')):
        # JSON that was written as JSON again.
        with suppress(ValueError):
            return json.loads(json.loads(value))
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    with suppress(ValueError):
        return json.loads(value, strict=False)
    # A syntax tree takes far more memory than its text.
    if len(value) <= 100_000:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(value.strip())
    return value


def to_texts(value: Any) -> Any:
    """Parses a list, or a text with an item on each line or between semicolons or bars."""
    value = to_structure(value)
    if not isinstance(value, str):
        return value
    if re.match(r"""\s*[\[{]\s*["'{]""", value):
        raise ValueError("It begins as JSON, but is cut off or not valid.")
    items = value.split("\n") if "\n" in value.strip() else re.split("[;|]", value)
    return [item.strip() for item in items if item.strip()]


def to_parts(value: Any) -> dict[Any, Any]:
    """Parses an object, or a text such as "search=120; answer=800"."""
    value = to_structure(value)
    if isinstance(value, dict):
        return value
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        pairs = [re.split("[=:]", part) for part in re.split(r"[;|\n]|,(?!\d)", value) if part.strip()]
        if all(len(pair) == 2 for pair in pairs):
            return {name.strip(): amount for name, amount in pairs}
    raise ValueError('Write it as {"search": 120, "answer": 800}, or as search=120; answer=800.')
