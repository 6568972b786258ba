"""Finds one text's words in another: data that a change copies, and held-out problems that a person quotes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from evolution.core.review.diffs import UNSPACED
from evolution.core.text import Phrase, phrases_in

WORD = re.compile(rf"[^\W{UNSPACED}]+|[{UNSPACED}]")
# An email address, or a number as long as a phone's or a card's. Either is a copy by itself.
IDENTIFIER = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\d(?:[ -]?\d){8,}")
COPIED_WORDS, FEWEST_COPIED_WORDS = 8, 4
SHORTEST_ANSWER, SHORTEST_NUMBER = 8, 3
QUOTED_WORDS = 5
WITHHELD = "[words of a held-out problem]"


def words_in(text: str) -> list[str]:
    return WORD.findall(text.lower())


def strings_in(value: Any) -> Iterator[str]:
    """Yields the texts in a value, and in any JSON that they hold, such as a conversation's turns."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        yield value
    elif isinstance(value, Iterable):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def is_distinctive(answer: str) -> bool:
    return len(answer.strip()) >= (SHORTEST_NUMBER if answer.strip().isdigit() else SHORTEST_ANSWER)


class Addition:
    """The words that a change adds, to be looked for in any number of texts."""

    def __init__(self, before: Iterable[str], after: Iterable[str]) -> None:
        # A line may be JSON, as a worked example is.
        old, new = ("\n".join(strings_in(text.splitlines() for text in strings_in(side))) for side in (before, after))
        old_words, new_words = words_in(old), words_in(new)
        self.phrases = {
            length: set(phrases_in(new_words, length)) - set(phrases_in(old_words, length))
            for length in range(1, COPIED_WORDS + 1)
        }
        self.identifiers = _identifiers(new) - _identifiers(old)

    def __bool__(self) -> bool:
        return any(self.phrases.values())

    def copies(self, value: Any, *, fewest_words: int = FEWEST_COPIED_WORDS) -> bool:
        """Says whether it has eight words in a row of one of these texts, all of a shorter one, or an identifier."""
        for text in strings_in(value):
            words = words_in(text)
            length = min(len(words), COPIED_WORDS)
            if length >= fewest_words and not self.phrases[length].isdisjoint(phrases_in(words, length)):
                return True
        return self.copies_identifier(value)

    def copies_identifier(self, value: Any) -> bool:
        return bool(self.identifiers) and any(self.identifiers & _identifiers(text) for text in strings_in(value))


def without_quotes(texts: Sequence[str], *, of: Iterable[Any], unless_in: Iterable[Any]) -> list[str]:
    """Masks, in each text, any five words in a row from the values `of`, and the whole of any shorter one.

    Words that are also among `unless_in` give nothing away, as a label or a template's wording does not.
    """
    lengths = range(1, QUOTED_WORDS + 1)
    own = {phrase for text in texts for length in lengths for phrase in phrases_in(words_in(text), length)}
    quoted: set[Phrase] = set()
    for source in strings_in(of) if own else ():
        if len(words := words_in(source)) > 1 or (words and is_distinctive(source)):
            quoted |= own.intersection(phrases_in(words, min(len(words), QUOTED_WORDS)))
    found_lengths = set(map(len, quoted))
    for source in strings_in(unless_in) if quoted else ():
        words = words_in(source)
        quoted.difference_update(*(phrases_in(words, length) for length in found_lengths))
    return [_masked(text, quoted) for text in texts] if quoted else list(texts)


def _masked(text: str, phrases: set[Phrase]) -> str:
    found = list(WORD.finditer(text))
    words, hidden = [each[0].lower() for each in found], set[int]()
    for length in set(map(len, phrases)):
        for start, phrase in enumerate(phrases_in(words, length)):
            hidden.update(range(start, start + length) if phrase in phrases else ())
    parts, place = [], 0
    for number in sorted(hidden):
        if number - 1 not in hidden:
            parts += [text[place : found[number].start()], WITHHELD]
        place = found[number].end()
    return "".join([*parts, text[place:]])


def _identifiers(text: str) -> set[str]:
    return {re.sub(r"[ -]", "", each) for each in IDENTIFIER.findall(text.lower())}
