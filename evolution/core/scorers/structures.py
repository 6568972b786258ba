"""The scorers of structured answers: `json` and `set`."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evolution.core.problems import Example
from evolution.core.replies import after_reasoning, final_json, stated_answers, unfenced
from evolution.core.scorers.answers import folded
from evolution.core.scorers.base import Grade, ScorerOptions, right
from evolution.core.text import as_text, shorten

SEPARATOR = re.compile(r"[,;|\n、\uff0c]")
BULLET = re.compile(r"\A\s*+(?:[-*•]|\d{1,3}[.)])\s")
LEAD_IN = re.compile(r"\A[^,\n]{0,100}?(?::\**+(?=\s|\Z)|\bare\b:?)")
CONJUNCTION = re.compile(r"(?:\A| )(?:and|&) ")
NO_ITEMS = re.compile(r"no (?:intent|label|tag|item|categorie|matche)s(?: apply| found)?\.?", re.IGNORECASE)
WRAPPING = " \t\"'`*.[]“”"
NOTHING = {"", "none", "null", "n/a", "nothing"}


def json_fields(example: Example, reply: str, options: ScorerOptions) -> Grade:
    expected = json.loads(example.expected)
    fields = expected if isinstance(expected, dict) else {}
    failed = dict.fromkeys(fields, 0.0)
    try:
        given = final_json(reply, kind=dict if isinstance(expected, dict) else list, keys=fields)
    except ValueError as error:
        return Grade(0, f"Wrong. {error} It should be: {example.expected}", scores=failed)
    if not (fields and isinstance(given, dict)):
        if is_same(given, expected):
            return right(example.expected)
        return Grade(0, f"Wrong. It should be: {example.expected}", scores=failed)
    faults = faults_in(given, fields)
    grade = Grade(1 - len(faults) / len(fields), f"Wrong: {'; '.join(faults.values())}.")
    scores = {name: float(name not in faults) for name in fields}
    return replace(grade if faults else right(example.expected), scores=scores)


def same_set(example: Example, reply: str, options: ScorerOptions) -> Grade:
    expected = _by_key(_expected_items(example.expected))
    answer = as_text(list(expected.values()))
    try:
        given = _by_key(_given_items(reply, expected))
    except ValueError as error:
        return Grade(0, f"Wrong. {error} It should be: {answer}")
    if given.keys() == expected.keys():
        return right(answer)
    differences = {
        "lacks": [as_text(item) for key, item in expected.items() if key not in given],
        "should not have": [as_text(item) for key, item in given.items() if key not in expected],
    }
    faults = ", and ".join(f"{verb} {shorten(', '.join(items), 500)}" for verb, items in differences.items() if items)
    f1 = 2 * len(given.keys() & expected.keys()) / (len(given) + len(expected))
    return Grade(f1, f"Wrong. The reply {faults}. The answer is {answer}")


def check_json(expected: str, options: ScorerOptions) -> str | None:
    try:
        json.loads(expected)
    except (ValueError, RecursionError) as error:
        return f"The json scorer cannot read its expected answer: {error}."
    return None


def check_set(expected: str, options: ScorerOptions) -> str | None:
    if expected.lstrip().startswith("{"):
        return 'The set scorer needs a list such as ["a", "b"], and expected is an object.'
    return None


def faults_in(given: dict[str, Any], expected: dict[str, Any]) -> dict[str, str]:
    return {
        name: f"{name} should be {json.dumps(value, ensure_ascii=False)}, "
        + (f"not {json.dumps(given[name], ensure_ascii=False)}" if name in given else "and is missing")
        for name, value in expected.items()
        if name not in given or not is_same(given[name], value)
    }


def is_same(given: Any, expected: Any) -> bool:
    """Compares as JSON values, where true is not 1."""
    if isinstance(given, dict) and isinstance(expected, dict):
        return given.keys() == expected.keys() and all(is_same(given[name], expected[name]) for name in given)
    if isinstance(given, list) and isinstance(expected, list):
        return len(given) == len(expected) and all(map(is_same, given, expected))
    return bool(given == expected) and isinstance(given, bool) == isinstance(expected, bool)


def _by_key(items: list[Any]) -> dict[str, Any]:
    return {folded(item if isinstance(item, str) else json.dumps(item, sort_keys=True)): item for item in items}


def _expected_items(expected: str) -> list[Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(expected), list):
            return items
    return _split(expected)


def _given_items(reply: str, expected: dict[str, Any]) -> list[Any]:
    """Reads a JSON list, an object's only list, or else items between commas or on lines."""
    with suppress(ValueError):
        if isinstance(items := final_json(reply, kind=list), list):
            return items
    text = unfenced(after_reasoning(reply))
    if "{" in text:
        found = final_json(reply, kind=dict)
        lists = [each for each in found.values() if isinstance(each, list)] if isinstance(found, dict) else []
        if len(lists) != 1:
            raise ValueError("The reply's JSON does not hold exactly one list.")
        return lists[0]
    if text.count("[") > text.count("]"):
        raise ValueError("The reply's list is cut off.")
    if NO_ITEMS.fullmatch(text) and folded(text.rstrip(".")) not in expected:
        return []
    if stated := stated_answers(text):
        text = text[stated[0].start :].strip().partition("\n\n")[0]
    elif not any(folded(text).startswith(key) for key in expected):
        text = LEAD_IN.sub("", text)
    parts = ([item] if folded(item) in expected else CONJUNCTION.split(item) for item in _split(text, keep=expected))
    return [part.strip(WRAPPING) for each in parts for part in each if part]


def _split(text: str, keep: dict[str, Any] | None = None) -> list[str]:
    """Splits a list written as text. A word such as "none" is no item, unless it is one to `keep`."""
    items = []
    for written in dict.fromkeys(SEPARATOR.split(text)):
        item = BULLET.sub("", written).strip().replace("\\_", "_")
        items.append(item if folded(item) in (keep or ()) else item.strip(WRAPPING))
    return [item for item in items if item.lower() not in NOTHING or folded(item) in (keep or ())]
