"""A change to a variant's content as a list of edits, any of which can be left out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeVar

from evolution.core.components import DESCRIBED, PROSE, ComponentKind, split_front_matter
from evolution.core.content import Content, ParameterValue
from evolution.core.errors import Stale
from evolution.core.review.diffs import Span, changed_names, word_diff
from evolution.core.search.edits import Edit, edits_between, is_blank, without_edits
from evolution.core.structured import descriptions_in, parsed, with_descriptions
from evolution.core.text import digest, shorten

EditKind = Literal["text", "example", "description", "component", "parameter"]
Value = TypeVar("Value")

# Nobody ticks more than this, and a form may not have a thousand fields.
MOST_EDITS = 500
LONGEST_EXCERPT = 400


@dataclass(frozen=True)
class ContentEdit:
    """One edit to a text, or a whole component or parameter. A value of None is one that is absent."""

    kind: EditKind
    name: str
    old: ParameterValue | None
    new: ParameterValue | None
    passage: Edit | None = None
    """Where in the component it is, unless it changes the whole value."""
    tied: tuple[str, ...] = ()
    """Other components that change with it, since a request might not be valid with only some of them."""
    number: int = 0

    @cached_property
    def id(self) -> str:
        """Identifies it among the edits of one change."""
        return digest([self.number, self.kind, self.name, self.old, self.new])[:12]

    @property
    def action(self) -> Literal["add", "remove", "change"]:
        has_old, has_new = (
            value is not None and (self.passage is None or not is_blank(str(value))) for value in (self.old, self.new)
        )
        return "change" if has_old == has_new else "add" if has_new else "remove"

    @property
    def excerpt(self) -> list[Span]:
        """An edit to a text, as a short diff."""
        spans = word_diff(str(self.old or "").strip(), str(self.new or "").strip())
        return [Span(span.kind, shorten(span.text, LONGEST_EXCERPT)) for span in spans if span.text]


@dataclass(frozen=True)
class EditList:
    before: Content
    after: Content
    edits: list[ContentEdit]
    """Changes to the white space between passages are not listed, and stay while their component has an edit."""

    def named(self, ids: Collection[str]) -> list[ContentEdit]:
        if unknown := set(ids) - {edit.id for edit in self.edits}:
            raise Stale(f"This proposal has no edit {shorten(min(unknown), 40)!r}. Load it again to see its edits.")
        return [edit for edit in self.edits if edit.id in ids]

    def without(self, left_out: Collection[ContentEdit]) -> Content:
        """Returns the changed content, with these edits undone."""
        numbers = {edit.number for edit in left_out}
        kept = [edit for edit in self.edits if edit.number not in numbers]
        undone = [edit for edit in self.edits if edit.number in numbers]
        if not kept:
            return self.before
        components, parameters = dict(self.after.components), dict(self.after.parameters)
        for name in {name for edit in left_out if edit.kind != "parameter" for name in (edit.name, *edit.tied)}:
            if any(edit.name == name and edit.passage for edit in kept):
                passages = [edit.passage for edit in undone if edit.name == name and edit.passage]
                components[name] = without_edits(components[name], passages)
            else:
                _restore(components, name, self.before.components)
        for edit in left_out:
            if edit.kind == "parameter":
                _restore(parameters, edit.name, self.before.parameters)
        # Components are sent in their order, so one that comes back takes its old place.
        order = self.after.components if components.keys() <= self.after.components.keys() else self.before.components
        return Content({name: components[name] for name in [*order, *components] if name in components}, parameters)


def list_edits(before: Content, after: Content, kinds: Mapping[str, ComponentKind]) -> EditList:
    """Divides a change into edits, in the order of its diff. Every subset of them gives a valid variant."""
    by_name: dict[str, list[ContentEdit]] = {}
    for name in changed_names(after.components, before.components):
        old, new = before.components.get(name), after.components.get(name)
        passages = [] if old is None or new is None else _passage_edits(name, old, new, kinds[name])
        listed = (each for each in passages if each.changes_words or kinds[name] in DESCRIBED)
        edits = [ContentEdit(_kind_of_edit(kinds[name]), name, each.old, each.new, each) for each in listed]
        by_name[name] = edits or [ContentEdit("component", name, old, new)]
    for name in sorted(by_name, key=lambda name: -len(by_name[name])):
        if sum(map(len, by_name.values())) > MOST_EDITS:
            by_name[name] = [ContentEdit("component", name, before.components.get(name), after.components.get(name))]
    found = [*_with_ties([edit for edits in by_name.values() for edit in edits], kinds)]
    found += [
        ContentEdit("parameter", name, before.parameters.get(name), after.parameters.get(name))
        for name in changed_names(after.parameters, before.parameters)
    ]
    return EditList(before, after, [replace(edit, number=number) for number, edit in enumerate(found, 1)])


def _restore(values: dict[str, Value], name: str, earlier: Mapping[str, Value]) -> None:
    if name in earlier:
        values[name] = earlier[name]
    else:
        del values[name]


def _kind_of_edit(kind: ComponentKind) -> EditKind:
    return "description" if kind in DESCRIBED else "example" if kind == ComponentKind.EXAMPLES else "text"


def _passage_edits(name: str, old: str, new: str, kind: ComponentKind) -> list[Edit]:
    """Lists a component's edits, or none if it can only be taken whole."""
    if kind == ComponentKind.FILE or (kind in DESCRIBED and not _differ_only_in_descriptions(old, new)):
        return []
    if kind not in PROSE:
        return edits_between(name, old, new, kind)
    # Half of a front matter does not parse, so it is one edit.
    (old_head, old_body), (new_head, new_body) = split_front_matter(old), split_front_matter(new)
    if old_head != new_head and not all(head.endswith("\n") for head in (old_head, new_head) if head):
        return []
    head = [Edit(name, 0, old_head, 0, new_head)] if old_head != new_head else []
    body = edits_between(name, old_body, new_body)
    return head + [replace(each, start=each.start + len(old_head), place=each.place + len(new_head)) for each in body]


def _differ_only_in_descriptions(old: str, new: str) -> bool:
    """Any other string, such as a property's name, may have to agree with another."""
    try:
        return with_descriptions(old, descriptions_in(parsed(new))) == new
    except ValueError:
        return False


def _with_ties(edits: Sequence[ContentEdit], kinds: Mapping[str, ComponentKind]) -> Iterator[ContentEdit]:
    """Joins whole changes to tools, and those to schemas. Apart, they could leave a tool twice, or two schemas."""
    whole = [edit for edit in edits if edit.passage is None and kinds[edit.name] in DESCRIBED]
    for edit in edits:
        group = [each for each in whole if kinds[each.name] == kinds[edit.name]] if edit in whole else [edit]
        if edit == group[0]:
            yield replace(edit, tied=tuple(each.name for each in group[1:]))
