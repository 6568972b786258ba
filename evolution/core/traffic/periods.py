"""What is summed for each hour of traffic, and periods of hours, divided into the buckets that a chart draws."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import StrEnum
from typing import Self

from evolution.core.traffic.metrics import Metric

DAY, WEEK = 24, 7 * 24
STEPS, MOST_BUCKETS = (1, 3, 6, 12, DAY, 3 * DAY, WEEK), 36
EPOCH, HOUR = datetime(1970, 1, 1, tzinfo=UTC), timedelta(hours=1)
ANY = ""
"""In place of a segment or model, it stands for all of them together."""


class Measure(StrEnum):
    """What is summed. Values are stored, so never change a released one."""

    SESSIONS = "sessions"
    """Its total counts traces."""
    UNSCORED = "unscored"
    REPORTED = "reported"
    JUDGED = "judged"
    ERRORS = "errors"
    LATENCY = "latency"
    COST = "cost"

    @property
    def metric(self) -> Metric:
        return METRICS[self]


METRICS = {
    Measure.REPORTED: Metric.PASS_RATE,
    Measure.JUDGED: Metric.PASS_RATE,
    Measure.ERRORS: Metric.ERROR_RATE,
    Measure.LATENCY: Metric.LATENCY,
    Measure.COST: Metric.COST,
}


def hour_of(at: datetime) -> int:
    """Counts the whole hours since 1970 began in UTC."""
    return (at - EPOCH) // HOUR


def start_of(hour: int) -> datetime:
    return EPOCH + hour * HOUR


@dataclass(frozen=True)
class Period:
    """Its buckets follow the local clock, so a day has 23 or 25 hours when the clocks change.

    Sums are kept by the UTC hour, so in a zone such as India's each bucket starts at half past.
    """

    edges: tuple[int, ...]
    """The hour at which each bucket starts, and then the one at which the last ends."""
    step: int
    """A bucket's usual length in hours."""

    @classmethod
    def latest(cls, hours: int, *, now: datetime, zone: tzinfo) -> Self:
        """Makes a period of about this length, whose last bucket is still filling."""
        step, current = _step_for(hours), hour_of(now)
        if step == 1:
            return cls(tuple(range(current - hours + 1, current + 2)), step)
        clock, unit = start_of(current).astimezone(zone), min(step, DAY)
        end = datetime.combine(clock.date(), time.min) + (clock.hour // unit + 1) * unit * HOUR
        times = [end - back * step * HOUR for back in range(math.ceil(hours / step), -1, -1)]
        return cls(_edges(times, zone), step)

    @classmethod
    def of_days(cls, first: date, last: date, *, zone: tzinfo) -> Self:
        start, end = (datetime.combine(day, time.min) for day in (first, last + timedelta(days=1)))
        hours = (end - start) // HOUR
        step = _step_for(hours)
        edges = _edges([*(start + offset * HOUR for offset in range(0, hours, step)), end], zone)
        # A day that a zone skipped has no hours, and gets one so that it can be drawn.
        return cls(tuple(range(edges[0], max(edges[-1], edges[0] + 1) + 1)) if step == 1 else edges, step)

    @property
    def start(self) -> datetime:
        return start_of(self.edges[0])

    @property
    def end(self) -> datetime:
        return start_of(self.edges[-1])

    @property
    def earlier(self) -> "Period":
        """The period of the same length that ends where this begins, as one bucket."""
        length = self.edges[-1] - self.edges[0]
        return Period((self.edges[0] - length, self.edges[0]), length)

    @property
    def step_name(self) -> str:
        number, unit = (self.step, "hour") if self.step < DAY else (self.step // DAY, "day")
        return unit if number == 1 else f"{number} {unit}s"

    def bucket_of(self, hour: int) -> int:
        return bisect_right(self.edges, hour) - 1


def _step_for(hours: int) -> int:
    least = hours / MOST_BUCKETS
    return next((step for step in STEPS if step >= least), math.ceil(least / WEEK) * WEEK)


def _edges(times: list[datetime], zone: tzinfo) -> tuple[int, ...]:
    return tuple(sorted({math.ceil((each.replace(tzinfo=zone) - EPOCH) / HOUR) for each in times}))
