"""Reads what an auto search decides by: its earlier steps, and the problems that it may use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from evolution.agents.diagnosis import NewTexts, all_changes
from evolution.agents.reflection_prompts import RewriteTarget
from evolution.core.content import Content
from evolution.core.problems import Example, Split
from evolution.core.review.diffs import altered_passages
from evolution.core.search.goals import BetterScore, goal_of
from evolution.core.search.race import Division, divide_for_races
from evolution.core.search.sampling import rng_for
from evolution.core.search.state import (
    DIAGNOSES,
    Attempt,
    Candidate,
    Move,
    Record,
    SearchState,
    examples_in,
    writable,
    writable_texts,
)
from evolution.models import Problem, Run, Step, Variant
from evolution.queries.review.discussions import locked_passages
from evolution.queries.rollouts.deployments import declined_ids
from evolution.queries.search.archive import divided_validation, score_table
from evolution.queries.search.examples import example_problems, worked_answers
from evolution.queries.search.reflection import rewrite_target

Steps = Sequence[tuple[Step, Record]]
MOST_MEASURED_FOR_LENGTH = 50


def finished_steps(run: Run) -> Steps:
    steps = run.steps.exclude(outcome__in=["", Step.Outcome.STOPPED]).select_related("parent", "child")
    return [(step, Record(**step.state)) for step in steps.defer("request", "reply", "new_text")]


def goal_for(run: Run, *, with_candidates: bool = False) -> BetterScore:
    """Returns the run's goal, with all that the run has tried. Finding what else it could try takes more queries."""
    steps = finished_steps(run)
    attempts = [
        Attempt(
            Candidate(record.move, step.parent.content, (step.child or step.parent).content, record.option),
            step.outcome,
            record.tally,
        )
        for step, record in steps
    ]
    some = Problem.objects.filter(pk__in=run.problems(Split.TRAIN)[:MOST_MEASURED_FOR_LENGTH])
    problems = [Example(*row) for row in some.values_list("input", "expected")]
    resumed = steps[0][0].parent if steps else _result_under_review(run)
    state = SearchState(run.settings, run.start.content, run.first_parent.content, attempts=attempts, problems=problems)
    if run.within is None and resumed:
        state = replace(state, resumed=resumed.content)
    if with_candidates:
        read = [problem for step, _ in steps for problem in step.minibatch]
        worked = worked_answers(run, training_problems(run, first=set(read), draw=0))
        state = replace(state, fixes=list(_fixes(run, steps)), worked=worked)
    return goal_of(state, run.within)


def division_of(run: Run) -> Division:
    if run.fixes_id:
        # It may have only one case of the mistake to read, which must not be borrowed for races.
        return Division(run.problems(Split.TRAIN), run.problems(Split.VALIDATION))
    held_back = set(divided_validation(run)[0])
    validation = [problem for problem in run.problems(Split.VALIDATION) if problem not in held_back]
    return divide_for_races(run.problems(Split.TRAIN), validation)


def training_problems(run: Run, *, first: set[int], draw: int, most: int = 1000) -> list[int]:
    """Draws problems that a diagnosis may read, in a random order that begins with those to put `first`."""
    read = division_of(run).read
    rng_for(run.search.seed, "training", run.steps_before + draw).shuffle(read)
    return sorted(read, key=lambda problem: problem not in first)[:most]


def scored_among(run: Run, variant: Variant, problems: Sequence[int]) -> set[int]:
    [scores] = score_table(run.setup_key, [variant.pk], problems)
    return set(np.array(problems)[~np.isnan(scores)].tolist())


def lineup_for(run: Run, rival: Variant, child: Variant, *, most: int) -> list[int]:
    """Draws the problems for a race. Those that the rival has a score on come first, since they cost half."""
    pool = division_of(run).pool
    rng_for(run.search.seed, "race", run.steps_before).shuffle(pool)
    known = scored_among(run, rival, pool)
    pool.sort(key=lambda problem: problem not in known)
    return without_examples(run, pool[: 2 * most], rival, child)[:most]


def without_examples(run: Run, problems: Sequence[int], *variants: Variant) -> list[int]:
    """Leaves out the problems that are no test of these variants, since their worked examples give the answer."""
    quoted = {key for variant in variants for key in examples_in(run.settings, variant.content)}
    unfair = set(Problem.objects.filter(pk__in=problems, input_key__in=quoted).values_list("pk", flat=True))
    return [problem for problem in problems if problem not in unfair]


def edit_targets(run: Run, variant: Variant) -> Mapping[str, RewriteTarget]:
    return {name: rewrite_target(run, variant, name) for name in writable_texts(run.settings, variant.content)}


def last_diagnosis(steps: Steps) -> Steps:
    """Returns the latest step that diagnosed, and the steps since."""
    places = [place for place, (_, record) in enumerate(steps) if record.move in DIAGNOSES]
    return steps[places[-1] :] if places else []


def _fixes(run: Run, steps: Steps) -> Iterator[Candidate]:
    """Takes apart the last diagnosis, if its edits lost together. Each part is made to the latest variant kept."""
    if not (since := last_diagnosis(steps)):
        return
    step, record = since[0]
    if record.diagnosis is None or step.outcome == Step.Outcome.KEPT:
        return
    parent = [step.parent, *(each.child for each, _ in since if each.child and each.outcome == Step.Outcome.KEPT)][-1]
    targets, modes = edit_targets(run, parent), record.diagnosis.failure_modes
    for place, mode in enumerate(modes):
        changes, option = NewTexts(targets), f"the edits for failure mode {place + 1} of step {step.number}"
        changes.edit([mode])
        yield Candidate(Move.FIX, parent.content, parent.content.updated(Content(changes.components)), option, place)
    if record.diagnosis.rewrites and parent == step.parent:
        content = parent.content.updated(Content(all_changes(record.diagnosis, targets, may_remove=True).components))
        yield Candidate(Move.FIX, parent.content, content, f"the new text of step {step.number}, with what it removes")


def _result_under_review(run: Run) -> Variant | None:
    """Finds what the last search like this one proposed, so that a second search builds on it."""
    alike = run.scenario.runs.filter(setup=run.setup_key, start=run.start_id, seed_variant=run.seed_variant_id)
    last = (
        alike.filter(strategy=run.strategy, within=None, fixes=run.fixes_id, pk__lt=run.pk)
        .exclude(proposal=None)
        .first()
    )
    if last is None or last.best_id in declined_ids(run.scenario):
        return None
    first, result = run.first_parent.content, Content(last.best.components, run.first_parent.parameters)
    is_in_reach = result.differs_only_in(first, writable(run.settings, first))
    if not is_in_reach or altered_passages(run.start.components, result.components, locked_passages(run.scenario)):
        return None
    # An example's problem may since have been erased, doubted or moved out of training.
    added = examples_in(run.settings, last.best.content).keys() - examples_in(run.settings, run.first_parent.content)
    usable = example_problems(run.scenario).filter(input_key__in=added).values_list("input_key", flat=True)
    return last.best if added <= set(usable) else None
