"""Scoring jobs: of a proposal, its edits, a variant on a split or another model, or one new input."""

from collections.abc import Collection

from evolution.core.content import Content
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Example, Split
from evolution.core.roles import Permission
from evolution.core.settings.parameters import MODEL
from evolution.models import SYSTEM, Actor, Problem, Proposal, Purpose, Run, Variant
from evolution.queries.installation import model_named
from evolution.queries.people.access import require
from evolution.queries.review.approvals import require_open
from evolution.queries.review.edits import EditReview
from evolution.queries.review.evidence import project
from evolution.queries.search.jobs import Pass, ScoringJob, final_passes
from evolution.queries.search.plans import plan_evaluation, plan_like
from evolution.queries.search.remote import process_owners
from evolution.workflows.engine.passes import require_pass
from evolution.workflows.review.proposals import queue_must_pass
from evolution.workflows.scenarios.problems import store_problem
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import end_run, queue_evaluation, queue_scoring
from evolution.workflows.transactions import locked

MOST_SAMPLES = 20


def measure_variant(
    *,
    actor: Actor,
    variant: Variant,
    split: Split,
    model: str = "",
    samples: int = 1,
    beside: Variant | None = None,
    foreground: bool = False,
) -> Run:
    """Queues a run that scores a variant.

    `model` is a name from the operator's models.yaml. `beside` is a second variant to run in the same way.
    """
    scenario = variant.scenario
    require(actor, Permission.RUN, scenario)
    if not 1 <= samples <= MOST_SAMPLES:
        raise Invalid(f"Run each problem from 1 to {MOST_SAMPLES} times.")
    with locked(scenario):
        plan = plan_evaluation(scenario, model=model_named(model) if model else None)
        if not plan.splits[split]:
            raise Invalid(f"{scenario} has no {split} problems.")
        if model:
            variant, beside = _on_any_model(variant), beside and _on_any_model(beside)
        sides, problems = [beside or variant, variant], {split: plan.splits[split]}
        job = ScoringJob.of(Purpose.MEASUREMENT, plan, sides, problems, samples=samples)
        return queue_scoring(actor, job, samples=samples, foreground=foreground)


def _on_any_model(variant: Variant) -> Variant:
    """Returns the variant with no `model` parameter, which would override the model that it is to be run on."""
    parameters = {name: value for name, value in variant.parameters.items() if name != MODEL}
    content = Content(variant.components, parameters)
    return store_variant(variant.scenario, content, origin=Variant.Origin.SUBSET, parent=None)


def try_input(*, actor: Actor, proposal: Proposal, example: Example) -> Run:
    """Runs both of a proposal's variants on one input. The input joins no split, so it changes no figure."""
    scenario = proposal.scenario
    require(actor, Permission.RUN, scenario)
    with locked(scenario):
        plan = plan_evaluation(scenario)
        problem = store_problem(scenario, example, origin=Problem.Origin.TRIAL)
        if not problem.input:
            raise Invalid("This input was erased, so it cannot be stored again.")
        job = ScoringJob.of(Purpose.TRIAL, plan, [proposal.replaces, proposal.variant], {Split.TRAIN: [problem.pk]})
        return queue_scoring(actor, job, proposal=proposal)


def score_proposal(*, actor: Actor, proposal: Proposal) -> Run:
    """Scores a proposal again, on the current problems. Stored scores are reused."""
    require(actor, Permission.RUN, proposal.scenario)
    with locked(proposal.scenario, proposal):
        require_open(proposal)
        if proposal.evidence_run and not proposal.evidence_run.is_finished:
            raise Stale(f"It is being scored already, by {proposal.evidence_run}.")
        if (run := queue_evaluation(actor, proposal)) is None:
            raise Invalid("Scoring takes a task model and some problems, and this scenario lacks one of them.")
        return run


def measure_edits(
    *, actor: Actor, proposal: Proposal, budget: int, edits: Collection[str] | None = None, last_run: int | None = None
) -> Run:
    """Queues a run that scores a proposal without each of these edits, in at most `budget` metric calls.

    `last_run` is the latest such run that the caller knew of, or 0. It keeps a second click from spending again.
    """
    scenario = proposal.scenario
    require(actor, Permission.RUN, scenario)
    with locked(scenario, proposal):
        require_open(proposal)
        review = EditReview(proposal)
        if (latest := review.latest) and not latest.is_finished:
            raise Stale(f"Its edits are being measured already, by {latest}.")
        if latest and last_run not in (None, latest.pk):
            raise Stale(f"Its edits were measured meanwhile, by {latest}. Look at the results first.")
        ablation = review.plan(budget=budget, ids=edits)
        # With no parent they stay out of the lineage, until someone proposes one or a search comes upon it.
        subsets = {
            edit.id: store_variant(scenario, content, origin=Variant.Origin.SUBSET, parent=None)
            for edit, content in ablation.contents.items()
        }
        variants = [proposal.variant, *subsets.values(), proposal.variant]
        problems = {ablation.split: ablation.problems}
        job = ScoringJob.of(
            Purpose.EDITS, plan_like(proposal.fix_run, scenario), variants, problems, budget=ablation.calls
        )
        return queue_scoring(actor, job, proposal=proposal, left_out={edit: each.pk for edit, each in subsets.items()})


def advance_scoring(run: Run) -> None:
    _require(run, [Pass(**each) for each in run.job])
    run.end = Run.End.MEASURED
    if run.proposal and run.purpose == Purpose.EVIDENCE:
        attach_evidence(run, run.proposal)
        run.end = Run.End.EVALUATED
    elif run.proposal and run.purpose == Purpose.MUST_PASS:
        count_as_authors(run.proposal, process_owners(run, run.best))
    end_run(SYSTEM, run, Run.Status.SUCCEEDED)


def require_final_passes(run: Run, live: Variant) -> None:
    test, samples = run.problems(Split.TEST), run.passes(Split.TEST)
    _require(run, final_passes(live, run.best, test, samples=samples, is_a_fix=bool(run.fixes_id)))


def _require(run: Run, passes: list[Pass]) -> None:
    stored = Variant.objects.in_bulk({pk for each in passes for pk in each.variants})
    for variants, problems, samples, sealed in passes:
        require_pass(run, [stored[pk] for pk in variants], problems, sealed=sealed, samples=samples)


def attach_evidence(run: Run, proposal: Proposal) -> None:
    proposal.evidence_run = run
    proposal.projection |= project(proposal)
    proposal.save(update_fields=["evidence_run", "projection"])
    count_as_authors(proposal, process_owners(run, proposal.replaces, proposal.variant))
    if run.fixes_id:
        queue_must_pass(SYSTEM, proposal)


def count_as_authors(proposal: Proposal, owners: list[str]) -> None:
    """Makes authors of those whose remote processes gave its scores, since a process can report what it likes."""
    if proposal.is_open and (new := [name for name in owners if name not in proposal.authors]):
        proposal.coauthors = [*proposal.coauthors, *new]
        proposal.save(update_fields=["coauthors"])
