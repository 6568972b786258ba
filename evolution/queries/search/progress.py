"""Reads what an auto search decides by: its earlier steps, its problems and their results."""

from collections.abc import Collection, Mapping, Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from evolution.core.components import ComponentKind
from evolution.core.content import Content
from evolution.core.example_outputs import example_output
from evolution.core.inputs import turns_of
from evolution.core.problems import Example, Split
from evolution.core.review.diffs import altered_passages
from evolution.core.scorers.answers import acceptable
from evolution.core.search.edits import Edit, edits_of
from evolution.core.search.failures import Attempt, summarize_failures
from evolution.core.search.progress import Move, Progress, Record, TriedEdit, Verdict
from evolution.core.search.sampling import rng_for
from evolution.core.search.situation import Situation, writable
from evolution.models import Evaluation, Problem, Run, Step, Variant
from evolution.models.history import ERASED
from evolution.queries.review.discussions import locked_passages
from evolution.queries.rollouts.deployments import declined_ids
from evolution.queries.search.archive import divided_validation

SMALLEST_POOL, LARGEST_POOL = 200, 2000
SHARE_OF_TRAIN = 0.75
# Under these scorers the expected answer is itself a good reply. Under the others it is a pattern, a part or a hint.
LITERAL, ANY_OF = {"label", "exact", "json", "set"}, {"label", "exact", "contains", "number"}


def situation_of(run: Run, *, draw: int, also: Collection[int] = (), answers_until: int | None = None) -> Situation:
    """Gathers what the run's next decision rests on. `also` names problems outside the pool that it needs.

    Answers for examples are sought only given `answers_until`, the last evaluation whose output may be one.
    """
    train, pool = _pool(run)
    rows = Problem.objects.filter(pk__in=[*pool, *also]).values_list("pk", "input", "expected")
    problems, locked = {pk: Example(text, expected) for pk, text, expected in rows}, locked_passages(run.scenario)
    progress = progress_of(run, locked)
    kinds = run.settings.kinds_of(writable(run.settings, progress.incumbent))
    has_examples = ComponentKind.EXAMPLES in kinds.values()
    answers = _answers(run, train, until=answers_until) if has_examples and answers_until is not None else {}
    return Situation(
        run.settings, progress, run.start.content, problems, pool, train, answers, locked, run.within, draw
    )


def progress_of(run: Run, locked: Mapping[str, list[str]]) -> Progress:
    """Adds up the steps of this run, and of the earlier ones that it carries on.

    It leaves out a step whose result may no longer be used, and all that was built on it.
    """
    declined, current = declined_ids(run.scenario), run.first_parent
    steps = list(_steps_carried_on(run, declined).values_list("run", "state"))
    variants = run.scenario.variants.in_bulk({state["after"] for _, state in steps})
    barred = _barred_examples(run, [state for earlier, state in steps if earlier != run.pk])
    progress = Progress(current.content, current.content)
    for earlier, state in steps:
        record, after = Record.model_validate(state), variants[state["after"]]
        is_barred = record.move == Move.EXAMPLES and any(set(edit.problems) & barred for edit in record.edits)
        is_allowed = after == current or not (
            after.pk in declined or is_barred or altered_passages(run.start.components, after.components, locked)
        )
        if earlier != run.pk:
            # Another run's error is worth retrying.
            record.unscorable = []
        if state["before"] == current.pk and is_allowed and _is_within_reach(run, after):
            progress.note(record, after.content)
            current = after
    return progress


def failure_summary(run: Run) -> str:
    """Sums up the latest results on training problems of the variants that this search has kept."""
    kept = run.steps.filter(outcome=Step.Outcome.KEPT).values("child")
    evaluations = Evaluation.objects.filter(
        Q(variant=run.first_parent) | Q(variant__in=kept) | Q(variant__in=run.steps.values("parent")),
        setup=run.setup_key,
        problem__in=_pool(run)[0],
        sample=0,
        error="",
    )
    rows = evaluations.order_by("variant", "problem").values_list(
        "problem", "problem__expected", "output", "score", "scores"
    )
    latest = {
        problem: Attempt(expected, output, (score or 0) < run.search.perfect_score, parts)
        for problem, expected, output, score, parts in rows
    }
    return summarize_failures([latest[problem] for problem in sorted(latest)])


def tried_edits(step: Step) -> list[tuple[Edit, TriedEdit]]:
    """Lists the edits that a step tried, each with its verdict. Those that an erasure has blanked are left out."""
    if not (tried := {each["key"]: TriedEdit(**each) for each in step.state.get("edits", [])}):
        return []
    before = step.parent.components
    others = step.run.scenario.variants.filter(pk__in=[step.child_id, step.state["before"]])
    versions = [{step.component: step.new_text}] if step.new_text else [each.components for each in others]
    kinds = step.run.settings.kinds_of(before)
    found = {edit.key: edit for after in versions for edit in edits_of(before, after, kinds)}
    return [(found[key], each) for key, each in tried.items() if key in found]


