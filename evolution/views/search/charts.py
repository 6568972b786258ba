"""A search's progress against its budget, and a tuning cycle's variants on two of its metrics."""

from dataclasses import dataclass

from evolution.core.traffic.metrics import Metric
from evolution.core.tuning import Basis, Cycle, Point, Projection
from evolution.models import Run
from evolution.views.plotting import Axis, Frame, Span, Tick, polyline


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class BudgetChart:
    frame: Frame
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    line: str
    dots: list[Dot]


def budget_chart(run: Run) -> BudgetChart | None:
    """Plots the validation scores of a search that scores its variants on the whole split."""
    steps = list(run.steps.values_list("calls_before", "validation_score", "child__name"))
    spent = [*(calls for calls, _, _ in steps), run.metric_calls][1:]
    validated = [
        (calls, score, name) for calls, (_, score, name) in zip(spent, steps, strict=True) if score is not None
    ]
    if not steps or run.start_score is None or run.strategy != "classic":
        return None
    scored = [(steps[0][0], run.start_score, run.start.name), *validated]
    frame = Frame(width=760, height=240)
    x, y = frame.across([0, run.max_metric_calls], whole=True), frame.up(score for _, score, _ in scored)
    corners, best = [], run.start_score
    for calls, score, _ in [*scored, (run.metric_calls, best, "")]:
        corners += [(calls, best), (calls, best := max(best, score))]
    return BudgetChart(
        frame,
        x.ticks("{:,.0f}".format),
        y.ticks("{:g}".format),
        polyline((x.at(calls), y.at(score)) for calls, score in corners),
        [Dot(x.at(calls), y.at(score), f"{name}: {score:.3f} after {calls:,} calls") for calls, score, name in scored],
    )


@dataclass(frozen=True)
class Mark:
    number: int
    point: Point
    x: Span
    y: Span
    is_measured: bool
    on_front: bool
    label_shift: int


@dataclass(frozen=True)
class FrontChart:
    x_metric: Metric
    y_metric: Metric
    frame: Frame
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    marks: list[Mark]


def front_chart(cycle: Cycle, *, against: str) -> FrontChart | None:
    """Plots the first metric (y) against the requested one (x). With fewer than two there is nothing to plot."""
    if len(cycle.metrics) < 2:
        return None
    up, *others = cycle.metrics
    across = next((metric for metric in others if metric == against), others[0])
    numbered = [(n, point) for n, point in enumerate(cycle.points, 1) if {up, across} <= point.projection.keys()]
    frame = Frame(width=760, height=360)
    x = frame.across(end for _, point in numbered for end in _ends(point.projection[across]))
    y = frame.up(end for _, point in numbered for end in _ends(point.projection[up]))
    marks: list[Mark] = []
    for number, point in numbered:
        at_x, at_y = _span(point.projection[across], x), _span(point.projection[up], y)
        neighbours = sum(abs(mark.x.at - at_x.at) < 14 and abs(mark.y.at - at_y.at) < 10 for mark in marks)
        is_measured = all(point.projection[metric].basis == Basis.MEASURED for metric in (up, across))
        marks.append(Mark(number, point, at_x, at_y, is_measured, point.id in cycle.front, 9 + 14 * neighbours))
    return FrontChart(across, up, frame, x.ticks(across.shown), y.ticks(up.shown), marks)


def _ends(figure: Projection) -> list[float]:
    return [end for end in (figure.low, figure.value, figure.high) if end is not None]


def _span(figure: Projection, axis: Axis) -> Span:
    ends = _ends(figure)
    return Span(axis.at(figure.value), axis.at(ends[0]), axis.at(ends[-1]))
