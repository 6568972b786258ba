"""Each variant's metrics: over a chosen period, and over all its traffic."""

from itertools import chain
from typing import Any

from django.http import HttpResponse

from evolution.core.traffic.metrics import Metric
from evolution.core.traffic.periods import Measure
from evolution.core.traffic.traces import PRODUCTION, UNTAGGED
from evolution.models import Scenario
from evolution.queries.people.access import scenario_for
from evolution.queries.rollouts.deployments import variant_statuses
from evolution.queries.traffic.gaps import gaps_in_traffic
from evolution.queries.traffic.judged import judging_today
from evolution.queries.traffic.metrics import model_periods, traffic_of
from evolution.queries.traffic.trends import Trend, rows_by_variant
from evolution.views.base import PageRequest, page_of, scenario_page
from evolution.views.plotting import Frame
from evolution.views.traffic.charts import MARKERS, TITLES, line_chart, table_of
from evolution.views.traffic.sessions import TrafficFilter
from evolution.views.traffic.timeline import PeriodForm

FRAME = Frame(height=190, left=66, top=22, below=22)
VARIANTS_ON_A_PAGE = 20


def traffic(request: PageRequest, name: str) -> HttpResponse:
    scenario = scenario_for(request.user, name)
    form = TrafficFilter(scenario, request.GET.dict())
    environment = form.chosen.get("environment", PRODUCTION)
    periods = PeriodForm(scenario, request.GET.dict(), environment=environment)
    found = traffic_of(scenario, with_muted=True, with_crashes=False, variant=None, **form.chosen)
    page = page_of(request, sorted(found.values(), key=lambda each: each.last_at, reverse=True), VARIANTS_ON_A_PAGE)
    names = dict(scenario.variants.values_list("pk", "name"))
    statuses = {names[pk]: status for pk, status in variant_statuses(scenario).items()}
    return scenario_page(
        request,
        "traffic/metrics.html",
        scenario,
        form=form,
        periods=periods,
        page=page,
        metrics=[each for each in Metric if each == Metric.PASS_RATE or any(each in row.estimates for row in page)],
        variant_statuses=statuses,
        models=[each for each in model_periods(scenario) if each.model],
        judging=judging_today(scenario) if scenario.settings.traces.judge else None,
        gaps=gaps_in_traffic(scenario, environment),
        is_judged=any(each.pass_rates.judged or each.pass_rates.corrected for each in page),
        has_untagged=UNTAGGED in found,
        **_by_variant(scenario, periods, form.chosen, statuses),
    )


def _by_variant(
    scenario: Scenario, periods: PeriodForm, labels: dict[str, str], statuses: dict[str, str]
) -> dict[str, Any]:
    """Charts the variants that serve, and then the busiest. Any for which no style of line is left are pooled."""
    period = periods.chosen
    rows = rows_by_variant(scenario, period, **labels)

    def rank(variant: str) -> tuple[bool, bool, int, str]:
        sessions = sum(row[2] for row in rows[variant] if row[1] == Measure.SESSIONS)
        return statuses.get(variant) != "live", statuses.get(variant) != "canary", -sessions, variant

    names = sorted(rows, key=rank)
    if len(names) > len(MARKERS):
        names, others = names[: len(MARKERS) - 1], names[len(MARKERS) - 1 :]
        names.append(f"({len(others)} other variants)")
        rows[names[-1]] = list(chain.from_iterable(rows[each] for each in others))
    trends = {each: Trend.of(rows[each], period) for each in names}
    time, currency = periods.time_axis(FRAME), scenario.settings.currency
    is_judged = any(Measure.JUDGED in each.whole.figures for each in trends.values())
    measures = [Measure.REPORTED, *[Measure.JUDGED] * is_judged, Measure.LATENCY, Measure.COST]
    return {
        "time": time,
        "charts": [line_chart(time, each, trends, currency=currency) for each in [*measures, Measure.SESSIONS]],
        "measures": {each: TITLES[each].format(currency=currency) for each in measures},
        "variants": [(each, trends[each].whole, style, MARKERS[style]) for style, each in enumerate(names)],
        "table": table_of(time, trends, measures),
    }
