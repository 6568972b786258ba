"""Where a lean search stands. It takes up where earlier lean runs from the same variant left off."""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from evolution.core.examples import Split
from evolution.core.lean import STEPS_BETWEEN_DETOURS, Beliefs, divide_validation
from evolution.models import Run, Step, Variant
from evolution.queries.archive import open_to_search, score_table


@dataclass(frozen=True)
class Standing:
    line: list[Variant]
    """Each incumbent in turn, from the variant that was live."""
    steps: list[Step]
    pool: list[int]
    """The problems that races may use."""
    beliefs: Beliefs

    @property
    def incumbent(self) -> Variant:
        return self.line[-1]

    @property
    def shown(self) -> Counter[int]:
        return Counter(problem for step in self.steps for problem in step.minibatch)

    @property
    def detour(self) -> Variant | None:
        """After each few losses in a row, the best of those losers is a parent, which gives another way on."""
        losses = list(takewhile(lambda step: step.outcome != Step.Outcome.KEPT, reversed(self.steps)))
        if not losses or len(losses) % STEPS_BETWEEN_DETOURS:
            return None
        raced = [
            step
            for step in losses[:STEPS_BETWEEN_DETOURS]
            if step.outcome == Step.Outcome.LOST and step.lead is not None
        ]
        return max(raced, key=lambda step: step.lead or 0).child if raced else None


def standing_of(run: Run) -> Standing:
    earlier = Step.objects.filter(run__scenario=run.scenario_id, run__setup=run.setup_key, run__start=run.start_id)
    lean = earlier.exclude(outcome="").only("outcome", "child", "minibatch", "race", "lead")
    steps = [step for step in lean if step.race]
    kept = [step.child_id for step in steps if step.outcome == Step.Outcome.KEPT and step.child_id]
    allowed = {
        variant.pk: variant for variant in open_to_search(run, run.start, run.scenario.variants.filter(pk__in=kept))
    }
    line = [run.start, *(allowed[pk] for pk in kept if pk in allowed)]
    train = run.problems(Split.TRAIN)
    pool = [*divide_validation(run.problems(Split.VALIDATION), set(train))[1], *train]
    table = score_table(run.setup_key, [variant.pk for variant in line], pool)
    scores = [{pool[column]: float(row[column]) for column in np.flatnonzero(~np.isnan(row))} for row in table]
    return Standing(line, steps, pool, Beliefs.of(scores, perfect=run.search.perfect_score))
