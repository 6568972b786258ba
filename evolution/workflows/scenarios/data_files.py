"""Syncs a scenario's problems with its data files.

The changes are worked out with no lock and written in batches, because SQLite has one lock for all scenarios.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

from evolution.core.inputs import prompt_in, turns_of
from evolution.core.problems import Example, Split, Splits, assign_splits, deduplicate, input_key
from evolution.core.text import as_text, counted
from evolution.formats.scenarios.scenario_file import SPLIT_KEYS, ScenarioFile
from evolution.models import Problem, Scenario, Variant
from evolution.models.bulk import insert_rows
from evolution.models.problems import SPLIT_FIELDS
from evolution.queries.scenarios.problems import Stock, stock_of, variables_in_use
from evolution.workflows.search.seal import key_problems_by

BATCH = 1000


class Placement(NamedTuple):
    """A change to one problem."""

    digest: str
    splits: tuple[Split, ...]
    new: Example | None = None
    is_curated: bool = False


@dataclass(frozen=True)
class Sync:
    variables: set[str]
    """Those that tell problems with one input apart."""
    placements: list[Placement]
    sizes_before: dict[str, int]
    sizes_after: dict[str, int]
    warnings: list[str]

    @property
    def batches(self) -> list[list[Placement]]:
        """Divides the placements into one batch or more."""
        return [self.placements[start : start + BATCH] for start in range(0, len(self.placements) or 1, BATCH)]


def without_first_prompt(file: ScenarioFile) -> ScenarioFile:
    """Takes the first variant's prompt out of the conversations that open with it, as fine-tuning lines do.

    Production sends a variant's prompt in place of that one, so a search must not send both.
    """
    first = Variant.objects.filter(scenario__name=file.name).order_by("pk").first()
    prompts, shorter = {text.strip() for text in (first or file.content).components.values()}, {}
    for example in chain(file.unsplit, *file.splits.values()):
        prompt, turns = prompt_in(turns_of(example.input) or [])
        if prompt and prompt in prompts and turns:
            shorter[example.input] = as_text(turns)
    # Problems that were stored with it would pass for new ones, and could be dealt from training into the test.
    keys = [input_key(text) for text in islice(shorter, BATCH)]
    stored = Problem.objects.filter(scenario__name=file.name, input_key__in=keys)
    if file.settings.evolution.runner.name != "chat" or stored.exists():
        return file

    def shortened(examples: list[Example]) -> list[Example]:
        return [replace(each, input=shorter[each.input]) if each.input in shorter else each for each in examples]

    splits = {split: shortened(examples) for split, examples in file.splits.items()}
    return replace(file, splits=splits, unsplit=shortened(file.unsplit))


def plan_sync(scenario: Scenario | None, file: ScenarioFile) -> Sync:
    """Works out what the files change. Problems that are gone are retired, and keep their scores."""
    variables = variables_in_use(scenario, file.settings, file.content)
    stock = stock_of(scenario, variables) if scenario else Stock(variables=variables)
    splits, warnings = _splits_of(file, stock)
    sealed_by_hand = {each.key for each in stock.problems.values() if each.is_curated and Split.TEST in each.splits}
    wanted: dict[str, tuple[Split, ...]] = defaultdict(tuple)
    examples, retired = {}, set()
    for split in Split:
        for example in splits[split]:
            stored = stock.problems.get(example.digest)
            if stored and stored.is_curated:
                continue
            if not (stored and stored.splits) and stock.was_retired(example, by_hand=True):
                retired.add(example.digest)
            elif split == Split.TEST or stock.key_of(example) not in sealed_by_hand:
                examples[example.digest] = example
                wanted[example.digest] += (split,)
    sealed = [examples[digest] for digest, places in wanted.items() if Split.TEST in places]
    all_sealed = sealed_by_hand.union(map(stock.key_of, sealed))
    placements, after = [], Counter[Split]()
    for digest, stored in stock.problems.items():
        if stored.is_curated:
            places = () if stored.key in all_sealed and Split.TEST not in stored.splits else stored.splits
        else:
            places = wanted.get(digest, ())
        after.update(places)
        if places != stored.splits:
            placements.append(Placement(digest, places, is_curated=stored.is_curated))
    for digest, example in examples.items():
        if digest not in stock.problems:
            after.update(wanted[digest])
            placements.append(Placement(digest, wanted[digest], new=example))
    if seen := sum(map(stock.was_seen, sealed)):
        warnings.append(
            f"{counted(seen, 'test problem')} served in an earlier search, so the test is not fully sealed."
        )
    if retired:
        warnings.append(f"Left out {counted(len(retired), 'row')} for repeating a retired or corrected problem.")
    sizes_before, sizes_after = ({split.value: each[split] for split in Split} for each in (stock.sizes, after))
    return Sync(variables, placements, sizes_before, sizes_after, [*file.notes, *warnings])


def _splits_of(file: ScenarioFile, stock: Stock) -> tuple[Splits, list[str]]:
    given = file.splits
    if file.unsplit:
        seed = file.settings.evolution.gepa.seed
        named = {each.asked(stock.variables): split for split in Split for each in given[split]}
        earlier, beside = stock.places(file.unsplit) | named, Counter(named.values())
        dealt = assign_splits(file.unsplit, seed=seed, earlier=earlier, beside=beside, variables=stock.variables)
        given = {split: given[split] + dealt[split] for split in Split}
    splits, warnings = deduplicate(given, stock.variables)
    for split in Split:
        if given[split] and not splits[split]:
            cause = "Every problem here is also in the test split, which a search may never see."
            raise file.error(["evolution", SPLIT_KEYS[split]], cause)
    return splits, warnings


def write_batch(scenario: Scenario, batch: Sequence[Placement], variables: Collection[str]) -> None:
    """Stores placements. Needs the scenario's lock."""
    key_problems_by(scenario, variables)
    # Since the plan was made, a search or a person may have stored one of these, or curated it.
    found = scenario.problems.filter(digest__in=[each.digest for each in batch]).order_by()
    stored = {digest: (pk, is_curated) for digest, pk, is_curated in found.values_list("digest", "pk", "is_curated")}
    new, moved = [], defaultdict(list)
    for digest, splits, example, was_curated in batch:
        if digest in stored:
            if stored[digest][1] == was_curated:
                moved[splits].append(stored[digest][0])
        elif example:
            texts = {"input": example.input, "expected": example.expected, "extra": example.extra}
            keys = {"input_key": example.key, "variables_key": example.key_with(variables)}
            new.append(Problem(scenario_id=scenario.pk, digest=digest, **keys, **texts))
            new[-1].place_in(splits)
    insert_rows(new)
    for splits, ids in moved.items():
        Problem.objects.filter(pk__in=ids).update(**{field: split in splits for split, field in SPLIT_FIELDS.items()})
