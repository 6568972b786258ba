"""What every scorer needs to read an answer: the acceptable ones, and a form in which texts compare."""

import json
import unicodedata

import regex

MANY_MARKS = regex.compile(r"\p{M}{30}")
# Chinese, Japanese, Thai and their like put no space between words, and Korean none before an ending.
JOINING = r"[[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
# 5 is no word in 1.5 or 5,000, and neither is card in card_arrival.
WORD_START = rf"(?:(?<!{JOINING}|{JOINING}_|\d[.,](?=\d))|(?=[\p{{L}}--{JOINING}]))"
WORD_END = rf"(?:(?!_?{JOINING}|(?<=\d)[.,]\d)|(?<=[\p{{L}}--{JOINING}]))"


def listed(expected: str) -> list[str] | None:
    """Returns the items of an expected answer that is a JSON list of plain values. Numbers stay as written."""
    if not expected.lstrip().startswith("["):
        return None
    try:
        items = json.loads(expected, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(item, str | bool) for item in items):
        return None
    return [item.strip() if isinstance(item, str) else json.dumps(item) for item in items]


def acceptable(expected: str) -> list[str]:
    """Lists the answers that count as right. A blank item is none, since every reply would contain it."""
    return [item for item in listed(expected) or () if item] or [expected.strip()]


def without_full_stop(label: str) -> str:
    """Drops the full stop that someone typed after a label. That of "U.S." is a part of it."""
    return regex.sub(r"\A([^.。]+)[.。]\Z", r"\1", label)


def in_words(expected: str) -> str:
    return " or ".join(acceptable(expected))


def folded(text: str) -> str:
    """Removes differences of case, line endings and Unicode composition."""
    return composed(composed(text.strip().replace("\r\n", "\n")).casefold())


def composed(text: str) -> str:
    # Sorting a long run of combining marks takes quadratic time, so runs are broken as Unicode advises.
    return unicodedata.normalize("NFC", MANY_MARKS.sub("\\g<0>\N{COMBINING GRAPHEME JOINER}", text))


def whole_word(text: str) -> str:
    """Writes a pattern for a text that is not part of a longer word or number."""
    return f"(?V1){WORD_START}{regex.escape(text)}{WORD_END}"
