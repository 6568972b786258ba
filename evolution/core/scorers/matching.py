"""The scorers that match a reply's text: `exact`, `contains` and `regex`."""

import re

import regex as unicode_regex

from evolution.core import patterns
from evolution.core.problems import Example
from evolution.core.replies import CLOSING_TAG, after_reasoning
from evolution.core.scorers.answers import acceptable, folded, in_words, whole_word
from evolution.core.scorers.base import Grade, ScorerOptions, right


def exact(example: Example, reply: str, options: ScorerOptions) -> Grade:
    # A list's own JSON passes too, for a problem whose answer is that very text.
    if folded(_answer(example.expected, reply)) in map(folded, [example.expected, *acceptable(example.expected)]):
        return right(in_words(example.expected))
    return Grade(0, f"Wrong. The reply should be exactly: {in_words(example.expected)}")


def contains(example: Example, reply: str, options: ScorerOptions) -> Grade:
    given, wanted = folded(_answer(example.expected, reply)), map(folded, acceptable(example.expected))
    if any(unicode_regex.search(whole_word(each), given) if options.whole_words else each in given for each in wanted):
        return right(in_words(example.expected))
    how = ", as whole words" if options.whole_words else ""
    return Grade(0, f"Wrong. The reply should contain{how}: {in_words(example.expected)}")


def regex(example: Example, reply: str, options: ScorerOptions) -> Grade:
    pattern = options.pattern or example.expected
    find = patterns.search_last if options.last else patterns.search
    match = find(_between_words(pattern) if options.whole_words else pattern, _answer(pattern, reply))
    if match is None:
        answer = f" The answer is {example.expected}." if options.pattern and example.expected else ""
        return Grade(0, f"Wrong.{answer} The reply should match the pattern {pattern}")
    if not (options.pattern and example.expected):
        return Grade(1, f"Right. The reply matches the pattern {pattern}")
    found = match[1 if match.re.groups else 0] or ""
    if found.strip().casefold() == example.expected.strip().casefold():
        return right(example.expected)
    return Grade(0, f"Wrong. The reply gives {found}, and the answer is {example.expected}.")


def check_regex(expected: str, options: ScorerOptions) -> str | None:
    if error := patterns.why_invalid(expected):
        return f"The regex scorer cannot read its expected answer: {error}."
    return None


def _between_words(pattern: str) -> str:
    # Flags must stay at the start, and a verbose pattern may end in a comment.
    flags = "".join(re.findall(r"\A(?:\(\?[aimsux]+\))+", pattern))
    end = "\n" if "x" in flags else ""
    return rf"{flags}(?<!\w)(?:{pattern.removeprefix(flags)}{end})(?!\w)"


def _answer(wanted: str, reply: str) -> str:
    """Drops the reasoning, unless its tags are a part of what is looked for."""
    return reply if CLOSING_TAG.search(wanted.replace("\\", "")) else after_reasoning(reply)
