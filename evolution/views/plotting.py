"""Axes and scatter plots. Charts are SVG drawn on the server."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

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

    def up(self, values: Iterable[float]) -> Axis:
        return Axis.round(values, self.bottom, self.top)


def polyline(points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x},{y}" for x, y in points)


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


@dataclass(frozen=True)
class Dot:
    title: str
    x: Span
    y: Span
    number: int | None = None
    """Its row in the table beside the plot."""
    is_on_front: bool = False
    is_guess: bool = False


@dataclass(frozen=True)
class Scatter:
    x_title: str
    frame: Frame
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    dots: list[tuple[Dot, int]]
    """Each in SVG units, with how far its number is moved aside to clear its neighbours'."""
    line: str
    floor: float | None


def scatter(
    dots: Sequence[Dot],
    frame: Frame,
    *,
    x_title: str,
    show_x: Callable[[float], str],
    show_y: Callable[[float], str] = "{:g}".format,
    x_reaches: Iterable[float] = (),
    line: Iterable[tuple[float, float]] = (),
    floor: float | None = None,
) -> Scatter:
    across = [*x_reaches, *(end for dot in dots for end in dot.x)]
    x = frame.across(across, whole=all(isinstance(each, int) for each in across))
    y = frame.up([end for dot in dots for end in dot.y] + ([] if floor is None else [floor]))
    placed: list[tuple[Dot, int]] = []
    for dot in dots:
        here = replace(dot, x=Span(*map(x.at, dot.x)), y=Span(*map(y.at, dot.y)))
        neighbours = sum(abs(each.x.at - here.x.at) < 14 and abs(each.y.at - here.y.at) < 10 for each, _ in placed)
        placed.append((here, 8 + 22 * neighbours))
    path, level = polyline((x.at(a), y.at(b)) for a, b in line), None if floor is None else y.at(floor)
    return Scatter(x_title, frame, x.ticks(show_x), y.ticks(show_y), placed, path, level)
