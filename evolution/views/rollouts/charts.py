"""Each metric of a rollout over time."""

from dataclasses import dataclass

from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.values import Projection
from evolution.models import Rollout
from evolution.queries.review.projections import Outlook
from evolution.queries.rollouts.guard import Figures, Report, Sides
from evolution.queries.rollouts.sessions import floors_in_force
from evolution.views.plotting import Chart, Frame, Line, Point, ends_of

MOST_POINTS = 120
FRAME = Frame()


@dataclass(frozen=True)
class Card:
    """A metric's chart, and its latest figures."""

    metric: Metric
    latest: Sides
    projection: Projection | None
    floor: float | None
    alarms: bool
    course: list[tuple[int, Sides]]
    """Its figures after each number of sessions."""

    @property
    def chart(self) -> Chart:
        sides = {
            side: [(sessions, figure) for sessions, each in self.course if (figure := getattr(each, side))]
            for side in ("live", "control")
        }
        named = {"projection": self.projection.value if self.projection else None, "floor": self.floor}
        levels = {name: level for name, level in named.items() if level is not None}
        # The first intervals are too wide to set the scale by, so they run off the chart.
        values = [figure.value for points in sides.values() for _, figure in points]
        values += [end for points in sides.values() for _, last in points[-1:] for end in ends_of(last)]
        x, y = FRAME.across([0, self.course[-1][0]], whole=True), FRAME.up([*values, *levels.values()])
        lines = [Line(f"{side}-side", [Point(x.at(n), y.span(each)) for n, each in own]) for side, own in sides.items()]
        lines += [FRAME.level(name, y.at(level)) for name, level in levels.items()]
        return Chart(self.metric.label, FRAME, x.ticks("{:,.0f}".format), y.ticks(self.metric.shown), lines, "sessions")


def rollout_cards(rollout: Rollout, report: Report) -> list[Card]:
    checkpoints = rollout.checkpoints.order_by("until", "tiebreaker")
    ids = list(checkpoints.values_list("pk", flat=True))
    drawn = checkpoints.filter(pk__in=ids[:: -(len(ids) // MOST_POINTS + 1)])
    course = [*map(Figures.model_validate, drawn.values_list("figures", flat=True)), report]
    projection, floors = Outlook(rollout.proposal).projection, floors_in_force(rollout)
    return [
        Card(
            metric=metric,
            latest=latest,
            projection=projection.get(metric),
            floor=floors.get(metric),
            alarms=any(finding.metric == metric for finding in report.alarms),
            course=[(each.sessions, each.metrics[metric]) for each in course if metric in each.metrics],
        )
        for metric in Metric
        if (latest := report.metrics.get(metric)) and latest.live
    ]
