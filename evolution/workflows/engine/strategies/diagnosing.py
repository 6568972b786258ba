"""The first half of an auto search's round: survey the parent, ask for a diagnosis, and read the reply."""

from collections.abc import Mapping
from dataclasses import replace

from django.db.models import Q, QuerySet

from evolution.agents.diagnosis import read_diagnosis
from evolution.agents.diagnosis_prompts import FIX, ONE_MODE, SHORTEN, Brief, EarlierAttempt
from evolution.agents.reflection_prompts import Case, write_request
from evolution.core.errors import Invalid
from evolution.core.replies import fenced
from evolution.core.search.diagnosis import Diagnosis, NewText
from evolution.core.search.race import BATCH, Survey
from evolution.core.search.sampling import next_component
from evolution.core.search.state import Move, Record
from evolution.core.text import counted
from evolution.core.variables import variables_given
from evolution.models import Doubt, Problem, Run, Step, TraceUse
from evolution.models.history import ERASED
from evolution.queries.failures.problems import logged_cases
from evolution.queries.ratings.feedback import has_unread_objections
from evolution.queries.search.archive import counted_scores, evaluations_of, last_component, not_yet_evaluated
from evolution.queries.search.progress import (
    division_of,
    edit_targets,
    finished_steps,
    scored_among,
    training_problems,
    without_examples,
)
from evolution.queries.search.reflection import change_between
from evolution.workflows.engine.passes import OutOfBudget, Waiting, require_pass
from evolution.workflows.engine.strategies.base import SearchFailed, StepState
from evolution.workflows.engine.strategies.steps import (
    evaluated_cases,
    queue_reflection,
    served_cases,
    served_to,
    settle_room,
    show_rejections,
    take_served_traces,
)
from evolution.workflows.search.doubts import record_doubts
from evolution.workflows.search.seal import show_ratings

MOST_SERVED, MOST_UNRUN, MOST_SUMMARISED, MOST_ATTEMPTS = 60, 300, 30, 8


class AutoState(StepState, Record):
    pass


def survey(run: Run, step: Step, record: AutoState, *, calls: int) -> None:
    """Runs the parent on training problems until it has shown enough failures, and asks for their diagnosis."""
    scored = scored_among(run, step.parent, division_of(run).read)
    problems = without_examples(run, training_problems(run, first=scored, draw=step.number), step.parent)
    logged = logged_cases(run, step.parent)
    unrun = [problem for problem in not_yet_evaluated(run, step.parent, problems) if problem not in logged]
    if not step.minibatch and (served := served_to(run, step.parent, count=MOST_SERVED)):
        take_served_traces(run, step, served)
    scores = counted_scores(run, step.parent, problems) | dict(_uses(step).values_list("problem", "score"))
    scores |= {problem: case.score or 0 for problem, case in logged.items()}
    if len(unrun) <= len(problems) - min(BATCH, len(problems)) and problems and not scores:
        raise SearchFailed(
            f"No training problem could be scored. {evaluations_of(run, step.parent, problems)[0].error}"
        )
    failures = {problem: score for problem, score in scores.items() if score < run.search.perfect_score}
    needs_failures = record.move != Move.SHORTEN
    progress = Survey(len(scores), len(failures), spent=run.metric_calls - step.calls_before)
    if needs_failures:
        require_pass(run, [step.parent], unrun[: progress.next_batch(calls=calls, budget=run.max_metric_calls)])
    record.surveyed, record.failures = len(scores), failures
    if needs_failures and not failures and run.search.skip_perfect_score and not has_unread_objections(run):
        if unrun and progress.passes_wanted:
            raise OutOfBudget  # Those that were never run may fail.
        step.outcome = Step.Outcome.PERFECT
        step.note = f"It passed all {counted(len(scores), 'problem')} it was run on."
        return
    step.minibatch = list(dict.fromkeys([*step.minibatch, *sorted(scores), *unrun[:MOST_UNRUN]]))
    step.stage = Step.Stage.SUMMARIES
    _ask_for_summaries(run, step, record, logged)


def _ask_for_summaries(run: Run, step: Step, record: AutoState, logged: Mapping[int, Case]) -> None:
    for earlier, kept in finished_steps(run):
        record.summaries |= kept.summaries if earlier.parent == step.parent else {}
    brief, room = _brief(run, step, record, logged), settle_room(run, step, record)
    explained = record.summaries.keys() | logged.keys()
    requests = ((pk, brief.summary_request(pk, room)) for pk in brief.failures if pk not in explained)
    # One reflection is left for the diagnosis itself.
    most = min(MOST_SUMMARISED, run.search.max_reflection_calls - run.reflection_calls - 1)
    for problem, request in [(pk, request) for pk, request in requests if request][: max(most, 0)]:
        run.calls.create(variant=step.parent, step=step, problem_id=problem, request=request)
    if run.calls.exists():
        raise Waiting


