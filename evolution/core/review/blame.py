"""Follows each line and each parameter through its versions, to find those that wrote it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from graphlib import TopologicalSorter
from itertools import groupby
from typing import NamedTuple, TypeVar

from evolution.core.components import DESCRIBED, PROSE, ComponentKind
from evolution.core.content import Content
from evolution.core.review.diffs import TOKEN, aligned, changed_names, most_alike
from evolution.core.review.edit_lists import ContentEdit
from evolution.core.search.edits import LINE, passages_in
from evolution.core.structured import STRING

MOST_PAIRS_COMPARED = 250_000
# Tools and schemas may be all on one line.
JSON_MEMBER = re.compile(rf"(?=\S)(?:{STRING.pattern}|[^,])*+,?")

Key = TypeVar("Key")


class Piece(NamedTuple):
    """A line, or one of its sentences if it has several, since a prompt's paragraph is often one long line."""

    component: str
    start: int
    end: int
    words: str
    sentence: str


@dataclass(frozen=True)
class Touch:
    """A version that wrote a piece, and the piece as it was there."""

    version: int
    piece: Piece


Histories = dict[Piece, tuple[Touch, ...]]
"""For each piece, the version that added it and then each one that reworded it."""


@dataclass(frozen=True)
class Block:
    """Neighbouring pieces that the same versions wrote."""

    component: str
    start: int
    lines: list[tuple[int, str]]
    """Each line's number and text. The first and the last may be only part of their lines."""
    written: dict[int, list[Piece]]
    """What each of those versions wrote, oldest first."""


@dataclass(frozen=True)
class Blame:
    """The versions that made a content what it is. Moving, indenting or wrapping a line is not writing it."""

    content: Content = field(default_factory=Content)
    histories: Histories = field(default_factory=dict)
    removed_by: dict[tuple[str, str], int] = field(default_factory=dict)
    """For the words of each piece that a component no longer has, the version that took them out."""
    set_by: dict[str, int] = field(default_factory=dict)
    """For each parameter, the version that last set or removed it."""

    @property
    def blocks(self) -> list[Block]:
        texts = self.content.components
        return [block for name in texts for block in _blocks(name, texts[name], self.histories)]

    def writers(self, edit: ContentEdit, *, base: "Blame") -> list[int]:
        """Lists the versions that made an edit to `base`, by taking out its old words or putting in its new ones."""
        if edit.kind == "parameter":
            return [self.set_by[edit.name]] if edit.name in self.set_by else []
        new = (touch.version for piece in self.histories if wrote(edit, piece) for touch in self.histories[piece])
        old = (self.removed_by.get((each.component, each.words)) for each in base.histories if _removed(edit, each))
        return sorted({*new, *(version for version in old if version is not None)})

    def followed_by(self, content: Content, *, version: int, kinds: Mapping[str, ComponentKind]) -> "Blame":
        old, new, was, now = self.content.components, content.components, self.content.parameters, content.parameters
        changed = set(changed_names(old, new))
        before = [piece for piece in self.histories if piece.component in changed]
        after = [piece for name in new if name in changed for piece in _pieces(name, new[name], kinds[name])]
        unchanged = {piece: history for piece, history in self.histories.items() if piece.component not in changed}
        gone = _wordings(before) - _wordings(after)
        return Blame(
            content,
            unchanged | _carried_over(self.histories, before, after, version=version),
            self.removed_by | dict.fromkeys(gone, version),
            self.set_by | dict.fromkeys(changed_names(was, now), version),
        )


def blame(
    contents: Mapping[int, Content], parents: Mapping[int, Sequence[int]], kinds: Mapping[str, ComponentKind]
) -> dict[int, Blame]:
    """Blames each version. What a version has from any of its parents, it did not write."""
    found: dict[int, Blame] = {}
    for version in TopologicalSorter({each: parents.get(each, ()) for each in contents}).static_order():
        earlier = [found[parent] for parent in parents.get(version, ())] or [Blame()]
        through_each = (each.followed_by(contents[version], version=version, kinds=kinds) for each in earlier)
        found[version] = reduce(partial(_earliest, version), through_each)
    return found


def wrote(edit: ContentEdit, piece: Piece) -> bool:
    """Says whether an edit's new words are in a piece of the changed content."""
    return _overlaps(edit, piece, edit.passage.place if edit.passage else 0, edit.new)


def _removed(edit: ContentEdit, piece: Piece) -> bool:
    return _overlaps(edit, piece, edit.passage.start if edit.passage else 0, edit.old)


