"""A run's plots: its progress against its budget, and what its variants trade for their scores."""

from collections.abc import Callable
from typing import Any

from evolution.core.spending import money
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.values import Basis, Cycle
from evolution.models import Run
from evolution.queries.rollouts.deployments import variant_statuses
from evolution.queries.search.tradeoffs import Expense, Tradeoffs
from evolution.views.plotting import Chart, Dot, Frame, ends_of, scatter


def budget_chart(run: Run) -> Chart | None:
    """Plots the validation scores of a search that scores its variants on the whole split."""
    if run.start_score is None or run.strategy != "classic":
        return None
    if not (steps := list(run.steps.values_list("calls_before", "validation_score", "child__name"))):
        return None
    spent = [*(calls for calls, _, _ in steps[1:]), run.metric_calls]
    scored = [(steps[0][0], run.start_score, run.start.name)]
    scored += [(calls, score, name) for calls, (_, score, name) in zip(spent, steps, strict=True) if score is not None]
    corners, best = [], run.start_score
    for calls, score, _ in [*scored, (run.metric_calls, best, "")]:
        corners += [(calls, best), (calls, best := max(best, score))]
    return scatter(
        "validation score",
        [Dot(f"{name}: {y:.3f} after {x:,} calls", ends_of(x), ends_of(y)) for x, y, name in scored],
        Frame(width=760, height=240),
        x_title="answers scored",
        show_x="{:,.0f}".format,
        x_reaches=[0, run.max_metric_calls],
        line=corners,
    )


def front_chart(cycle: Cycle, *, against: str) -> Chart | None:
    """Plots a tuning cycle's first metric against the requested one. With fewer than two there is nothing to plot."""
    if len(cycle.metrics) < 2:
        return None
    up, *others = cycle.metrics
    across, dots = next((metric for metric in others if metric == against), others[0]), []
    for number, point in enumerate(cycle.points, 1):
        if (x := point.projection.get(across)) and (y := point.projection.get(up)):
            is_guess = not x.basis == y.basis == Basis.MEASURED
            dots.append(Dot(point.id, ends_of(x), ends_of(y), number, point.id in cycle.front, is_guess))
    frame = Frame(width=760, height=360)
    return scatter(up.label, dots, frame, x_title=across.label, show_x=across.shown, show_y=up.shown)


def tradeoffs_context(run: Run, tradeoffs: Tradeoffs) -> dict[str, Any] | None:
    """Plots and lists variants' scores against their cost and their latency."""
    if len(points := tradeoffs.points) < 2:
        return None
    expenses: dict[Expense, tuple[str, Callable[[float], str]]] = {
        "cost": ("cost of 1,000 calls", lambda cost: money(1000 * cost, run.settings.currency)),
        "tokens": ("tokens a call", Metric.TOKENS.shown),
        "latency_ms": ("latency", Metric.LATENCY.shown),
    }
    named = run.scenario.variants.filter(name__in=[point.variant for point in points]).values_list("name", "pk")
    ids, statuses = dict(named), variant_statuses(run.scenario)
    floor = None if run.within is None else points[0].score.value - run.within
    charts, cells = [], {point.variant: list[tuple[str, str, bool]]() for point in points}
    for expense in (tradeoffs.expense, "latency_ms"):
        (title, show), front, dots = expenses[expense], tradeoffs.front(expense), []
        for number, point in enumerate(points, 1):
            if (spent := getattr(point, expense)) is not None:
                dots.append(Dot(point.variant, ends_of(spent), ends_of(point.score), number, point in front))
            cells[point.variant].append((title, "Not known" if spent is None else show(spent), point in front))
        if dots:
            line, frame = [(getattr(point, expense), point.score.value) for point in front], Frame(height=290, top=26)
            chart = scatter("score", dots, frame, x_title=title, show_x=show, x_reaches=[0], line=line, floor=floor)
            charts.append(chart)
    return {
        "problems": points[0].score.n,
        "left_out": tradeoffs.left_out,
        "cost_title": expenses[tradeoffs.expense][0],
        "charts": charts,
        "rows": [(point, statuses.get(ids[point.variant], ""), cells[point.variant]) for point in points],
    }
