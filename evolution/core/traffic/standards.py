"""The standards by which a scenario's traffic has been judged, and what a change of one means for a rollout."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import RootModel

from evolution.core.traffic.metrics import Metric

JUDGED_METRICS = (Metric.PASS_RATE, Metric.SCORE, Metric.RETRIES)
UNKNOWN = "unknown"
"""Stands for the time before there was a judge, and for the time that a change of standard takes."""


@dataclass(frozen=True)
class Period:
    standard: str
    since: datetime | None = None
    changed_outcomes: bool = False
    """When it began, traces lost the outcomes that another standard had given them."""


class Standards(RootModel[list[Period]], frozen=True):
    @property
    def current(self) -> str | None:
        return self.root[-1].standard if self.root else None

    def last_change(self, *, after: datetime | None = None) -> datetime | None:
        """Returns when outcomes last changed with the standard, if they have since that time."""
        times = [each.since for each in self.root if each.changed_outcomes and each.since]
        return times[-1] if times and (after is None or times[-1] > after) else None

    def differs_from(self, moment: datetime) -> bool:
        """Says whether a figure from that moment rests on outcomes that another standard gave."""
        then = [each.standard for each in self.root if each.since is None or each.since <= moment]
        return self.last_change(after=moment) is not None and (self.current == UNKNOWN or then[-1] != self.current)
