"""Abridges a long text to the numbers of its passages, so that the history which each turn repeats is stored once.

An abridged text is OPEN, ranges of numbers, CLOSE, and then the text's own end. It always expands to the very same
characters, however the text was formatted.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

# Unicode reserves these two for a program's internal use.
OPEN, CLOSE = "\ufdd0", "\ufdd1"
SHORTEST_ABRIDGED, SHORTEST_PASSAGE = 2000, 200
MESSAGE_END, LINE_END = re.compile(r"\}(?=\s*(?:,\s*\{|\]))"), re.compile("\n")


class Abridged(str):
    """A text that was read from the database in its abridged form, and not one that merely looks so."""

    @property
    def ranges(self) -> list[range]:
        ends = re.findall(r"(\d+)-(\d+)", self.partition(CLOSE)[0])
        return [range(int(first), int(last) + 1) for first, last in ends]

    @property
    def end(self) -> str:
        return self.partition(CLOSE)[2]


def divided(text: str) -> tuple[list[str], str]:
    """Cuts a text after each message, or else each line. Returns the passages, and what follows the last."""
    passages, start = [], 0
    if len(text) >= SHORTEST_ABRIDGED:
        boundary = MESSAGE_END if text.lstrip().startswith(("[", "{")) else LINE_END
        while found := boundary.search(text, start + SHORTEST_PASSAGE):
            passages.append(text[start : found.end()])
            start = found.end()
    return passages, text[start:]


def abridged(numbers: list[int], end: str) -> str:
    """Writes the form that is stored. With no passages that is the text itself, unless it could be misread."""
    if not numbers and not end.startswith(OPEN):
        return end
    return f"{OPEN}{','.join(f'{run[0]}-{run[-1]}' for run in _runs(numbers))}{CLOSE}{end}"


def _runs(numbers: Iterable[int]) -> Iterator[list[int]]:
    for _, run in groupby(enumerate(numbers), key=lambda each: each[1] - each[0]):
        yield [number for _, number in run]
