"""The parts of every chart: axes, lines and dots. `parts/chart.html` draws them as SVG."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, Self

from django.utils.html import format_html, format_html_join

from evolution.core.statistics import Estimate

TICKS = 4


@dataclass(frozen=True)
class Tick:
    at: float
    label: str


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float
    start: float
    end: float

    @classmethod
    def round(cls, values: Iterable[float], start: float, end: float, *, whole: bool = False) -> Self:
        """Makes an axis that spans the values between round numbers. `start` and `end` are in SVG units."""
        numbers = list(values) or [0]
        low, high = min(numbers), max(numbers)
        if high - low <= 1e-9 * abs(high):
            low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0, 1)
        rough = max((high - low) / TICKS, whole)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
        return cls(math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step, step, start, end)

    def at(self, value: float) -> float:
        """Returns a value's position on the axis. A value out of range is drawn at the end."""
        part = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + part * (self.end - self.start), 1)

    def span(self, figure: Estimate | float) -> "Span":
        return Span(*map(self.at, ends_of(figure)))

    def ticks(self, label: Callable[[float], str]) -> list[Tick]:
        values = [self.low + number * self.step for number in range(round((self.high - self.low) / self.step) + 1)]
        return [Tick(self.at(value), label(round(value, 12) + 0.0).replace(".0%", "%")) for value in values]


@dataclass(frozen=True)
class Frame:
    """The edges of the plot inside a picture, which leave room for labels."""

    width: int = 520
    height: int = 220
    left: int = 72
    top: int = 12
    below: int = 40

    @property
    def right(self) -> int:
        return self.width - 24

    @property
    def bottom(self) -> int:
        return self.height - self.below

    @property
    def plot_height(self) -> int:
        return self.bottom - self.top

    def across(self, values: Iterable[float], *, whole: bool = False) -> Axis:
        return Axis.round(values, self.left, self.right, whole=whole)

    def up(self, values: Iterable[float], *, whole: bool = False) -> Axis:
        return Axis.round(values, self.bottom, self.top, whole=whole)

    def level(self, style: str, y: float) -> "Line":
        return Line(style, [Point(x, ends_of(y)) for x in (self.left, self.right)])


class Span(NamedTuple):
    """A figure between the ends of its interval."""

    low: float
    at: float
    high: float


def ends_of(figure: Estimate | float) -> Span:
    """Gives a figure that has no interval one of no width."""
    if isinstance(figure, int | float):
        return Span(figure, figure, figure)
    return Span(*(figure.value if end is None else end for end in (figure.low, figure.value, figure.high)))


class Point(NamedTuple):
    """A point of a line, in SVG units."""

    x: float
    y: Span
    title: str = ""
    is_hollow: bool = False


@dataclass(frozen=True)
class Line:
    style: str
    """Its class in the stylesheet."""
    points: Sequence[Point | None]
    """None is a gap."""
    marker: str = ""
    """The relative SVG path that is drawn at each point, if any."""

    @property
    def runs(self) -> list[list[Point]]:
        return [[each for each in run if each] for is_drawn, run in groupby(self.points, bool) if is_drawn]

    @property
    def svg(self) -> str:
        """Draws the line and its points. A template's loop would take most of the page's time."""
        path = "".join(_through((each.x, each.y.at) for each in run) for run in self.runs)
        marked = (each for each in self.points if each and self.marker)
        points = ((" hollow" * each.is_hollow, f"M{each.x} {each.y.at}{self.marker}", each.title) for each in marked)
        markers = format_html_join("", '<path class="point{}" d="{}"><title>{}</title></path>', points)
        return format_html('<g class="{}"><path class="line" d="{}"/>{}</g>', self.style, path, markers)

    @property
    def band(self) -> str:
        """Outlines the intervals. That of a point on its own is a narrow bar."""
        outlines = []
        for run in self.runs:
            ends = [(each.x, each.y) for each in run] if run[1:] else [(run[0].x + dx, run[0].y) for dx in (-2, 2)]
            outlines.append([(x, y.high) for x, y in ends] + [(x, y.low) for x, y in reversed(ends)])
        return "".join(f"{_through(outline)}z" for outline in outlines)


def _through(points: Iterable[tuple[float, float]]) -> str:
    return "M" + " ".join(f"{x},{y}" for x, y in points)


@dataclass(frozen=True)
class Dot:
    title: str
    x: Span
    y: Span
    number: int | None = None
    """Its row in the table beside the plot."""
    is_on_front: bool = False
    is_guess: bool = False
    shift: int = 0
    """How far its number is moved aside, to clear its neighbours'."""


@dataclass(frozen=True)
class Chart:
    title: str
    frame: Frame
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    lines: list[Line]
    """The first is drawn on top."""
    x_title: str = ""
    dots: Sequence[Dot] = ()


def scatter(
    title: str,
    dots: Sequence[Dot],
    frame: Frame,
    *,
    x_title: str,
    show_x: Callable[[float], str],
    show_y: Callable[[float], str] = "{:g}".format,
    x_reaches: Iterable[float] = (),
    line: Iterable[tuple[float, float]] = (),
    floor: float | None = None,
) -> Chart:
    across, floors = [*x_reaches, *(end for dot in dots for end in dot.x)], [] if floor is None else [floor]
    x = frame.across(across, whole=all(isinstance(each, int) for each in across))
    y = frame.up([end for dot in dots for end in dot.y] + floors)
    placed: list[Dot] = []
    for dot in dots:
        here = replace(dot, x=Span(*map(x.at, dot.x)), y=Span(*map(y.at, dot.y)))
        neighbours = sum(abs(each.x.at - here.x.at) < 14 and abs(each.y.at - here.y.at) < 10 for each in placed)
        placed.append(replace(here, shift=8 + 22 * neighbours))
    lines = [Line("live-side", [Point(x.at(a), y.span(b)) for a, b in line])]
    lines += [frame.level("floor", y.at(each)) for each in floors]
    return Chart(title, frame, x.ticks(show_x), y.ticks(show_y), lines, x_title, placed)
