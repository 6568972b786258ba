"""Keeps keys out of what is stored and logged."""

import re
from collections.abc import Collection, Iterable, Mapping

KEY_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD")
SHORTEST_KEY = 8


def keys_in(environment: Mapping[str, str], *, named: Collection[str | None] = ()) -> list[str]:
    """A short value or a plain word, such as a local server's stand-in for a key, would mask honest text."""
    values = (value.strip() for name, value in environment.items() if name in named or KEY_NAME.search(name))
    return [value for value in values if len(value) >= SHORTEST_KEY and not (value.isalpha() and len(value) < 20)]


def without_keys(text: str, keys: Iterable[str]) -> str:
    for key in keys:
        text = text.replace(key, "[key]")
    return text
