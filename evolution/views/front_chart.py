"""A tuning cycle's variants and candidates, on two of its metrics."""

from dataclasses import dataclass

from evolution.core.metrics import Metric
from evolution.core.tuning import Basis, Cycle, Point, Projection
from evolution.views.plotting import Axis, Frame, Tick


@dataclass(frozen=True)
class Span:
    at: float
    low: float
    high: float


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
    """The first metric goes up, and the one asked for across. With fewer than two there is nothing to plot."""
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
