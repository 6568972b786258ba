"""Problems as plain values, and how they are divided into splits."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from evolution.core.templates import value_of
from evolution.core.text import as_text, counted, digest, shorten


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


SHARES = {Split.VALIDATION: 0.3, Split.TRAIN: 0.4, Split.TEST: 0.3}


class Source(NamedTuple):
    """The ids of the trace that a problem's words came from, and of its session."""

    trace: int
    session: int


@dataclass(frozen=True)
class Example:
    input: str
    expected: str = ""
    extra: dict[str, Any] = field(default_factory=dict)
    source: Source | None = field(default=None, compare=False)

    @cached_property
    def digest(self) -> str:
        return digest([self.input, self.expected, self.extra])

    @cached_property
    def key(self) -> int:
        """Identifies its input alone."""
        return input_key(self.input)

    def asked(self, variables: Collection[str]) -> str:
        """Returns what makes it the problem that it is: its input, and those of these variables that it has."""
        values = {name: normalized(value_of(name, self.extra) or "") for name in sorted(variables)}
        used = {name: text for name, text in values.items() if text}
        return as_text([normalized(self.input), used]) if used else self.input

    def key_with(self, variables: Collection[str]) -> int:
        """Identifies it for dealing and the seal. Other fields play no part, or an id column would defeat the seal."""
        return input_key(self.asked(variables)) if variables and self.extra else self.key


Splits = dict[Split, list[Example]]


def normalized(text: str) -> str:
    """Normalises case and spacing, so that inputs which differ only in those compare equal."""
    return " ".join(text.casefold().split())


def input_key(text: str) -> int:
    """Identifies an input, whatever its case and spacing, by a number that fits a database's integer."""
    hashed = hashlib.sha256(normalized(text).encode(errors="replace"))
    return int.from_bytes(hashed.digest()[:8], signed=True)


def assign_splits(
    examples: Sequence[Example],
    *,
    seed: int,
    earlier: Mapping[str, Split],
    beside: Mapping[Split, int] | None = None,
    variables: Collection[str] = (),
) -> Splits:
    """Assigns the problems of one data set to the train, validation and test splits.

    What is `asked` keeps the split that it had `earlier`, so new rows never push a training problem into the test.
    `beside` counts the other problems in each split, so that these go to the splits that are below their share.
    The problems of one session stay together, since a later turn repeats the earlier ones.
    """
    texts, keys = [each.asked(variables) for each in examples], [each.key_with(variables) for each in examples]
    places = {key: earlier[text] for text, key in zip(texts, keys, strict=True) if text in earlier}
    sizes = Counter(places.values()) + Counter(beside)
    groups: dict[int | str, set[int]] = defaultdict(set)
    ranks: dict[int | str, str] = {}
    for example, text, key in zip(examples, texts, keys, strict=True):
        name = example.source.session if example.source else text
        groups[name].add(key)
        # By its words, so that the same data is divided alike whatever ids a database gives it.
        ranks[name] = max(ranks.get(name, ""), digest([seed, text]))
    for name in sorted(groups, key=ranks.__getitem__):
        taken = {places[key] for key in groups[name] if key in places}
        shortest = min(SHARES, key=lambda split: sizes[split] / SHARES[split])
        place, fresh = most_open(taken) or shortest, groups[name].difference(places)
        places |= dict.fromkeys(fresh, place)
        sizes[place] += len(fresh)
    return {split: [each for each, key in zip(examples, keys, strict=True) if places[key] == split] for split in Split}


def most_open(splits: Collection[Split]) -> Split | None:
    """Returns the one of these splits that a search sees most of."""
    return next((split for split in Split if split in splits), None)


def conflict_warnings(examples: Sequence[Example], variables: Collection[str] = ()) -> list[str]:
    """Warns of inputs that are given with more than one answer."""
    alike: dict[int, dict[str, Example]] = {}
    for example in examples:
        alike.setdefault(example.key_with(variables), {})[example.expected.strip()] = example
    if not (conflicts := [next(iter(answers.values())) for answers in alike.values() if len(answers) > 1]):
        return []
    return [
        f"Rows have the same input and different answers, for {counted(len(conflicts), 'input')} such as "
        f"“{shorten(conflicts[0].input, 80)}”. Each was kept as a problem, so retire any that is wrong."
    ]


def deduplicate(splits: Splits, variables: Collection[str] = ()) -> tuple[Splits, list[str]]:
    """Drops repeats, and keeps test inputs out of the other splits. Returns what it did as warnings."""
    sealed = {example.key_with(variables) for example in splits[Split.TEST]}
    tidied: Splits = {}
    warnings = []
    for split, examples in splits.items():
        unique = list({example.digest: example for example in examples}.values())
        tidied[split] = [
            example for example in unique if split == Split.TEST or example.key_with(variables) not in sealed
        ]
        if repeats := len(examples) - len(unique):
            warnings.append(f"The {split} split has {counted(repeats, 'repeated row')}; each problem counts once.")
        if leaks := len(unique) - len(tidied[split]):
            warnings.append(f"Left {counted(leaks, 'problem')} out of the {split} split, for being in the test split.")
    trained_on = {example.key_with(variables) for example in tidied[Split.TRAIN]}
    if shared := sum(example.key_with(variables) in trained_on for example in tidied[Split.VALIDATION]):
        warnings.append(
            f"The train and validation splits share {counted(shared, 'problem')}, "
            "so validation scores will overstate a prompt that memorises them."
        )
    return tidied, warnings
