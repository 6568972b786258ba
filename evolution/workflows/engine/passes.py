"""A pass is one variant's evaluations on a set of problems. Its calls are queued together or not at all."""

from collections.abc import Mapping, Sequence

from evolution.models import Call, Run, Variant
from evolution.queries.search.archive import not_yet_evaluated


class Waiting(Exception):
    """Calls were queued, and the run cannot advance until they are recorded."""


class OutOfBudget(Exception):
    """The pass costs more than the run has left."""


def require_pass(
    run: Run, variants: Sequence[Variant], problems: Sequence[int], *, sealed: bool = False, samples: int = 1
) -> None:
    """Queues any missing evaluations and raises. Returns only when all of them are in the archive."""
    require_passes(run, dict.fromkeys(variants, problems), sealed=sealed, samples=samples)


def require_passes(
    run: Run, passes: Mapping[Variant, Sequence[int]], *, sealed: bool = False, samples: int = 1
) -> None:
    missing = [
        (variant, sample, not_yet_evaluated(run, variant, problems, sample=sample))
        for sample in range(samples)
        for variant, problems in passes.items()
        if problems
    ]
    # Counted before any call is built, since a large split would hold the lock for seconds only to be refused.
    cost = sum(len(problems) for _, _, problems in missing)
    if (cost and run.is_spent) or (not sealed and cost > run.calls_left):
        raise OutOfBudget
    if cost:
        is_remote = run.settings.evolution.runner.is_remote
        Call.objects.bulk_create(
            Call(run=run, variant=variant, problem_id=problem, sample=sample, sealed=sealed, is_remote=is_remote)
            for variant, sample, problems in missing
            for problem in problems
        )
        raise Waiting
