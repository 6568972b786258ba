"""Each variant's metrics, from the totals that ingestion keeps."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain

from django.db.models import Exists, Max, Min, OuterRef, Q, QuerySet, Sum
from pydantic import BaseModel

from evolution.core.settings.parameters import names_a_model
from evolution.core.statistics import Estimate
from evolution.core.text import storable
from evolution.core.traffic.metrics import (
    OUTCOME_METRICS,
    Metric,
    Moments,
    Tally,
    are_errors_alone,
    estimate,
    with_errors_in_proportion,
)
from evolution.core.traffic.standards import JUDGED_METRICS
from evolution.core.traffic.traces import MIXED, PRODUCTION
from evolution.models import Judgement, Scenario, Session, Totals
from evolution.models.traces import read_tally
from evolution.queries.rollouts.deployments import current_deployments
from evolution.queries.rollouts.mutes import muted_sessions
from evolution.queries.rollouts.sessions import HISTORY_SESSIONS
from evolution.queries.traffic.judged import JudgedTraffic, PassRates
from evolution.queries.traffic.parts import Labels, stored_parts

# The model in use is the commonest in this many recent sessions, or one that has served this many in a row.
RECENT_SESSIONS, SESSIONS_IN_A_ROW = 200, 10
MIXED_AT_ONCE = 5000


@dataclass(frozen=True)
class Traffic:
    """All the traffic that one variant has served, within a filter."""

    variant: str
    is_outside: bool
    totals: list[Totals]
    judged: JudgedTraffic
    stored: list[Totals]
    """The totals before any session was taken out of them."""
    tells_errors: bool
    """Some variant within the filter has reported an error. Until then, a rate of zero may mean that none are sent."""

    @property
    def sessions(self) -> int:
        return sum(each.sessions for each in self.totals)

    @property
    def iterations(self) -> int:
        return sum(each.iterations for each in self.totals)

    @property
    def first_at(self) -> datetime:
        return min(each.first_at for each in self.totals)

    @property
    def last_at(self) -> datetime:
        return max(each.last_at for each in self.totals)

    @cached_property
    def has_only_errors(self) -> bool:
        """Whether errors are its only outcomes. They would make a pass rate of zero, however well the rest went."""
        pooled = _pooled(self.totals)
        passes, errors = pooled.get(Metric.PASS_RATE, Moments()), pooled.get(Metric.ERROR_RATE, Moments())
        return are_errors_alone(passes=passes.total, scored=passes.count, errors=errors.total)

    @cached_property
    def estimates(self) -> dict[Metric, Estimate]:
        """Estimates each metric. One that no session reported is absent."""
        found = ((metric, estimate(metric, moments)) for metric, moments in self._known(self.totals).items())
        return {metric: figure for metric, figure in found if figure}

    @cached_property
    def pass_rates(self) -> PassRates:
        """Divides the pass rate by who gave the outcomes."""
        return self.judged.pass_rates(self.stored)

    @property
    def by_segment(self) -> dict[str, dict[Metric, Moments]]:
        segments = defaultdict(list)
        for each in self.totals:
            segments[each.segment].append(each)
        return {segment: self._known(totals) for segment, totals in segments.items()}

    def _known(self, totals: list[Totals]) -> dict[Metric, Moments]:
        """Pools these totals, without the metrics whose zero would mislead."""
        unknown = OUTCOME_METRICS if self.has_only_errors else () if self.tells_errors else (Metric.ERROR_RATE,)
        sums = with_errors_in_proportion(_pooled(totals))
        return {metric: moments for metric, moments in sums.items() if metric not in unknown}


@dataclass(frozen=True)
class ModelPeriod:
    model: str
    sessions: int
    first_at: datetime
    last_at: datetime


def traffic_of(
    scenario: Scenario,
    *,
    environment: str = PRODUCTION,
    model: str | None = None,
    segment: str | None = None,
    variant: str | None = None,
    with_muted: bool = True,
    with_crashes: bool = False,
) -> dict[str, Traffic]:
    """Returns traffic by variant id, oldest first.

    A crash may come before any model has answered. `with_crashes`, errors that name no model count under any.
    """
    matching = scenario.totals.filter(environment=storable(environment)).order_by("first_at", "id")
    if model is not None:
        matching = matching.filter(model__in=[storable(model), ""])
    if segment:
        matching = matching.filter(segment=storable(segment))
    if variant:
        matching = matching.filter(variant=variant)
    rows = [row for row in matching if not model or row.model or (with_crashes and _is_all_errors(row))]
    stored, grouped = defaultdict(list), defaultdict(list)
    for row in rows:
        stored[row.variant].append(copy(row))
    for row in rows if with_muted else _without_muted(scenario, rows):
        grouped[row.variant].append(row)
    known, judged = set(scenario.variants.values_list("name", flat=True)), JudgedTraffic(scenario, variant=variant)
    tells_errors = any(Moments(*row.stored_moments.get(Metric.ERROR_RATE, ())).total for row in rows)
    found = {
        name: Traffic(name, name not in known, totals, judged, stored[name], tells_errors)
        for name, totals in grouped.items()
    }
    for name, since in _outcomes_lost_until(scenario, storable(environment)).items():
        if name in found and found[name].pass_rates.reported:
            sessions = scenario.sessions.filter(variant=name, environment=storable(environment), started_at__gt=since)
            _count_outcomes_of(sessions if with_muted else sessions.exclude(muted_sessions(scenario)), grouped[name])
    return found


def _is_all_errors(row: Totals) -> bool:
    errors = row.moments.get(Metric.ERROR_RATE, Moments())
    return errors.sessions == row.sessions and errors.total == errors.count


def _outcomes_lost_until(scenario: Scenario, environment: str) -> dict[str, datetime]:
    """Gives, by variant, the start of the last session that lost its outcome when the judge's standard changed."""
    if not scenario.standards.last_change():
        return {}
    lost = scenario.judgements.filter(
        is_sampled=True, passed__isnull=False, trace__passed=None, trace__environment=environment
    )
    return dict(lost.order_by().values_list("trace__variant").annotate(Max("trace__session__started_at")))


