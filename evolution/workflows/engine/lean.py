"""The lean search: reflect on what the incumbent fails, and race each child against it until the answer is clear."""

from collections import Counter
from dataclasses import asdict
from itertools import accumulate

from evolution.core import lean
from evolution.core.examples import Split
from evolution.core.search import paired_sums, rng_for
from evolution.core.text import counted
from evolution.models import SYSTEM, Problem, Run, Step, Variant
from evolution.queries.archive import evaluations_of, not_yet_evaluated, scores_of
from evolution.queries.evidence import Comparison, pairs_of
from evolution.queries.incumbents import standing_of
from evolution.workflows.engine.passes import OutOfBudget, require_pass, require_passes
from evolution.workflows.engine.steps import (
    ask_for_reflection,
    common_reason_to_stop,
    make_child,
    parent_scores,
    served_to,
    take_served_traces,
)
from evolution.workflows.runs import end_run

MOST_IN_POOL = 2000


def advance_lean_search(run: Run) -> Run.End | None:
    """Returns the reason that the search is over, once it is."""
    step = run.steps.filter(outcome="").select_related("parent", "child").first()
    if step is None:
        return _begin_step(run)
    try:
        STAGES[Step.Stage(step.stage)](run, step)
    finally:
        step.save()
    return None


def weigh_lean_evidence(run: Run, live: Variant) -> None:
    """Scores both sides on as many held-back problems as the budget pays for. Only a clear loss there is a veto."""
    run.best = standing_of(run).incumbent
    if run.best == live or not run.best.content.differs_only_in(live.content, run.settings.rewritable(live.components)):
        run.best = live
        return
    if not run.held_back:
        costs = Counter(
            problem for side in (live, run.best) for problem in not_yet_evaluated(run, side, _held_back(run))
        )
        spent = accumulate(costs[problem] for problem in _held_back(run))
        run.held_back = [
            problem for problem, calls in zip(_held_back(run), spent, strict=True) if calls <= run.calls_left
        ]
    require_pass(run, [live, run.best], run.held_back)
    if result := Comparison(Split.VALIDATION, pairs_of(run, live, run.best, run.held_back)).result:
        run.start_score, run.best_score = result.before.value, result.after.value
        if result.change.value < 0 and not result.could_be_chance:
            run.best, run.best_score = live, run.start_score


def _begin_step(run: Run) -> Run.End | None:
    standing, taken = standing_of(run), run.steps.count()
    run.best = standing.incumbent
    if reason := common_reason_to_stop(run, taken):
        return reason
    if _calls_to_spend(run) < 2 * run.search.minibatch_size + 2 * lean.PROBES_EACH_WAY:
        raise OutOfBudget
    rng = rng_for(run.search.seed, "scouting", run.steps_before + taken)
    errors = dict(standing.incumbent.evaluations.filter(run=run).exclude(error="").values_list("problem", "error"))
    if errors and not standing.beliefs.scores:
        end_run(SYSTEM, run, Run.Status.FAILED, cause=f"No training problem could be scored. {errors.popitem()[1]}")
        return None
    train = [problem for problem in run.problems(Split.TRAIN) if problem not in errors]
    order = lean.scouting_order(train, standing.beliefs, standing.shown, rng)
    served = served_to(run, standing.incumbent)
    if not (order or served):
        return Run.End.NO_FAILURES
    parent = standing.incumbent if served else standing.detour or standing.incumbent
    race = {
        "incumbent": standing.incumbent.pk,
        "scouting": order[: 4 * max(lean.MOST_SCOUTED, run.search.minibatch_size)],
    }
    step = run.steps.create(number=taken + 1, parent=parent, minibatch=[], race=race, calls_before=run.metric_calls)
    if served:
        take_served_traces(run, step, served)
    return None


def _find_failures(run: Run, step: Step) -> None:
    """Runs the incumbent on as many problems as failures are still wanted, until it has enough or has spent enough."""
    if not step.minibatch:
        incumbent, order, size = _incumbent(run, step), step.race["scouting"], run.search.minibatch_size
        results = dict(evaluations_of(run, incumbent, order).values_list("problem", "score"))
        failures: list[int] = []
        wanted: list[int] = []
        may_spend = _calls_to_spend(run) > 2 * size
        for problem in order:
            is_thrifty = bool(failures) and run.metric_calls - step.calls_before >= lean.MOST_SCOUTED
            if len(failures) + len(wanted) == size:
                break
            if problem not in results and may_spend and not is_thrifty:
                wanted.append(problem)
            elif (score := results.get(problem)) is not None and score < run.search.perfect_score:
                failures.append(problem)
        require_pass(run, [incumbent], wanted)
        if not failures:
            is_scored = any(score is not None for score in results.values())
            step.outcome = Step.Outcome.PERFECT if is_scored else Step.Outcome.UNSCORED
            return
        step.minibatch = failures
    del step.race["scouting"][:]
    ask_for_reflection(run, step)


