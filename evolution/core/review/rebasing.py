"""Lays a change over content that has since changed, and settles the clashes between the two."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain
from typing import Any, Literal

from evolution.core.content import Content, ParameterValue
from evolution.core.errors import Invalid
from evolution.core.review.diffs import Row, Span, word_diff
from evolution.core.review.merging import Layout, Splice, both_changes, changed_of, line_edits, lines_of, merge_lines
from evolution.core.text import counted


class Side(StrEnum):
    """What to keep where two changes clash."""

    PROPOSED = "proposed"
    LIVE = "live"
    BOTH = "both"


@dataclass(frozen=True)
class Clash:
    """Some lines, or a whole value, that two changes disagree on. A value of None is one that was removed."""

    part: Literal["components", "parameters"]
    name: str
    base: ParameterValue | None
    live: ParameterValue | None
    proposed: ParameterValue | None
    line: int | None = None
    """How many lines of the merged component come before the proposed ones. None if the whole value clashes."""

    @property
    def lines(self) -> slice:
        assert self.line is not None
        return slice(self.line, self.line + str(self.proposed).count("\n"))

    @property
    def is_of_additions(self) -> bool:
        return self.line is not None and not self.base and self.can_keep_both

    @property
    def both(self) -> str | None:
        """The lines with both changes made, if the changes are only neighbours."""
        return None if self.line is None else both_changes(str(self.base), str(self.proposed), str(self.live))

    @property
    def can_keep_both(self) -> bool:
        return self.both not in (None, self.live, self.proposed)

    @property
    def diff(self) -> Row:
        live, proposed = ("" if value is None else str(value) for value in (self.live, self.proposed))
        return Row(
            [Span("removed", live), Span("added", proposed)] if self.part == "parameters" else word_diff(live, proposed)
        )

    def overlaps(self, other: "Clash") -> bool:
        if (self.part, self.name) != (other.part, other.name):
            return False
        return self.line is None or other.line is None or _touch(self.lines, other.lines)

    def settled(self, side: Side) -> ParameterValue | None:
        if side != Side.BOTH:
            return self.live if side == Side.LIVE else self.proposed
        if not self.can_keep_both:
            raise Invalid(f"In {self.name}, both sides cannot be kept. Choose one, or edit the proposal.")
        return self.both


@dataclass(frozen=True)
class Merged:
    """Content, and its unsettled clashes. In each, the content has the proposed side."""

    content: Content
    clashes: list[Clash] = field(default_factory=list)

    def edited(self, content: Content) -> "Merged":
        """Follows an edit. It settles a clash only by taking the live side, so that no rewording hides one."""
        moved = []
        for part, name in dict.fromkeys((clash.part, clash.name) for clash in self.clashes):
            own = [clash for clash in self.clashes if (clash.part, clash.name) == (part, name)]
            moved += _after_edit(own, getattr(self.content, part).get(name), getattr(content, part).get(name))
        return Merged(content, moved)

    def keeping_added_lines(self) -> "Merged":
        """Keeps both sides wherever both added lines. It is meant for a draft that a person will read over."""
        sides = [Side.BOTH if each.is_of_additions else Side.PROPOSED for each in self.clashes]
        return self.edited(self.settled(sides))

    def settled(self, sides: Sequence[Side]) -> Content:
        """Returns the content with the given side of each clash."""
        if len(sides) != len(self.clashes):
            raise Invalid(f"Choose what to keep in each clash: {counted(len(self.clashes), 'choice')} in all.")
        content = self.content.updated(Content())
        # From the last line up, so that no replacement moves the lines of the next.
        choices = sorted(zip(self.clashes, sides, strict=True), key=lambda pair: pair[0].line or 0)
        for clash, side in reversed(choices):
            values, kept = getattr(content, clash.part), clash.settled(side)
            if side == Side.PROPOSED:
                continue
            if clash.line is not None:
                lines = lines_of(values[clash.name])
                lines[clash.lines] = [str(kept)]
                values[clash.name] = Layout.of(values[clash.name]).applied_to("".join(lines))
            elif kept is None:
                del values[clash.name]
            else:
                values[clash.name] = kept
        return content


def rebase(change: Content, *, made_to: Content, onto: Content, unsettled: Sequence[Clash] = ()) -> Merged:
    """Merges a change into newer content. Where the two clash, `change` wins, and the clash is listed.

    `unsettled` are the clashes that `change` has from an earlier merge.
    """
    content, clashes = Content(), []
    for part in ("components", "parameters"):
        base, ours, theirs = (getattr(each, part) for each in (made_to, change, onto))
        for name in theirs | ours:
            value, found = _merge_value(Clash(part, name, base.get(name), theirs.get(name), ours.get(name)))
            clashes += found
            if value is not None:
                getattr(content, part)[name] = value
    earlier = Merged(change, list(unsettled)).edited(content).clashes
    return Merged(content, clashes + [clash for clash in earlier if not any(map(clash.overlaps, clashes))])


def _merge_value(whole: Clash) -> tuple[Any, list[Clash]]:
    base, ours, theirs = whole.base, whole.proposed, whole.live
    if base in (ours, theirs) or ours == theirs:
        return changed_of(base, ours, theirs), []
    if whole.part == "parameters" or ours is None or theirs is None:
        return ours, [whole]
    texts = str(base or ""), str(ours), str(theirs)
    regions, clashes, line = merge_lines(*texts), [], 0
    for region in regions:
        if region.clashes:
            clashes.append(replace(whole, base=region.base, live=region.theirs, proposed=region.ours, line=line))
        line += region.ours.count("\n")
    return Layout.merged(*texts).applied_to("".join(region.ours for region in regions)), clashes


def _after_edit(clashes: list[Clash], old: Any, new: Any) -> list[Clash]:
    """Returns the clashes in one value as they stand after an edit to it, without those that took the live side."""
    if old == new:
        return clashes
    if clashes[0].line is None:
        return [] if new == clashes[0].live else [replace(clashes[0], proposed=new)]
    if new is None:
        return []
    old_lines, new_lines, moved = lines_of(old), lines_of(new), []
    edits = line_edits(old_lines, new_lines)
    for clash in _joined(clashes, old_lines, edits):
        own = clash.lines
        inside = [edit for edit in edits if _reaches(edit, clash)]
        beside = [edit for edit in edits if edit not in inside and (edit.end == own.start or edit.start == own.stop)]
        # The clash grows to hold each edit that reaches beyond it.
        start, end = min([own.start, *(each.start for each in inside)]), max([own.stop, *(each.end for each in inside)])
        line = start + sum(edit.growth for edit in edits if edit.end <= start and edit not in inside)
        proposed = new_lines[line : line + end - start + sum(edit.growth for edit in inside)]
        head, tail = "".join(old_lines[start : own.start]), "".join(old_lines[own.stop : end])
        base, live = (f"{head}{side}{tail}" for side in (clash.base, clash.live))
        near = Counter(chain(proposed, *(edit.tokens for edit in beside)))
        is_restored = bool(clash.live and (inside or beside)) and Counter(lines_of(str(clash.live))) <= near
        if not (is_restored or "".join(proposed) == live):
            moved.append(replace(clash, base=base, live=live, proposed="".join(proposed), line=line))
    return moved


def _joined(clashes: list[Clash], lines: list[str], edits: list[Splice]) -> list[Clash]:
    """Makes one clash of those that a single edit runs across."""
    joined: list[Clash] = []
    for clash in sorted(clashes, key=lambda each: each.lines.start):
        if joined and any(_reaches(edit, joined[-1]) and _reaches(edit, clash) for edit in edits):
            first = joined.pop()
            gap = "".join(lines[first.lines.stop : clash.lines.start])
            base, live = f"{first.base}{gap}{clash.base}", f"{first.live}{gap}{clash.live}"
            joined.append(replace(first, base=base, live=live, proposed=f"{first.proposed}{gap}{clash.proposed}"))
        else:
            joined.append(clash)
    return joined


def _reaches(edit: Splice, clash: Clash) -> bool:
    return _touch(clash.lines, slice(edit.start, edit.end))


def _touch(one: slice, other: slice) -> bool:
    return one == other or (one.start < other.stop and other.start < one.stop)
