"""The half of validation that a search holds back, to score its result on problems that chose nothing."""

from evolution.core.problems import Split
from evolution.core.search.race import divide_validation
from evolution.models import Run, Variant
from evolution.queries.review.evidence import Comparison, pairs_of
from evolution.queries.search.archive import divided_validation
from evolution.queries.search.plans import Plan
from evolution.queries.search.progress import lineup_for
from evolution.queries.search.seal import first_of_each_session, held_back_ids, seen_ids
from evolution.workflows.engine.passes import require_pass
from evolution.workflows.engine.strategies.racing import affordable, longest_race

# More would add little to the figure, so the rest of a usual budget is left unspent.
MOST_MEASURED = 200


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


def calls_for_holdout(budget: int, *, holdout: int) -> int:
    """Returns the calls that a search keeps back, to score two variants on a holdout of this size."""
    return 2 * min(holdout, budget // 6)


def score_holdout(run: Run, live: Variant) -> None:
    """Scores the live variant and the run's best on as many holdout problems as the budget allows.

    Beside a test split there is no holdout, and they are scored on those that the races used.
    """
    if not run.holdout:
        most = longest_race(run)
        problems = lineup_for(run, run.best, live, most=most) if run.problems(Split.TEST) else []
        validation = set(run.problems(Split.VALIDATION))
        problems = [each for each in problems if each in validation] or holdout_of(run)[: max(most, MOST_MEASURED)]
        run.holdout = affordable(run, [live, run.best], problems, calls=run.calls_left)
    require_pass(run, [live, run.best], run.holdout)
    if result := Comparison(Split.VALIDATION, pairs_of(run, live, run.best, run.holdout)).result:
        run.start_score, run.best_score = result.before.value, result.after.value
