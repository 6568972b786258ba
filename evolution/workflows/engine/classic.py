"""GEPA's search (arXiv:2507.19457). Each function takes a step one stage on, under the scenario's lock."""

from evolution.agents.reflection import Case, write_request
from evolution.core import search
from evolution.core.content import Content
from evolution.core.examples import Split
from evolution.core.fronts import pick_parent
from evolution.models import Run, Step, Variant
from evolution.queries.archive import evaluations_of, last_component, load_archive, not_yet_evaluated, scores_of
from evolution.queries.deployments import declined_ids
from evolution.queries.lessons import brief_for, lessons_for
from evolution.workflows.engine.passes import OutOfBudget, require_pass
from evolution.workflows.variants import store_variant


def advance_search(run: Run) -> Run.End | None:
    """Returns the reason that the search is over, once it is."""
    step = run.steps.filter(outcome="").select_related("parent", "child").first()
    if step is None:
        return _begin_step(run)
    STAGES[Step.Stage(step.stage)](run, step)
    step.save()
    return None


def _begin_step(run: Run) -> Run.End | None:
    archive = load_archive(run, run.start)
    run.best = archive.best
    run.best_score = archive.mean(run.best)
    taken = run.steps.count()
    if reason := _reason_to_stop(run, taken):
        return reason
    draw, settings = run.steps_before + taken, run.search
    parent = archive.variants[pick_parent(archive.scores, search.rng_for(settings.seed, "parent", draw))]
    batch = search.minibatch(run.problems(Split.TRAIN), size=settings.minibatch_size, seed=settings.seed, step=draw)
    # A step whose child could never be validated would be money thrown away.
    child_cost = len({*batch, *run.problems(Split.VALIDATION)})
    if len(not_yet_evaluated(run, parent, batch)) + child_cost > run.calls_left:
        raise OutOfBudget
    run.steps.create(number=taken + 1, parent=parent, minibatch=batch, calls_before=run.metric_calls)
    return None


def _reason_to_stop(run: Run, steps_taken: int) -> Run.End | None:
    if run.best_score is not None and run.best_score >= run.search.perfect_score:
        return Run.End.PERFECT
    if run.reflection_calls >= run.search.max_reflection_calls:
        return Run.End.REFLECTIONS
    if run.steps.filter(number=steps_taken - search.IDLE_STEP_LIMIT + 1, calls_before=run.metric_calls).exists():
        return Run.End.IDLE
    return None


def _try_parent(run: Run, step: Step) -> None:
    require_pass(run, [step.parent], step.minibatch)
    evaluations = evaluations_of(run, step.parent, step.minibatch).select_related("problem").order_by("problem")
    cases = [Case(e.problem.input, e.output, e.score, e.feedback) for e in evaluations if e.score is not None]
    if not cases:
        step.outcome, step.note = Step.Outcome.UNSCORED, evaluations[0].error
        return
    step.parent_sum = sum(case.score for case in cases)
    if run.search.skip_perfect_score and all(case.score >= run.search.perfect_score for case in cases):
        step.outcome = Step.Outcome.PERFECT
        return
    rewritable = run.search.rewritable(step.parent.components)
    step.component = search.next_component(rewritable, last=last_component(step.parent))
    brief, lessons = brief_for(run, step.parent, step.component), lessons_for(run.scenario, step.component)
    step.request = write_request(brief, cases=cases, lessons=lessons, prompt=run.search.reflection_prompt)
    step.stage = Step.Stage.REFLECTION
    run.calls.create(variant=step.parent, step=step)


def make_child(run: Run, step: Step) -> None:
    if not step.new_text:
        step.outcome = Step.Outcome.UNUSABLE
    elif step.new_text == step.parent.components[step.component].strip():
        step.outcome = Step.Outcome.UNCHANGED
    else:
        content = step.parent.content.updated(Content({step.component: step.new_text}))
        step.child = store_variant(run.scenario, content, origin=Variant.Origin.REFLECTION, parent=step.parent)
        if step.child.pk in declined_ids(run.scenario):
            step.outcome = Step.Outcome.DECLINED
        else:
            step.stage = Step.Stage.CHILD


def _try_child(run: Run, step: Step) -> None:
    assert step.child is not None
    require_pass(run, [step.child], step.minibatch)
    parent, child = (scores_of(run, variant, step.minibatch) for variant in (step.parent, step.child))
    if not parent.keys() & child.keys():
        step.outcome = Step.Outcome.UNSCORED
        return
    step.parent_sum, step.child_sum = search.paired_sums(parent, child)
    if step.child_sum > step.parent_sum:
        step.stage = Step.Stage.VALIDATION
    else:
        step.outcome = Step.Outcome.LOST


def _validate_child(run: Run, step: Step) -> None:
    assert step.child is not None
    require_pass(run, [step.child], run.problems(Split.VALIDATION))
    scores = scores_of(run, step.child, run.problems(Split.VALIDATION))
    step.outcome = Step.Outcome.KEPT if scores else Step.Outcome.UNSCORED
    step.validation_score = sum(scores.values()) / len(scores) if scores else None


STAGES = {
    Step.Stage.PARENT: _try_parent,
    Step.Stage.REFLECTION: make_child,
    Step.Stage.CHILD: _try_child,
    Step.Stage.VALIDATION: _validate_child,
}
