"""Pass rate, latency, cost and volume over time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from django.utils.html import format_html_join

from evolution.core.guard.samples import ENOUGH
from evolution.core.statistics import Estimate
from evolution.core.text import counted
from evolution.core.traffic.periods import Measure
from evolution.queries.traffic.trends import Reading, Trend
from evolution.views.plotting import Axis, Chart, Frame, Line, Point, ends_of
from evolution.views.traffic.timeline import TimeAxis, summary_of

TITLES = {
    Measure.REPORTED: "Pass rate",
    Measure.JUDGED: "Judged pass rate",
    Measure.LATENCY: "Mean latency",
    Measure.COST: "Mean cost ({currency})",
    Measure.SESSIONS: "Sessions",
}
# Each style of line has its own marker and dashes, so that none relies on colour. These are relative SVG paths.
MARKERS = (
    "m-2.4 0a2.4 2.4 0 1 0 4.8 0a2.4 2.4 0 1 0-4.8 0",
    "m-2.3-2.3h4.6v4.6h-4.6z",
    "m0-3.2l3.2 3.2l-3.2 3.2l-3.2-3.2z",
    "m-2.6-3l5.6 3l-5.6 3z",
    "m-3.6-1.3h7.2v2.6h-7.2z",
)


@dataclass(frozen=True, kw_only=True)
class TrendChart(Chart):
    measure: Measure


def line_chart(time: TimeAxis, measure: Measure, trends: Mapping[str, Trend], *, currency: str) -> TrendChart:
    """Draws a line for each trend that has a figure, in the style of its place among them."""
    is_count = measure == Measure.SESSIONS
    series = {label: [_figure(each, measure) for each in trend.buckets] for label, trend in trends.items()}
    figures = [figure for each in series.values() for figure in each if figure]
    # The intervals of small samples are too wide to set the scale by, so they run off the chart.
    scaled = [each for each in figures if each.n >= ENOUGH] or figures
    values = [each.value for each in figures] + [end for each in scaled for end in ends_of(each)]
    values += [] if not is_count and measure.metric.is_rate else [0]
    y = time.frame.up(values, whole=is_count)

    def point(label: str, bucket: int, figure: Estimate | None) -> Point | None:
        if figure is None:
            return None
        if is_count:
            is_hollow, reading = time.is_filling(bucket), counted(figure.n, "session")
        else:
            is_hollow, reading = figure.n < ENOUGH, "{} ({})".format(*_cell(measure, figure))
        x = min(time.axis.at(trends[label].buckets[bucket].middle), time.at(time.now))
        return Point(x, y.span(figure), f"{label}, from {time.labels[bucket]}: {reading}", is_hollow)

    lines = [
        _line(style, [point(label, bucket, figure) for bucket, figure in enumerate(own[: len(time.labels)])])
        for style, (label, own) in enumerate(series.items())
        if any(own)
    ]
    y_ticks = y.ticks("{:,.0f}".format if is_count else measure.metric.shown)
    title = TITLES[measure].format(currency=currency)
    return TrendChart(title, time.frame, time.ticks, y_ticks, lines, measure=measure)


def _line(style: int, points: list[Point | None]) -> Line:
    return Line(f"line-{style}", points, MARKERS[style])


def _figure(reading: Reading, measure: Measure) -> Estimate | None:
    if measure == Measure.SESSIONS and (count := reading.session_count):
        return Estimate(count, None, None, count)
    return reading.figures.get(measure)


@dataclass(frozen=True)
class TableRow:
    start: str
    label: str
    sessions: str
    cells: list[tuple[str, str]]
    events: str

    @property
    def figures(self) -> str:
        return format_html_join("", '<td class="tight">{}<p class="muted">{}</p></td>', self.cells)


def table_of(time: TimeAxis, trends: dict[str, Trend], measures: Sequence[Measure]) -> list[TableRow]:
    """Lists what the charts draw, latest first. A template would take several times as long to format it."""
    rows = []
    for bucket, start in reversed(list(enumerate(time.labels))):
        served = [(label, each.buckets[bucket]) for label, each in trends.items() if each.buckets[bucket].sums]
        for number, (label, reading) in enumerate(served or [("", Reading.of([]))]):
            sessions = f"{reading.session_count:,}{' so far' * time.is_filling(bucket)}"
            cells = [_cell(each, reading.figures.get(each)) for each in measures]
            rows.append(TableRow(start, label, sessions, cells, "" if number else summary_of(time.events_of(bucket))))
    return rows


def _cell(measure: Measure, figure: Estimate | None) -> tuple[str, str]:
    if figure is None:
        return "–", ""
    return measure.metric.shown(figure.value), f"{figure.interval(measure.metric.shown)}, from {figure.n:,}"


def sparkline(trend: Trend, frame: Frame) -> Line:
    """Draws the pass rate with no axes. It spans at least 20 points, so that noise does not look like a trend."""
    figures = [each.figures.get(trend.pass_measure) for each in trend.buckets]
    values = [each.value for each in figures if each] or [0]
    middle = (min(values) + max(values)) / 2
    y = Axis(min(*values, middle - 0.1), max(*values, middle + 0.1), 1, frame.bottom, frame.top)
    x = Axis(0, len(figures) - 1, 1, frame.left, frame.right)
    points = [
        Point(x.at(number), y.span(each), f"{each.value:.1%} of {each.n:,}", each.n < ENOUGH) if each else None
        for number, each in enumerate(figures)
    ]
    return _line(0, points)
