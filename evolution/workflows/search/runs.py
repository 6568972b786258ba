"""A run's lifecycle: start, pause, resume, cancel and end."""

import re
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.errors import Stale
from evolution.core.problems import Example, Split
from evolution.core.roles import Permission
from evolution.core.search.subsets import Fingerprint
from evolution.core.text import digest
from evolution.models import Actor, Problem, Proposal, Run, Scenario, Setup, Step, Variant
from evolution.models.runs import UNFINISHED
from evolution.queries.ledger import monthly_budget, require_allowance
from evolution.queries.people.access import require, require_unarchived
from evolution.queries.search.jobs import ScoringJob, evidence_job
from evolution.queries.search.plans import (
    Plan,
    plan_comparison,
    plan_like,
    plan_offline_tuning,
    require_whole_data,
)
from evolution.workflows.audit import record_event
from evolution.workflows.ratings.judge_problems import take_in_ratings
from evolution.workflows.scenarios.problems import store_problem
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.plans import SearchPlan, plan_search, seeking
from evolution.workflows.search.seal import record_split
from evolution.workflows.transactions import locked, wake

SETUP_CHANGED = "Its data, scorer, task model or strategy changed while it waited. Scores that still apply are reused."


def unfinished_search(scenario: Scenario) -> Run | None:
    return scenario.runs.filter(kind=Run.Kind.REFLECT, status__in=UNFINISHED).first()


def start_search(
    *,
    actor: Actor,
    scenario: Scenario,
    seed: int | None = None,
    options: SearchOptions | None = None,
    foreground: bool = False,
) -> Run:
    """Starts a search. A `foreground` caller drives the run itself, so no worker is woken."""
    require(actor, Permission.RUN, scenario)
    with locked(scenario):
        if unfinished := unfinished_search(scenario):
            raise Stale(
                f"{scenario} has a search that is {unfinished.status}, {unfinished}. Finish or cancel it first."
            )
        if scenario.parent_id:
            take_in_ratings(actor, scenario)
        return queue_search(actor, plan_search(scenario, seed=seed, options=options), foreground=foreground)


def queue_search(actor: Actor, plan: SearchPlan, *, foreground: bool = False, is_continuous: bool = False) -> Run:
    """Queues a search. Needs the scenario's lock."""
    scenario = plan.live.scenario
    run = Run(kind=Run.Kind.REFLECT, best=plan.live, is_continuous=is_continuous, own_budget=plan.own_budget)
    run.strategy, run.phase = plan.settings.evolution.gepa.strategy, plan.strategy.first_phase
    run.warnings, run.steps_before = plan.warnings, Step.objects.filter(run__scenario=scenario).count()
    if plan.content.digest != plan.live.digest:
        run.seed_variant = _stored_seed(plan)
    if own := plan.own_problems:
        plan = replace(plan, splits={split: _stored(scenario, own[split]) for split in Split})
        scenario.problems.filter(pk__in=chain(*plan.splits.values())).update(fixes=plan.fixes)
    if plan.served:
        plan = replace(plan, splits=plan.splits | {Split.TRAIN: _stored(scenario, plan.served)})
    return queue_run(actor, run, plan, foreground=foreground, held_back=plan.strategy.held_back(plan))


def _stored(scenario: Scenario, examples: Sequence[Example]) -> list[int]:
    """Stores problems in no split, but for any that was erased."""
    problems = ((store_problem(scenario, each, origin=Problem.Origin.TRAFFIC), each) for each in examples)
    return [problem.pk for problem, example in problems if problem.input and (problem.extra or not example.extra)]


def _stored_seed(plan: SearchPlan) -> Variant:
    """Stores a move to another model as a child, so that what is built on it keeps the source's authors."""
    source, scenario = plan.source, plan.live.scenario
    return store_variant(scenario, plan.content, origin=Variant.Origin.TUNING, parent=source)


def queue_evaluation(actor: Actor, proposal: Proposal, *, like: Run | None = None) -> Run | None:
    """Queues scoring of both of a proposal's variants, if the scenario has problems and a model. Needs its lock.

    A run's margin, and a fix's own problems, stay with the proposal and pass to one that follows it.
    """
    if not proposal.scenario.settings.evolution.can_evaluate:
        return None
    like = proposal.evidence_run or (proposal.follows.evidence_run if proposal.follows else like)
    plan = replace(plan_comparison(proposal.scenario, like=like), allowed_score_loss=like.within if like else None)
    if not any(plan.splits.values()):
        return None
    job = evidence_job(proposal.variant, plan)
    proposal.evidence_run = queue_scoring(actor, job, proposal=proposal, warnings=plan.sample_notes)
    proposal.projection.pop("score", None)
    proposal.save(update_fields=["evidence_run", "projection"])
    return proposal.evidence_run


