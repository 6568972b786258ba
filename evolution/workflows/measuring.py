"""Running variants because someone asked: on a split, on another model, several times, or on one new input."""

from dataclasses import replace

from evolution.core.errors import Invalid, Stale
from evolution.core.examples import Example, Split
from evolution.core.roles import Permission
from evolution.models import Actor, Problem, Proposal, Run, Variant
from evolution.queries.access import require
from evolution.queries.named_models import model_named
from evolution.queries.plans import Plan, plan_evaluation
from evolution.queries.reviews import require_open
from evolution.workflows.locking import locked
from evolution.workflows.problems import store_problem
from evolution.workflows.runs import queue_evaluation, queue_run

MOST_SAMPLES = 20


def measure_variant(
    *, actor: Actor, variant: Variant, split: Split, model: str = "", samples: int = 1, beside: Variant | None = None
) -> Run:
    """`model` is a name from the operator's models.yaml. `beside` is a second variant to run in the same way."""
    scenario = variant.scenario
    require(actor, Permission.RUN, scenario)
    if not 1 <= samples <= MOST_SAMPLES:
        raise Invalid(f"Run each problem from 1 to {MOST_SAMPLES} times.")
    with locked(scenario):
        plan = plan_evaluation(scenario, model=model_named(model) if model else None)
        if not plan.splits[split]:
            raise Invalid(f"{scenario} has no {split} problems.")
        if model and any("model" in each.parameters for each in (variant, beside or variant)):
            raise Invalid("This variant names its own model, in a parameter. Change that to try another.")
        run = Run(kind=Run.Kind.MEASURE, best=variant, samples=samples)
        return _queue(actor, run, replace(plan, live=beside or variant), {split: plan.splits[split]})


def try_input(*, actor: Actor, proposal: Proposal, example: Example) -> Run:
    """The input joins no split, so it changes no figure."""
    scenario = proposal.scenario
    require(actor, Permission.RUN, scenario)
    with locked(scenario):
        plan = replace(plan_evaluation(scenario), live=proposal.replaces)
        problem = store_problem(scenario, example, origin=Problem.Origin.TRIAL)
        run = Run(kind=Run.Kind.TRIAL, best=proposal.variant, proposal=proposal)
        return _queue(actor, run, plan, {Split.TRAIN: [problem.pk]})


def score_proposal(*, actor: Actor, proposal: Proposal) -> Run:
    """Gathers its evidence again, on today's problems. What was scored is not paid for twice."""
    require(actor, Permission.RUN, proposal.scenario)
    with locked(proposal.scenario, proposal):
        require_open(proposal)
        if proposal.evidence_run and not proposal.evidence_run.is_finished:
            raise Stale(f"It is being scored already, by {proposal.evidence_run}.")
        if (run := queue_evaluation(actor, proposal)) is None:
            raise Invalid("Scoring takes a task model and some problems, and this scenario lacks one of them.")
        return run


def _queue(actor: Actor, run: Run, plan: Plan, problems: dict[Split, list[int]]) -> Run:
    run.phase = Run.Phase.EVIDENCE
    calls = sum(map(len, problems.values())) * run.samples * len({plan.live, run.best})
    splits = {split: problems.get(split, []) for split in Split}
    return queue_run(
        actor, run, replace(plan, splits=splits, budget=replace(plan.budget, calls=calls)), foreground=False
    )