def _try_child(run: Run, step: Step) -> None:
    assert step.child is not None
    require_pass(run, [step.child], step.minibatch)
    standing = standing_of(run)
    before = (
        parent_scores(run, step)
        if step.parent == standing.incumbent
        else scores_of(run, standing.incumbent, step.minibatch)
    )
    after = scores_of(run, step.child, step.minibatch)
    if not before.keys() & after.keys():
        step.outcome = Step.Outcome.UNSCORED
        return
    step.parent_sum, step.child_sum = paired_sums(before, after)
    rng = rng_for(run.search.seed, "race", run.steps_before + step.number)
    pool = rng.sample(standing.pool, min(len(standing.pool), MOST_IN_POOL))
    inputs = dict(Problem.objects.filter(pk__in=[*pool, *step.minibatch]).values_list("pk", "input"))
    old, new = ("\n".join(each.components.values()) for each in (standing.incumbent, step.child))
    bearing = lean.Bearing.of(old, new, inputs)
    step.race["tries"] = [(bearing.touches(each), after[each] > before[each]) for each in before.keys() & after.keys()]
    tries = (tuple(each) for earlier in [*standing.steps, step] for each in earlier.race.get("tries", []))
    race = lean.plan_race(before, pool, standing.beliefs, bearing if lean.words_tell(tries) else None, rng)
    if step.child_sum <= step.parent_sum or step.child in standing.line:
        step.outcome, step.lead = Step.Outcome.LOST, race.lead(after, {}, after_round=0)
    else:
        step.race |= asdict(race)
        step.stage = Step.Stage.RACE


def _race(run: Run, step: Step) -> None:
    """Goes through the rounds that are paid for, and orders the next one unless the answer is clear."""
    assert step.child is not None
    race = lean.Race([lean.Probe(*each) for each in step.race["probes"]], step.race["handicap"], step.race["unit"])
    incumbent = _incumbent(run, step)
    for number in range(step.race.get("round", 0), lean.ROUNDS + 1):
        step.race["round"], probes = number, race.problems(number)
        fresh = [probe.problem for probe in probes if probe.believed is None]
        require_passes(run, {step.child: [probe.problem for probe in probes], incumbent: fresh})
        child = scores_of(run, step.child, [probe.problem for probe in race.probes])
        paired = scores_of(run, incumbent, [probe.problem for probe in race.probes if probe.believed is None])
        step.lead = lead = race.lead(child, paired, after_round=number)
        if lean.is_settled(lead, after_round=number) or _calls_to_spend(run) < 2 * len(race.problems(number + 1)):
            step.outcome = Step.Outcome.KEPT if lead > 0 and number > 0 else Step.Outcome.LOST
            step.note = f"It raced on {counted(len(child), 'problem')}."
            step.race = {name: step.race[name] for name in ("incumbent", "tries")}
            return


def _incumbent(run: Run, step: Step) -> Variant:
    return (
        step.parent
        if step.parent_id == step.race["incumbent"]
        else run.scenario.variants.get(pk=step.race["incumbent"])
    )


def _held_back(run: Run) -> list[int]:
    """Where every validation problem is also trained on, they serve all the same, and are marked as flattering."""
    validation = run.problems(Split.VALIDATION)
    return lean.divide_validation(validation, set(run.problems(Split.TRAIN)))[0] or validation


def _calls_to_spend(run: Run) -> int:
    """What is left, less what the evidence will need."""
    has_test = bool(run.problems(Split.TEST))
    return run.calls_left - 2 * lean.evidence_pairs(
        budget=run.max_metric_calls, held_back=len(_held_back(run)), has_test=has_test
    )


STAGES = {
    Step.Stage.PARENT: _find_failures,
    Step.Stage.REFLECTION: make_child,
    Step.Stage.CHILD: _try_child,
    Step.Stage.RACE: _race,
}
