"""The `label` scorer, which finds the label that a reply gives as its answer."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import regex

from evolution.core.problems import Example
from evolution.core.replies import after_reasoning, answer_field, correction_in, last_boxed, stated_answers, unfenced
from evolution.core.scorers.answers import (
    WORD_END,
    WORD_START,
    acceptable,
    composed,
    folded,
    in_words,
    without_full_stop,
)
from evolution.core.scorers.base import Grade, ScorerOptions, right

# Of a longer reply, only this much of each end is searched for labels.
READ_AT_EACH_END = 10_000
NEARBY, SHORTEST_WORKING = 40, 300
DECORATION = " \t\r*_`\"'“”.!()[]#>"
NEGATED = regex.compile(
    r"(?:(?:\b(?:not|never|neither|nor|non|cannot|than|instead of|nicht|pas)|n['\u2019]t)"
    r"(?: (?:at all|an?|the|be|about|really|very|considered|think|it['\u2019]?s|it is|option|seem|look like"
    r"|say|call|consider|believe|that|this|it|is)"
    r"(?= ))*+[ -]"
    r"|\b(?:although|though|despite)(?: \w++){0,3} |\bno |不是?|非)[*_\"'`(]*+\Z",
    regex.IGNORECASE,
)
DISMISSED = regex.compile(
    r"[*_\"'`)]*+(?: (?:is|are) (?:wrong|incorrect|not|a distractor)\b| isn['\u2019]t|-free\b"
    r"|[:?][*_\"' ]*+(?:no|false)[*_\"']*+(?=\s*+(?:[.,;}]|\Z)|\n)|ではな|じゃな|[이가] 아[니닙])",
    regex.IGNORECASE,
)
ENDORSED = regex.compile(r"[*_\"'`)]*+ is (?:the )?(?:correct|right|best|answer)\b", regex.IGNORECASE)
CONCLUDED = regex.compile(
    r"(?:\b(?:therefore|thus|hence|so|overall)\b,?(?: [\w'\u2019]++){0,4}|\b(?:pick|choose|go with|(?:it|this) as)|="
    r"|\b(?:but|however)\b,?(?: \w++){0,3} (?:is|it['\u2019]s))"
    r" [*_\"'`(]*+\Z",
    regex.IGNORECASE,
)
ALTERNATIVE = regex.compile(r"[*_\"'`()]*+(?:,? or |\s?[/|]\s?)[*_\"'`(]*+", regex.IGNORECASE)
COMMA = regex.compile(r"[*_\"'`]*+(?:, ?|\n(?:- )?)[*_\"'`]*+")
WORD_FOLLOWS = regex.compile(
    r" (?!(?:is|or|and|because|since|as|was|seems|fits|given|due|with|for|in|if|but|which)\b)\p{Ll}|['\u2019]\p{L}"
)
SENTENCE_START = regex.compile(r"(?:\A|[.!?:\n])[\s*_\"]*+\Z")
SENTENCE_END = regex.compile(r"[.!?](?:\s|\Z)|。")


class Mention(NamedTuple):
    label: str
    before: str
    after: str
    start: int
    end: int


def label(example: Example, reply: str, options: ScorerOptions) -> Grade:
    wanted, answer = labels_in(example.expected), in_words(example.expected)
    known = _known(frozenset([*wanted, *options.labels]))
    given = known.given_by(reply)
    if not given:
        allowed = f" The labels are: {', '.join(options.labels)}." if 0 < len(options.labels) <= 50 else ""
        return Grade(0, f"Wrong. The reply names no label as its answer, and the right one is {answer}.{allowed}")
    if set(map(known.key, given)) <= set(map(known.key, wanted)):
        return right(answer)
    return Grade(0, f"Wrong. The reply gives {' or '.join(given)}, and the right label is {answer}.")


def check_label(expected: str, options: ScorerOptions) -> str | None:
    known = _known(frozenset(options.labels))
    for answer in labels_in(expected):
        if options.labels and known.key(answer) not in known.by_key:
            return f"Its expected answer {answer!r} is not one of the scorer's labels."
    return None


def labels_in(expected: str) -> list[str]:
    return list(map(without_full_stop, acceptable(expected)))


def distinct_labels(answers: Iterable[str]) -> list[str]:
    """Lists the labels that this scorer tells apart, each in its commonest spelling."""
    spellings = Counter(composed(label) for answer in answers for label in labels_in(answer))
    key = _key_for(spellings)
    return sorted({key(label): label for label, _ in reversed(spellings.most_common())}.values())


def _key_for(labels: Collection[str]) -> Callable[[str], str]:
    """Where spelling tells two labels apart, as with 1.1 and 1.10, it has to be exact."""
    return folded if len(set(map(_loose_key, labels))) < len(set(map(folded, labels))) else _loose_key


class _Labels:
    """A set of labels, and the ways in which a reply may write them."""

    def __init__(self, labels: frozenset[str]) -> None:
        self.key = _key_for(labels)
        self.is_strict = self.key is folded
        self.by_key = {self.key(each): each for each in sorted(labels) if self.key(each)}
        pattern = regex.escape if self.is_strict else _pattern
        # Longest first, so that "not spam" is found before "not".
        written = "|".join(map(pattern, sorted(self.by_key, key=len, reverse=True))) or "(?!)"
        self.pattern = regex.compile(f"(?V1i){WORD_START}(?:{written}){WORD_END}", cache_pattern=False)

    def given_by(self, reply: str) -> list[str]:
        """Returns the label that a reply gives, none, or the several between which it does not choose."""
        reply = after_reasoning(reply)
        if alone := self._alone(reply) or self._alone(correction_in(reply)):
            return alone
        if (field := answer_field(reply) or last_boxed(reply)) is not None:
            reply = field
        elif len(values := self._json_values(reply)) == 1:
            return values
        if len(reply) > 2 * READ_AT_EACH_END:
            reply = f"{reply[:READ_AT_EACH_END]}\n{reply[-READ_AT_EACH_END:]}"
        for stated in stated_answers(reply):
            sentence = SENTENCE_END.split(stated.text, maxsplit=1)[0]
            # Working under the heading "Answer:" is no statement of the answer.
            is_alone = stated.is_last_line and sentence == stated.text.rstrip(".! ")
            is_direct = stated.is_final or is_alone or self.pattern.match(sentence.lstrip(DECORATION))
            is_working = stated.is_heading and not is_direct
            given = self._alone(stated.text) or self._alone(sentence) or ([] if is_working else self._named(sentence))
            if given or (stated.is_final and len(stated.text.split()) == 1):
                return given
        lines = reply.strip().split("\n")
        return self._leading(lines) or self._leading(lines[::-1]) or self._named(reply)

    def _leading(self, lines: list[str]) -> list[str]:
        """Reads lines for as long as each is a label and nothing else."""
        found: list[str] = []
        for line in lines:
            if not (alone := self._alone(line)):
                break
            found += alone
        return list(dict.fromkeys(found))

    def _alone(self, text: str) -> list[str]:
        keys = (self.key(text), self.key(text.strip(DECORATION)))
        return [self.by_key[key] for key in keys if key in self.by_key][:1]

    def _json_values(self, reply: str) -> list[str]:
        with suppress(ValueError, RecursionError, AttributeError):
            values = json.loads(unfenced(reply)).values()
            return list({found for value in values if isinstance(value, str) for found in self._alone(value)})
        return []

    def _named(self, text: str) -> list[str]:
        """Reads prose: the last label that it concludes with, or else the first that it does not deny."""
        text = composed(text) if self.is_strict else _plain(text)
        mentions = list(self._mentions(text))
        if not mentions:
            return []
        first = mentions[0]
        # "Billing. It is ..." has given its answer, but "A. It is ..." may be going through the options.
        is_given = len(first.label) > 1 and not first.before.strip(DECORATION) and first.after.lstrip("*")[:1] in ".!"
        concluding = [] if is_given else [at for at, each in enumerate(mentions) if _is_conclusion(each)]
        if not concluding and self._is_unfinished(text, first):
            return []
        chosen = mentions[concluding[-1] if concluding else 0 :]
        for joint, fewest in ((ALTERNATIVE, 2), (COMMA, 3)):
            if len(offered := _joined(chosen, joint)) >= fewest:
                return offered
        return [chosen[0].label]

    def _is_unfinished(self, text: str, first: Mention) -> bool:
        """Says whether this is working that weighs several labels and breaks off, so that its first is no answer."""
        breaks_off = len(text) > SHORTEST_WORKING and text.rstrip()[-1] not in ".!。*`\"')"
        is_late = "\n" in text[: first.start].lstrip()
        return breaks_off and is_late and len(set(map(self.key, self.pattern.findall(text)))) > 1

    def _mentions(self, text: str) -> Iterator[Mention]:
        for match in self.pattern.finditer(text):
            start, end = match.span()
            before, after = text[max(start - NEARBY, 0) : start], text[end : end + NEARBY]
            label = self.by_key.get(self.key(match[0]))
            if label and not (NEGATED.search(before) or DISMISSED.match(after)):
                mention = Mention(label, before, after, start, end)
                if not _is_ordinary_word(match[0], mention):
                    yield mention


_known = lru_cache(maxsize=128)(_Labels)


def _is_conclusion(mention: Mention) -> bool:
    ends_sentence = mention.after.lstrip("*_\"'`)")[:1] in ("", ".", "!", "\n")
    return bool(ENDORSED.match(mention.after) or (ends_sentence and CONCLUDED.search(mention.before)))


def _joined(mentions: list[Mention], joint: regex.Pattern[str]) -> list[str]:
    """Lists the first label and those joined to it, as in "A or B"."""
    labels = [mentions[0].label]
    for earlier, later in pairwise(mentions):
        if later.start - earlier.end > NEARBY or not joint.fullmatch(earlier.after[: later.start - earlier.end]):
            break
        # In "4/5", the second number is the scale.
        if not (later.label.isdigit() and earlier.after.startswith("/")):
            labels.append(later.label)
    return list(dict.fromkeys(labels))


def _is_ordinary_word(written: str, mention: Mention) -> bool:
    """Says whether this is the article in "a tricky one", the d of "I'd", the "no" of "no doubt" or the 1 of -1."""
    word_follows = bool(WORD_FOLLOWS.match(mention.after))
    if written[0].isdigit():
        return mention.before.endswith(" -") or mention.before == "-"
    if written.lower() == "no":
        return word_follows and bool(mention.before)
    if len(written) > 1 or not written.isascii():
        return False
    if regex.search(r"\p{L}['\u2019.]\Z", mention.before) or regex.match(r"\.\p{L}\.", mention.after):
        return True
    opens_sentence = bool(SENTENCE_START.search(mention.before))
    return word_follows and (written in "aI" or (written == "A" and opens_sentence))


def _plain(text: str) -> str:
    """Removes Markdown's escapes, and the difference between Turkish's i's and others'."""
    return composed(text).replace("\\_", "_").replace("İ", "i").replace("\u0131", "i")


def _loose_key(label: str) -> str:
    """Identifies a label, whatever its case, the separators between its words, or zeros after its decimal point."""
    key = folded(_plain(label))
    if regex.fullmatch(r"-?\d++\.\d++", key):
        return key.rstrip("0").removesuffix(".")
    return regex.sub(r"(?<=\p{L})[ _-](?=\p{L})", " ", key)


def _pattern(key: str) -> str:
    if regex.fullmatch(r"-?\d+(\.\d+)?", key):
        return regex.escape(key) + ("0*+" if "." in key else r"(?:\.0++)?")
    return "[ _-]".join(map(regex.escape, key.split(" ")))
