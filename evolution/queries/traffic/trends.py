"""Traffic over time, from the hourly sums that ingestion keeps."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from django.db.models import F, QuerySet, Sum

from evolution.core.statistics import Estimate
from evolution.core.text import storable
from evolution.core.traffic.metrics import Moments, are_errors_alone, estimate, pass_rate_of
from evolution.core.traffic.periods import ANY, METRICS, Measure, Period, hour_of
from evolution.core.traffic.traces import PRODUCTION
from evolution.models import HourlySums, Scenario, Variant

NOTHING = Moments()

Row = tuple[Any, ...]
"""An hour, a measure and its sums."""


@dataclass(frozen=True)
class Reading:
    """The sessions that began in some span of time."""

    sums: dict[str, Moments]
    middle: float
    """Their mean hour. A chart puts their point there, so that a canary's does not come before its deployment."""
    has_outcomes: bool = False
    """Something besides an error was reported in the wider period."""

    @classmethod
    def of(cls, rows: Iterable[Row], *, has_outcomes: bool = False) -> Self:
        grouped, hours = defaultdict(list), 0.0
        for row in rows:
            grouped[row[1]].append(row[2:])
            if row[1] == Measure.SESSIONS:
                hours += (row[0] + 0.5) * row[2]
        sums = {measure: Moments(*map(sum, zip(*own, strict=True))) for measure, own in grouped.items()}
        return cls(sums, hours / sums[Measure.SESSIONS].sessions if sums else 0, has_outcomes)

    def __getitem__(self, measure: str) -> Moments:
        return self.sums.get(Measure(measure), NOTHING)

    @property
    def session_count(self) -> int:
        return self[Measure.SESSIONS].sessions

    @property
    def has_only_errors(self) -> bool:
        """Whether a reported pass rate would be zero only because nothing but errors has an outcome.

        An outage, in which every session of an agent that reports outcomes fails, does have a rate of zero.
        """
        reported = self[Measure.REPORTED]
        if self.has_outcomes and reported.sessions == self.session_count:
            return False
        return are_errors_alone(passes=reported.total, scored=reported.count, errors=self[Measure.ERRORS].total)

    @cached_property
    def figures(self) -> dict[Measure, Estimate]:
        """Estimates each measure. One that no session reported is absent."""
        found = {each: estimate(each.metric, self[each]) for each in METRICS}
        reported = None if self.has_only_errors else pass_rate_of(self[Measure.REPORTED], self[Measure.ERRORS])
        return {each: figure for each, figure in (found | {Measure.REPORTED: reported}).items() if figure}


@dataclass(frozen=True)
class Trend:
    whole: Reading
    buckets: list[Reading]

    @classmethod
    def of(cls, rows: Collection[Row], period: Period) -> Self:
        whole, buckets = Reading.of(rows), defaultdict(list)
        for row in rows:
            buckets[period.bucket_of(row[0])].append(row)
        has_outcomes = Measure.REPORTED in whole.figures
        return cls(whole, [Reading.of(buckets[n], has_outcomes=has_outcomes) for n in range(len(period.edges) - 1)])

    @property
    def pass_measure(self) -> Measure:
        """The pass rate to show where there is room for one: the judge's only if nothing was reported."""
        figures = self.whole.figures
        return Measure.JUDGED if Measure.JUDGED in figures and Measure.REPORTED not in figures else Measure.REPORTED

    @property
    def pass_rate(self) -> Estimate | None:
        return self.whole.figures.get(self.pass_measure)


def rows_by_variant(scenario: Scenario, period: Period, measure: str = "", **labels: str) -> dict[str, list[Row]]:
    """Reads the period's sums, of one measure or all, within an environment, segment and model."""
    rows = _sums_in(period, **labels).filter(scenario=scenario)
    rows = rows.filter(measure=measure) if measure else rows
    found = defaultdict(list)
    for row in rows.values_list("variant", "hour", "measure", *HourlySums.SUMS):
        found[row[0]].append(row[1:])
    return found


def leading_variant(rows: Mapping[str, list[Row]], *, live: str, stored: Container[str]) -> str:
    """Names the variant whose figures stand for production. It is the live one, and never one that it replaced.

    If that has no sessions, the agent may report ids of its own, and the one that was seen last leads.
    """
    outside = [] if live in rows else [name for name in rows if name not in stored]
    return max(outside, key=lambda name: max(row[0] for row in rows[name]), default=live)


def pass_rate_trends(live: Mapping[int, str], period: Period) -> dict[int, Trend]:
    """Given each scenario's live variant, returns the pass rate of its leading one. Buckets must be equally long."""
    wanted = [Measure.SESSIONS, Measure.REPORTED, Measure.JUDGED, Measure.ERRORS]
    start, step = period.edges[0], period.step
    sums = _sums_in(period).filter(scenario__in=live, measure__in=wanted)
    grouped = sums.annotate(bucket=(F("hour") - start) / step).values_list("scenario", "variant", "bucket", "measure")
    found: dict[int, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for scenario, variant, bucket, measure, sessions, *rest in grouped.annotate(*map(Sum, HourlySums.SUMS)):
        found[scenario][variant].append((start + bucket * step, measure, int(sessions), *rest))
    served = Variant.objects.filter(scenario__in=live, name__in=sums.values("variant"))
    stored, trends = set(served.values_list("scenario", "name")), {}
    for scenario, rows in found.items():
        own = [name for name in rows if (scenario, name) in stored]
        trends[scenario] = Trend.of(rows[leading_variant(rows, live=live[scenario], stored=own)], period)
    return trends


def had_reported_errors(scenario: Scenario, *, before: datetime) -> bool:
    """Says whether production had reported an error by the start of that hour."""
    sums = scenario.hourly_sums.filter(environment=PRODUCTION, segment=ANY, model=ANY, hour__lt=hour_of(before))
    return sums.filter(measure=Measure.ERRORS, total__gt=0).exists()


def _sums_in(
    period: Period, *, environment: str = PRODUCTION, segment: str = ANY, model: str = ANY
) -> QuerySet[HourlySums]:
    labels = {"environment": storable(environment), "segment": storable(segment), "model": storable(model)}
    # A row stays behind, empty, when its sessions move to another hour or outcome.
    return HourlySums.objects.filter(hour__gte=period.edges[0], hour__lt=period.edges[-1], sessions__gt=0, **labels)
