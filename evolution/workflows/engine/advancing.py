"""Advances a run of any kind until it has to wait for calls."""

from contextlib import suppress

from evolution.agents.evaluator import describe_setup
from evolution.core.problems import Split
from evolution.core.text import counted, digest
from evolution.models import SYSTEM, Run
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.archive import evaluations_of, scores_of
from evolution.workflows.engine.passes import OutOfBudget, Waiting, require_pass
from evolution.workflows.engine.strategies import strategy_for
from evolution.workflows.engine.strategies.base import SearchFailed
from evolution.workflows.failures.diagnoses import advance_diagnosis
from evolution.workflows.review.proposals import Labels, open_proposal
from evolution.workflows.review.revisions import advance_revision
from evolution.workflows.search.measurements import advance_scoring, attach_evidence, require_final_passes
from evolution.workflows.search.runs import end_run
from evolution.workflows.traffic.tuning import advance_cycle


def has_current_setup(run: Run) -> bool:
    """Whether this process would run and score it with the code that it began with."""
    return run.setup is not None and digest(describe_setup(run.settings)) == run.setup.digest


def advance(run: Run) -> bool:
    """Advances a run until it needs calls or a step ends, and returns whether it moved. Needs the scenario's lock."""
    if not run.is_active or run.calls.exists():
        return False
    run.status, move = Run.Status.RUNNING, MOVES[Run.Kind(run.kind)]
    try:
        with suppress(Waiting):
            move(run)
            while run.phase == Run.Phase.SEARCH and run.is_active and _is_within_a_step(run):
                move(run)
    except OutOfBudget:
        _stop_for_budget(run)
    run.save()
    return True


def _is_within_a_step(run: Run) -> bool:
    return run.steps.filter(outcome="", call=None).exists()


def _stop_for_budget(run: Run) -> None:
    run.end = run.tightest_limit
    if run.phase == Run.Phase.SEARCH:
        run.phase = Run.Phase.EVIDENCE
    elif run.phase == Run.Phase.EVIDENCE and run.kind == Run.Kind.REFLECT:
        cause = "What is live changed during the run, and there was no budget to compare with it."
        end_run(SYSTEM, run, Run.Status.SUCCEEDED, cause=cause)
    else:
        end_run(SYSTEM, run, Run.Status.SUCCEEDED)


def _advance_search(run: Run) -> None:
    """Moves a search through its phases: score the live variant, search, then gather evidence and propose."""
    try:
        if run.phase == Run.Phase.BASELINE:
            _score_baseline(run)
        elif run.phase == Run.Phase.EVIDENCE:
            _conclude_search(run)
        else:
            _take_step(run)
    except SearchFailed as failure:
        end_run(SYSTEM, run, Run.Status.FAILED, cause=str(failure))


def _score_baseline(run: Run) -> None:
    problems = run.problems(Split.VALIDATION)
    require_pass(run, [run.start], problems)
    scores = scores_of(run, run.start, problems)
    if not scores:
        raise SearchFailed(
            f"No validation problem could be scored. {evaluations_of(run, run.start, problems)[0].error}"
        )
    run.start_score = run.best_score = sum(scores.values()) / len(scores)
    run.phase = Run.Phase.SEARCH
    if errors := len(problems) - len(scores):
        among = counted(len(problems), "validation problem")
        run.warn(f"The live variant could not be scored on {errors:,} of {among}. Those count for no variant.")


def _take_step(run: Run) -> None:
    """Begins a step, or advances the open one by a stage."""
    if (unreported := [limit for limit, (spent, _) in run.caps.items() if spent is None]) and run.metric_calls:
        raise SearchFailed(f"The agent reports no usage, so {unreported[0]} could not be held to.")
    strategy, step = strategy_for(run.search), run.steps.filter(outcome="").select_related("parent", "child").first()
    if step is None:
        _require_scores_in_range(run)
        if reason := strategy.begin_step(run):
            run.phase, run.end = Run.Phase.EVIDENCE, reason
        return
    state = strategy.state_type.model_validate(step.state)
    try:
        strategy.advance_step(run, step, state)
    finally:
        # Waiting for calls is an exception, and what the step learnt before it must be kept.
        step.state = state.model_dump(mode="json", exclude_defaults=True)
        step.save()


def _require_scores_in_range(run: Run) -> None:
    """A function that scores out of ten would otherwise seem to pass every problem that gets a one."""
    perfect, scores = run.search.perfect_score, run.first_parent.evaluations.filter(setup=run.setup_key)
    if run.settings.evolution.is_scored_remotely and (high := scores.filter(score__gt=perfect).first()):
        raise SearchFailed(
            f"Your function gave a score of {high.score:g}, and the best is taken to be {perfect:g}. "
            "Scale its scores, or set gepa.perfect_score to the best that it can give."
        )


def _why_proposed(run: Run) -> str:
    """Quotes nothing, since a note is kept in the audit log and sent in notices."""
    aim = "a fix" if run.fixes_id else "a better score" if run.within is None else "a cheaper variant"
    tried = counted(run.steps.exclude(child=None).count(), "change")
    return f"Run {run.pk} looked for {aim}. It tried {tried}, and this is its best result."


def _conclude_search(run: Run) -> None:
    # A reviewer may have promoted or rolled back since the run began.
    live = live_variant(run.scenario)
    strategy_for(run.search).choose(run, live)
    if run.best != live:
        # With its budget spent, a run still proposes what it found, on the evidence that it has.
        with suppress(OutOfBudget):
            require_final_passes(run, live)
        labels = Labels(strategy_for(run.search).title(run))
        run.proposal = open_proposal(SYSTEM, run.scenario, run.best, note=_why_proposed(run), labels=labels)
        attach_evidence(run, run.proposal)
    end_run(SYSTEM, run, Run.Status.SUCCEEDED)


# An import is created finished, so it never advances.
MOVES = {
    Run.Kind.REFLECT: _advance_search,
    Run.Kind.SCORE: advance_scoring,
    Run.Kind.REVISE: advance_revision,
    Run.Kind.TUNE: advance_cycle,
    Run.Kind.DIAGNOSE: advance_diagnosis,
}
