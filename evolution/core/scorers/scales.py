"""Reads the scale that a rubric grades on, so that a judge's 4 out of 5 is stored as 0.75."""

import re
from functools import lru_cache
from typing import NamedTuple

GLOSS = r"(?: ?\([^()\n]{1,80}\))?"
TO = r"(?:to|and|through|bis|à|a|al|até|tot|до|到|から|[-\u2013\u2014~]|\.\.\.?)"
TOP = r"(100|\d\d?)(?![.,]?\d)"
# "1 to 3 sentences" is no scale, so only these may follow one.
THEN = (
    r"(?=%? ?(?:[^\w\s%]|\n|\Z)|%? (?:points?|stars?|scale|score|rating|likert|where|with|for|based|on|by|how|and|as"
    r"|according|depending|using|inclusive|in|if|when|to)\b|%?[^\x00-\x7f])"
)
RANGES = (
    re.compile(rf"(?<![\w.,-])(-?\d\d?)(?:\.0)?%?{GLOSS},? ?{TO} ?\+?{TOP}{THEN}", re.I),
    re.compile(rf"(?<![\w.,])(10?|0)(?:,| for| if| means| =) [^\d.\n]{{1,60}} to {TOP}{THEN}", re.I),
)
MAXIMUM = re.compile(
    rf"\bout of {TOP}{THEN}|(?<![\w/])/ ?{TOP}|\b{TOP}[- ](?:point|star)(?: \w+)? (?:scale|rating)", re.I
)
LEVEL = re.compile(
    r"(?:^[-*|\s]*+|[,;.:(] ?)(\d\d?|100)\** ?(?:points? ?|stars? ?)?(?:[=:|]|[-\u2013\u2014] )(?!\d)"
    r"|\b(?:give|score|rate|award|grade|return|otherwise)(?: it)?(?: a| of)? (\d\d?|100)(?![.,]?\d)"
    rf"{THEN}|[,;] (?:and |or )?(\d\d?|100) (?:if|when|for|otherwise)\b",
    re.I | re.M,
)
GRADING = re.compile(
    r"\b(?:rat(?:e|ing)|scor|grad|scale|mark|award|points?\b|stars?\b|give|bewert|not[ea]|punt|calif|[eé]valu)"
    r"|评分|評価|оцен",
    re.I,
)
BEST, WORST = r"best|excellent|perfect|great|flawless|very good", r"worst|useless|terrible|awful|very (?:bad|poor)"
MEANS = r"\W{1,4}(?:(?:is|being|means|for) )?(?:the )?"


class Scale(NamedTuple):
    worst: int = 0
    best: int = 1

    def share(self, score: float) -> float | None:
        """Converts a score to the range from 0 to 1. Returns None for one that is not on the scale."""
        share = (score - self.worst) / (self.best - self.worst)
        return abs(share) if 0 <= share <= 1 else None


@lru_cache(maxsize=64)
def scale_of(rubric: str) -> Scale:
    """Returns the scale that a rubric states, as a range, a maximum or a list of levels. By default it is 0 to 1."""
    low, high = _ends(rubric)
    is_reversed = re.search(rf"lower is better|\b{low}{MEANS}(?:{BEST})|\b{high}{MEANS}(?:{WORST})", rubric, re.I)
    return Scale(high, low) if is_reversed else Scale(low, high)


def may_ask_for(rubric: str, score: float) -> bool:
    """Whether a score that is off the scale could be the rubric's doing, and not a slip of the judge's."""
    return any(1 < score <= int(number) <= 100 for number in re.findall(r"\b\d{1,3}\b", rubric))


def _ends(rubric: str) -> tuple[int, int]:
    ranges = [
        (min(ends), max(ends))
        for pattern in RANGES
        for match in pattern.finditer(rubric)
        if (ends := (int(match[1]), int(match[2])))[0] != ends[1] and min(ends) <= 1
        if GRADING.search(rubric) or "(" in match[0] or not rubric[: match.start()].strip()
    ]
    # If the parts have scales of their own, the whole has the usual one or else the widest.
    if ranges:
        return (0, 1) if (0, 1) in ranges else max(ranges, key=lambda ends: ends[1] - ends[0])
    levels = {int("".join(groups)) for groups in LEVEL.findall(rubric)}
    if len(levels) > 1 and min(levels) <= 1 and (GRADING.search(rubric) or re.search(f"{BEST}|{WORST}", rubric, re.I)):
        return min(levels), max(levels)
    if GRADING.search(rubric) and (match := MAXIMUM.search(rubric)) and (top := int("".join(match.groups("")))) > 1:
        # Stars and the points of a scale are counted from 1, and marks from 0.
        return int(bool(match[3])), top
    return 0, 1
