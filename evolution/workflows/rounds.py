"""Continuous mode: a short search for each batch of scored reports, within a daily budget."""

from evolution.models import SYSTEM, Run, Scenario
from evolution.queries.rounds import plan_round, round_obstacle
from evolution.queries.served import scored_reports
from evolution.workflows.locking import locked
from evolution.workflows.runs import queue_search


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
