"""What people and production have said against earlier variants, for the reflection model to learn from."""

from evolution.agents.reflection import Brief, Case, Lesson
from evolution.core.diffs import word_diff
from evolution.models import Decision, Deployment, Rollout, Run, Scenario, Trace, Variant
from evolution.queries.passages import locked_in

LATEST = 3
FAILURES_EACH = 3


def brief_for(run: Run, variant: Variant, component: str) -> Brief:
    return Brief(component, variant.components[component], run.search.max_chars, locked_in(variant, component))


def lessons_for(scenario: Scenario, component: str) -> list[Lesson]:
    """From the latest rollbacks and rejections of changes to this component."""
    rolled_back = scenario.rollouts.filter(ended_by__kind=Deployment.Kind.ROLLBACK)
    rejections = Decision.objects.filter(proposal__scenario=scenario, verdict=Decision.Verdict.REJECT).order_by("-id")
    lessons = [
        Lesson("It was rolled back from production", rollout.ended_by.reason, added, _failures(rollout))
        for rollout in rolled_back.select_related("variant", "control", "ended_by")[:LATEST]
        if rollout.ended_by and (added := _change(rollout.control, rollout.variant, component))
    ]
    return lessons + [
        Lesson("A reviewer rejected it", rejection.reason, added, [])
        for rejection in rejections.select_related("proposal__variant", "proposal__replaces")[:LATEST]
        if (added := _change(rejection.proposal.replaces, rejection.proposal.variant, component))
    ]


def _change(before: Variant, after: Variant, component: str) -> str:
    spans = word_diff(before.components.get(component, ""), after.components.get(component, ""))
    return "\n".join(f"{span.kind}: {span.text.strip()}" for span in spans if span.kind != "same" and span.text.strip())


def _failures(rollout: Rollout) -> list[Case]:
    """Never one whose input is a validation or test problem, which reflection must not see."""
    held_out = rollout.scenario.problems.exclude(in_validation=False, in_test=False)
    traces = Trace.objects.filter(session__rollout=rollout, variant=rollout.variant.name, passed=False)
    usable = traces.exclude(input="").exclude(input__in=held_out.values("input")).order_by("id")
    return [_failed_case(trace) for trace in usable[:FAILURES_EACH]]


def _failed_case(trace: Trace) -> Case:
    issues = [issue for kind in trace.issues.values() for issue in kind]
    expected = [f"The expected answer is {trace.expected}"] if trace.expected else []
    feedback = " ".join(filter(None, [trace.feedback, *issues, *expected]))
    return Case(trace.input, trace.output, trace.score or 0, feedback or "It failed.")
