"""The list of scenarios, and each one's overview."""

from functools import partial
from itertools import islice
from typing import Any

from django.conf import settings
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils import timezone
from django_htmx.http import HttpResponseClientRefresh

from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.traffic.changes import Change
from evolution.core.traffic.periods import DAY, WEEK, Measure, Period, hour_of
from evolution.models import Deployment, Proposal, Purpose, Scenario
from evolution.queries.failures.fixes import shipped_fixes
from evolution.queries.people.access import active_scenarios, scenario_for
from evolution.queries.review.discussions import locks_of
from evolution.queries.review.standing import awaiting_review
from evolution.queries.rollouts.deployments import current_deployment, rollback_targets
from evolution.queries.rollouts.guard import is_worker_alive, report_of, statuses_of
from evolution.queries.scenarios.overview import COMPARED, connection_of, latest_results
from evolution.queries.traffic.trends import Reading, Trend, leading_variant, pass_rate_trends, rows_by_variant
from evolution.views.base import PageRequest, page_of, scenario_page, wants_fragment
from evolution.views.plotting import Frame
from evolution.views.traffic.charts import line_chart, sparkline
from evolution.views.traffic.timeline import PeriodForm
from evolution.workflows.search.continuous import round_obstacle

FRAME = Frame(width=400, height=146, left=60, top=20, below=20)
SPARKLINE = Frame(width=132, height=32, left=4, top=4, below=4)
FIXES_SHOWN, RESULTS_SHOWN, RUNS_RECALLED = 3, 5, 5
SNIPPETS = {"Python": "python", "TypeScript": "typescript", "OTLP": "otlp", "curl": "curl"}


def scenario_list(request: PageRequest) -> HttpResponse:
    waiting = Count("proposals", filter=Q(proposals__status=Proposal.Status.OPEN))
    page = page_of(request, active_scenarios(request.user).annotate(waiting=waiting).order_by("name"))
    statuses, end = statuses_of(list(page)), hour_of(timezone.now()) + 1
    live = {each.scenario.pk: each.deployment.stable.name for each in statuses}
    trends = pass_rate_trends(live, Period(tuple(range(end - WEEK, end + 1, DAY)), DAY))
    rows = [
        (status, trend, trend and sparkline(trend, SPARKLINE))
        for status in statuses
        for trend in [trends.get(status.scenario.pk)]
    ]
    return render(request, "scenarios/list.html", {"page": page, "rows": rows, "has_worker": is_worker_alive()})


def scenario_detail(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    connection = connection_of(scenario)
    if wants_fragment(request, "first-trace"):
        return render(request, "scenarios/_first_trace.html", {"scenario": scenario, "connection": connection})
    deployment = current_deployment(scenario)
    report = report_of(deployment.rollout) if deployment.rollout else None
    # Much of the page rests on the verdict, so a new one refreshes all of it.
    situation = f"{deployment.number}-{report.state}-{len(report.warnings)}-{is_worker_alive()}" if report else ""
    verdict: dict[str, Any] = {"deployment": deployment, "report": report, "situation": situation}
    if wants_fragment(request, "verdict"):
        if not report or request.GET.get("situation") != situation:
            return HttpResponseClientRefresh()
        return render(request, "scenarios/_guard.html", verdict | {"scenario": scenario})
    results = latest_results(scenario, deployment, RESULTS_SHOWN)
    runs = list(scenario.runs.exclude(purpose=Purpose.TRIAL)[:RUNS_RECALLED])
    return scenario_page(
        request,
        "scenarios/detail.html",
        scenario,
        **verdict,
        stable_traffic=ALL_TRAFFIC - deployment.traffic,
        targets=rollback_targets(scenario),
        proposals=scenario.proposals.filter(status=Proposal.Status.OPEN).select_related("variant", "replaces")[:10],
        to_review=awaiting_review(scenario, request.user),
        # A failure stops mattering once another run has been started.
        stuck_runs=[each for each in runs if each.status == "paused" or (each is runs[0] and each.status == "failed")],
        next_round=round_obstacle(scenario) if scenario.settings.evolution.gepa.continuous else "",
        fixes=list(islice(shipped_fixes(scenario.rollouts.all()), FIXES_SHOWN)) if deployment.number > 1 else [],
        locks=locks_of(scenario),
        results=results,
        compared=[metric for metric in COMPARED if any(metric in each.changes for each in results)],
        connection=connection,
        snippets=_snippets(request, scenario),
        **_performance(request, scenario, deployment) if connection.sessions else {},
    )


def _snippets(request: PageRequest, scenario: Scenario) -> list[tuple[str, str]]:
    values = {"name": scenario.name, "url": (settings.PUBLIC_URL or request.build_absolute_uri("/")).rstrip("/")}
    return [(label, render_to_string(f"scenarios/snippets/{name}.txt", values)) for label, name in SNIPPETS.items()]


def _performance(request: PageRequest, scenario: Scenario, deployment: Deployment) -> dict[str, Any]:
    """Gives the figures of what is live now, over charts of all that was served."""
    periods = PeriodForm(scenario, request.GET.dict())
    period, live = periods.chosen, deployment.stable.name
    rows, time = rows_by_variant(scenario, period), periods.time_axis(FRAME)
    stored = () if live in rows else set(scenario.variants.values_list("name", flat=True))
    leader = leading_variant(rows, live=live, stored=stored)
    earlier = rows_by_variant(scenario, period.earlier) if periods.earlier_name else {}
    own, before = Trend.of(rows.get(leader, []), period), Reading.of(earlier.get(leader, [])).figures
    trend = Trend.of([row for each in rows.values() for row in each], period)
    cards, chart = [], partial(line_chart, time, trends={"All variants": trend}, currency=scenario.settings.currency)
    for measure in ((own if own.pass_rate else trend).pass_measure, Measure.LATENCY, Measure.COST):
        figure = own.whole.figures.get(measure)
        change = Change(measure.metric, before[measure], figure) if figure and measure in before else None
        cards.append((chart(measure), figure, change))
    return {
        "periods": periods,
        "time": time,
        "whole": trend.whole,
        "leader": leader,
        "own": own.whole,
        "cards": cards,
        "volume": chart(Measure.SESSIONS),
    }
