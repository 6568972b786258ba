"""What every strategy's steps share: how a parent's results reach reflection, and how its reply becomes a child."""

from collections.abc import Sequence
from dataclasses import replace

from django.db.models import QuerySet

from evolution.agents.chat import Message
from evolution.agents.reflection_prompts import LARGEST_REQUEST, Case, RejectedChange
from evolution.core.content import Content
from evolution.core.problems import Example, input_key
from evolution.core.variables import variables_given
from evolution.models import Evaluation, Problem, Run, Step, Trace, TraceUse, Variant
from evolution.queries.rollouts.deployments import declined_ids, live_variant
from evolution.queries.search.archive import counted_scores, evaluations_of
from evolution.queries.search.reflection import rejected_changes
from evolution.queries.search.replay import example_of, served_case, served_score, unused_traces
from evolution.workflows.engine.strategies.base import StepState
from evolution.workflows.scenarios.problems import store_problem
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.seal import record_seen

SHRUNK = "The reflection model could not take a whole request, so it was sent with its cases shortened or left out."


def take_served_traces(run: Run, step: Step, traces: Sequence[Trace]) -> None:
    """Uses the parent's production traces as the step's minibatch, and their outcomes as the parent's scores."""
    for trace in traces:
        problem = store_problem(run.scenario, example_of(trace, run.settings), origin=Problem.Origin.TRAFFIC)
        step.uses.create(trace=trace, problem=problem, score=served_score(trace, perfect=run.search.perfect_score))
    record_seen(run.scenario, (example_of(trace, run.settings).key for trace in traces))
    step.sources.add(*traces)
    step.minibatch = [use.problem_id for use in step.uses.all()]
    step.save(update_fields=["minibatch"])


def served_to(run: Run, parent: Variant, *, count: int) -> list[Trace]:
    if run.search.use_traffic and parent == live_variant(run.scenario):
        return unused_traces(run, parent, count=count)
    return []


def settle_room(run: Run, step: Step, state: StepState) -> int:
    """Sets and returns the characters that a request may have: half of one just refused, or what last got a reply."""
    if step.request:
        state.room = min(len(step.request), state.room or LARGEST_REQUEST) // 2
    else:
        answered = run.steps.exclude(reply="").values_list("state", flat=True).last() or {}
        state.room = answered.get("room")
    return state.room or LARGEST_REQUEST


def queue_reflection(run: Run, step: Step, request: str) -> None:
    """Queues a step's request. One that follows a request that the model could not take must be smaller."""
    if step.request and len(request) >= len(step.request):
        step.outcome = Step.Outcome.UNUSABLE
        return
    if step.request:
        # The two are one reflection, so a small context does not use up `max_reflection_calls`.
        run.reflection_calls -= 1
        run.warn(SHRUNK)
    step.request, step.stage, step.note = request, Step.Stage.REFLECTION, ""
    run.calls.create(variant=step.parent, step=step)


def served_cases(run: Run, parent: Variant, uses: QuerySet[TraceUse]) -> dict[int, Case]:
    return {
        use.problem_id: replace(
            served_case(use.trace, run.settings, perfect=run.search.perfect_score),
            variables=variables_given(run.settings, parent.content, example_of(use.trace, run.settings)),
        )
        for use in uses.select_related("trace")
    }


def evaluated_cases(run: Run, parent: Variant, problems: Sequence[int]) -> dict[int, Case]:
    """Describes the parent's results on those of the problems that it has a score on."""
    evaluations = evaluations_of(run, parent, problems).select_related("problem")
    scores = counted_scores(run, parent, problems)
    # A problem that another run has since scored has an error and a score.
    results = {each.problem_id: each for each in sorted(evaluations, key=lambda each: not each.error)}
    return {
        problem: Case(
            each.problem.input,
            each.output,
            scores[problem],
            each.error or each.feedback,
            _work_in(run, each),
            variables_given(run.settings, parent.content, Example(each.problem.input, extra=each.problem.extra)),
        )
        for problem, each in sorted(results.items())
        if problem in scores
    }


def show_rejections(run: Run, step: Step, components: Sequence[str]) -> list[RejectedChange]:
    """Lists the changes to these components that people turned down, and records what that shows reflection."""
    rejected = [change for component in components for change in rejected_changes(run.scenario, component)]
    if shown := [case for change in rejected for case in change.failures]:
        record_seen(run.scenario, (input_key(case.input) for case in shown))
        step.sources.add(*(case.trace for case in shown if case.trace))
    return rejected


def _work_in(run: Run, evaluation: Evaluation) -> list[Message]:
    """Returns the part of a transcript that reflection is shown. Of a chat, that is what followed the request."""
    transcript: list[Message] = evaluation.transcript
    if run.settings.evolution.runner.name not in ("chat", "judge"):
        return transcript
    asked = max((number for number, each in enumerate(transcript) if each["role"] == "user"), default=-1)
    return transcript[asked + 1 : -1]


def make_child(run: Run, step: Step) -> None:
    if not step.new_text:
        step.outcome = Step.Outcome.UNUSABLE
    elif step.new_text.split() == step.parent.components[step.component].split():
        step.outcome = Step.Outcome.UNCHANGED
    else:
        content = step.parent.content.updated(Content({step.component: step.new_text}))
        step.child = store_variant(run.scenario, content, origin=Variant.Origin.REFLECTION, parent=step.parent)
        if step.child.pk in declined_ids(run.scenario):
            step.outcome = Step.Outcome.DECLINED
        else:
            step.stage = Step.Stage.CHILD
