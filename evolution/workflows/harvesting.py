"""Turning served traffic into problems."""

from dataclasses import dataclass

from django.db.models import QuerySet

from evolution.agents.scorers import complaint
from evolution.core.errors import TooLarge
from evolution.core.examples import Example, Split
from evolution.core.roles import Permission
from evolution.core.text import counted
from evolution.models import Actor, Problem, Scenario, Trace
from evolution.queries.access import require
from evolution.workflows.curating import add_problems

MOST_TRACES_TAKEN = 5000


@dataclass(frozen=True)
class Harvest:
    added: int
    repeated: int
    unusable: int

    def __str__(self) -> str:
        return (
            f"Made {counted(self.added, 'problem')}. Left out: {self.repeated:,} with an input that is in use, "
            f"and {self.unusable:,} with no input, or no answer that the scorer could go by."
        )


def problems_from_traces(*, actor: Actor, scenario: Scenario, traces: QuerySet[Trace], split: Split | None) -> Harvest:
    """Where the scorer needs an expected answer and a trace has none, the output of one that passed stands in."""
    require(actor, Permission.PROPOSE, scenario)
    scoring, found = scenario.settings.evolution.evaluate, list(traces[: MOST_TRACES_TAKEN + 1])
    if len(found) > MOST_TRACES_TAKEN:
        raise TooLarge(f"That is over {MOST_TRACES_TAKEN:,} traces. Narrow the filter.")
    examples = (
        Example(trace.input, trace.expected or (trace.output if trace.passed and not scoring.needs_no_answer else ""))
        for trace in found
    )
    usable = [example for example in examples if example.input.strip() and not complaint(example, scoring)]
    added = add_problems(actor=actor, scenario=scenario, examples=usable, split=split, origin=Problem.Origin.TRAFFIC)
    return Harvest(len(added), repeated=len(usable) - len(added), unusable=len(found) - len(usable))
