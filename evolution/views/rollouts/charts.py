"""Each metric of a rollout over time."""

from dataclasses import dataclass

from evolution.core.statistics import Estimate
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.values import Projection
from evolution.models import Rollout
from evolution.queries.review.projections import Outlook
from evolution.queries.rollouts.guard import Figures, Report
from evolution.queries.rollouts.sessions import floors_in_force
from evolution.views.plotting import Axis, Frame, Tick, polyline

MOST_POINTS = 120


@dataclass(frozen=True)
class Series:
    side: str
    line: str
    band: str


@dataclass(frozen=True)
class Chart:
    metric: Metric
    live: Estimate | None
    control: Estimate | None
    projection: Projection | None
    floor: float | None
    alarms: bool
    frame: Frame
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    series: list[Series]
    levels: dict[str, float]


def rollout_charts(rollout: Rollout, report: Report) -> list[Chart]:
    checkpoints = rollout.checkpoints.order_by("until", "tiebreaker")
    ids = list(checkpoints.values_list("pk", flat=True))
    drawn = checkpoints.filter(pk__in=ids[:: -(len(ids) // MOST_POINTS + 1)])
    course = [Figures.model_validate(figures) for figures in drawn.values_list("figures", flat=True)]
    projection, floors = Outlook(rollout.proposal).projection, floors_in_force(rollout)
    return [
        _chart(metric, course, report, projection.get(metric), floors.get(metric))
        for metric in Metric
        if (sides := report.metrics.get(metric)) and sides.live
    ]


def _chart(
    metric: Metric, course: list[Figures], report: Report, projection: Projection | None, floor: float | None
) -> Chart:
    sides = {
        side: [
            (point.sessions, figure)
            for point in course
            if metric in point.metrics and (figure := getattr(point.metrics[metric], side))
        ]
        for side in ("control", "live")
    }
    levels = {"projection": projection.value if projection else None, "floor": floor}
    # The first intervals are too wide to set the scale by, so they run off the chart.
    values = [figure.value for points in sides.values() for _, figure in points]
    values += [end for points in sides.values() for _, last in points[-1:] for end in (last.low, last.high)]
    frame = Frame()
    y = frame.up(value for value in [*values, *levels.values()] if value is not None)
    x = frame.across([0, report.sessions], whole=True)
    return Chart(
        metric=metric,
        live=report.metrics[metric].live,
        control=report.metrics[metric].control,
        projection=projection,
        floor=floor,
        alarms=any(finding.metric == metric for finding in report.alarms),
        frame=frame,
        x_ticks=x.ticks("{:,.0f}".format),
        y_ticks=y.ticks(metric.shown),
        series=[_series(side, points, x, y) for side, points in sides.items() if points],
        levels={name: y.at(level) for name, level in levels.items() if level is not None},
    )


def _series(side: str, points: list[tuple[int, Estimate]], x: Axis, y: Axis) -> Series:
    bounded = [(x.at(n), each.low, each.high) for n, each in points if each.low is not None and each.high is not None]
    outline = [(at, y.at(high)) for at, _, high in bounded] + [(at, y.at(low)) for at, low, _ in reversed(bounded)]
    return Series(side, polyline((x.at(n), y.at(each.value)) for n, each in points), polyline(outline))
