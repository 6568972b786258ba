"""What every strategy's steps share: how a parent's results reach reflection, and how its reply becomes a child."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from django.db.models import QuerySet

from evolution.agents.chat import Message
from evolution.agents.reflection_prompts import LARGEST_REQUEST, Case, RejectedChange, write_request
from evolution.core.components import DESCRIBED
from evolution.core.content import Content
from evolution.core.problems import Example, input_key
from evolution.core.search.sampling import IDLE_STEP_LIMIT, next_component
from evolution.core.variables import variables_given
from evolution.models import Evaluation, Problem, Run, Step, Trace, TraceUse, Variant
from evolution.queries.ratings.feedback import has_unread_objections
from evolution.queries.rollouts.deployments import declined_ids, live_variant
from evolution.queries.search.archive import counted_scores, evaluations_of, last_component, scores_of
from evolution.queries.search.reflection import rejected_changes, rewrite_target
from evolution.queries.search.replay import example_of, served_case, served_score, unused_traces
from evolution.workflows.engine.passes import require_pass
from evolution.workflows.engine.strategies.base import StepState
from evolution.workflows.scenarios.problems import store_problem
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.seal import record_seen, show_ratings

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


def parent_scores(run: Run, step: Step) -> dict[int, float]:
    return dict(step.uses.values_list("problem", "score")) or counted_scores(run, step.parent, step.minibatch)


def child_scores(run: Run, step: Step, rival: Mapping[int, float]) -> dict[int, float]:
    """Returns the child's scores on the minibatch, where an error of its own is the lowest score.

    If it has no real score to set against the rival's, the step ends.
    """
    assert step.child is not None
    if error := evaluations_of(run, step.child, step.minibatch).exclude(error="").first():
        step.note = f"The child could not be scored on problem {error.problem_id}. {error.error}"
    if not rival.keys() & scores_of(run, step.child, step.minibatch).keys():
        step.outcome = Step.Outcome.UNSCORED
    return counted_scores(run, step.child, step.minibatch, rival=rival)


def ask_for_reflection(run: Run, step: Step, state: StepState) -> None:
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
    room = room_for(run, step, state)
    request = write_request(target, cases=rated.cases, rated=rated.others, rejected=rejected, prompt=prompt, room=room)
    queue_reflection(run, step, request)


def room_for(run: Run, step: Step, state: StepState) -> int:
    """Returns the characters that a request may have: half of one that was just refused, or what last got a reply."""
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
        run.reflection_calls, run.warnings = run.reflection_calls - 1, list(dict.fromkeys([*run.warnings, SHRUNK]))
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


def _worth_rewriting(run: Run, parent: Variant) -> Sequence[str]:
    """Lists the rewritable components, without tools and schemas that have no description to rewrite."""
    names, kinds = run.settings.rewritable(parent.components), run.settings.kinds_of(parent.components)
    return [
        name for name in names if kinds[name] not in DESCRIBED or '"description"' in parent.components[name]
    ] or names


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


def common_reason_to_stop(run: Run, steps_taken: int) -> Run.End | None:
    if run.reflection_calls >= run.search.max_reflection_calls:
        return Run.End.REFLECTIONS
    if run.steps.filter(number=steps_taken - IDLE_STEP_LIMIT + 1, calls_before=run.metric_calls).exists():
        return Run.End.IDLE
    return None
