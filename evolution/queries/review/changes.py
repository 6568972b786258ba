"""What differs between two variants."""

from dataclasses import dataclass
from typing import NamedTuple

from evolution.core.components import ComponentKind
from evolution.core.content import ParameterValue
from evolution.core.review.diffs import changed_names, count_marked_words, fold, word_diff
from evolution.core.spending import CHARACTERS_IN_A_TOKEN
from evolution.models import Variant


class ComponentChange:
    def __init__(self, name: str, before: str | None, after: str | None) -> None:
        self.name, self.kind = name, "added" if before is None else "removed" if after is None else "changed"
        before, after = before or "", after or ""
        spans = word_diff(before, after)
        self.hunks, self.growth = fold(spans), len(after) - len(before)
        self.words_added, self.words_removed = count_marked_words(spans, "added"), count_marked_words(spans, "removed")


class ParameterChange(NamedTuple):
    name: str
    before: ParameterValue | None
    after: ParameterValue | None


@dataclass(frozen=True)
class TreeEntry:
    """A folder, or a file with its kind. A changed file has its position among the changes, counted from 1."""

    indent: str
    label: str
    kind: str = ""
    change: int | None = None


class Changes:
    def __init__(self, before: Variant, after: Variant) -> None:
        old, new, was, now = before.components, after.components, before.parameters, after.parameters
        changed = changed_names(new, old)
        self.components = [ComponentChange(name, old.get(name), new.get(name)) for name in changed]
        self.parameters = [ParameterChange(name, was.get(name), now.get(name)) for name in changed_names(now, was)]
        self.tree = _tree(after.scenario.settings.kinds_of(new | old), changed=changed)
        self.characters_added = sum(each.growth for each in self.components)
        # Only a guess, since each model has its own tokenizer.
        self.tokens_added = round(self.characters_added / CHARACTERS_IN_A_TOKEN)


def _tree(kinds: dict[str, ComponentKind], *, changed: list[str]) -> list[TreeEntry]:
    entries: dict[tuple[str, ...], TreeEntry] = {}
    for name in sorted(kinds, key=lambda name: name.split("/")):
        *folders, file = name.split("/")
        for depth, folder in enumerate(folders):
            entries.setdefault(tuple(folders[: depth + 1]), TreeEntry("   " * depth, f"{folder}/"))
        place = changed.index(name) + 1 if name in changed else None
        entries[(*folders, file)] = TreeEntry("   " * len(folders), file, kinds[name].replace("_", " "), place)
    return list(entries.values())
