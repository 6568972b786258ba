"""A report as JSON, whatever objects the agent put in it."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from typing import Any

COMPACT = (",", ":")


def encode(report: Mapping[str, object], *, on_nan: Callable[[str], None]) -> bytes:
    """Writes null for NaN and infinity, which JSON lacks, and tells `on_nan` of each."""
    given = {name: value for name, value in report.items() if value is not None}
    text = json.dumps(given, default=_plain, separators=COMPACT)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=on_nan), separators=COMPACT)
    return text.encode()


def as_json(value: object) -> Any:
    """Copies a value as plain JSON. A model library's message loses its unset fields, which providers refuse."""

    def plain(each: Any) -> object:
        if not hasattr(each, "model_dump"):
            return _plain(each)
        # pydantic warns of what `parse` puts in a reply, unless it is told not to, and its first version cannot be.
        with suppress(TypeError, ValueError):
            return each.model_dump(exclude_none=True, warnings=False)
        return each.model_dump(exclude_none=True)

    return json.loads(json.dumps(value, default=plain))


def _plain(value: Any) -> object:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):  # pydantic, and so the answers of most model libraries
        return value.model_dump()
    if hasattr(value, "tolist"):  # NumPy, whose comparisons do not give a bool
        return value.tolist()
    return str(value)
