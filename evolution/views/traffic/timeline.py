"""The period that a page of traffic shows, and its time axis with the deployments, rollbacks and mutes on it."""

import math
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

from django import forms
from django.db.models import Max, Min
from django.utils import timezone
from django.utils.dateformat import format as formatted

from evolution.core.text import counted
from evolution.core.traffic.periods import DAY, EPOCH, HOUR, Period, hour_of, start_of
from evolution.core.traffic.traces import PRODUCTION, YEARS
from evolution.models import Deployment, Scenario
from evolution.views.plotting import Axis, Frame, Tick

LENGTHS = {"24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "90d": 90 * DAY}
LABELS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days", "all": "All"}
USUAL = "7d"
MOST_TICKS, MOST_NAMED = 5, 3
# Marks of one kind that are closer than this, in SVG units, are drawn as one.
CLOSEST = 9
MOMENT = "M j, H:i"


class PeriodForm(forms.Form):
    """A named period, or dates. With neither, it is the last week, or all time if that week had no traffic."""

    period = forms.ChoiceField(choices=LABELS, required=False, widget=forms.HiddenInput)
    since = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To", required=False, widget=forms.DateInput({"type": "date"}))

    def __init__(self, scenario: Scenario, data: dict[str, str], *, environment: str = PRODUCTION) -> None:
        super().__init__(data, label_suffix="")
        self.scenario, self.environment = scenario, environment
        self.now, self.zone = timezone.now(), timezone.get_current_timezone()
        seen = scenario.totals.filter(environment=environment).aggregate(first=Min("first_at"), last=Max("last_at"))
        self.first_at: datetime = min(seen["first"] or self.now, self.now)
        self.last_at: datetime = seen["last"] or self.now

    def clean(self) -> dict[str, Any]:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if any(day and day.year not in YEARS for day in (since, until)):
            raise forms.ValidationError(f"Give dates from the years {YEARS[0]} to {YEARS[-1]}.")
        if since and since > (until or timezone.localdate(self.now)):
            raise forms.ValidationError("The period would end before it begins.")
        return self.cleaned_data

    @cached_property
    def name(self) -> str:
        """The named period that is shown. Blank for dates."""
        given = self.cleaned_data if self.is_valid() else {}
        if given.get("since") or given.get("until"):
            return ""
        return given.get("period") or (USUAL if self.last_at >= self._latest(USUAL).start else "all")

    @cached_property
    def chosen(self) -> Period:
        if self.name in LENGTHS:
            return self._latest(self.name)
        given = {} if self.name else self.cleaned_data
        last: date = given.get("until") or timezone.localdate(self.now)
        # The hour in which traffic began may have started on the day before.
        first = given.get("since") or min(start_of(hour_of(self.first_at)).astimezone(self.zone).date(), last)
        return Period.of_days(first, last, zone=self.zone)

    @property
    def earlier_name(self) -> str:
        """Names the period to compare with. It is blank if traffic began later than that period did."""
        is_whole = self.name in LENGTHS and self.first_at <= self.chosen.earlier.start
        return f"the {LABELS[self.name]} before" if is_whole else ""

    def time_axis(self, frame: Frame) -> "TimeAxis":
        events = _events_in(self.scenario, self.chosen) if self.environment == PRODUCTION else []
        return TimeAxis(self.chosen, frame, events, self.now)

    def _latest(self, name: str) -> Period:
        return Period.latest(LENGTHS[name], now=self.now, zone=self.zone)


@dataclass(frozen=True)
class Event:
    kind: str
    """deployment, rollback or mute."""
    since: datetime
    until: datetime
    text: str

    def __str__(self) -> str:
        return f"{formatted(timezone.localtime(self.since), MOMENT)}: {self.text}"


@dataclass(frozen=True)
class Mark:
    kind: str
    x: float
    width: float
    title: str


def _events_in(scenario: Scenario, period: Period) -> list[Event]:
    deployments = scenario.deployments.filter(created_at__gte=period.start, created_at__lt=period.end, number__gt=1)
    events = [
        Event("rollback", at, at, f"rolled back to {variant}")
        if kind == Deployment.Kind.ROLLBACK
        else Event("deployment", at, at, f"{variant} deployed at {traffic:g}%")
        for kind, at, variant, traffic in deployments.values_list("kind", "created_at", "variant__name", "traffic")
    ]
    for mute in scenario.mutes.filter(until__gt=period.start, since__lt=period.end).select_related("variant"):
        whose = f" for {mute.variant}" if mute.variant else ""
        text = f"guard muted{whose} until {formatted(timezone.localtime(mute.until), MOMENT)}"
        events.append(Event("mute", mute.since, mute.until, text))
    return sorted(events, key=lambda event: event.since)


def summary_of(events: list[Event]) -> str:
    earlier = [counted(len(events) - MOST_NAMED, "earlier event")] if len(events) > MOST_NAMED else []
    return "\n".join([*earlier, *map(str, events[-MOST_NAMED:])])


@dataclass(frozen=True)
class TimeAxis:
    period: Period
    frame: Frame
    events: list[Event]
    now: datetime

    @cached_property
    def axis(self) -> Axis:
        return Axis(self.period.edges[0], self.period.edges[-1], self.period.step, self.frame.left, self.frame.right)

    def at(self, moment: datetime) -> float:
        return self.axis.at((moment - EPOCH) / HOUR)

    @cached_property
    def starts(self) -> list[datetime]:
        """The local time at which each bucket starts, but for those that are still to come."""
        return [timezone.localtime(at) for hour in self.period.edges[:-1] if (at := start_of(hour)) <= self.now]

    @cached_property
    def labels(self) -> list[str]:
        return [formatted(at, "M j, H:i T" if self.period.step < DAY else "M j, Y") for at in self.starts]

    def is_filling(self, bucket: int) -> bool:
        return start_of(self.period.edges[bucket + 1]) > self.now

    def events_of(self, bucket: int) -> list[Event]:
        since, until = map(start_of, self.period.edges[bucket : bucket + 2])
        return [each for each in self.events if each.since < until and (each.since >= since or each.until > since)]

    @cached_property
    def ticks(self) -> list[Tick]:
        times = [timezone.localtime(start_of(hour)) for hour in self.period.edges[:-1]]
        hours = self.period.edges[-1] - self.period.edges[0]
        if hours <= 1.5 * DAY:
            return [Tick(self.at(at), formatted(at, "H:i" if at.hour else "M j")) for at in times if at.hour % 6 == 0]
        days = [at for at in times if self.period.step >= DAY or at.hour == 0]
        shown = days[:: -max(math.ceil(len(days) / MOST_TICKS), 1)]
        return [Tick(self.at(at), formatted(at, "M Y" if hours > 300 * DAY else "M j")) for at in reversed(shown)]

    @cached_property
    def marks(self) -> list[Mark]:
        marks = [
            Mark("mute", self.at(each.since), max(round(self.at(each.until) - self.at(each.since), 1), 3), str(each))
            for each in self.events
            if each.kind == "mute"
        ]
        for kind in ("deployment", "rollback"):
            groups: list[list[Event]] = []
            for event in (each for each in self.events if each.kind == kind):
                if not groups or self.at(event.since) - self.at(groups[-1][0].since) >= CLOSEST:
                    groups.append([])
                groups[-1].append(event)
            marks += [Mark(kind, self.at(group[0].since), 0, summary_of(group)) for group in groups]
        return marks

    @property
    def kinds(self) -> set[str]:
        return {event.kind for event in self.events}
