"""GEPA's search (arXiv:2507.19457). Each function advances a step by one stage, under the scenario's lock."""

import random

from evolution.agents.reflection_prompts import write_request
from evolution.core.components import DESCRIBED
from evolution.core.content import Content
from evolution.core.problems import Split
from evolution.core.search.fronts import parent_weights, pick_parent
from evolution.core.search.merging import Member, discriminating_problems, possible_merges
from evolution.core.search.sampling import (
    FEW_CHILDREN,
    IDLE_STEP_LIMIT,
    Budget,
    minibatch,
    next_component,
    paired_sums,
    rng_for,
)
from evolution.core.text import counted, digest
from evolution.models import Run, Step, Variant
from evolution.queries.ratings.feedback import has_unread_objections
from evolution.queries.scenarios.lineage import parent_ids
from evolution.queries.search.archive import (
    Archive,
    counted_scores,
    evaluations_of,
    last_component,
    load_archive,
    not_yet_evaluated,
    scores_of,
    variants_behind,
    without_live_errors,
)
from evolution.queries.search.plans import Plan
from evolution.queries.search.reflection import rewrite_target
from evolution.workflows.engine.passes import OutOfBudget, require_pass, require_passes
from evolution.workflows.engine.strategies.base import StepState, Strategy, Wording
from evolution.workflows.engine.strategies.steps import (
    evaluated_cases,
    make_child,
    queue_reflection,
    served_cases,
    served_to,
    settle_room,
    show_rejections,
    take_served_traces,
)
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.seal import show_ratings


class Classic(Strategy[StepState]):
    state_type = StepState
    first_phase = Run.Phase.BASELINE
    makes_whole_passes = True
    wording = Wording(
        step="rewrite",
        fewest_steps=FEW_CHILDREN,
        fixed_cost="scoring the live variant",
        cheaper_by=", or use a smaller validation split",
        merit="beats the live variant on validation",
        unconfirmed=(
            "Children won their minibatches but not on validation. Check that the training problems "
            "resemble the validation ones, or raise minibatch_size."
        ),
    )

    def budget(self, plan: Plan) -> Budget:
        validation = len(plan.splits[Split.VALIDATION])
        known = plan.live.evaluations.filter(
            setup__digest=digest(plan.setup), problem__in_validation=True, error="", sample=0
        )
        baseline = len(set(plan.splits[Split.VALIDATION]).difference(known.values_list("problem", flat=True)))
        return Budget(calls=plan.max_calls, baseline=baseline, per_child=2 * plan.minibatch + validation)

    def held_back(self, plan: Plan) -> list[int]:
        return []

    def begin_step(self, run: Run) -> Run.End | None:
        return _begin_step(run)

    def advance_step(self, run: Run, step: Step, state: StepState) -> None:
        match step.stage:
            case Step.Stage.REFLECTION if step.reply:
                make_child(run, step)
            case Step.Stage.PARENT | Step.Stage.REFLECTION:
                _ask_for_reflection(run, step, state)
            case Step.Stage.CHILD:
                _try_child(run, step)
            case _:
                _validate_child(run, step)

    def choose(self, run: Run, live: Variant) -> None:
        require_pass(run, [live], run.problems(Split.VALIDATION))
        archive = load_archive(run, live)
        run.best, run.best_score = archive.best, archive.mean(archive.best)

    def scored_problems(self, run: Run) -> list[int]:
        return without_live_errors(run, run.problems(Split.VALIDATION))


def _begin_step(run: Run) -> Run.End | None:
    if run.seed_variant:
        require_pass(run, [run.seed_variant], run.problems(Split.VALIDATION))
    archive = load_archive(run, run.first_parent)
    run.best, taken = archive.best, run.steps.count()
    run.best_score = archive.mean(run.best)
    if not taken:
        _catch_up(run, archive)
    if archive.reaches(run.best, run.search.perfect_score) and not has_unread_objections(run):
        return Run.End.PERFECT
    step = Step(run=run, number=taken + 1, calls_before=run.metric_calls)
    draw, settings = run.steps_before + taken, run.search
    if _begin_merge(run, step, archive, rng_for(settings.seed, "merge", draw)):
        return None
    if run.reflection_calls >= settings.max_reflection_calls:
        return Run.End.REFLECTIONS
    if run.steps.filter(number=taken - IDLE_STEP_LIMIT + 1, calls_before=run.metric_calls).exists():
        return Run.End.IDLE
    step.parent = archive.variants[pick_parent(archive.scores, rng_for(settings.seed, "parent", draw))]
    step.minibatch = minibatch(run.problems(Split.TRAIN), size=settings.minibatch_size, seed=settings.seed, step=draw)
    served, validation = served_to(run, step.parent, count=settings.minibatch_size), run.problems(Split.VALIDATION)
    if served:
        cost = len(served) + len(validation)
    else:
        cost = len(not_yet_evaluated(run, step.parent, step.minibatch)) + len({*step.minibatch, *validation})
    # A step whose child could never be validated would be money thrown away.
    if cost > run.calls_left:
        raise OutOfBudget
    step.save()
    if served:
        take_served_traces(run, step, served)
    return None


