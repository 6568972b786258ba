"""Finds one text's words in another: data that a change copies, held-out problems, and an erased session's words."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from evolution.core.review.diffs import UNSPACED
from evolution.core.text import digest

WORD = re.compile(rf"[^\W{UNSPACED}]+|[{UNSPACED}]")
LIST_NUMBER = re.compile(r"^\s*\d+[.)]\s")
# An email address, or a number as long as a phone's or a card's. Either is a copy by itself.
IDENTIFIER = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\d(?:[ -]?\d){8,}")
COPIED_WORDS, FEWEST_COPIED_WORDS, QUOTED_WORDS = 8, 4, 5
SHORTEST_TEXT, SHORTEST_NUMBER = 8, 3
WITHHELD = "[words of a held-out problem]"

# An erasure divides a text into terms, which must stay as they are, since the audit log holds their fingerprints.
TERM, UNSPACED_TERM = re.compile(r"\w+(?:[@.+-]\w+)*"), re.compile(f"[\u0e00-\u0e7f{UNSPACED}]")
# An order number or an email address identifies a person with no other word beside it.
PERSONAL_TERM = re.compile(r"(?=.*[\d@]).{5,}")

Phrase = tuple[str, ...]


def words_in(text: str) -> list[str]:
    return WORD.findall(_lower(text))


def wording_of(sentence: str) -> Phrase:
    """Identifies a sentence however it is numbered, spaced or punctuated."""
    return tuple(words_in(LIST_NUMBER.sub("", sentence)))


def _lower(text: str) -> str:
    """Lowers a text, with every character in its place. Only the Turkish İ would become two."""
    return text.replace("İ", "i").lower()


def strings_in(value: Any) -> Iterator[str]:
    """Yields the texts in a value, and in any JSON that they hold, such as a conversation's turns."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        yield value
    elif isinstance(value, int) and IDENTIFIER.fullmatch(str(value)):
        yield str(value)
    elif isinstance(value, Iterable):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def _decoded(component: str) -> str:
    """Returns a text without the escapes of JSON. It may be JSON as a whole, or line by line as worked examples are."""
    return "\n".join(strings_in(text.splitlines() for text in strings_in(component)))


def is_distinctive(answer: str) -> bool:
    return len(answer.strip()) >= (SHORTEST_NUMBER if answer.strip().isdigit() else SHORTEST_TEXT)


class Addition:
    """The words that a change adds, to be looked for in any number of texts."""

    def __init__(self, before: Iterable[str], after: Iterable[str]) -> None:
        old, new = ("\n".join(map(_decoded, side)) for side in (before, after))
        self.phrases = set(_phrases_up_to(words_in(new), COPIED_WORDS))
        self.phrases.difference_update(_phrases_up_to(words_in(old), COPIED_WORDS))
        self.identifiers = _identifiers(new) - _identifiers(old)

    def __bool__(self) -> bool:
        return bool(self.phrases)

    def copies(self, value: Any, *, fewest_words: int = FEWEST_COPIED_WORDS) -> bool:
        """Says whether it has eight words in a row of one of these texts, all of a shorter one, or an identifier."""
        for words in map(words_in, strings_in(value)):
            if len(words) >= fewest_words and not self.phrases.isdisjoint(_phrases_or_whole(words, COPIED_WORDS)):
                return True
        return self.copies_identifier(value)

    def copies_identifier(self, value: Any) -> bool:
        return bool(self.identifiers) and any(self.identifiers & _identifiers(text) for text in strings_in(value))


def without_quotes(texts: Sequence[str], *, of: Iterable[Any], unless_in: Iterable[Any]) -> list[str]:
    """Masks, in each text, any five words in a row from the values `of`, and the whole of any shorter one.

    Words that are also among `unless_in` give nothing away, as a label or a template's wording does not.
    """
    own = {phrase for text in texts for phrase in _phrases_up_to(words_in(text), QUOTED_WORDS)}
    quoted: set[Phrase] = set()
    for source in strings_in(of) if own else ():
        if len(words := words_in(source)) > 1 or is_distinctive(source):
            quoted |= own.intersection(_phrases_or_whole(words, QUOTED_WORDS))
    lengths = set(map(len, quoted))
    for words in map(words_in, strings_in(unless_in)) if quoted else ():
        quoted.difference_update(*(_phrases(words, length) for length in lengths))
    return [_masked(text, quoted) for text in texts] if quoted else list(texts)


def _masked(text: str, phrases: set[Phrase]) -> str:
    found = list(WORD.finditer(_lower(text)))
    words, hidden = [each[0] for each in found], set[int]()
    for length in set(map(len, phrases)):
        for start, phrase in enumerate(_phrases(words, length)):
            hidden.update(range(start, start + length) if phrase in phrases else ())
    parts, place = [], 0
    for number in sorted(hidden):
        if number - 1 not in hidden:
            parts += [text[place : found[number].start()], WITHHELD]
        place = found[number].end()
    return "".join([*parts, text[place:]])


class Quotations:
    """The phrases and identifiers of some texts, less those of `public` texts, such as the prompt that they echo."""

    def __init__(self, texts: Iterable[str], *, public: Iterable[str] = ()) -> None:
        self.phrases: set[Phrase] = set()
        for text in texts:
            if len(" ".join(terms := _terms(text))) >= SHORTEST_TEXT:
                self.phrases.update(_phrases_or_whole(terms, QUOTED_WORDS))
            self.phrases.update((each,) for each in (*filter(PERSONAL_TERM.fullmatch, terms), *_identifiers(text)))
        for text in public:
            self.phrases -= self.found_in(text)

    def found_in(self, text: str) -> set[Phrase]:
        return self.phrases.intersection(_quotable(text))


def fingerprint(phrase: Phrase) -> str:
    """Identifies a phrase without holding its words."""
    return digest(phrase)[:16]


def fingerprints_in(text: str) -> set[str]:
    return set(map(fingerprint, set(_quotable(text))))


def _quotable(text: str) -> Iterator[Phrase]:
    for form in {text, _decoded(text)} if "\\" in text else [text]:
        yield from _phrases_up_to(_terms(form), QUOTED_WORDS)
        yield from ((each,) for each in _identifiers(form))


def _terms(text: str) -> list[str]:
    return TERM.findall(UNSPACED_TERM.sub(r" \g<0> ", text.casefold()))


def _identifiers(text: str) -> set[str]:
    return {re.sub(r"[ -]", "", each) for each in IDENTIFIER.findall(text.lower())}


def _phrases(words: list[str], length: int) -> Iterator[Phrase]:
    """Gives every run of that many words in a row."""
    return zip(*(words[start:] for start in range(length)), strict=False)


def _phrases_or_whole(words: list[str], length: int) -> Iterator[Phrase]:
    return _phrases(words, min(len(words), length))


def _phrases_up_to(words: list[str], longest: int) -> Iterator[Phrase]:
    return chain.from_iterable(_phrases(words, length) for length in range(1, longest + 1))
