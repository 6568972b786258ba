"""Runs users' regular expressions with a time limit.

A pattern means what it means to `re`, which cannot be interrupted and holds the GIL. The `regex` library has a time
limit and releases the GIL, so it does the matching. The few terms that it reads differently are spelled out for it.
"""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from string import whitespace
from typing import TypeVar

import regex

Result = TypeVar("Result")

SECONDS = 1.0
SECONDS_WITH_THE_GIL = 0.005
# `regex` compiles a copy of a repeat's body for each time that it must match, with no time limit.
MOST_COPIES = 100_000

ESCAPE = r"\\N\{.*?\}|\\x..|\\u.{4}|\\U.{8}|\\[0-7]{2,3}|\\."
TERM = re.compile(
    rf"{ESCAPE}|\[\^?\]?(?:\\.|[^\]])*\]|\(\?#.*?\)|\(\?P=\w+\)|\{{(?:(?P<least>\d+),?|,)\d*\}}"
    r"|(?P<group>\((?:\?(?:P<\w+>|\(\w+\)|(?P<on>\w*)-?(?P<off>\w*):|\w+(?=\)))|))|.",
    re.DOTALL,
)
SET_MEMBER = re.compile(rf"({ESCAPE}|.)(?:-({ESCAPE}|.))?", re.DOTALL)

WORD = r"[\p{L}\p{N}_]"
# To `regex`, a combining mark is part of a word and ² is not.
SPELLINGS = {
    r"\w": WORD,
    r"\W": f"[^{WORD}]",
    r"\b": f"(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))",
    r"\B": f"(?:(?<={WORD})(?={WORD})|(?<!{WORD})(?!{WORD}))",
    r"\s": r"[\s\x1c-\x1f]",
    r"\S": r"[^\s\x1c-\x1f]",
}
# `re` takes these for cases of i, and `regex` does so only in part.
TURKISH = "İı"


class TooSlow(Exception):
    """A user's pattern or hook ran out of time."""


def why_invalid(pattern: str) -> str | None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        return str(error)
    return None


def search(pattern: str, text: str) -> regex.Match[str] | None:
    return _within(SECONDS, partial(_compiled(pattern).search, text))


def search_last(pattern: str, text: str) -> regex.Match[str] | None:
    matches = partial(_compiled(pattern).finditer, text)
    last = _within(SECONDS, lambda **limits: deque(matches(**limits), maxlen=1))
    return last[0] if last else None


def replace(pattern: str, replacement: str, text: str, *, seconds: float) -> str:
    return _within(seconds, partial(_compiled(pattern).sub, replacement, text))


def _within(seconds: float, attempt: Callable[..., Result]) -> Result:
    """Limits an attempt to these seconds of the whole process's CPU time, which is what `regex` counts."""
    # To `regex`, a negative limit is none.
    if seconds > 0:
        # Most end at once, and on a busy server would wait longer to get the GIL back after each match.
        with suppress(TimeoutError, MemoryError):
            return attempt(timeout=min(seconds, SECONDS_WITH_THE_GIL), concurrent=False)
        with suppress(TimeoutError, MemoryError):
            return attempt(timeout=seconds, concurrent=True)
    raise TooSlow(f"The pattern took more than {seconds:g} s. Bound its repeats, and do not nest them.")


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> regex.Pattern[str]:
    # For each group that is open: its flags, and the most copies that anything in it needs.
    flags, copies = [{name for name in "aix" if re.compile(pattern).flags & re.RegexFlag[name.upper()]}], [1]
    spelled, position, last = [], 0, 1
    while term := TERM.match(pattern, position):
        position = term.end()
        if "x" in flags[-1] and (term[0] == "#" or term[0] in whitespace):
            position = f"{pattern}\n".index("\n", position) if term[0] == "#" else position
            continue
        if term["group"]:
            on, off = set(term["on"] or ""), set(term["off"] or "")
            flags.append((flags[-1] | on) - off - ({"a"} if "u" in on else set()))
            copies.append(1)
        elif term[0] == ")":
            flags.pop()
        last = copies.pop() if term[0] == ")" else last * max(int(term["least"]), 1) if term["least"] else 1
        copies[-1] = max(copies[-1], last)
        spelled.append(_spelled(term[0], flags[-1]))
    if copies[0] > MOST_COPIES:
        raise TooSlow(f"The pattern requires more than {MOST_COPIES:,} repeats.")
    # Version 1 has sets within sets. Its full case folding would match ß with ss.
    return regex.compile("(?-f)" + "".join(spelled), regex.VERSION1, cache_pattern=False)


def _spelled(term: str, flags: set[str]) -> str:
    spellings = {} if "a" in flags else SPELLINGS
    if not term.startswith("[") and term not in ("i", "I", *TURKISH):
        # To `regex`, a brace may begin a fuzzy match.
        return r"\{" if term == "{" else spellings.get(term, term)
    spelled = _spelled_set(term, spellings) if term.startswith("[") else term
    if "i" not in flags or "a" in flags:
        return spelled
    matched = "|".join(re.findall(term, f"iI{TURKISH}", re.IGNORECASE)) or "(?!)"
    return f"(?:(?-i:{matched})|(?-i:(?![iI{TURKISH}])){spelled})"


def _spelled_set(term: str, spellings: dict[str, str]) -> str:
    def member(text: str) -> str:
        # In a set, \b is a backspace. To `regex`, [:alpha:] is a class there, and && and -- are operators.
        return re.escape(text) if len(text) == 1 else text if text == r"\b" else spellings.get(text, text)

    opening = "[^" if term.startswith("[^") else "["
    ranges = SET_MEMBER.findall(term[len(opening) : -1])
    return opening + "".join("-".join(map(member, filter(None, ends))) for ends in ranges) + "]"
