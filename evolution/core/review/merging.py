"""A three-way merge of texts by line, as in diff3. It never guesses that two different lines are the same one."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from rapidfuzz import process
from rapidfuzz.distance import Indel

from evolution.core.quotations import Phrase, wording_of
from evolution.core.review.diffs import LINE, TOKEN, WORD, aligned

Value = TypeVar("Value")


@dataclass(frozen=True)
class Region:
    """A part of a text, as it began and as each side would have it. After a merge, sides that differ are a clash."""

    base: str
    ours: str
    theirs: str

    @property
    def clashes(self) -> bool:
        return self.ours != self.theirs


@dataclass(frozen=True, order=True)
class Splice:
    """Replaces the tokens from `start` up to `end`."""

    start: int
    end: int
    tokens: tuple[str, ...]
    earliest: int = field(compare=False)
    """Where it may as well have started. Among repeated tokens, a diff cannot tell which were added or removed."""

    @property
    def growth(self) -> int:
        return len(self.tokens) - (self.end - self.start)


@dataclass(frozen=True)
class Layout:
    """How a text's lines end. It is merged apart from the words, so that it neither causes a clash nor joins lines."""

    newline: str
    ends_in_newline: bool

    @classmethod
    def of(cls, text: str) -> "Layout":
        return cls("\r\n" if "\r\n" in text else "\n", text.endswith("\n"))

    @classmethod
    def merged(cls, base: str, ours: str, theirs: str) -> "Layout":
        old, one, other = map(cls.of, (base, ours, theirs))
        return cls(
            changed_of(old.newline, one.newline, other.newline),
            changed_of(old.ends_in_newline, one.ends_in_newline, other.ends_in_newline),
        )

    def applied_to(self, lines: str) -> str:
        if not self.ends_in_newline:
            lines = re.sub(r"(?<=[^\n])\n\Z", "", lines)
        return lines.replace("\n", self.newline)


def changed_of(base: Value, ours: Value, theirs: Value) -> Value:
    """Returns the side that changed a value, and ours if both did."""
    return theirs if ours == base else ours


def lines_of(text: str) -> list[str]:
    """Splits a text into lines that each end in one line feed."""
    return [line.rstrip("\r\n") + "\n" for line in LINE.findall(text)]


def merge_lines(base: str, ours: str, theirs: str) -> list[Region]:
    """Merges two changes to a text. Every line of the result ends in a line feed, until a `Layout` is applied."""
    old, one, other = map(lines_of, (base, ours, theirs))
    before, fewest, most = Counter(old), Counter(one) & Counter(other), Counter(one) | Counter(other)
    # One side took these lines out. If the other has one in a new place, it moved a line that should be gone.
    disputed = {line for line in before if fewest[line] < before[line] == most[line] and WORD.search(line)}
    parts = (part for stretch in _stretches(old, one, other) for part in _shared_lines_apart(stretch))
    wordings = list(map(wording_of, old))
    return [_merged(part, disputed, wordings) for part in parts]


def both_changes(base: str, ours: str, theirs: str) -> str | None:
    """Makes two neighbouring changes to some lines, with theirs first. Gives None if they share a line."""
    old = lines_of(base)
    edits = dict.fromkeys([*line_edits(old, lines_of(theirs)), *line_edits(old, lines_of(ours))])
    ordered = sorted(edits, key=lambda edit: (edit.start, edit.end))
    if any(later.earliest < one.end for one, later in pairwise(ordered)):
        return None
    return _applied(old, 0, len(old), ordered)


def line_edits(old: list[str], new: list[str]) -> list[Splice]:
    """Lists the edits from one list of lines or words to another, each as late in the list as it can be."""
    edits, limit = list[Splice](), len(old)
    for before, after in reversed(_aligned_by_wording(old, new)):
        start, end, added = before.start, before.stop, new[after]
        if old[before] == added:
            continue
        # What is only added or only removed can slide along tokens that repeat it.
        block = [] if added and start < end else added or old[before]
        while block and end < limit and old[end] == block[0]:
            start, end, block = start + 1, end + 1, [*block[1:], block[0]]
        earliest = start
        while block and earliest and old[earliest - 1] == block[(earliest - 1 - start) % len(block)]:
            earliest -= 1
        while earliest < start and old[earliest].isspace():
            earliest += 1
        edits.append(Splice(start, end, tuple(block if added and block else added), earliest))
        limit = start
    return edits[::-1]