def queue_scoring(actor: Actor, job: ScoringJob, *, foreground: bool = False, **fields: Any) -> Run:
    """Queues a scoring job, as a run with these further `fields`. Needs the scenario's lock."""
    run = Run(kind=Run.Kind.SCORE, phase=Run.Phase.EVIDENCE, purpose=job.purpose, best=job.variant, **fields)
    run.job = [each._asdict() for each in job.passes]
    return queue_run(actor, run, job.plan, foreground=foreground)


def pause_run(*, actor: Actor, run: Run, cause: str = "") -> Run:
    """Pauses a run. Calls in flight are paid for, so they still finish and are recorded."""
    require(actor, Permission.RUN, run.scenario)
    with locked(run.scenario, run):
        if not run.is_active:
            raise Stale(f"Run {run.pk} is {run.status}, so it cannot be paused.")
        _change_status(
            actor, run, Run.Status.PAUSED, action=AuditAction.RUN_PAUSED, cause=cause or f"Paused by {actor.username}."
        )
    return run


def resume_run(*, actor: Actor, run: Run, foreground: bool = False, new_budget: bool = False) -> Run:
    """Resumes a run with the current settings. If it cannot go on under those, returns a new run instead.

    A new search has only the calls that the old one had left, unless it is given a `new_budget`.
    """
    require(actor, Permission.RUN, run.scenario)
    with locked(run.scenario, run):
        if run.is_finished or (run.is_active and not foreground):
            raise Stale(f"Run {run.pk} is {run.status}, so it cannot be resumed.")
        if (budget := monthly_budget(run.scenario)) and not budget.left:
            raise Stale(str(budget))
        if run.kind == Run.Kind.DIAGNOSE:
            run.scenario.settings.evolution.require_models()
            run.stored_settings = run.scenario.settings.model_dump()
        elif not run.is_as_ordered:
            plan = _current_plan(run)
            if _is_outdated(run, plan):
                return _replace(actor, run, foreground=foreground, new_budget=new_budget)
            _adopt(run, plan)
        _change_status(actor, run, Run.Status.QUEUED, action=AuditAction.RUN_RESUMED)
        if not foreground:
            wake("join_runs")
    return run


def cancel_run(*, actor: Actor, run: Run) -> Run:
    require(actor, Permission.RUN, run.scenario)
    with locked(run.scenario, run):
        if run.is_finished:
            raise Stale(f"Run {run.pk} has already ended.")
        end_run(actor, run, Run.Status.CANCELLED, cause=f"Cancelled by {actor.username}.")
    return run


def end_run(actor: Actor, run: Run, status: str, *, cause: str = "") -> None:
    """Ends a run. Needs the scenario's lock."""
    run.finished_at, run.job = timezone.now(), []
    run.calls.filter(lease=None).delete()
    run.steps.filter(outcome="").update(outcome=Step.Outcome.STOPPED)
    _change_status(actor, run, status, action=AuditAction(f"run.{status}"), cause=cause)


def queue_run(actor: Actor, run: Run, plan: Plan, *, foreground: bool, held_back: Collection[int] = ()) -> Run:
    """Queues a run. One that chooses a variant counts as seeing all but the test split and what it has `held_back`."""
    require_unarchived(plan.live.scenario)
    require_whole_data(plan.live.scenario)
    require_allowance(actor, plan.live.scenario)
    if run.kind in (Run.Kind.REFLECT, Run.Kind.TUNE):
        open_problems = [*plan.splits[Split.TRAIN], *plan.splits[Split.VALIDATION]]
        record_split(plan.live.scenario, open_problems, held_back=held_back)
    run.scenario, run.start, run.started_by = plan.live.scenario, plan.live, actor.username
    run.setup, run.sampled_from, run.within = stored_setup(plan.setup), plan.sampled_from, plan.allowed_score_loss
    run.stored_settings, run.splits, run.max_metric_calls = (plan.settings.model_dump(), plan.splits, plan.max_calls)
    run.fixes = plan.fixes
    run.save()
    after = {"kind": run.public_kind, "from": run.start.name, "seed": run.search.seed, "budget": run.max_metric_calls}
    after |= {"seed_variant": run.seed_variant.name} if run.seed_variant else {}
    after |= {} if run.within is None else {"within": run.within}
    after |= {"fixes": run.fixes.pk} if run.fixes else {}
    record_event(actor, AuditAction.RUN_STARTED, run, after=after)
    if not foreground:
        wake("join_runs")
    return run