def _count_outcomes_of(sessions: QuerySet[Session], rows: list[Totals]) -> None:
    """Makes these totals, which must not be saved afterwards, count only the latest of these sessions' outcomes.

    Older sessions have only their reported outcomes left, and those may be better or worse than the whole.
    """
    # Errors are weighed against the outcomes, and so must be of the same sessions.
    tallies, metrics = defaultdict(list), (*JUDGED_METRICS, Metric.ERROR_RATE)
    latest = sessions.order_by("-started_at", "-tiebreaker")[:HISTORY_SESSIONS]
    for stored, *labels in latest.values_list("stored_tally", "segment", "model"):
        tallies[tuple(labels)].append(read_tally(stored))
    for row in rows:
        row.stored_moments = {name: sums for name, sums in row.stored_moments.items() if name not in metrics}
        for metric in metrics:
            if counted := [each[metric] for each in tallies[row.segment, row.model] if metric in each]:
                row.stored_moments[metric] = Moments.of(counted).sums


def served_pass_rates(scenarios: Collection[Scenario]) -> Iterator[tuple[str, str, str, float]]:
    """Yields each pass rate of the variants that serve now, after its scenario, its variant's id and its source.

    Only a scenario with judged traffic takes queries of its own.
    """
    serving = current_deployments().filter(
        Q(variant__name=OuterRef("variant")) | Q(control__name=OuterRef("variant")), scenario=OuterRef("scenario")
    )
    served = defaultdict(list)
    for row in Totals.objects.filter(Exists(serving), scenario__in=scenarios, environment=PRODUCTION).order_by("id"):
        served[row.scenario_id, row.variant].append(row)
    verdicts = Judgement.objects.filter(scenario=OuterRef("pk"))
    judged = set(Scenario.objects.filter(Exists(verdicts)).values_list("pk", flat=True))
    by_id = {scenario.pk: scenario for scenario in scenarios}
    for (pk, variant), totals in served.items():
        rates = JudgedTraffic(by_id[pk], variant=variant, has_verdicts=pk in judged).pass_rates(totals)
        for source in ("reported", "judged", "corrected"):
            if rate := getattr(rates, source):
                yield by_id[pk].name, variant, source, rate.value


