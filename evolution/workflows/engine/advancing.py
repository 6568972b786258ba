"""Moves a run through its phases: score the live variant, search, then gather evidence and propose."""

from contextlib import suppress

from evolution.core.examples import Split
from evolution.models import SYSTEM, Proposal, Run, Step, Variant
from evolution.queries.archive import evaluations_of, load_archive, scores_of
from evolution.queries.cycles import cycle_of, plan_tuning
from evolution.queries.deployments import live_variant
from evolution.queries.evidence import evidence_splits, project
from evolution.queries.must_pass import must_pass_ids
from evolution.workflows.engine.classic import advance_search
from evolution.workflows.engine.lean import advance_lean_search, weigh_lean_evidence
from evolution.workflows.engine.passes import OutOfBudget, Waiting, require_pass
from evolution.workflows.engine.steps import make_child
from evolution.workflows.proposals import open_proposal
from evolution.workflows.revisions import propose_revision
from evolution.workflows.runs import end_run
from evolution.workflows.tuning import conclude_cycle


def advance(run: Run) -> bool:
    """Goes on until it needs calls or a step ends, and says whether it moved. Needs the scenario's lock."""
    if not run.is_active or run.calls.exists():
        return False
    run.status = Run.Status.RUNNING
    try:
        with suppress(Waiting):
            _move(run)
            while run.phase == Run.Phase.SEARCH and run.is_active and _is_within_a_step(run):
                _move(run)
    except OutOfBudget:
        _stop_for_budget(run)
    run.save()
    return True


def _is_within_a_step(run: Run) -> bool:
    return run.steps.filter(outcome="", call=None).exists()


def _move(run: Run) -> None:
    if run.kind == Run.Kind.EVALUATE:
        _evaluate_proposal(run)
    elif run.kind in (Run.Kind.MEASURE, Run.Kind.TRIAL):
        _measure(run)
    elif run.kind == Run.Kind.REVISE:
        _propose_revision(run)
    elif run.kind == Run.Kind.TUNE:
        _measure_candidates(run)
    elif run.phase == Run.Phase.BASELINE:
        _score_baseline(run)
    elif run.phase == Run.Phase.EVIDENCE:
        _conclude_search(run)
    elif (blind := [limit for limit, (spent, _) in run.caps.items() if spent is None]) and run.metric_calls:
        end_run(
            SYSTEM, run, Run.Status.FAILED, cause=f"The agent reports no usage, so {blind[0]} could not be held to."
        )
    elif reason := (advance_lean_search if run.is_lean else advance_search)(run):
        run.phase, run.end = Run.Phase.EVIDENCE, reason


def _stop_for_budget(run: Run) -> None:
    run.end = run.tightest_limit
    if run.phase == Run.Phase.SEARCH:
        run.phase = Run.Phase.EVIDENCE
    elif run.phase == Run.Phase.EVIDENCE and run.kind == Run.Kind.REFLECT:
        cause = "What is live changed during the run, and there was no budget to compare with it."
        end_run(SYSTEM, run, Run.Status.SUCCEEDED, cause=cause)
    else:
        end_run(SYSTEM, run, Run.Status.SUCCEEDED)


def _score_baseline(run: Run) -> None:
    problems = run.problems(Split.VALIDATION)
    require_pass(run, [run.start], problems)
    scores = scores_of(run, run.start, problems)
    if not scores:
        cause = f"No validation problem could be scored. {evaluations_of(run, run.start, problems)[0].error}"
        end_run(SYSTEM, run, Run.Status.FAILED, cause=cause)
        return
    run.start_score = run.best_score = sum(scores.values()) / len(scores)
    run.phase = Run.Phase.SEARCH


def _conclude_search(run: Run) -> None:
    # A reviewer may have promoted or rolled back since the run began.
    live = live_variant(run.scenario)
    if run.is_lean:
        weigh_lean_evidence(run, live)
    else:
        require_pass(run, [live], run.problems(Split.VALIDATION))
        archive = load_archive(run, live)
        run.best, run.best_score = archive.best, archive.mean(archive.best)
    if run.best != live:
        # With its money gone, a run still proposes what it found, on the evidence that it has.
        with suppress(OutOfBudget):
            _require_final_passes(run, live)
        run.proposal = open_proposal(SYSTEM, run.scenario, run.best, note=f"Found by {run}")
        _attach_evidence(run, run.proposal)
    end_run(SYSTEM, run, Run.Status.SUCCEEDED)


def _evaluate_proposal(run: Run) -> None:
    assert run.proposal is not None
    for split in set(evidence_splits(run)) - {Split.TEST}:
        require_pass(run, [run.start, run.best], run.problems(split))
    _require_final_passes(run, run.start)
    _attach_evidence(run, run.proposal)
    run.end = Run.End.EVALUATED
    end_run(SYSTEM, run, Run.Status.SUCCEEDED)


def _require_final_passes(run: Run, live: Variant) -> None:
    """These inform the review and not the search, so they count apart from its budget."""
    require_pass(run, [live, run.best], run.problems(Split.TEST), sealed=True, samples=run.passes(Split.TEST))
    require_pass(run, [run.best], must_pass_ids(run.scenario), sealed=True)


def _measure(run: Run) -> None:
    problems = [problem for split in Split for problem in run.problems(split)]
    require_pass(run, [run.start, run.best], problems, samples=run.samples)
    run.end = Run.End.MEASURED
    end_run(SYSTEM, run, Run.Status.SUCCEEDED)


def _propose_revision(run: Run) -> None:
    step = run.steps.get()
    make_child(run, step)
    if step.child == live_variant(run.scenario):
        step.outcome, step.note = Step.Outcome.UNCHANGED, "It came back as the live variant."
    step.outcome = step.outcome or Step.Outcome.KEPT
    step.save()
    if step.outcome != Step.Outcome.KEPT:
        cause = f"No revision came of it. {step.get_outcome_display()}. {step.note}".strip()
        end_run(SYSTEM, run, Run.Status.FAILED, cause=cause)
        return
    assert step.child is not None
    run.best, run.end = step.child, Run.End.REVISED
    end_run(SYSTEM, run, Run.Status.SUCCEEDED)
    propose_revision(run)


def _measure_candidates(run: Run) -> None:
    """As many as the budget pays for. The rest keep their guesses."""
    cycle = cycle_of(run)
    untried = [each for each in cycle.candidates if not cycle.point(each).sessions]
    with suppress(OutOfBudget):
        for variant in [live_variant(run.scenario), *run.scenario.variants.filter(name__in=untried)]:
            require_pass(run, [variant], run.problems(Split.VALIDATION))
    conclude_cycle(run, plan_tuning(run.scenario, offline=run))


def _attach_evidence(run: Run, proposal: Proposal) -> None:
    proposal.evidence_run = run
    proposal.projection |= project(proposal)
    proposal.save(update_fields=["evidence_run", "projection"])