def _overlaps(edit: ContentEdit, piece: Piece, start: int, text: object) -> bool:
    if edit.kind == "parameter" or piece.component not in (edit.name, *edit.tied):
        return False
    return edit.passage is None or max(start, piece.start) < min(start + len(str(text)), piece.end)


def _earliest(version: int, one: Blame, other: Blame) -> Blame:
    """Joins what two parents say of a version, believing whichever had each thing first."""

    def age(writer: int) -> tuple[bool, int]:
        return writer == version, writer

    def joined(ours: dict[Key, int], theirs: dict[Key, int]) -> dict[Key, int]:
        return ours | theirs | {key: min(ours[key], theirs[key], key=age) for key in ours.keys() & theirs.keys()}

    histories = {
        piece: min(history, other.histories[piece], key=lambda each: (age(each[-1].version), -len(each)))
        for piece, history in one.histories.items()
    }
    return Blame(one.content, histories, joined(one.removed_by, other.removed_by), joined(one.set_by, other.set_by))


def _wordings(pieces: Iterable[Piece]) -> Counter[tuple[str, str]]:
    return Counter((piece.component, piece.words) for piece in pieces)


def _pieces(component: str, text: str, kind: ComponentKind) -> Iterator[Piece]:
    for passage in passages_in(text, kind):
        sentence = " ".join(passage.text.split())
        for line in (JSON_MEMBER if kind in DESCRIBED else LINE).finditer(passage.text):
            # A line of JSON gains a comma when another is added after it.
            words = " ".join(line[0].split()).removesuffix("" if kind in PROSE else ",")
            yield Piece(component, passage.start + line.start(), passage.start + line.end(), words, sentence)


def _carried_over(histories: Histories, before: list[Piece], after: list[Piece], *, version: int) -> Histories:
    """Finds each new piece among the old ones: in its place, moved, wrapped anew or reworded. The rest were added."""
    same = _in_place(before, after)
    same |= _moved(_without(before, same.values()), _without(after, same))
    gone, fresh = _without(before, same.values()), _without(after, same)
    by_age = sorted(gone, key=lambda piece: histories[piece][-1].version)
    sentences = {piece.sentence: piece for piece in by_age}
    same |= {piece: sentences[piece.sentence] for piece in fresh if piece.sentence in sentences}
    wrapped = {piece.sentence for piece in fresh}
    reworded = _reworded([piece for piece in gone if piece.sentence not in wrapped], _without(fresh, same))

    def history(piece: Piece) -> tuple[Touch, ...]:
        if piece in same:
            return histories[same[piece]]
        return (*(histories[reworded[piece]] if piece in reworded else ()), Touch(version, piece))

    return {piece: history(piece) for piece in after}


def _without(pieces: list[Piece], taken: Iterable[Piece]) -> list[Piece]:
    left_out = set(taken)
    return [piece for piece in pieces if piece not in left_out]


def _in_place(before: list[Piece], after: list[Piece]) -> dict[Piece, Piece]:
    found: dict[Piece, Piece] = {}
    for name in {piece.component for piece in after}:
        old, new = ([piece for piece in side if piece.component == name] for side in (before, after))
        old_words, new_words = ([piece.words for piece in side] for side in (old, new))
        for was, now in aligned(old_words, new_words):
            if old_words[was] == new_words[now]:
                found.update(zip(new[now], old[was], strict=True))
    return found


def _moved(before: list[Piece], after: list[Piece]) -> dict[Piece, Piece]:
    waiting = defaultdict(list)
    for piece in reversed(before):
        waiting[piece.words].append(piece)
    return {piece: waiting[piece.words].pop() for piece in after if waiting[piece.words]}


def _reworded(before: list[Piece], after: list[Piece]) -> dict[Piece, Piece]:
    if len(before) * len(after) > MOST_PAIRS_COMPARED:
        return {}
    old, new = ([[*filter(str.strip, TOKEN.findall(piece.words))] for piece in side] for side in (before, after))
    return {after[now]: before[was] for now, was in most_alike(new, old)}


def _blocks(component: str, text: str, histories: Histories) -> Iterator[Block]:
    pieces = (piece for piece in histories if piece.component == component)
    line, counted_to = 1, 0
    for versions, group in groupby(pieces, lambda piece: [touch.version for touch in histories[piece]]):
        members = list(group)
        start, end = members[0].start, members[-1].end
        line, counted_to = line + text.count("\n", counted_to, start), start
        lead = text[text.rfind("\n", 0, start) + 1 : start]
        lines = ((lead if lead.isspace() else "") + text[start:end]).split("\n")
        written = {each: [histories[piece][place].piece for piece in members] for place, each in enumerate(versions)}
        yield Block(component, start, list(enumerate(lines, line)), written)
