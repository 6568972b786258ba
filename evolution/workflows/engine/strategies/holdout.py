"""The half of validation that a search holds back, to score its result on problems that chose nothing."""

from collections import Counter
from itertools import accumulate

from evolution.core.problems import Split
from evolution.core.search.racing import divide_validation
from evolution.core.statistics import PairedChange
from evolution.models import Run, Variant
from evolution.queries.review.evidence import Comparison, pairs_of
from evolution.queries.search.archive import divided_validation, not_yet_evaluated
from evolution.queries.search.plans import Plan
from evolution.queries.search.seal import first_of_each_session, held_back_ids, seen_ids
from evolution.workflows.engine.passes import require_pass


def half_held_back(plan: Plan) -> list[int]:
    seen, held = seen_ids(plan.live.scenario), held_back_ids(plan.live.scenario)
    validation, train = plan.splits[Split.VALIDATION], set(plan.splits[Split.TRAIN])
    # One problem stands for its session, so that a session is held back whole.
    first = first_of_each_session(plan.live.scenario, validation)
    kept = set(divide_validation(list(dict.fromkeys(first.values())), train, seen=seen, held=held)[0])
    return [problem for problem in validation if first[problem] in kept]


def holdout_of(run: Run) -> list[int]:
    """Returns the holdout problems.

    If searches have seen every validation problem, all are used and the result is marked optimistic.
    """
    return divided_validation(run)[0] or run.problems(Split.VALIDATION)


def score_holdout(run: Run, live: Variant) -> PairedChange | None:
    """Scores the live variant and the run's best on as many holdout problems as the budget allows."""
    if not run.holdout:
        holdout = holdout_of(run)
        costs = Counter(problem for side in (live, run.best) for problem in not_yet_evaluated(run, side, holdout))
        spent = accumulate(costs[problem] for problem in holdout)
        run.holdout = [problem for problem, calls in zip(holdout, spent, strict=True) if calls <= run.calls_left]
    require_pass(run, [live, run.best], run.holdout)
    if result := Comparison(Split.VALIDATION, pairs_of(run, live, run.best, run.holdout)).result:
        run.start_score, run.best_score = result.before.value, result.after.value
    return result
