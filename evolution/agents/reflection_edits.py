"""Makes the edits that a diagnosis asks for. Slips in its quotations are forgiven."""

import re
from collections.abc import Sequence

from rapidfuzz import fuzz

from evolution.agents.reflection_prompts import RewriteTarget
from evolution.core.components import DESCRIBED
from evolution.core.review.diffs import find_passage
from evolution.core.search.diagnosis import AskedEdit
from evolution.core.search.edits import passages_in
from evolution.core.structured import descriptions_in, parsed, why_malformed, with_descriptions

# A quotation must be this like a sentence, out of 100, to be taken for it.
NEAR_ENOUGH = 85


def with_edits(target: RewriteTarget, text: str, edits: Sequence[AskedEdit]) -> tuple[str, list[str]]:
    """Makes each edit that can be made, and says why any other could not. Of JSON, only descriptions change."""
    is_described = target.kind in DESCRIBED and not why_malformed(text, target.kind)
    places = descriptions_in(parsed(text)) if is_described else {}
    original, texts, defects = text, list(places.values()) if is_described else [text], []
    # What shortens the text goes first, to make room under max_chars.
    for edit in sorted(edits, key=lambda edit: edit.action == "add" or len(edit.text) > len(edit.quote)):
        if (changed := _with_edit(texts, edit)) is None:
            defects.append("An edit quoted words that are not in the text just once, or changed nothing.")
            continue
        whole = with_descriptions(original, dict(zip(places, changed, strict=True))) if is_described else changed[0]
        if defect := target.defect_in(whole) or ("" if whole.strip() else "The edits left no text."):
            defects.append(defect)
        else:
            texts, text = changed, whole
    return text, defects


def _with_edit(texts: Sequence[str], edit: AskedEdit) -> list[str] | None:
    """Makes an edit in the text that holds what it quotes. Returns None if none does, or if it would change nothing.

    An addition with no such place goes at the end, provided that there is only one text.
    """
    places = ((number, _place_of(edit.quote, text)) for number, text in enumerate(texts))
    number, place = next(((number, place) for number, place in places if place), (0, None))
    if place is None and (edit.action != "add" or len(texts) != 1):
        return None
    text, words = texts[number], "" if edit.action == "remove" else edit.text.strip()
    if place and edit.action != "add":
        new = _replaced(text, *place, words)
    elif not words or find_passage(text, words):
        return None
    else:
        new = _added(text, words, after=place[1] if place else len(text.rstrip()))
    return None if new == text else [*texts[:number], new, *texts[number + 1 :]]


def _place_of(quotation: str, text: str) -> tuple[int, int] | None:
    """Finds a quotation, or else the sentence that is nearly the same. One that is there twice is taken for neither."""
    if not quotation:
        return None
    if passage := find_passage(text, quotation):
        found = [each.span() for each in re.finditer(rf"(?<!\w){re.escape(passage)}(?!\w)", text)]
        if found := found or [each.span() for each in re.finditer(re.escape(passage), text)]:
            return found[0] if len(found) == 1 else None
    likeness = {each: fuzz.ratio(quotation.casefold(), each.text.casefold()) for each in passages_in(text)}
    nearest = max(likeness, key=likeness.__getitem__, default=None)
    return (nearest.start, nearest.end) if nearest and likeness[nearest] >= NEAR_ENOUGH else None


def _replaced(text: str, start: int, end: int, new: str) -> str:
    before, after = text[:start], text[end:]
    lead, _, rest_of_line = before.rpartition("\n")
    if new:
        # A model may quote an item without its bullet, and give the new one with it.
        return (
            before + (new.removeprefix(rest_of_line.lstrip()) if rest_of_line.strip() in tuple("-*•") else new) + after
        )
    if not rest_of_line.strip("-*• \t") and not after.partition("\n")[0].strip():
        return lead + after if lead else after.lstrip("\n")
    return before + after.lstrip(" ") if before.endswith((" ", "\n")) or not before else before + after


def _added(text: str, new: str, *, after: int) -> str:
    """Adds a sentence after the one that holds this place: on its line if that goes on, and otherwise below it."""
    end = next((each.end for each in passages_in(text) if each.end >= after), len(text))
    space = " " if text[end:].partition("\n")[0].strip() else "\n" if text.strip() else ""
    return text[:end] + space + new + text[end:]
