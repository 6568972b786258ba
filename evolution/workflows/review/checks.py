"""Checks: scoring a change against the live variant, with no proposal."""

from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.problems import Split
from evolution.core.review.checks import MAX_DROP
from evolution.core.roles import Permission
from evolution.core.search.subsets import size_for_comparison
from evolution.core.text import counted
from evolution.models import SYSTEM, Actor, Check, Purpose, Run, Scenario, Variant
from evolution.queries.people.access import require
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.jobs import ScoringJob
from evolution.queries.search.plans import Plan, plan_evaluation
from evolution.workflows.review.pushes import Folder, pushed_content
from evolution.workflows.scenarios.variants import store_variant
from evolution.workflows.search.runs import end_run, queue_scoring
from evolution.workflows.transactions import locked


def start_check(
    *,
    actor: Actor,
    scenario: Scenario,
    changes: Content,
    folder: Folder | None = None,
    max_drop: float = MAX_DROP,
    strict: bool = False,
) -> Check:
    """Queues a measurement of the live variant with and without `changes`. It runs no test problem."""
    require(actor, Permission.PROPOSE, scenario)
    if not max_drop >= 0:
        raise Invalid("max_drop is the score that may be lost, such as 0.02, and cannot be negative.")
    with locked(scenario):
        live = live_variant(scenario)
        change = pushed_content(live, changes, folder)
        if names := ", ".join(dict.fromkeys(clash.name for clash in change.clashes)):
            raise Invalid(f"This clashes with what has gone live since the pull, in {names}. Pull, and edit again.")
        content = change.content
        check = Check(scenario=scenario, author=actor.username, live=live, max_drop=max_drop, strict=strict)
        check.is_first = not scenario.variants.in_lineage().filter(digest=content.digest).exists()
        check.variant = store_variant(scenario, content, origin=Variant.Origin.HAND, parent=live)
        if check.variant != live:
            check.run = _queue_check(actor, check)
        check.save()
    return check


def _queue_check(actor: Actor, check: Check) -> Run:
    scenario = check.scenario
    plan, split = _plan(scenario)
    warnings = plan.sample_notes
    if split == Split.TRAIN:
        warnings.append("There are no validation problems, so it is scored on the training problems.")
    must_pass = list(scenario.problems.in_use().filter(must_pass=True))
    if sealed := sum(problem.in_test for problem in must_pass):
        warnings.append(f"Not run: {counted(sealed, 'must-pass problem')} in the test split. A proposal runs those.")
    check.split, check.compared = split, plan.splits[split]
    check.must_pass = [problem.pk for problem in must_pass if not problem.in_test]
    splits = {each: list(check.compared) if each == split else [] for each in Split}
    for problem in must_pass:
        if not problem.in_test and problem.pk not in check.compared:
            splits[problem.splits[0]].append(problem.pk)
    # Nobody waits for these any more, and each retry during an outage would leave one behind.
    for earlier in scenario.runs.filter(change_check__variant=check.variant, status=Run.Status.PAUSED):
        end_run(SYSTEM, earlier, Run.Status.CANCELLED, cause="A later check of the same change takes its place.")
    job = ScoringJob.of(Purpose.CHECK, plan, [check.live, check.variant], splits)
    return queue_scoring(actor, job, warnings=warnings)


def _plan(scenario: Scenario) -> tuple[Plan, Split]:
    """Chooses the split to compare on, and a sample of it if the budget cannot pay for it all."""
    if not scenario.settings.evolution.can_evaluate:
        raise Invalid(f"{scenario} has no task model or runner to score a change with. Add one under evolution.")
    plan = plan_evaluation(scenario)
    split = Split.VALIDATION if plan.splits[Split.VALIDATION] else Split.TRAIN
    if not plan.splits[split]:
        raise Invalid(f"{scenario} has no validation or training problems, and a check never uses the test split.")
    return plan.sampled(split, size_for_comparison(len(plan.splits[split]), calls=plan.max_calls)), split