def _catch_up(run: Run, archive: Archive) -> None:
    """Scores validated variants on the validation problems that they lack, so that an edit loses no earlier work.

    The best go first. They may take half of the budget, and the very best as much as it needs.
    """
    passes: dict[Variant, list[int]] = {}
    behind, room = variants_behind(run, archive), min(run.max_metric_calls // 2 - run.metric_calls, run.calls_left)
    for variant in behind:
        missing = not_yet_evaluated(run, variant, run.problems(Split.VALIDATION))
        is_first = not passes and len(archive.variants) == 1
        if len(missing) > (run.calls_left if is_first else room):
            break
        passes[variant], room = missing, room - len(missing)
    require_passes(run, passes)
    if behind:
        left_out = counted(len(behind), "earlier variant")
        run.warn(f"It leaves out {left_out}, which the budget could not score on the validation problems added since.")


def _begin_merge(run: Run, step: Step, archive: Archive, rng: random.Random) -> bool:
    """Starts a step that merges two variants. Each pair is tried once."""
    validation = run.problems(Split.VALIDATION)
    if len(run.start.components) < 2 or len(validation) > run.calls_left:
        return False
    if run.steps.exclude(other_parent=None).count() >= run.search.max_merges:
        return False
    by_id, parents = {variant.pk: variant for variant in archive.variants}, parent_ids(run.scenario)
    members = {pk: Member(each.components, archive.mean(each) or 0, parents[pk]) for pk, each in by_id.items()}
    front = [pk for pk, weight in zip(by_id, parent_weights(archive.scores), strict=True) if weight]
    for merge in possible_merges(members, front):
        one, other = by_id[merge.stronger], by_id[merge.weaker]
        content = one.content.updated(Content(merge.taken))
        if run.scenario.variants.in_lineage().filter(digest=content.digest).exists():
            continue
        for parent in (one, other):
            step.child = store_variant(run.scenario, content, origin=Variant.Origin.MERGE, parent=parent)
        step.parent, step.other_parent, step.stage = one, other, Step.Stage.CHILD
        step.minibatch = discriminating_problems(
            scores_of(run, one, validation), scores_of(run, other, validation), rng
        )
        step.save()
        return True
    return False


def _ask_for_reflection(run: Run, step: Step, state: StepState) -> None:
    """Queues a reflection. Runs the parent on the minibatch first, unless it served those same inputs."""
    cases = list(served_cases(run, step.parent, step.uses.all()).values())
    if not cases:
        require_pass(run, [step.parent], step.minibatch)
        if not (cases := list(evaluated_cases(run, step.parent, step.minibatch).values())):
            step.outcome, step.note = Step.Outcome.UNSCORED, evaluations_of(run, step.parent, step.minibatch)[0].error
            return
    scores = [case.score or 0 for case in cases]
    step.parent_sum, is_perfect = sum(scores), min(scores) >= run.search.perfect_score
    if run.search.skip_perfect_score and is_perfect and not has_unread_objections(run):
        step.outcome = Step.Outcome.PERFECT
        return
    step.component = step.component or next_component(
        _worth_rewriting(run, step.parent), last=last_component(step.parent)
    )
    target, rejected = rewrite_target(run, step.parent, step.component), show_rejections(run, step, [step.component])
    rated, prompt = show_ratings(run, step, cases), run.search.reflection_prompt
    room = settle_room(run, step, state)
    request = write_request(target, cases=rated.cases, rated=rated.others, rejected=rejected, prompt=prompt, room=room)
    queue_reflection(run, step, request)


def _worth_rewriting(run: Run, parent: Variant) -> list[str]:
    """Lists the rewritable components, without tools and schemas that have no description to rewrite."""
    names, kinds = run.settings.rewritable(parent.components), run.settings.kinds_of(parent.components)
    return [
        name for name in names if kinds[name] not in DESCRIBED or '"description"' in parent.components[name]
    ] or names


def _try_child(run: Run, step: Step) -> None:
    """Scores the child on the minibatch. A rewrite must beat its parent; a merge need only match its better parent."""
    assert step.child is not None
    require_pass(run, [step.child], step.minibatch)
    parent = dict(step.uses.values_list("problem", "score")) or counted_scores(run, step.parent, step.minibatch)
    if error := evaluations_of(run, step.child, step.minibatch).exclude(error="").first():
        step.note = f"The child could not be scored on problem {error.problem_id}. {error.error}"
    if not parent.keys() & scores_of(run, step.child, step.minibatch).keys():
        step.outcome = Step.Outcome.UNSCORED
        return
    child = counted_scores(run, step.child, step.minibatch, rival=parent)
    step.parent_sum, step.child_sum = paired_sums(parent, child)
    if step.other_parent:
        step.parent_sum = max(step.parent_sum, paired_sums(scores_of(run, step.other_parent, step.minibatch), child)[0])
    if step.child_sum > step.parent_sum or (step.other_parent and step.child_sum == step.parent_sum):
        step.stage = Step.Stage.VALIDATION
    else:
        step.outcome = Step.Outcome.LOST


def _validate_child(run: Run, step: Step) -> None:
    assert step.child is not None
    require_pass(run, [step.child], run.problems(Split.VALIDATION))
    problems = without_live_errors(run, run.problems(Split.VALIDATION))
    if not (measured := scores_of(run, step.child, problems)):
        step.outcome = Step.Outcome.UNSCORED
        return
    scores = measured if len(measured) == len(problems) else counted_scores(run, step.child, problems)
    step.outcome, step.validation_score = Step.Outcome.KEPT, sum(scores.values()) / len(scores)
    if errors := len(scores) - len(measured):
        step.note = f"It has the lowest score on {counted(errors, 'validation problem')}, for errors of its own."
