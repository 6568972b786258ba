"""Advances a run of any kind until it has to wait for calls."""

from contextlib import suppress

from evolution.agents.evaluator import describe_setup
from evolution.core.text import digest
from evolution.models import SYSTEM, Run
from evolution.workflows.engine.passes import OutOfBudget, Waiting
from evolution.workflows.engine.search import advance_search
from evolution.workflows.failures.diagnoses import advance_diagnosis
from evolution.workflows.review.revisions import advance_revision
from evolution.workflows.search.measurements import advance_scoring
from evolution.workflows.search.runs import end_run
from evolution.workflows.traffic.tuning import advance_cycle

# An import is created finished, so it never advances.
MOVES = {
    Run.Kind.REFLECT: advance_search,
    Run.Kind.SCORE: advance_scoring,
    Run.Kind.REVISE: advance_revision,
    Run.Kind.TUNE: advance_cycle,
    Run.Kind.DIAGNOSE: advance_diagnosis,
}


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
