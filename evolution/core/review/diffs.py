"""Word-level differences between two texts as data, and passages quoted from them, as `git diff --word-diff` would."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

Kind = Literal["same", "removed", "added"]

# Chinese and Japanese have no spaces, so each of their characters is a word.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
TOKEN = re.compile(rf"[^\W{UNSPACED}]+(?:['’-][^\W{UNSPACED}]+)*|[^\S\n]+|.", re.DOTALL)
LINE = re.compile(r"[^\n]*\n|[^\n]+")
WORD = re.compile(r"\w+")
CONTEXT_LINES = 3
# A paragraph is often one long line, so context is counted in lines or in sentences that would fill one.
SHOWN_LINE = re.compile(rf"[^\n]{{80,}}?(?:[.!?] +|。)|{LINE.pattern}")
# Aligning words takes time and memory in proportion to the product of the two lengths.
MAX_ALIGNMENT = 400_000_000
# A phrase that both texts hold is shown as kept only if it is this long, or longer than a change beside it.
MIN_ANCHOR = 24
LONG_CHANGE = 600
# A sentence that keeps more than this share of its words was reworded, and not replaced by another.
REWORDED = 0.6
# A mark holds no opening of its own kind, so a text full of unclosed ones is still read in one pass.
MARK = re.compile(r"(\[-(?:(?!\[-).)+?-\]|\{\+(?:(?!\{\+).)+?\+\})", re.DOTALL)
KINDS: dict[str, Kind] = {"[": "removed", "{": "added"}


@dataclass(frozen=True)
class Span:
    kind: Kind
    text: str

    @property
    def is_long_change(self) -> bool:
        """Whether the change is too long to read as struck-through text."""
        return self.kind != "same" and len(self.text) > LONG_CHANGE


@dataclass(frozen=True)
class Hunk:
    """Spans to show together. A folded hunk is unchanged text, far from any change."""

    spans: list[Span]
    folded_lines: int = 0

    @property
    def rows(self) -> list["Row"]:
        """Splits the hunk into side-by-side rows, which realign at each line break that both texts have."""
        rows: list[list[Span]] = [[]]
        for span in self.spans:
            lines = LINE.findall(span.text) if span.kind == "same" else [span.text]
            if span.kind == "same" and rows[-1] and all(each.text.endswith("\n") for each in rows[-1]):
                rows.append([])
            for line in lines:
                rows[-1].append(Span(span.kind, line))
                if span.kind == "same" and line.endswith("\n"):
                    rows.append([])
        return [Row(spans) for spans in rows if spans]


@dataclass(frozen=True)
class Row:
    spans: list[Span]

    @property
    def is_changed(self) -> bool:
        return any(span.kind != "same" for span in self.spans)

    @property
    def sides(self) -> list[list[Span]]:
        return [[span for span in self.spans if span.kind != absent] for absent in ("added", "removed")]


@dataclass(frozen=True)
class _Block:
    old: str
    new: str

    @property
    def is_same(self) -> bool:
        return self.old == self.new


def changed_names(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    return [name for name in {**one, **other} if one.get(name) != other.get(name)]


def word_diff(old: str, new: str) -> list[Span]:
    """Aligns whole lines first, then the words within each stretch of changed lines."""
    blocks = []
    for stretch in _absorb_coincidences(_align(LINE.findall(old), LINE.findall(new)), shorter_than=4):
        if stretch.is_same:
            blocks.append(stretch)
        else:
            words = _align(TOKEN.findall(stretch.old), TOKEN.findall(stretch.new))
            blocks += _absorb_islands(_absorb_coincidences(words, shorter_than=MIN_ANCHOR))
    spans = [span for block in blocks for span in _spans(block) if span.text]
    return [Span(kind, "".join(s.text for s in run)) for kind, run in groupby(spans, lambda span: span.kind)]


def count_changed_words(old: str, new: str) -> tuple[int, int]:
    """Counts the words added and removed. A word that only moved is neither.

    Nothing is aligned, so that a list of many proposals can afford it.
    """
    old_lines, new_lines = Counter(old.splitlines()), Counter(new.splitlines())
    lost, gained = (
        Counter(word for line in lines.elements() for word in _words(line))
        for lines in (old_lines - new_lines, new_lines - old_lines)
    )
    return (gained - lost).total(), (lost - gained).total()


def count_marked_words(spans: list[Span], kind: Kind) -> int:
    return sum(len(_words(span.text)) for span in spans if span.kind == kind)


def _words(text: str) -> list[str]:
    return [token for token in TOKEN.findall(text) if WORD.match(token)]


def fold(spans: list[Span]) -> list[Hunk]:
    hunks = [Hunk([])]
    for place, span in enumerate(spans):
        lines = SHOWN_LINE.findall(span.text)
        head = CONTEXT_LINES if place > 0 else 0
        tail = len(lines) - (CONTEXT_LINES if place < len(spans) - 1 else 0)
        if span.kind != "same" or tail - head <= CONTEXT_LINES:
            hunks[-1].spans.append(span)
            continue
        before, hidden, after = ("".join(part) for part in (lines[:head], lines[head:tail], lines[tail:]))
        hunks[-1].spans.append(Span("same", before))
        hunks += [Hunk([Span("same", hidden)], folded_lines=len(LINE.findall(hidden))), Hunk([Span("same", after)])]
    return [hunk for hunk in hunks if any(span.text for span in hunk.spans)]


def aligned(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[slice, slice]]:
    """Cuts two lists of tokens into matching stretches, which are by turns the same and different."""
    if len(old) * len(new) > MAX_ALIGNMENT:
        return [(slice(0, len(old)), slice(0, len(new)))]
    numbers: dict[Hashable, int] = {}
    sides = [[numbers.setdefault(token, len(numbers)) for token in side] for side in (old, new)]
    runs = (list(codes) for _, codes in groupby(Indel.opcodes(*sides), lambda code: code.tag == "equal"))
    return [(slice(run[0].src_start, run[-1].src_end), slice(run[0].dest_start, run[-1].dest_end)) for run in runs]


def most_alike(one: list[list[str]], other: list[list[str]], *, in_order: bool = False) -> list[tuple[int, int]]:
    """Pairs the places of sentences that share most of their words, the most alike first. `in_order`, none cross."""
    likeness, pairs = process.cdist(one, other, scorer=Indel.normalized_similarity, dtype=np.float64), []
    while likeness.max(initial=0) > REWORDED:
        i, j = divmod(int(likeness.argmax()), len(other))
        pairs.append((i, j))
        likeness[i, :] = likeness[:, j] = 0
        if in_order:
            likeness[:i, j:] = likeness[i:, :j] = 0
    return sorted(pairs)


def _align(old: list[str], new: list[str]) -> list[_Block]:
    return [_Block("".join(old[before]), "".join(new[after])) for before, after in aligned(old, new)]


def _absorb_coincidences(blocks: list[_Block], *, shorter_than: int) -> list[_Block]:
    """Joins changes separated only by a space or a stray word, so that the diff is not fragmented."""
    joined: list[_Block] = []
    for block in blocks:
        joined.append(block)
        while len(joined) >= 3 and not joined[-1].is_same:
            left, kept, right = joined[-3:]
            beside = min(max(len(side.old), len(side.new)) for side in (left, right))
            if len(kept.old.strip()) >= min(shorter_than, beside):
                break
            joined[-3:] = [_Block(left.old + kept.old + right.old, left.new + kept.new + right.new)]
    return joined


def _absorb_islands(blocks: list[_Block]) -> list[_Block]:
    """Joins two long changes that have only a few shared words between them."""
    joined: list[_Block] = []
    last_long = None
    for block in blocks:
        joined.append(block)
        if block.is_same or max(len(block.old), len(block.new)) <= LONG_CHANGE:
            continue
        between: list[_Block] = joined[last_long:] if last_long is not None else []
        if between and sum(len(each.old) for each in between if each.is_same) < 2 * MIN_ANCHOR:
            joined[last_long:] = [_Block("".join(each.old for each in between), "".join(each.new for each in between))]
        last_long = len(joined) - 1
    return joined


def _spans(block: _Block) -> Iterator[Span]:
    if block.is_same:
        yield Span("same", block.old)
    else:
        yield Span("removed", block.old)
        yield Span("added", block.new)


def find_passage(text: str, picked: str) -> str | None:
    """Finds a selected passage and returns its exact text. A browser's selection may differ in whitespace."""
    words = picked.split()
    found = re.search(r"\s+".join(map(re.escape, words)), text) if words else None
    return found[0] if found else None


def altered_passages(before: Mapping[str, str], after: Mapping[str, str], locked: Mapping[str, list[str]]) -> list[str]:
    """Returns the locked passages that a change altered. All three arguments are keyed by component."""
    return [
        passage
        for name, passages in locked.items()
        for passage in passages
        if passage in before.get(name, "") and passage not in after.get(name, "")
    ]


def quoted_spans(passage: str) -> list[Span]:
    """Reads a passage's marks. Without both `[-removed-]` and `{+added+}` words, it is plain text."""
    parts = enumerate(MARK.split(passage))
    spans = [Span(KINDS[part[0]], part[2:-2]) if place % 2 else Span("same", part) for place, part in parts if part]
    return spans if {"removed", "added"} <= {span.kind for span in spans} else [Span("same", passage)]


def old_side(passage: str) -> str:
    return "".join(span.text for span in quoted_spans(passage) if span.kind != "added")


def new_side(passage: str) -> str:
    return "".join(span.text for span in quoted_spans(passage) if span.kind != "removed")