def check_that_undid(step: Step) -> tuple[Step, set[str]] | None:
    """Returns the check that followed a reflection, with the keys of the reflection's edits that it did not keep."""
    if step.state.get("move") != Move.REFLECT or not step.state.get("is_kept") or step.state.get("is_checked"):
        return None
    after = step.run.steps.filter(number__gt=step.number).exclude(outcome="")
    check = next((each for each in after if each.state.get("move") == Move.CHECK), None)
    if check is None:
        return None
    own, later = (Record.model_validate(each.state).edits for each in (step, check))
    dropped = {edit.key for edit in later if edit.verdict != Verdict.KEPT}
    kept = {edit.key for edit in own if edit.verdict == Verdict.KEPT}
    return check, kept if check.outcome != Step.Outcome.KEPT else kept & dropped


def _pool(run: Run) -> tuple[list[int], list[int]]:
    """Returns the training problems that the run uses, and all that it may choose by, each in a random order.

    Of a large data set, each run takes a new sample.
    """
    rng = rng_for(run.search.seed, "pool", run.steps_before)
    size = min(max(run.max_metric_calls // 2, SMALLEST_POOL), LARGEST_POOL)
    train, others = run.problems(Split.TRAIN), divided_validation(run)[1]
    train = rng.sample(train, min(len(train), max(size - len(others), int(SHARE_OF_TRAIN * size))))
    pool = [*train, *rng.sample(others, min(len(others), size - len(train)))]
    return train, rng.sample(pool, len(pool))


def _steps_carried_on(run: Run, declined: Collection[int]) -> QuerySet[Step]:
    """Returns the finished steps of searches like this one, since the last whose result was turned down."""
    alike = run.scenario.runs.filter(
        setup=run.setup_key,
        start=run.start_id,
        seed_variant=run.seed_variant_id,
        within=run.within,
        strategy=run.strategy,
    )
    was_vetoed = Q(status=Run.Status.SUCCEEDED, proposal=None, best_score__isnull=False)
    last = alike.filter(was_vetoed | Q(best__in=declined)).exclude(pk=run.pk).values_list("pk", flat=True).first()
    steps = Step.objects.filter(run__in=alike.filter(pk__gt=last or 0, pk__lte=run.pk))
    return steps.exclude(outcome__in=["", Step.Outcome.STOPPED]).exclude(request=ERASED)


def _is_within_reach(run: Run, variant: Variant) -> bool:
    """Whether a variant differs from the run's first only in the components that the run may change."""
    first = run.first_parent.content
    return Content(variant.components, first.parameters).differs_only_in(first, writable(run.settings, first))


def _barred_examples(run: Run, states: Sequence[Mapping[str, object]]) -> set[int]:
    """Returns the problems that earlier runs made examples of, and that have since been erased, moved or retired."""
    records = [Record.model_validate(state) for state in states if state["move"] == Move.EXAMPLES]
    used = {
        each for record in records for edit in record.edits if edit.verdict == Verdict.KEPT for each in edit.problems
    }
    return used - set(_may_be_examples(used.intersection(run.problems(Split.TRAIN))).values_list("pk", flat=True))


def _may_be_examples(train: Collection[int]) -> QuerySet[Problem]:
    """Leaves out a problem that was erased, or whose input is also that of a validation or test problem.

    An example shows no variables, so it also leaves out one whose answer is known to depend on them.
    """
    alike = Problem.objects.in_use().filter(scenario=OuterRef("scenario"), input_key=OuterRef("input_key"))
    is_held_out = Q(in_validation=True) | Q(in_test=True)
    differs_by_variables = Q(variables_key__isnull=False) & ~Q(expected=OuterRef("expected"))
    return Problem.objects.filter(~Exists(alike.filter(is_held_out | differs_by_variables)), pk__in=train).exclude(
        input=""
    )


def _gives_instructions(problem: Problem) -> bool:
    """Whether it is a conversation with a system message, which as an example would be sent with every request."""
    return any(turn["role"] in ("system", "developer") for turn in turns_of(problem.input) or [])


def _answers(run: Run, train: Sequence[int], *, until: int) -> dict[int, str]:
    """Finds a right answer to each training problem that may become an example. Those that people gave come first.

    It is the expected answer where that is a whole reply, and otherwise an output that passed.
    """
    scorers = {each.name for each in run.settings.evolution.evaluate.scorers}
    if "tool_call" in scorers:
        # An example's answer is sent as text, which would teach the model to write a call and not to make one.
        return {}
    problems = {each.pk: each for each in _may_be_examples(train) if not _gives_instructions(each)}
    passes = Evaluation.objects.filter(
        setup=run.setup_key, problem__in=problems, score__gte=run.search.perfect_score, sample=0, pk__lte=until
    ).filter(Q(variant=run.first_parent) | Q(variant__in=run.steps.values("parent")))
    outputs = {} if scorers <= LITERAL else dict(passes.order_by("variant").values_list("problem", "output"))
    answers, components = {}, run.start.components
    for problem in sorted((problems[pk] for pk in train if pk in problems), key=lambda each: not _is_corrected(each)):
        expected = acceptable(problem.expected)[0] if scorers <= ANY_OF else problem.expected.strip()
        is_reply = scorers <= LITERAL or (scorers <= {*LITERAL, "judge"} and _is_corrected(problem))
        answer = expected if is_reply and expected else outputs.get(problem.pk, "").strip()
        if answer and (output := example_output(answer, components, run.settings.kinds_of(components))):
            answers[problem.pk] = output
    return answers


def _is_corrected(problem: Problem) -> bool:
    """Whether a person gave its answer, or accepted it."""
    return problem.corrects_id is not None or (problem.is_curated and problem.origin != Problem.Origin.FILE)