def ask_for_diagnosis(run: Run, step: Step, record: AutoState) -> None:
    """Queues the request. A scenario's own prompt asks for one component's whole text, so those take turns."""
    brief, room = _brief(run, step, record, logged_cases(run, step.parent)), settle_room(run, step, record)
    names = [target.component for target in brief.targets]
    own_prompt = run.search.reflection_prompt if record.move == Move.REFLECT else None
    if own_prompt and not step.component:
        step.component = next_component(names, last=last_component(step.parent))
    rejected = show_rejections(run, step, [step.component] if own_prompt else names)
    brief = replace(brief, rejected=rejected, attempts=_earlier_attempts(run, step)).fitted(room)
    rated = show_ratings(run, step, list(brief.cases.values()))
    brief = replace(brief, cases=dict(zip(brief.cases, rated.cases, strict=True)), rated=rated.others)
    if own_prompt:
        target = brief.targets[names.index(step.component)]
        request = write_request(
            target, cases=rated.cases, rated=rated.others, rejected=rejected, prompt=own_prompt, room=room
        )
    else:
        request = brief.request(room)
    queue_reflection(run, step, request)
    step.minibatch = list(brief.cases)


def take_diagnosis(run: Run, step: Step) -> Diagnosis | None:
    """Reads the reply and stores its doubts."""
    targets = edit_targets(run, step.parent)
    if step.component and step.new_text:
        text = step.new_text.removeprefix(targets[step.component].front_matter)
        return Diagnosis(rewrites=[NewText(component=step.component, text=text)])
    try:
        if step.note:
            raise Invalid(step.note)
        diagnosis = read_diagnosis(step.reply, targets).about(step.minibatch)
    except Invalid as defect:
        step.outcome, step.note = Step.Outcome.UNUSABLE, str(defect)
        return None
    record_doubts(step, diagnosis.doubts)
    return diagnosis


def _uses(step: Step) -> QuerySet[TraceUse]:
    """Selects the parent's served traces that this run has taken."""
    return TraceUse.objects.filter(step__run=step.run_id, step__parent=step.parent_id)


def _brief(run: Run, step: Step, record: AutoState, logged: Mapping[int, Case]) -> Brief:
    parent, targets = step.parent, edit_targets(run, step.parent)
    aim = ONE_MODE.format(mistake=fenced(f"{run.fixes.name}: {run.fixes.test}")) if run.fixes else ""
    return Brief(
        targets=list(targets.values()),
        cases=_cases(run, step, record.summaries, logged),
        perfect_score=run.search.perfect_score,
        fixed=[(name, text) for name, text in parent.components.items() if name not in targets and text.strip()],
        assistant=_assistant(run, step),
        rubrics=[each.rubric for each in run.settings.evolution.evaluate.scorers if each.uses_judge and each.rubric],
        task=SHORTEN if record.move == Move.SHORTEN else aim + FIX,
    )


def _cases(run: Run, step: Step, summaries: Mapping[int, str], logged: Mapping[int, Case]) -> dict[int, Case]:
    """Describes each of the step's problems. One that was never run is a case only if it has an expected answer."""
    known = evaluated_cases(run, step.parent, step.minibatch) | served_cases(run, step.parent, _uses(step))
    known |= logged
    step.sources.add(*(case.trace for case in known.values() if case.trace))
    problems = Problem.objects.exclude(input="").in_bulk(step.minibatch)
    doubts = dict(Doubt.objects.filter(problem__in=problems).values_list("problem", "confirmed_by"))
    cases = {}
    for problem in (problems[pk] for pk in step.minibatch if pk in problems):
        remark = "a person has confirmed this" if doubts.get(problem.pk) or problem.corrects_id else ""
        remark = remark or ("doubted before" if problem.pk in doubts else "")
        expected = problem.expected and problem.expected + (remark and f" ({remark})")
        if case := known.get(problem.pk):
            cases[problem.pk] = replace(case, expected=expected, summary=summaries.get(problem.pk, ""))
        elif expected:
            variables = variables_given(run.settings, step.parent.content, problem.example)
            cases[problem.pk] = Case(problem.input, "", None, "", variables=variables, expected=expected)
    return cases


def _assistant(run: Run, step: Step) -> str:
    """Says which model the parent calls, and within what limits."""
    if (model := run.settings.task_model(step.parent.content)) is None:
        return ""
    limits = {"temperature": model.temperature, "max_tokens": model.max_tokens} | step.parent.parameters
    named = [f"{name} {value}" for name, value in limits.items() if value is not None and name != "model"]
    return f"It runs on the model “{model.model}”{', with ' if named else ''}{', '.join(named)}."


def _earlier_attempts(run: Run, step: Step) -> list[EarlierAttempt]:
    """Lists the edits that this run has raced, and those that earlier runs raced against the same parent.

    If the last reply could not be used, it also says why, since a weak model would otherwise repeat it.
    """
    steps = Step.objects.filter(
        Q(run=run) | Q(parent=step.parent, run__setup=run.setup_key, run__strategy=run.strategy)
    ).exclude(request=ERASED)
    steps = steps.exclude(child=None).exclude(outcome__in=["", Step.Outcome.STOPPED]).select_related("parent", "child")
    attempts = []
    for earlier in reversed(steps.defer("request", "reply").order_by("-id")[:MOST_ATTEMPTS]):
        assert earlier.child is not None
        record, is_kept = Record(**earlier.state), earlier.outcome == Step.Outcome.KEPT
        if record.move in (Move.REFLECT, Move.SHORTEN, Move.FIX):
            # What was kept is in the text already.
            change = (
                "The change that led to the parts above." if is_kept else change_between(earlier.parent, earlier.child)
            )
            attempts.append(EarlierAttempt(change, f"It was {'kept' if is_kept else 'not kept'}. {earlier.note}"))
    if last := run.steps.filter(number=step.number - 1, outcome=Step.Outcome.UNUSABLE).exclude(request=ERASED).first():
        attempts.append(EarlierAttempt("The last reply could not be used.", last.note))
    return attempts
