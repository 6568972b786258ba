"""Text as it is stored, quoted and logged."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

# PostgreSQL refuses NUL, and half a surrogate pair has no UTF-8 form.
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")

KEY_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD")
SHORTEST_KEY = 8
YES_OR_NO = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"], False),
}


def storable(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return text
    return UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def storable_json(value: Any) -> Any:
    match value:
        case str():
            return storable(value)
        case dict():
            return {storable(str(key)): storable_json(item) for key, item in value.items()}
        case list() | tuple():
            return [storable_json(item) for item in value]
    return value


def as_text(value: object) -> str:
    """A string as it is, and any other value as JSON."""
    return storable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))


def digest(value: object) -> str:
    """Identifies a JSON value by its content, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def shorten(text: str, limit: int) -> str:
    """Truncates a long text in the middle, and notes how much was left out."""
    if len(text) <= limit:
        return text
    end = limit // 2
    return f"{text[:end]} [… {len(text) - 2 * end:,} characters left out …] {text[-end:]}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def keys_in(environment: Mapping[str, str], *, named: Collection[str | None] = ()) -> list[str]:
    """Finds the API keys to mask in an environment.

    Short values and plain words, such as a local server's dummy key, are skipped: masking them would hide ordinary
    text.
    """
    values = (value.strip() for name, value in environment.items() if name in named or KEY_NAME.search(name))
    return [value for value in values if len(value) >= SHORTEST_KEY and not (value.isalpha() and len(value) < 20)]


def without_keys(text: str, keys: Iterable[str]) -> str:
    for key in keys:
        text = text.replace(key, "[key]")
    return text
