"""Short ways to report traffic and have it guarded."""

from itertools import count

from evolution.models import SYSTEM
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.traffic.metrics import traffic_of
from evolution.queries.traffic.trends import Trend, rows_by_variant
from evolution.schemas.rollouts import guard_document
from evolution.workflows.rollouts.guard import due_rollouts, guard_rollout
from evolution.workflows.traffic.scores import record_scores
from evolution.workflows.traffic.traces import record_traces

NUMBERS = count()


def report(scenario, *traces):
    return record_traces(actor=SYSTEM, scenario=scenario, reports=traces)


def score(scenario, *scores):
    return record_scores(actor=SYSTEM, scenario=scenario, reports=scores)


def sessions(number, pass_rate=1, **fields):
    """Whole sessions with new keys, whose passes are spread evenly."""
    outcomes = [int((n + 1) * pass_rate + 1e-9) > int(n * pass_rate + 1e-9) for n in range(number)]
    return [{"session": f"s{next(NUMBERS)}", "passed": passed} | fields for passed in outcomes]


def serve(scenario, variant, number, pass_rate=1, **fields):
    """Reports sessions as the client does, tagged with the deployment in force."""
    tags = {"variant": str(variant), "deployment": current_deployment(scenario).number}
    traces = sessions(number, pass_rate, **tags | fields)
    assert report(scenario, *traces).accepted == number
    return traces


def figures(scenario, variant="baseline-v0", **filters):
    return {metric: each.value for metric, each in traffic_of(scenario, **filters)[variant].estimates.items()}


def guard(scenario):
    """Does what the worker would, and returns the guard's state."""
    for rollout in due_rollouts():
        guard_rollout(rollout)
    return guard_document(scenario)


def trend_of(scenario, period):
    return Trend.of([row for rows in rows_by_variant(scenario, period).values() for row in rows], period)