class BudgetChoice(NamedTuple):
    """The metric calls that a search's replacement may have."""

    left: int
    new: int


def budget_choice(run: Run) -> BudgetChoice | None:
    """Returns the budgets to choose from, if resuming this search would start another in its place."""
    if run.kind != Run.Kind.REFLECT or run.is_finished:
        return None
    plan = _current_plan(run)
    return BudgetChoice(_calls_left(run, plan), plan.max_calls) if _is_outdated(run, plan) else None


def _current_plan(run: Run) -> Plan:
    require_whole_data(run.scenario)
    if run.kind == Run.Kind.TUNE:
        return plan_offline_tuning(run.scenario, seed=run.search.seed)
    plan = plan_like(run, run.scenario, seed=run.search.seed)
    return seeking(plan, SearchOptions.of(run)) if run.kind == Run.Kind.REFLECT else plan


def _is_outdated(run: Run, plan: Plan) -> bool:
    """Says whether the run's problems, setup or strategy are no longer the plan's. A revision depends on none."""
    if run.kind == Run.Kind.REVISE:
        return False
    # A run that trains on served inputs keeps those that it began with.
    splits = plan.splits | {Split.TRAIN: plan.splits[Split.TRAIN] or run.problems(Split.TRAIN)}
    has_moved = any(Fingerprint.of(ids) != run.fingerprint(split) for split, ids in splits.items())
    if run.setup is None or digest(plan.setup) != run.setup.digest or has_moved:
        return True
    return run.kind == Run.Kind.REFLECT and plan.settings.evolution.gepa.strategy != run.strategy


def _adopt(run: Run, plan: Plan) -> None:
    if run.kind == Run.Kind.REVISE:
        run.setup = stored_setup(plan.setup)
    # A lowered budget cannot take back a pass that has begun.
    committed = run.metric_calls + run.calls.filter(step=None, sealed=False).count()
    run.max_metric_calls = max(plan.max_calls - _spent_before(run), committed)
    run.stored_settings = plan.settings.model_dump()


def _spent_before(run: Run) -> int:
    """Returns how much of a search's budget went to the runs whose place it took."""
    return max(run.search.max_metric_calls - run.max_metric_calls, 0) if run.kind == Run.Kind.REFLECT else 0


def _calls_left(run: Run, plan: Plan) -> int:
    """Returns the calls that a search has left under the plan's limits, those on tokens and cost included."""
    now = copy(run)
    now.stored_settings, now.max_metric_calls = plan.settings.model_dump(), plan.max_calls - _spent_before(run)
    return max(now.calls_left, 0)


def stored_setup(description: dict[str, Any]) -> Setup:
    return Setup.objects.get_or_create(digest=digest(description), defaults={"description": description})[0]


def _replace(actor: Actor, run: Run, *, foreground: bool, new_budget: bool) -> Run:
    end_run(actor, run, Run.Status.CANCELLED, cause=SETUP_CHANGED)
    if run.kind == Run.Kind.TUNE:
        return run
    if run.proposal:
        return queue_evaluation(actor, run.proposal) or run
    plan = plan_search(run.scenario, seed=run.search.seed, options=SearchOptions.of(run))
    if not new_budget:
        left = _calls_left(run, plan)
        plan = replace(plan, max_calls=left, budget=replace(plan.budget, calls=left))
    return queue_search(actor, plan, foreground=foreground, is_continuous=run.is_continuous)


def _change_status(actor: Actor, run: Run, status: str, *, action: AuditAction, cause: str = "") -> None:
    before = {"status": run.status}
    run.status, run.cause = status, cause
    run.save()
    after = {"status": status, "metric_calls": run.metric_calls, "best": run.best.name}
    # A provider's error may repeat a customer's words, and those could never be erased from the log.
    reason = re.sub("“.*”", "“…”", cause, flags=re.DOTALL) or run.get_end_display()
    record_event(actor, action, run, reason=reason, before=before, after=after)