def model_periods(scenario: Scenario) -> list[ModelPeriod]:
    """Lists the models of production traces, ending with the one seen last. Traces that name none have a blank one."""
    models = scenario.totals.filter(environment=PRODUCTION).values("model")
    periods = models.annotate(count=Sum("sessions"), first=Min("first_at"), last=Max("last_at"), newest=Max("id"))
    return [
        ModelPeriod(*row) for row in periods.order_by("last", "newest").values_list("model", "count", "first", "last")
    ]


def comparable_model(scenario: Scenario) -> str | None:
    """Returns the model whose traces may be compared. None means all, as when the model is itself being tuned."""
    if any(names_a_model(name) and each.choices for name, each in scenario.settings.all_parameters.items()):
        return None
    periods = model_periods(scenario)
    if len(periods) < 2:
        return next((each.model for each in periods if each.model), None)
    sessions = scenario.sessions.filter(environment=PRODUCTION, started_at__lte=periods[-1].last_at)
    newest_first = sessions.exclude(muted_sessions(scenario)).order_by("-started_at", "-tiebreaker")
    recent = list(newest_first.values_list("model", flat=True)[:RECENT_SESSIONS])
    latest = [model for model in recent if model][:SESSIONS_IN_A_ROW]
    if len(latest) == SESSIONS_IN_A_ROW and len(set(latest)) == 1:
        return latest[0]
    return Counter(recent).most_common(1)[0][0] if recent else periods[-1].model


def production_sessions(scenario: Scenario) -> int:
    return scenario.totals.filter(environment=PRODUCTION).aggregate(total=Sum("sessions"))["total"] or 0


def _without_muted(scenario: Scenario, rows: list[Totals]) -> list[Totals]:
    """Takes the sessions that began during a mute out of these totals, which must not be saved afterwards."""
    sessions = scenario.sessions.filter(muted_sessions(scenario), variant__in={MIXED, *(row.variant for row in rows)})
    muted: dict[Labels, list[tuple[int, Tally]]] = defaultdict(list)
    mixed = []
    for pk, iterations, stored, *labels in sessions.values_list("pk", "iterations", "stored_tally", *Labels._fields):
        if MIXED in labels[:2]:
            mixed.append(pk)
        else:
            muted[Labels(*labels)].append((iterations, read_tally(stored)))
    for start in range(0, len(mixed), MIXED_AT_ONCE):
        for part in chain(*stored_parts(scenario, mixed[start : start + MIXED_AT_ONCE]).values()):
            muted[part.labels].append((part.iterations, part.tally))
    for row in rows:
        row.move(removed=muted[Labels(row.variant, row.environment, row.segment, row.model)])
    return [row for row in rows if row.sessions > 0]


def _pooled(totals: Iterable[Totals]) -> dict[Metric, Moments]:
    pooled: dict[Metric, Moments] = {}
    for each in totals:
        for metric, moments in each.moments.items():
            pooled[metric] = pooled[metric] + moments if metric in pooled else moments
    return pooled


class Interval(BaseModel):
    """A 95% interval, with the session as the unit. `n` counts the sessions that reported the metric."""

    low: float | None
    high: float | None
    n: int


class VariantMetrics(BaseModel):
    id: str
    outside: bool
    """Known only from traces, so it cannot be served."""
    sessions: int
    iterations: int
    pass_rate: float | None = None
    """Of reported outcomes and the judge's together. `pass_rates` has each apart. Errors alone give none."""
    pass_rates: PassRates
    avg_latency_ms: float | None = None
    issue_density: float | None = None
    retries: float | None = None
    mean_score: float | None = None
    tokens: float | None = None
    cost: float | None = None
    error_rate: float | None = None
    intervals: dict[Metric, Interval]


def variant_metrics(traffic: Traffic) -> VariantMetrics:
    figures = traffic.estimates
    return VariantMetrics(
        id=traffic.variant,
        outside=traffic.is_outside,
        sessions=traffic.sessions,
        iterations=traffic.iterations,
        pass_rates=traffic.pass_rates,
        intervals={metric: Interval(low=each.low, high=each.high, n=each.n) for metric, each in figures.items()},
        **{metric.value: each.value for metric, each in figures.items()},
    )
