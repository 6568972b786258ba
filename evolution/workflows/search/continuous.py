"""Continuous mode: a short search for each batch of scored traces, within a daily budget."""

import math
from dataclasses import replace

from django.db.models import QuerySet

from evolution.core.errors import Invalid
from evolution.core.problems import Split
from evolution.core.settings.evolution import Continuous
from evolution.core.text import counted
from evolution.models import SYSTEM, Proposal, Run, Scenario
from evolution.models.runs import UNFINISHED
from evolution.queries.ledger import continuous_calls_today, is_out_of_money
from evolution.queries.review.cautions import must_pass_ids
from evolution.queries.review.discussions import series_of
from evolution.queries.search.replay import scored_reports
from evolution.workflows.search.plans import SearchPlan, plan_search
from evolution.workflows.search.runs import queue_search
from evolution.workflows.transactions import locked


def search_if_due(scenario: Scenario) -> Run | None:
    if not _is_due(scenario):
        return None
    with locked(scenario):
        # Another worker may have got there first.
        if _is_due(scenario) and (plan := plan_round(scenario)):
            return queue_search(SYSTEM, plan, reports_seen=scored_reports(scenario))
    return None


def _is_due(scenario: Scenario) -> bool:
    return scenario.settings.evolution.gepa.continuous is not None and not round_obstacle(scenario)


def round_obstacle(scenario: Scenario) -> str:
    """Returns a sentence saying what the next round waits for, or an empty string if it may start."""
    continuous, rounds = _continuous(scenario), _rounds(scenario)
    if scenario.archived_at:
        return "It waits for the scenario to be restored."
    if is_out_of_money(scenario):
        return "It waits for next month's budget."
    if under_way := scenario.runs.filter(kind=Run.Kind.REFLECT, status__in=UNFINISHED).first():
        return f"It waits for {under_way} to end."
    own = set(rounds.values_list("proposal", flat=True))
    for proposal in scenario.proposals.filter(status=Proposal.Status.OPEN):
        if any(each.pk in own for each in series_of(proposal)):
            return f"It waits for a decision on {proposal}."
    arrived = scored_reports(scenario) - (rounds.values_list("reports_seen", flat=True).first() or 0)
    if arrived < continuous.batch:
        return f"It waits for {counted(continuous.batch - arrived, 'more scored trace')}."
    try:
        return "" if plan_round(scenario) else "What is left of the last day's budget could not validate a child."
    except Invalid as refusal:
        return str(refusal)


def plan_round(scenario: Scenario) -> SearchPlan | None:
    """Plans a round, or returns None if the daily budget is too small. Metric, test and reflection calls all count."""
    continuous, plan = _continuous(scenario), plan_search(scenario)
    search = plan.settings.evolution.gepa
    spent = continuous_calls_today(scenario)
    reflections = min(math.ceil(continuous.batch / search.minibatch_size), search.max_reflection_calls)
    final_passes = 2 * len(plan.splits[Split.TEST]) * search.test_passes + len(must_pass_ids(scenario))
    calls = min(continuous.daily_calls - spent - reflections - final_passes, search.max_metric_calls)
    budget = replace(plan.budget, calls=calls)
    if not budget.children:
        return None
    settings = plan.settings.with_search(max_metric_calls=calls, max_reflection_calls=reflections)
    return replace(plan, settings=settings, max_calls=calls, budget=budget)


def _continuous(scenario: Scenario) -> Continuous:
    continuous = scenario.settings.evolution.gepa.continuous
    assert continuous is not None
    return continuous


def _rounds(scenario: Scenario) -> QuerySet[Run]:
    return scenario.runs.exclude(reports_seen=None)