def _aligned_by_wording(old: list[str], new: list[str]) -> list[tuple[slice, slice]]:
    """Aligns the words first, so that a paragraph is never taken for its neighbour just to keep a blank line."""
    old_places, new_places = ([at for at, token in enumerate(side) if WORD.search(token)] for side in (old, new))
    one, other = [wording_of(old[at]) for at in old_places], [wording_of(new[at]) for at in new_places]
    kept = [(was, now) for was, now in aligned(one, other) if one[was] == other[now]]
    old_kept = [at for was, _ in kept for at in old_places[was]]
    new_kept = [at for _, now in kept for at in new_places[now]]
    # Any other token may only be paired with one that comes before the same kept words.
    return aligned(
        [(bisect_left(old_kept, at), token) for at, token in enumerate(old)],
        [(bisect_left(new_kept, at), token) for at, token in enumerate(new)],
    )


def _stretches(base: list[str], ours: list[str], theirs: list[str]) -> Iterator[Region]:
    """Cuts the base into stretches, each either untouched or covered by edits with nothing but spaces between them."""
    sides, spans = (line_edits(base, ours), line_edits(base, theirs)), list[tuple[int, int]]()
    for start, end in sorted((edit.earliest, edit.end) for edits in sides for edit in edits):
        if spans and not "".join(base[spans[-1][1] : start]).strip(" \t"):
            start, reached = spans.pop()
            end = max(end, reached)
        spans.append((start, end))
    place = 0
    for start, end in spans:
        yield Region(*["".join(base[place:start])] * 3)
        texts = (_applied(base, start, end, (edit for edit in edits if start <= edit.start <= end)) for edits in sides)
        yield Region("".join(base[start:end]), *texts)
        place = end
    yield Region(*["".join(base[place:])] * 3)


def _applied(base: list[str], start: int, end: int, edits: Iterable[Splice]) -> str:
    tokens: list[str] = []
    for edit in edits:
        tokens += [*base[start : edit.start], *edit.tokens]
        start = edit.end
    return "".join([*tokens, *base[start:end]])


def _shared_lines_apart(stretch: Region) -> list[Region]:
    """Sets apart the first and last lines that neither side changed, so that a clash holds only what is in dispute."""
    if not stretch.clashes:
        return [stretch]
    sides = [lines_of(text) for text in (stretch.base, stretch.ours, stretch.theirs)]
    head = tail = ""
    while all(sides) and len({side[0] for side in sides}) == 1:
        head, sides = head + sides[0][0], [side[1:] for side in sides]
    while all(sides) and len({side[-1] for side in sides}) == 1:
        tail, sides = sides[0][-1] + tail, [side[:-1] for side in sides]
    return [Region(head, head, head), Region(*map("".join, sides)), Region(tail, tail, tail)]


def _merged(stretch: Region, disputed: set[str], wordings: list[Phrase]) -> Region:
    """Gives both sides the merged lines. Where they clash, each keeps its own."""
    base, ours, theirs = texts = stretch.base, stretch.ours, stretch.theirs
    old, one, other = map(lines_of, texts)
    if disputed.intersection(Counter(one) - Counter(old) | Counter(other) - Counter(old)):
        return stretch
    if base in (ours, theirs):
        return Region(base, *[changed_of(*texts)] * 2)
    shorter, longer = sorted((ours, theirs), key=len)
    if not base and f"\n{shorter}" in f"\n{longer}":
        return Region(base, longer, longer)
    if len(old) == len(one) == len(other) == 1 and all(_rewords(line, base, wordings) for line in (ours, theirs)):
        words = list(_stretches(*map(TOKEN.findall, texts)))
        if not any(len({each.base, each.ours, each.theirs}) == 3 for each in words):
            return Region(base, *["".join(changed_of(each.base, each.ours, each.theirs) for each in words)] * 2)
    return stretch


def _rewords(line: str, base: str, wordings: list[Phrase]) -> bool:
    """Says whether a line is a new wording of the one in its place. If it is nearer to another, that one was moved."""
    words = wording_of(line)
    _, nearest, _ = process.extract(words, wordings, scorer=Indel.distance, limit=1)[0]
    return nearest == Indel.distance(words, wording_of(base))
