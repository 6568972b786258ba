"""Makes the edits that a diagnosis asks for. Slips in its quotations are forgiven."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from rapidfuzz import fuzz

from evolution.agents.reflection_prompts import RewriteTarget
from evolution.core.components import DESCRIBED
from evolution.core.review.diffs import find_passage
from evolution.core.search.diagnosis import AskedEdit
from evolution.core.search.edits import passages_in
from evolution.core.structured import descriptions_in, parsed, why_malformed, with_descriptions

# A quotation must be this like a sentence, out of 100, to be taken for it.
NEAR_ENOUGH = 85
DESCRIPTION = re.compile(r'"description"\s*:\s*("(?:[^"\\]|\\.)*")')
# What a weak model writes where a text was asked for: a filler, the request's own sample, or a reply in another form.
NOT_A_TEXT = re.compile(
    r"""
      \A\W*+(?:none|n/a|the\ new\ words|its\ complete\ new\ text)?\W*+\Z
    | \A\W*+no\ (?:edit|change)s?\ (?:will\ help|(?:is\ |are\ )?(?:needed|required|necessary))
    | \A\W*+(?-i:ADD|REPLACE|REMOVE)\**:
    | \bfailure_modes:
    """,
    re.IGNORECASE | re.VERBOSE,
)


def with_edits(target: RewriteTarget, text: str, edits: Sequence[AskedEdit]) -> tuple[str, list[str]]:
    """Makes each edit that can be made, and says why any other could not. Of JSON, only descriptions change."""
    is_described = target.kind in DESCRIBED and not why_malformed(text, target.kind)
    places = descriptions_in(parsed(text)) if is_described else {}
    original, texts, defects = text, list(places.values()) if is_described else [text], []
    # What shortens the text goes first, to make room under max_chars.
    for edit in sorted(edits, key=lambda edit: edit.action == "add" or len(edit.text) > len(edit.quote)):
        if edit.action == "add" and NOT_A_TEXT.search(edit.text):
            defects.append("An edit had no words to add.")
            continue
        if (changed := _with_edit(texts, _inside_strings(edit) if is_described else edit)) is None:
            defects.append("An edit quoted words that are not in the text just once.")
            continue
        whole = with_descriptions(original, dict(zip(places, changed, strict=True))) if is_described else changed[0]
        if defect := target.defect_in(whole) or ("" if whole.strip() else "The edits left no text."):
            defects.append(defect)
        else:
            texts, text = changed, whole
    return text, defects


def _inside_strings(edit: AskedEdit) -> AskedEdit:
    """Takes off the JSON that a model quotes along with a description."""
    found = {side: DESCRIPTION.findall(getattr(edit, side)) for side in ("quote", "text")}
    with suppress(ValueError):
        return edit.model_copy(update={side: json.loads(each[0]) for side, each in found.items() if len(each) == 1})
    return edit


def _with_edit(texts: list[str], edit: AskedEdit) -> list[str] | None:
    """Makes an edit in the text that holds what it quotes, or returns None. One that is already made changes nothing.

    An addition with no such place goes at the end, provided that there is only one text.
    """
    words = "" if edit.action == "remove" else edit.text.strip()
    if len(places := _places_of(edit.quote, texts)) == 1:
        [(number, start, end)] = places
    elif edit.action == "add" and len(texts) == 1:
        number, end = 0, len(texts[0].rstrip())
    else:
        return texts if not places and words and any(find_passage(text, words) for text in texts) else None
    text = texts[number]
    if edit.action != "add":
        text = _replaced(text, start, end, words)
    elif not find_passage(text, words):
        text = _added(text, words, after=end)
    return [*texts[:number], text, *texts[number + 1 :]]


def _places_of(quotation: str, texts: Sequence[str]) -> list[tuple[int, int, int]]:
    """Finds a quotation: as a whole text, as whole words, inside words, or else as the most similar sentence."""
    if not quotation:
        return []
    passages = [re.escape(find_passage(text, quotation) or quotation) for text in texts]
    for form in (r"\A{}\Z", r"(?<!\w){}(?!\w)", "{}"):
        found = (re.finditer(form.format(passage), text) for passage, text in zip(passages, texts, strict=True))
        if places := [(number, *match.span()) for number, matches in enumerate(found) for match in matches]:
            return places
    likeness = {
        (number, each.start, each.end): fuzz.ratio(quotation.casefold(), each.text.casefold())
        for number, text in enumerate(texts)
        for each in passages_in(text)
    }
    nearest = max([NEAR_ENOUGH, *likeness.values()])
    return [place for place, each in likeness.items() if each == nearest]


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
