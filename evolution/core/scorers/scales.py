"""Reads the scale that a rubric grades on, so that a judge's 4 out of 5 is stored as 0.75."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
SENTENCE_END = re.compile(r"(?<=[^\d.][.!?])\s|(?<=\d[.!?])\s(?=[A-Z])|\n")
GRADING = (
    r"\b(?:rate|rating|scor(?:e|ing)|grad(?:e|ing)|scale|likert|mark|award|assign|give|return|output|evaluate|assess"
    r"|^how \w+ (?:is|was)|(?:^|(?<=[.?!] ))(?:answer|reply|respond) with|(?:higher|lower) is better"
    r"|points|stars|bewerte\w*|skala|note[rz]|échelle|punt[uú]\w+|califica|escala|оцени\w*)\b|评分|打分|評価"
)
GOOD = r"best|excellent|perfect|great|flawless|(?:very )?good"
BAD = r"worst|useless|terrible|awful|(?:very )?(?:bad|poor)"
QUALITY = rf"(?:the )?(?:{GOOD}|{BAD}|fair|ok|wrong|right|correct|incorrect|partly|partially|fully|not at all)\b"
# "1. Good grammar" is a criterion, and "1. Good" a level.
MEANS = r"(?![.)] (?!very)\w+ \w)\W{1,4}(?:(?:is|being|means|for) )?"

START, GLOSS = r"(?<![0-9A-Za-z.,:/-])", r" ?\([^()\n]{1,80}\)"
TO = r"(?:to|and|through|bis|à|a|al|até|до|到|から|[-\u2013\u2014~]|\.\.\.?)"
# "1 to 3 sentences" counts things, and is no scale.
COUNTED = r"[ -](?!stars|points|marks|means)(?:(?:\w+ )?(?:day|word|sentence|item)|[a-z]{3,}s\b)"
END = rf"(100|\d\d?)(?:\.0)?(?![.,:]?\d|{COUNTED})"
RANGE = rf"{START}(-?\d\d?)(?:\.0)?%?(?:{GLOSS})?,? ?{TO} ?\+?{END}"
MAXIMUM = rf"(?<!\d )\bout of {END}|(?<![\w/])/ ?{END}|\b(\d\d?)[- ](?:point|star)(?: \w+)? (?:scale|rating)"
# A level is a number that is to be given, or one that a word of quality explains.
GIVEN = (
    rf"(?:(?:{GRADING}|otherwise):?(?: it)?(?: a| of)? |^[-* ]*|[,;] (?:and |or )?| or ){END}"
    r"(?= ?[:=,(]| (?:if|when|for|or|points?|otherwise|-) ?|\.?$)"
)
EXPLAINED = rf"{START}(100|\d\d?){MEANS}{QUALITY}"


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
    rubric = _in_digits(rubric)
    sentences = SENTENCE_END.split(rubric)
    low, high = _range_in(sentences) or _maximum_in(sentences) or _levels_in(rubric) or (0, 1)
    falling = rf"lower is better|\b{low}{MEANS}(?:the )?(?:{GOOD})|\b{high}{MEANS}(?:the )?(?:{BAD})"
    is_reversed = _found(falling, rubric)
    return Scale(high, low) if is_reversed and high > 1 else Scale(low, high)


def may_ask_for(rubric: str, score: float) -> bool:
    """Whether a score that is off the scale could be the rubric's doing, and not a slip of the judge's."""
    return any(1 < score <= int(number) <= 100 for number in _found(r"(?<!\d)\d{1,3}(?!\d)", _in_digits(rubric)))


def _range_in(sentences: list[str]) -> tuple[int, int] | None:
    """If the parts have ranges of their own, the whole has the usual one or else the widest."""
    ranges = []
    for sentence in map(_without_condition, sentences):
        is_heading = len(sentence.split()) <= 4 and sentence == sentences[0]
        if is_heading or _found(rf"{GRADING}|\d{GLOSS} {TO} \d|\d {TO} \d+{GLOSS}", sentence):
            ranges += [(min(ends), max(ends)) for pair in _found(RANGE, sentence) if (ends := list(map(int, pair)))]
    ranges = [(low, high) for low, high in ranges if low <= 1 <= high and low < high]
    return (0, 1) if (0, 1) in ranges else max(ranges, key=lambda ends: ends[1] - ends[0], default=None)


def _maximum_in(sentences: list[str]) -> tuple[int, int] | None:
    grading = (each for each in map(_without_condition, sentences) if _found(GRADING, each))
    for marks, fraction, points in (found for each in grading for found in _found(MAXIMUM, each)):
        if (top := int(marks or fraction or points)) > 1:
            # The points of a scale are counted from 1, and marks from 0.
            return int(bool(points)), top
    return None


def _levels_in(rubric: str) -> tuple[int, int] | None:
    given = _found(GIVEN, rubric) if _found(GRADING, rubric) else []
    explained = _found(EXPLAINED, rubric)
    levels = {int(each) for each in given + (explained if len(set(explained)) > 1 else [])}
    # "Give 1 if all hold" makes any other numbers those of a list of criteria.
    is_top = _found(rf"(?:{GRADING}) 1 (?:only )?if (?:all|every|it (?:passes|meets))", rubric)
    return (min(levels), max(levels)) if len(levels) > 1 and min(levels) <= 1 and not is_top else None


def _without_condition(sentence: str) -> str:
    """Drops the condition in "score 1 if ...", which describes the reply and not the scale."""
    return re.split(r"(?<=\d|\)) (?:only )?(?:if|when)\b", sentence, maxsplit=1)[0]


def _in_digits(rubric: str) -> str:
    return re.sub(rf"\b(?:{'|'.join(NUMBERS)})\b", lambda word: str(NUMBERS.index(word[0])), rubric)


def _found(pattern: str, text: str) -> list[Any]:
    return re.findall(pattern, text, re.IGNORECASE | re.MULTILINE)
