"""Adds a batch of problems in which each names its own split, and accounts for every one."""

from collections.abc import Sequence
from dataclasses import dataclass

from evolution.core.errors import Invalid, TooLarge
from evolution.core.problems import Example, Split, conflict_warnings
from evolution.core.requests import request_warnings
from evolution.core.roles import Permission
from evolution.models import Actor, Scenario
from evolution.queries.people.access import require
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.problems import Stock, stock_of
from evolution.workflows.scenarios.curation import add_problems
from evolution.workflows.transactions import locked

# They are stored in one transaction, which a rollback would have to wait for.
MOST_PROBLEMS = 1000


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
        added = set()
        # The test split comes first, so that it keeps an input which is given twice.
        for split in (*reversed(Split), None):
            if examples := [example for example, place in rows if place == split]:
                new = add_problems(actor=actor, scenario=scenario, examples=examples, split=split, revive=revive)
                added |= {(problem.digest, split) for problem in new}
        stock = stock_of(scenario)
    last = {(example.digest, split): index for index, (example, split) in enumerate(rows)}
    taken = {last[each] for each in added}
    kept = [rows[index][0] for index in sorted(taken)]
    new_keys = set(map(stock.key_of, kept))
    skipped = [
        Skipped(index, _why_skipped(stock, row[0], new_keys)) for index, row in enumerate(rows) if index not in taken
    ]
    warnings = request_warnings(scenario.settings, live_variant(scenario).content, [example for example, _ in rows])
    return Additions(len(added), skipped, warnings + conflict_warnings(kept, stock.variables))


def _why_skipped(stock: Stock, example: Example, new_keys: set[int]) -> str:
    if stock.key_of(example) in new_keys and not stock.was_retired(example):
        return "Another problem of this request has this input, and was added."
    if stock.key_of(example) in stock.in_use:
        return "A problem with this input is in use already."
    if stock.was_retired(example):
        return "This problem was retired, corrected or erased."
    return "A search has seen this input, so it cannot be a test problem."
