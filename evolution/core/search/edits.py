"""Edits: the contiguous changes that make one text of another, any of which can be left out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from evolution.core.components import DESCRIBED, PROSE, ComponentKind
from evolution.core.review.diffs import TOKEN, aligned, most_alike
from evolution.core.structured import STRING
from evolution.core.text import digest

LINE = re.compile(r"\S(?:[^\n]*\S)?")
SENTENCE = re.compile(
    r"""
    (?:```|~~~).*?\n[ \t]*(?:```|~~~)+              # a fenced block is never divided
    | (?:\d+[.)][ \t]+)?\S.*?                       # nor is a list's number parted from its item
      (?: (?<=[。！？])
        | (?<=[.!?])(?<!\b\w\.\w\.)(?=[ \t]+[A-Z])
        | (?<=[.!?])(?=[ \t\r]*\n)
        | (?=[ \t\r]*+\n(?![ \t]*[a-z(][^:\n]*(?:\n|\Z)))  # a line that is only wrapped goes on
        | (?=\s*+\Z) )
    """,
    re.DOTALL | re.VERBOSE,
)
LIST_MARKER = re.compile(r"(?:(?:[-*+•>]|\d+[.)])[ \t]+)*")
MOST_PAIRS_COMPARED = 10_000


@dataclass(frozen=True)
class Edit:
    """One contiguous change to a component: `old`, at `start`, becomes `new`, at `place`. Either may be empty."""

    component: str
    start: int
    old: str
    place: int
    new: str
    among: "tuple[_Rewrite, int] | None" = field(default=None, compare=False, repr=False)
    """The run of added and removed passages that it is part of, and its number there."""

    @property
    def key(self) -> str:
        """Identifies the change wherever in the text it is made. It holds none of the words, so it may be stored."""
        return digest([self.component, self.old.split(), self.new.split()])[:16]

    @property
    def changes_words(self) -> bool:
        return self.old.split() != self.new.split()


class Passage(NamedTuple):
    start: int
    end: int
    text: str


def is_blank(text: str) -> bool:
    """Says whether a text holds only white space and a list's marker."""
    return LIST_MARKER.fullmatch(text.lstrip()) is not None


def passages_in(text: str, kind: ComponentKind = ComponentKind.RULES) -> list[Passage]:
    """Divides prose into sentences and list items, and any other text into lines. Only white space lies between."""
    return [Passage(*match.span(), match[0]) for match in (SENTENCE if kind in PROSE else LINE).finditer(text)]


def edits_between(component: str, old: str, new: str, kind: ComponentKind = ComponentKind.RULES) -> list[Edit]:
    """Lists the edits that make `new` of `old`, in the order of the text.

    Each adds, removes or rewords one sentence, example or description. Any other change to JSON or code is one edit,
    since a part of it might not parse.
    """
    if old == new:
        return []
    if kind in DESCRIBED and STRING.sub('""', old) == STRING.sub('""', new):
        strings = zip(STRING.finditer(old), STRING.finditer(new), strict=True)
        return [Edit(component, was.start(), was[0], now.start(), now[0]) for was, now in strings if was[0] != now[0]]
    if kind not in (*PROSE, ComponentKind.EXAMPLES):
        return [Edit(component, 0, old, 0, new)]
    before, after = passages_in(old, kind), passages_in(new, kind)
    anchors = [(-1, -1), *_counterparts(before, after, may_reword=kind in PROSE), (len(before), len(after))]
    for i, j in ((i, j) for i, j in anchors[1:-1] if before[i].text != after[j].text):
        # A sentence that is put first in a list item takes over its bullet, which is no edit to the next one.
        was, now = _marker_before(old, before[i]), _marker_before(new, after[j])
        before[i], after[j] = _unmarked(before[i], now), _unmarked(after[j], was)
    edits: list[Edit] = []
    for (i, j), (next_i, next_j) in pairwise(anchors):
        if i >= 0 and before[i].text != after[j].text:
            edits.append(Edit(component, before[i].start, before[i].text, after[j].start, after[j].text))
        edits += _edits_in_gap(component, _Gap.of(old, before, i, next_i), _Gap.of(new, after, j, next_j))
    return edits


def edits_of(before: Mapping[str, str], after: Mapping[str, str], kinds: Mapping[str, ComponentKind]) -> list[Edit]:
    """Lists the edits to each component of `after`. One that `before` lacks counts as having been empty."""
    return [edit for name in after for edit in edits_between(name, before.get(name, ""), after[name], kinds[name])]


def without_edits(text: str, left_out: Sequence[Edit]) -> str:
    """Takes some of the edits that made a text back out of it. They must be in the order of the text."""
    for rewrite, group in groupby(reversed(left_out), lambda edit: edit.among and edit.among[0]):
        edits = list(group)
        for edit in [rewrite.undoing(edits)] if rewrite and len(edits) < len(rewrite.edits) else edits:
            text = text[: edit.place] + edit.old + text[edit.place + len(edit.new) :]
    return text


def _counterparts(
    before: Sequence[Passage], after: Sequence[Passage], *, may_reword: bool
) -> Iterator[tuple[int, int]]:
    """Pairs the places of the passages that were kept or reworded."""
    old, new = [each.text for each in before], [each.text for each in after]
    for was, now in aligned(old, new):
        left, right = range(len(old))[was], range(len(new))[now]
        is_whole_text = (len(left), len(right)) == (len(old), len(new))
        if old[was] == new[now] or (may_reword and len(left) == len(right) == 1):
            yield from zip(left, right, strict=True)
        elif may_reword and (pairs := _reworded(old[was], new[now])):
            yield from ((left[i], right[j]) for i, j in pairs)
        elif is_whole_text and left and right:
            # With nothing kept, an addition would have no white space to set it apart from a passage that stays.
            yield 0, 0


def _reworded(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    if len(old) * len(new) > MOST_PAIRS_COMPARED:
        return []
    return most_alike([*map(_words, old)], [*map(_words, new)], in_order=True)


def _words(text: str) -> list[str]:
    return [token for token in TOKEN.findall(text.casefold()) if token[0].isalnum()]


class _Gap(NamedTuple):
    """What lies between two paired passages: other passages, with white space before, between and after them."""

    start: int
    spaces: list[str]
    texts: list[str]
    markers: list[str]
    """For each passage, the bullet or number that an earlier one in its line holds."""
    is_last: bool

    @classmethod
    def of(cls, text: str, passages: Sequence[Passage], left: int, right: int) -> "_Gap":
        inside = passages[left + 1 : right]
        starts = [passages[left].end if left >= 0 else 0, *(each.end for each in inside)]
        ends = [*(each.start for each in inside), passages[right].start if right < len(passages) else len(text)]
        spaces = [text[start:end] for start, end in zip(starts, ends, strict=True)]
        markers = [_marker_before(text, each) for each in inside]
        return cls(starts[0], spaces, [each.text for each in inside], markers, is_last=right == len(passages))

    def pieces(self, *, space_follows: bool) -> list[str]:
        if space_follows:
            return [text + space for text, space in zip(self.texts, self.spaces[1:], strict=True)]
        return [space + text for space, text in zip(self.spaces, self.texts, strict=False)]


def _marker_before(text: str, passage: Passage) -> str:
    marker = LIST_MARKER.match(text[text.rfind("\n", 0, passage.start) + 1 : passage.start].lstrip())
    return marker[0] if marker else ""


def _unmarked(passage: Passage, marker: str) -> Passage:
    text = passage.text.removeprefix(marker)
    return Passage(passage.end - len(text), passage.end, text)


@dataclass(frozen=True, eq=False)
class _Rewrite:
    """One gap made into another, by an edit for each old passage and then one for each new."""

    old: _Gap
    new: _Gap
    edits: list[Edit]

    def undoing(self, left_out: Sequence[Edit]) -> Edit:
        """Gives one edit in place of some of these. Undoing it keeps apart the lines of the rest."""
        numbers, first = [edit.among[1] for edit in left_out if edit.among], left_out[0]
        stay = [place for place in range(len(self.old.texts)) if place in numbers]
        come = [place for place in range(len(self.new.texts)) if place + len(self.old.texts) not in numbers]
        # The gap may have been measured without the front matter above it.
        place = self.new.start + first.place - self.edits[numbers[0]].place
        whole = self.new.spaces[0] + "".join(self.new.pieces(space_follows=True))
        return replace(first, old=self._joined(stay, come), place=place, new=whole)

    def _joined(self, stay: list[int], come: list[int]) -> str:
        """Joins these old and new passages. One that comes to open a line gets the line's break and marker."""
        old, new = self.old, self.new
        text, passed = "", list[str]()
        for gap, places in ((old, stay), (new, come)):
            for last, place in pairwise([-1, *places]):
                opens_text = not (gap.start or text)
                space = gap.spaces[0] if opens_text else _widest(passed + gap.spaces[last + 1 : place + 1])
                marker = gap.markers[place] if opens_text or "\n" in space else ""
                text, passed = text + space + marker + gap.texts[place], []
            # No new passage shared a line with an old one.
            passed = old.spaces if stay else []
        gap, last = (new, max(come, default=-1)) if come or not stay else (old, stay[-1])
        ending = gap.spaces[last + 1 :]
        return text + (ending[-1] if gap.is_last or not (gap.start or text) else _widest(ending))


def _widest(spaces: Sequence[str]) -> str:
    """Picks the white space with the most line breaks, and the indentation of the last that has any."""
    breaks = [space for space in spaces if "\n" in space]
    if not breaks:
        return max(spaces, key=len)
    return max(breaks, key=lambda space: space.count("\n")).rpartition("\n")[0] + "\n" + breaks[-1].rpartition("\n")[2]


def _edits_in_gap(component: str, old: _Gap, new: _Gap) -> list[Edit]:
    """Makes an edit of each passage. It takes along the white space on one side, so that together they are exact."""
    same_ending = old.spaces[-1] == new.spaces[-1]
    opens_text = old.start == 0 and all(gap.spaces[-1] for gap in (old, new) if gap.texts)
    space_follows = old.spaces[0] == new.spaces[0] and (opens_text or not same_ending)
    if space_follows and not all(gap.spaces[-1] for gap in (old, new) if gap.texts):
        space_follows = False
    changes = [(piece, "") for piece in old.pieces(space_follows=space_follows)]
    changes += [("", piece) for piece in new.pieces(space_follows=space_follows)]
    if not (space_follows or same_ending):
        was, now = changes.pop() if changes else ("", "")
        changes.append((was + old.spaces[-1], now + new.spaces[-1]))
    rewrite = _Rewrite(old, new, [])
    start, place = (gap.start + (len(gap.spaces[0]) if space_follows else 0) for gap in (old, new))
    for number, (was, now) in enumerate(changes):
        rewrite.edits.append(Edit(component, start, was, place, now, among=(rewrite, number)))
        start, place = start + len(was), place + len(now)
    return rewrite.edits
