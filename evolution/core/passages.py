"""Finding a passage that a person picked out of a text."""

import re
from collections.abc import Mapping


def find_passage(text: str, picked: str) -> str | None:
    """The passage as the text spells it. A browser's selection may differ in its spaces and line breaks."""
    words = picked.split()
    found = re.search(r"\s+".join(map(re.escape, words)), text) if words else None
    return found[0] if found else None


def altered_passages(before: Mapping[str, str], after: Mapping[str, str], locked: Mapping[str, list[str]]) -> list[str]:
    """Takes texts, and locked passages, by component."""
    return [
        passage
        for name, passages in locked.items()
        for passage in passages
        if passage in before.get(name, "") and passage not in after.get(name, "")
    ]
