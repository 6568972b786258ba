"""Titles that say what a proposal changes."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from textwrap import shorten

from evolution.core.content import Content, ParameterValue
from evolution.core.review.diffs import aligned, changed_names, count_changed_words
from evolution.core.review.edit_lists import ContentEdit
from evolution.core.settings.parameters import MODEL
from evolution.core.text import as_text, counted, storable
from evolution.core.traffic.metrics import Metric

LONGEST_TITLE = 200
MOST_DESCRIBED, MOST_NAMED, LONGEST_VALUE = 2, 4, 40
LONGEST_QUOTE, WORDS_AROUND = 64, 2
# A title is shown to everyone, so it quotes nothing that may be a customer's number or address.
PARTICULARS = re.compile(r"\d{4}|\S@\S|://")
LIST_MARK = re.compile(r"^\s*(?:[-*+#>]+|\d+[.)])\s+")


def quoting_title(edits: Sequence[ContentEdit]) -> str:
    """Names a change by the words of its first edit that says something. It is empty if none can be quoted."""
    texts = [_as_prose(each) for each in edits if each.kind in ("text", "description")]
    # An edit that only moves or renumbers a sentence says nothing of the change.
    olds, news = [[], *(_words(each.old) for each in texts)], [[], *(_words(each.new) for each in texts)]
    quotable = [
        each
        for each in texts
        if (_words(each.new) not in olds or _words(each.old) not in news)
        and not PARTICULARS.search(f"{each.old} {each.new}")
    ]
    # A heading says little, and what is added says more than what makes room for it.
    quotable.sort(key=lambda each: (len(str(each.new).split()) < 3, each.action == "remove"))
    if quotable:
        title, others = _of_edit(quotable[0]), len(edits) - 1
    elif examples := [each for each in edits if each.kind == "example"]:
        alike = [each for each in examples if each.action == examples[0].action]
        title, others = f"{alike[0].action.title()} {counted(len(alike), 'worked example')}", len(edits) - len(alike)
    else:
        return ""
    return f"{title}, and {counted(others, 'more edit')}" if others else title


def _as_prose(edit: ContentEdit) -> ContentEdit:
    """Reads the JSON strings of an edit to a description."""
    if edit.kind != "description":
        return edit
    return replace(edit, old=storable(json.loads(str(edit.old))), new=storable(json.loads(str(edit.new))))


def _of_edit(edit: ContentEdit) -> str:
    old, new = _words(edit.old), _words(edit.new)
    if edit.action != "change":
        return f"{edit.action.title()} {_quoted(new if edit.action == 'add' else old)}"
    # A long sentence is quoted from just before its first change.
    is_long = max(len(" ".join(old)), len(" ".join(new))) > LONGEST_QUOTE
    shared = aligned(old, new)[0][0].stop if old[:1] == new[:1] else 0
    start = max(shared - WORDS_AROUND, 0) if is_long else 0
    return f"Change {_quoted(old, start)} to {_quoted(new, start)}"


def _words(passage: ParameterValue | None) -> list[str]:
    return LIST_MARK.sub("", str(passage)).strip().rstrip(".").split()


def _quoted(words: list[str], start: int = 0) -> str:
    text = " ".join(words[start:])
    # Some languages have no spaces to cut at.
    cut = shorten(text, LONGEST_QUOTE, placeholder="…") if " " in text[:LONGEST_QUOTE] else text[:LONGEST_QUOTE]
    return f"“{'…' if start else ''}{cut}”"


def default_title(before: Content, after: Content) -> str:
    """Describes a change without quoting a component, as a notice to an outside service must."""
    components = changed_names(before.components, after.components)
    parameters = changed_names(before.parameters, after.parameters)
    names = components + parameters
    if not names:
        return "Change nothing"
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    if len(names) > MOST_DESCRIBED:
        return f"Change {', '.join(names[:-1])} and {names[-1]}"
    title = " and ".join(
        [_of_text(name, before.components.get(name), after.components.get(name)) for name in components]
        + [_of_value(name, after.parameters.get(name)) for name in parameters]
    )
    return title[0].upper() + title[1:]


def tuning_title(before: Content, after: Content, aim: Metric) -> str:
    """Says what a tuning cycle is after. It names no value, so it stays true if a reviewer edits one."""
    names = changed_names(before.parameters, after.parameters)
    tuned = " and ".join(names) if len(names) <= MOST_DESCRIBED else counted(len(names), "parameter")
    return f"Tune {tuned} for {'a higher' if aim.higher_is_better else 'lower'} {aim.label}"[:LONGEST_TITLE]


def _of_text(name: str, before: str | None, after: str | None) -> str:
    if before is None or after is None:
        return f"{'remove' if after is None else 'add'} {name}"
    added, removed = count_changed_words(before, after)
    if added and removed:
        return f"reword {name} (+{added:,} \N{MINUS SIGN}{removed:,} words)"
    if added:
        return f"add {counted(added, 'word')} to {name}"
    if removed:
        return f"remove {counted(removed, 'word')} from {name}"
    is_moved = Counter(before.split()) == Counter(after.split())
    return f"rearrange {name}" if is_moved else f"change the punctuation of {name}"


def _of_value(name: str, value: ParameterValue | None) -> str:
    if value is None:
        return "go back to the task model" if name == MODEL else f"unset {name}"
    text = " ".join(as_text(value).split())
    return f"set {name} to {text}" if 0 < len(text) <= LONGEST_VALUE else f"change {name}"
