"""What a reviewer must know of a change, and the concerns that its text and its gains alone can raise."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from evolution.core.components import DESCRIBED, ComponentKind
from evolution.core.quotations import strings_in, wording_of
from evolution.core.review.diffs import changed_names
from evolution.core.search.edits import passages_in
from evolution.core.templates import listed, variables_in
from evolution.core.text import counted

LONGER_BY_FACTOR, LONGER_BY_CHARACTERS = 2, 500
# A sentence is sought in this many that share its rarest word. Past that it counts as removed, which is the safe side.
MOST_COMPARED = 100


class Severity(StrEnum):
    BLOCKER = "blocker"
    """An approval must override it."""
    WARNING = "warning"


@dataclass(frozen=True)
class Concern:
    severity: Severity
    kind: str
    text: str
    problems: list[int] = field(default_factory=list)


def blocker(kind: str, text: str, problems: list[int] | None = None) -> Concern:
    return Concern(Severity.BLOCKER, kind, text, problems or [])


def warning(kind: str, text: str, problems: list[int] | None = None) -> Concern:
    return Concern(Severity.WARNING, kind, text, problems or [])


def text_warnings(
    before: Mapping[str, str], after: Mapping[str, str], kinds: Mapping[str, ComponentKind]
) -> Iterator[Concern]:
    if removed := removed_instructions(before, after, kinds):
        quotes = "".join(f"\n“{instruction}”" for instruction in removed)
        yield warning("removes_instruction", f"It removes or rewrites {counted(len(removed), 'instruction')}:{quotes}")
    for name, old in before.items():
        new = after.get(name, "")
        if dropped := variables_in(old) - variables_in(new):
            yield warning("drops_variable", f"It drops {listed(dropped)} from {name}.")
        if len(new) > max(LONGER_BY_FACTOR * len(old), len(old) + LONGER_BY_CHARACTERS):
            yield warning(
                "grows", f"{name} grows from {len(old):,} to {len(new):,} characters, which every call pays for."
            )


def removed_instructions(
    before: Mapping[str, str], after: Mapping[str, str], kinds: Mapping[str, ComponentKind]
) -> list[str]:
    """Lists the sentences that lose a word, since nothing here can tell whether "never" to "rarely" keeps a rule."""
    changed = changed_names(before, after)
    old, new = (
        [each for name in changed for each in _sentences(side.get(name, ""), kinds[name])] for side in (before, after)
    )
    return [" ".join(sentence.split()) for sentence in lost_sentences(old, new)]


def lost_sentences(before: Iterable[str], after: Iterable[str], *, may_reword: bool = False) -> list[str]:
    """Lists the sentences that lose a word. One that is moved, renumbered, wrapped anew or added to is kept.

    With `may_reword`, so is one of which another keeps over half of the words.
    """
    old, new = ({wording_of(each): each for each in side} for side in (before, after))
    added = [words for words in new if words not in old]
    having = defaultdict(list)
    for words in added:
        for word in set(words):
            having[word].append(words)
    # A sentence that was divided runs on across those that were added.
    run_on = f" {' '.join(word for words in added for word in words)} "
    return [
        sentence
        for words, sentence in old.items()
        if words
        and words not in new
        and f" {' '.join(words)} " not in run_on
        and not any(
            _is_within(words, longer) for longer in min(map(having.__getitem__, words), key=len)[:MOST_COMPARED]
        )
        and not (may_reword and any(2 * len({*words} & {*each}) > len({*words}) for each in new))
    ]


def shrinking_gain(*, validation: float, test: float) -> list[Concern]:
    if validation <= 0 or round(test, 3) >= round(validation, 3):
        return []
    text = f"It gains less on test ({test:+.3f}) than on validation ({validation:+.3f}). Go by the test figure."
    return [warning("gain_shrinks", text)]


def _sentences(text: str, kind: ComponentKind) -> list[str]:
    """Lists what may instruct a model: any text but a worked example. Of tools and schemas, that is their strings."""
    if kind in DESCRIBED:
        return [passage.text for each in strings_in(text) for passage in passages_in(each)]
    return [] if kind == ComponentKind.EXAMPLES else [passage.text for passage in passages_in(text, kind)]


def _is_within(words: tuple[str, ...], longer: tuple[str, ...]) -> bool:
    rest = iter(longer)
    return all(word in rest for word in words)
