"""Runs a tuning cycle, for the button, the command and the schedule alike."""

from contextlib import suppress

from evolution.core.audit import AuditAction
from evolution.core.content import Content
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Split
from evolution.core.review.titles import tuning_title
from evolution.core.roles import Permission
from evolution.models import SYSTEM, Actor, Run, Scenario, Variant
from evolution.models.runs import UNFINISHED
from evolution.queries.people.access import require, require_unarchived
from evolution.queries.review.evidence import project
from evolution.queries.review.projections import stored_form
from evolution.queries.rollouts.deployments import current_deployment, live_variant
from evolution.queries.search.plans import plan_offline_tuning
from evolution.queries.traffic.metrics import production_sessions
from evolution.queries.traffic.tuning import CycleRecord, cycle_of, plan_tuning
from evolution.workflows.audit import record_event
from evolution.workflows.engine.passes import OutOfBudget, require_pass
from evolution.workflows.review.proposals import Labels, open_proposal, queue_must_pass
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import end_run, queue_run
from evolution.workflows.transactions import locked


def start_cycle(*, actor: Actor, scenario: Scenario, foreground: bool = False) -> Run:
    """Starts a tuning cycle. The run comes back finished, unless its candidates must first be measured offline."""
    require(actor, Permission.RUN, scenario)
    with locked(scenario):
        require_unarchived(scenario)
        if not scenario.settings.all_parameters:
            raise Invalid(f"{scenario} declares no parameters, so there is nothing to tune.")
        if unfinished := unfinished_cycle(scenario):
            raise Stale(f"{scenario} has a cycle that is {unfinished.status}, {unfinished}. Finish or cancel it first.")
        live, cycle = live_variant(scenario), plan_tuning(scenario)
        run = Run(kind=Run.Kind.TUNE, phase=Run.Phase.EVIDENCE, best=live, cycle=cycle.model_dump(mode="json"))
        if scenario.settings.tuning.measure_offline:
            plan = plan_offline_tuning(scenario)
            _store_candidates(scenario, cycle)
            return queue_run(actor, run, plan, foreground=foreground)
        run.scenario, run.start, run.started_by, run.max_metric_calls = scenario, live, actor.username, 0
        run.stored_settings, run.splits = scenario.stored_settings, {split: [] for split in Split}
        run.save()
        record_event(actor, AuditAction.RUN_STARTED, run, after={"kind": run.kind, "from": live.name})
        conclude_cycle(run, cycle)
        return run


def unfinished_cycle(scenario: Scenario) -> Run | None:
    return scenario.runs.filter(kind=Run.Kind.TUNE, status__in=UNFINISHED).first()


def conclude_cycle(run: Run, cycle: CycleRecord) -> None:
    """Finishes a tuning cycle, and proposes its chosen candidate, if any. Needs the scenario's lock."""
    scenario = run.scenario
    _store_candidates(scenario, cycle)
    run.cycle, run.end = cycle.model_dump(mode="json"), Run.End.TUNED
    run.warn(*cycle.warnings)
    run.best = scenario.variants.get(name=cycle.proposal or cycle.best or cycle.live)
    # A canary is being measured already, so the cycle waits for its result.
    if cycle.proposal and run.best != current_deployment(scenario).variant:
        # An earlier variant may win with another text, and is then named for that.
        is_tuned = run.best.components == run.start.components
        title = tuning_title(run.start.content, run.best.content, cycle.aim) if cycle.aim and is_tuned else ""
        run.proposal = proposal = open_proposal(SYSTEM, scenario, run.best, note=cycle.reason, labels=Labels(title))
        if run.setup and proposal.evidence_run is None:
            proposal.evidence_run = run
            proposal.projection = project(proposal)
        proposal.projection |= stored_form(cycle.point(cycle.proposal).projection)
        proposal.save(update_fields=["evidence_run", "projection"])
        queue_must_pass(SYSTEM, proposal)
    end_run(SYSTEM, run, Run.Status.SUCCEEDED)


def tune_if_due(scenario: Scenario) -> None:
    if _is_due(scenario):
        with locked(scenario):
            # Another worker may have got there first.
            if _is_due(scenario):
                start_cycle(actor=SYSTEM, scenario=scenario)


def _is_due(scenario: Scenario) -> bool:
    every = scenario.settings.tuning.every_sessions
    if every is None or scenario.archived_at or not scenario.settings.all_parameters:
        return False
    last = scenario.runs.filter(kind=Run.Kind.TUNE).first()
    if last and not last.is_finished:
        return False
    return production_sessions(scenario) - (last.cycle["sessions"] if last else 0) >= every


def _store_candidates(scenario: Scenario, cycle: CycleRecord) -> None:
    """Stores the candidates as variants, so that each can be fetched by its id and tried in staging."""
    for point in map(cycle.point, cycle.candidates):
        parent = scenario.variants.get(name=point.parent)
        content = scenario.settings.canonical(Content(parent.components, point.parameters))
        store_variant(scenario, content, origin=Variant.Origin.TUNING, parent=parent, name=point.id)


def advance_cycle(run: Run) -> None:
    """Scores as many untried candidates as the budget allows, then concludes. The rest keep their estimates."""
    cycle = cycle_of(run)
    untried = [each for each in cycle.candidates if not cycle.point(each).sessions]
    with suppress(OutOfBudget):
        for variant in [live_variant(run.scenario), *run.scenario.variants.filter(name__in=untried)]:
            require_pass(run, [variant], run.problems(Split.VALIDATION))
    conclude_cycle(run, plan_tuning(run.scenario, offline=run))
