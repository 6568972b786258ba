"""Prometheus metrics. They come from the database, so every web process reports the same values."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.db.models import Count, Sum
from django.http import HttpRequest, HttpResponse

from evolution.api.base import TokenAuth
from evolution.core.guard.assessment import State
from evolution.models import Notice, Proposal, Run, Scenario, Totals
from evolution.queries.people.access import readable_scenarios
from evolution.queries.rollouts.guard import is_worker_alive, statuses_of
from evolution.queries.traffic.metrics import served_pass_rates


@login_not_required
def metrics(request: HttpRequest) -> HttpResponse:
    """Reports metrics for the scenarios that the token may read."""
    from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

    if (user := TokenAuth()(request)) is None:
        return HttpResponse(
            "Send a valid token, as Authorization: Bearer TOKEN.", content_type="text/plain", status=401
        )
    registry = CollectorRegistry()
    Gauge("gepa_worker_up", "Whether a worker has checked in within 30 seconds.", registry=registry).set(
        is_worker_alive()
    )
    for name, (meaning, labels, rows) in _figures(list(readable_scenarios(user))).items():
        gauge = Gauge(f"gepa_{name}", meaning, ["scenario", *labels], registry=registry)
        for *values, amount in rows:
            gauge.labels(*values).set(amount or 0)
    return HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


def _figures(scenarios: list[Scenario]) -> dict[str, tuple[str, list[str], Iterable[Sequence[Any]]]]:
    def grouped(model: Any, amount: Count | Sum, *labels: str) -> tuple[list[str], Any]:
        rows = model.objects.filter(scenario__in=scenarios).order_by().values_list("scenario__name", *labels)
        return list(labels), rows.annotate(amount=amount)

    statuses = statuses_of(scenarios)
    states = [(each.scenario.name, state, state == each.state) for each in statuses for state in State]
    numbers = [(each.scenario.name, each.deployment.number) for each in statuses]
    rates = served_pass_rates(scenarios)
    return {
        "deployment": ("The deployment in force.", [], numbers),
        "guard_state": ("1 for the state that the guard is in.", ["state"], states),
        "traces": ("Traces stored.", *grouped(Totals, Sum("iterations"), "environment")),
        "pass_rate": ("A served variant's pass rate, by who gave the outcomes.", ["variant", "source"], rates),
        "proposals": ("Proposals.", *grouped(Proposal, Count("id"), "status")),
        "runs": ("Runs.", *grouped(Run, Count("id"), "status")),
        "metric_calls": ("Metric calls that runs have made.", *grouped(Run, Sum("metric_calls"))),
        "tokens": ("Tokens that runs have used.", *grouped(Run, Sum("ledger__tokens"))),
        "notices": ("Notices.", *grouped(Notice, Count("id"), "status")),
    }
