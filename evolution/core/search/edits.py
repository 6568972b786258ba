"""Edits: the contiguous changes that make one text of another, any subset of which can be applied."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel, Postfix, Prefix

from evolution.core.components import DESCRIBED, PROSE, ComponentKind
from evolution.core.review.diffs import TOKEN, aligned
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
# A sentence that keeps more than this share of its words was reworded, and not replaced by another.
REWORDED = 0.6
MOST_PAIRS_COMPARED = 10_000


@dataclass(frozen=True)
class Edit:
    """One contiguous change to a component: `old`, found at `start`, becomes `new`. Either may be empty."""

    component: str
    start: int
    old: str
    new: str
    among: "tuple[_Rewrite, int] | None" = field(default=None, compare=False, repr=False)
    """The run of added and removed passages that it is part of, and its place there."""

    @property
    def end(self) -> int:
        return self.start + len(self.old)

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
        return [Edit(component, was.start(), was[0], now[0]) for was, now in strings if was[0] != now[0]]
    if kind not in (*PROSE, ComponentKind.EXAMPLES):
        return [Edit(component, 0, old, new)]
    before, after = passages_in(old, kind), passages_in(new, kind)
    anchors = [(-1, -1), *_counterparts(before, after, may_reword=kind in PROSE), (len(before), len(after))]
    for i, j in ((i, j) for i, j in anchors[1:-1] if before[i].text != after[j].text):
        # A sentence that is put first in a list item takes over its bullet, which is no edit to the next one.
        was, now = _marker_before(old, before[i]), _marker_before(new, after[j])
        before[i], after[j] = _unmarked(before[i], now), _unmarked(after[j], was)
    edits: list[Edit] = []
    for (i, j), (next_i, next_j) in pairwise(anchors):
        if i >= 0 and before[i].text != after[j].text:
            edits.append(Edit(component, before[i].start, before[i].text, after[j].text))
        edits += _edits_in_gap(component, _Gap.of(old, before, i, next_i), _Gap.of(new, after, j, next_j))
    return edits


def edits_of(before: Mapping[str, str], after: Mapping[str, str], kinds: Mapping[str, ComponentKind]) -> list[Edit]:
    """Lists the edits to each component of `after`. One that `before` lacks counts as having been empty."""
    return [edit for name in after for edit in edits_between(name, before.get(name, ""), after[name], kinds[name])]


def apply_edits(components: Mapping[str, str], edits: Iterable[Edit]) -> dict[str, str]:
    """Applies edits that were made to these texts. Additions at one place keep the order that they are given in.

    Raises ValueError if two overlap, or if one was made to another text.
    """
    texts, limits = dict(components), dict[str, int]()
    for edit in sorted(_respaced(edits), key=lambda edit: (edit.start, edit.end))[::-1]:
        text = texts.get(edit.component, "")
        if edit.end > limits.get(edit.component, len(text)) or text[edit.start : edit.end] != edit.old:
            raise ValueError(f"An edit does not fit {edit.component} at character {edit.start}.")
        texts[edit.component], limits[edit.component] = text[: edit.start] + edit.new + text[edit.end :], edit.start
    return texts


def _respaced(edits: Iterable[Edit]) -> Iterator[Edit]:
    """Replaces the edits that make only part of a rewrite with one that keeps its lines apart."""
    groups: dict[object, list[Edit]] = {}
    for number, edit in enumerate(edits):
        groups.setdefault(edit.among[0] if edit.among else number, []).append(edit)
    for rewrite, group in groups.items():
        if isinstance(rewrite, _Rewrite) and len(group) < len(rewrite.edits):
            yield rewrite.partly(group)
        else:
            yield from group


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
        elif pairs := list(_reworded(old, new, left, right)) if may_reword else []:
            yield from pairs
        elif is_whole_text and left and right:
            # With nothing kept, an addition would have no white space to set it apart from a passage that stays.
            yield 0, 0


def _reworded(old: Sequence[str], new: Sequence[str], left: range, right: range) -> Iterator[tuple[int, int]]:
    """Pairs the two passages that are most alike, and then likewise those before them and those after."""
    if not 0 < len(left) * len(right) <= MOST_PAIRS_COMPARED:
        return
    words = {text: _words(text) for text in (*(old[i] for i in left), *(new[j] for j in right))}
    likeness = {(i, j): Indel.normalized_similarity(words[old[i]], words[new[j]]) for i in left for j in right}
    i, j = max(likeness, key=likeness.__getitem__)
    if likeness[i, j] > REWORDED:
        yield from _reworded(old, new, range(left.start, i), range(right.start, j))
        yield i, j
        yield from _reworded(old, new, range(i + 1, left.stop), range(j + 1, right.stop))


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

    def partly(self, chosen: Sequence[Edit]) -> Edit:
        """Makes some of the edits, as one. A passage that comes to open a line gets the line's break and marker."""
        old, new, made = self.old, self.new, [edit.among[1] for edit in chosen if edit.among]
        stay = [place for place in range(len(old.texts)) if place not in made]
        come = sorted(place - len(old.texts) for place in made if place >= len(old.texts))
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
        text += ending[-1] if gap.is_last or not (gap.start or text) else _widest(ending)
        was = old.spaces[0] + "".join(old.pieces(space_follows=True))
        # It leaves the white space around it alone where it can, since edits from another text may be made there.
        tail = Postfix.similarity(was, text)
        was, text = was[: len(was) - tail], text[: len(text) - tail]
        head, shift = Prefix.similarity(was, text), chosen[0].start - self.edits[made[0]].start
        return Edit(chosen[0].component, old.start + shift + head, was[head:], text[head:])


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
    place, edits = old.start + (len(old.spaces[0]) if space_follows else 0), []
    for piece in old.pieces(space_follows=space_follows):
        edits.append(Edit(component, place, piece, ""))
        place += len(piece)
    edits += [Edit(component, place, "", piece) for piece in new.pieces(space_follows=space_follows)]
    if not (space_follows or same_ending):
        last = edits.pop() if edits else Edit(component, place, "", "")
        edits.append(Edit(component, last.start, last.old + old.spaces[-1], last.new + new.spaces[-1]))
    rewrite = _Rewrite(old, new, edits)
    return [replace(edit, among=(rewrite, place)) for place, edit in enumerate(edits)]
