"""Adds a batch of problems, from a request or a data file, and accounts for every one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from evolution.core.dialects import MessageReader
from evolution.core.errors import Invalid, TooLarge, as_invalid
from evolution.core.problems import Example, Split, conflict_warnings
from evolution.core.requests import request_warnings
from evolution.core.roles import Permission
from evolution.core.text import counted
from evolution.core.variables import variables_kept
from evolution.formats.scenarios.datasets import Columns, Reading, read_examples
from evolution.formats.scenarios.suggestions import CHECK_COLUMNS
from evolution.models import Actor, Problem, Scenario
from evolution.queries.people.access import require
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.problems import stock_of
from evolution.workflows.scenarios.curation import add_problems
from evolution.workflows.transactions import locked

# They are stored in one transaction, which a rollback would have to wait for.
MOST_PROBLEMS = 1000
REPEATED = "Another problem of this request has this input, and was added."


@dataclass(frozen=True)
class Skipped:
    index: int
    reason: str


@dataclass(frozen=True)
class Additions:
    """It does not say where a problem was dealt, since that would tell the sender which are test problems."""

    added: int
    skipped: list[Skipped]
    warnings: list[str]


def add_batch(
    *, actor: Actor, scenario: Scenario, rows: Sequence[tuple[Example, Split | None]], revive: bool = False
) -> Additions:
    """Adds problems by the rules of an upload. One that cannot be scored refuses the whole batch."""
    require(actor, Permission.CURATE, scenario)
    if len(rows) > MOST_PROBLEMS:
        raise TooLarge(
            f"A request may hold {MOST_PROBLEMS:,} problems, and this holds {len(rows):,}. Send it in parts."
        )
    with locked(scenario):
        scoring = scenario.settings.evolution.evaluate
        for index, (example, _) in enumerate(rows):
            if cause := scoring.why_unscorable(example) if example.input.strip() else "Give an input.":
                raise Invalid(f"problems[{index}]: {cause} Nothing was added.")
        added, stock = set(), stock_of(scenario)
        reasons = [stock.why_refused(example, split, revive=revive) or REPEATED for example, split in rows]
        # The test split comes first, so that it keeps an input which is given twice.
        for split in (*reversed(Split), None):
            if examples := [example for example, place in rows if place == split]:
                new = add_problems(actor=actor, scenario=scenario, examples=examples, split=split, revive=revive)
                added |= {(problem.digest, split) for problem in new}
    last = {(example.digest, split): index for index, (example, split) in enumerate(rows)}
    taken = {last[each] for each in added}
    skipped = [Skipped(index, reason) for index, reason in enumerate(reasons) if index not in taken]
    warnings = request_warnings(scenario.settings, live_variant(scenario).content, [example for example, _ in rows])
    kept = [rows[index][0] for index in sorted(taken)]
    return Additions(len(added), skipped, warnings + conflict_warnings(kept, scenario.keyed_by))


@dataclass(frozen=True)
class Upload:
    added: int
    summary: str
    warnings: list[str]


def add_file(
    *, actor: Actor, scenario: Scenario, file: IO[bytes], columns: Mapping[str, Any], split: Split | None
) -> Upload:
    """Adds a data file's rows. Any of its `columns` that is blank or left out is the scenario's own."""
    require(actor, Permission.CURATE, scenario)
    settings, content = scenario.settings, live_variant(scenario).content
    own = {"input": settings.input_columns, "expected": settings.answer_columns}
    with as_invalid():
        named = Columns.model_validate(own | {part: names for part, names in columns.items() if names})
    reader = MessageReader(variables_kept(settings, content))
    reading = Reading(named, settings.evolution.evaluate, reader, CHECK_COLUMNS)
    examples = read_examples(file, reading)
    added = add_problems(actor=actor, scenario=scenario, examples=examples, split=split)
    conflicts = conflict_warnings([Example(each.input, each.expected, each.extra) for each in added], scenario.keyed_by)
    warnings = reading.notes + conflicts + request_warnings(settings, content, examples)
    return Upload(len(added), _upload_report(scenario, examples, added, split), warnings)


def _upload_report(scenario: Scenario, examples: list[Example], added: list[Problem], split: Split | None) -> str:
    kept = {(problem.key, problem.expected.strip()) for problem in added}
    covered = sum((each.key_with(scenario.keyed_by), each.expected.strip()) in kept for each in examples)
    report = f"Added {counted(len(added), 'problem')}."
    if covered > len(added):
        report += f" {covered - len(added):,} repeated the input and answer of another row."
    if others := len(examples) - covered:
        sealing = ", or was seen by a search" if split == Split.TEST else ""
        report += f" {others:,} had an input that is in use, or was retired or corrected{sealing}."
    return report
