"""What a scenario holds already, which decides whether a new row is taken and where it may go."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from django.db.models import QuerySet

from evolution.core.content import Content
from evolution.core.errors import NotFound
from evolution.core.problems import Example, Split, normalized
from evolution.core.settings.scenario import Settings
from evolution.core.templates import placeholders_in
from evolution.core.variables import templates_of, variables_wanted
from evolution.models import Doubt, Problem, Scenario
from evolution.models.problems import KEY, SPLIT_FIELDS
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.seal import seen_keys, seen_sessions, sessions_of


class StoredProblem(NamedTuple):
    key: int
    splits: tuple[Split, ...]
    is_curated: bool


@dataclass(frozen=True)
class Stock:
    problems: dict[str, StoredProblem] = field(default_factory=dict)
    """By digest."""
    seen: set[int] = field(default_factory=set)
    retired: dict[tuple[int, str], bool] = field(default_factory=dict)
    """For the input and answer of each retired problem, whether a person retired it."""
    erased: set[int] = field(default_factory=set)
    """By input alone."""
    variables: Collection[str] = ()
    """Those that count in a key."""
    sessions: dict[int, Split] = field(default_factory=dict)
    """The split of each session that has problems in use."""
    seen_sessions: set[int] = field(default_factory=set)

    def key_of(self, example: Example) -> int:
        return example.key_with(self.variables)

    def was_seen(self, example: Example) -> bool:
        is_session_seen = example.source is not None and example.source.session in self.seen_sessions
        return is_session_seen or example.key in self.seen or self.key_of(example) in self.seen

    def split_of_session(self, example: Example) -> Split | None:
        return self.sessions.get(example.source.session) if example.source else None

    @cached_property
    def sizes(self) -> Counter[Split]:
        return Counter(split for each in self.problems.values() for split in each.splits)

    @cached_property
    def in_use(self) -> dict[int, Split]:
        """Maps each input in use to its split. Of several, it takes the one that is most open to a search."""
        return {each.key: split for split in reversed(Split) for each in self.problems.values() if split in each.splits}

    def places(self, examples: Iterable[Example]) -> dict[str, Split]:
        """Maps inputs to the splits that they must go to: their own, their session's, or else train if seen."""
        return {
            example.asked(self.variables): self.in_use.get(key) or self.split_of_session(example) or Split.TRAIN
            for example in examples
            if (key := self.key_of(example)) in self.in_use or self.split_of_session(example) or self.was_seen(example)
        }

    def why_refused(self, example: Example, split: Split | None, *, revive: bool = False) -> str | None:
        """Says why a row may not be added, if it may not. With `revive`, it may repeat a retired problem."""
        place = self.split_of_session(example) or split
        if self.key_of(example) in self.in_use:
            return "A problem with this input is in use already."
        if example.key in self.erased:
            return "This input was erased, so it cannot be a problem again."
        if not revive and self.was_retired(example):
            return "This problem was retired or corrected."
        if split not in (None, place):
            return f"Its session has problems in the {place} split, which it must join."
        if place == Split.TEST and self.was_seen(example):
            return "A search has seen this input, so it cannot be a test problem."
        return None

    def was_retired(self, example: Example, *, by_hand: bool = False) -> bool:
        """Says whether a row repeats a retired problem. With another answer it is a fix, unless that was erased."""
        was_by_hand = self.retired.get((self.key_of(example), normalized(example.expected)))
        return example.key in self.erased or (was_by_hand is not None and (was_by_hand or not by_hand))


def stock_of(scenario: Scenario, variables: Collection[str] | None = None) -> Stock:
    """Reads a scenario's problems. Given other `variables`, it has the keys that `key_problems_by` would store."""
    variables = scenario.keyed_by if variables is None else variables
    changes, seen = changed_keys(scenario, variables), seen_keys(scenario)
    moved = {each.problem: each.new for each in changes}
    rows = scenario.problems.order_by().values_list("pk", "digest", KEY, "is_curated", *SPLIT_FIELDS.values())
    problems = {
        digest: StoredProblem(moved.get(pk, key), tuple(compress(SPLIT_FIELDS, flags)), is_curated)
        for pk, digest, key, is_curated, *flags in rows
    }
    retired = scenario.problems.retired().order_by("is_curated").values_list("pk", KEY, "expected", "is_curated")
    return Stock(
        problems,
        seen | {each.new for each in changes if each.old in seen},
        {(moved.get(pk, key), normalized(expected)): is_curated for pk, key, expected, is_curated in retired},
        set(scenario.problems.erased().values_list("input_key", flat=True)),
        variables,
        # An earlier release may have divided a session, and then the most open of its splits counts.
        {each: split for split in reversed(Split) for each in sessions_of(scenario.problems.in_split(split))},
        seen_sessions(scenario),
    )


class KeyChange(NamedTuple):
    problem: int
    old: int
    new: int


def changed_keys(scenario: Scenario, variables: Collection[str]) -> list[KeyChange]:
    """Lists the problems whose key would be another with these variables. An erased one keeps the key that it has."""
    if sorted(variables) == scenario.keyed_by:
        return []
    rows = scenario.problems.exclude(input="").order_by().values_list("pk", KEY, "input", "extra").iterator()
    keys = (KeyChange(pk, key, Example(text, extra=extra).key_with(variables)) for pk, key, text, extra in rows)
    return [each for each in keys if each.new != each.old]


def variables_in_use(scenario: Scenario | None, settings: Settings, applied: Content) -> set[str]:
    """Names the variables that tell problems apart: those in the templates of the file, or of the live variant."""
    contents = [applied, *([live_variant(scenario).content] if scenario else [])]
    # For {meta.language} only that field counts, since the rest of meta may hold an id.
    written = {name for each in contents for text in templates_of(settings, each) for name in placeholders_in(text)}
    return written.intersection(name for each in contents for name in variables_wanted(settings, each)) - {"input"}


def open_doubts(scenario: Scenario) -> QuerySet[Doubt]:
    doubts = Doubt.objects.open().filter(problem__scenario=scenario).select_related("problem", "step")
    return doubts.defer("step__request", "step__reply", "step__state")


def doubt_about(problem: Problem) -> Doubt:
    if (doubt := Doubt.objects.filter(problem=problem).first()) is None:
        raise NotFound(f"The answer of {problem} is not in doubt.")
    return doubt
