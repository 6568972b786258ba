"""Divides pass rates into what was reported and what the judge said, and corrects the judge's by people's ratings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from itertools import groupby
from typing import Any

from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from evolution.core.ratings.inference import allowing_for, corrected_mean
from evolution.core.ratings.judges import traffic_judge, traffic_standard
from evolution.core.statistics import Estimate
from evolution.core.traffic.metrics import (
    Counting,
    Iteration,
    Metric,
    Moments,
    are_errors_alone,
    estimate,
    pass_rate_of,
    tally,
)
from evolution.models import Judgement, Rollout, Scenario, Totals, Trace
from evolution.queries.ledger import traffic_calls_left, traffic_today
from evolution.queries.ratings.draws import unrated_skips
from evolution.queries.ratings.judges import outputs_fitted_to, scenario_of_judge
from evolution.queries.ratings.settled import OutputId, random_sample
from evolution.queries.traffic.parts import Labels, labels_of

FEWEST_RATINGS = 20
# One trace that the judge could not score does not make it a failing judge.
FAILURES_IN_A_ROW = 3


@dataclass(frozen=True)
class PassRates:
    reported: Estimate | None
    """Of the outcomes that the agent or its customers reported."""
    judged: Estimate | None
    """Of the judge's verdicts under today's rubric, on traces with no reported outcome."""
    corrected: Estimate | None
    """The share of those traces that people would pass. Its `n` counts rated traces."""
    ratings: int
    simulated: bool
    """Some of those ratings are."""
    skipped: int = 0
    """The drawn traces that nobody would rate. The interval of `corrected` allows for any verdict on them."""

    @property
    def ratings_lacking(self) -> int:
        return max(FEWEST_RATINGS - self.ratings, 0)


@dataclass
class _Sums:
    """What the sessions with a judged outcome hold, for one set of labels."""

    whole: Moments = field(default_factory=Moments)
    reported: Moments = field(default_factory=Moments)
    judged: Moments = field(default_factory=Moments)
    verdicts: Counter[bool] = field(default_factory=Counter)
    rated: list[tuple[float, float]] = field(default_factory=list)
    """The judge's verdict and people's, on each trace that has both."""
    is_simulated: bool = False
    skipped: int = 0


class JudgedTraffic:
    """The judge's share of a scenario's traffic. It is read once for all variants, when it is first needed."""

    def __init__(self, scenario: Scenario, *, variant: str | None = None, has_verdicts: bool = True) -> None:
        """A caller that knows the judge to have given no verdict can say so, which saves every query."""
        self.scenario, self.has_verdicts = scenario, has_verdicts
        self.judgements = scenario.judgements.filter(**{"trace__variant": variant} if variant else {}).order_by()

    def pass_rates(self, totals: Collection[Totals]) -> PassRates:
        """Divides the pass rate of these totals, from which no muted session may have been taken."""
        labels = (Labels(each.variant, each.environment, each.segment, each.model) for each in totals)
        sums = [self._sums[each] for each in labels if each in self._sums]
        reported = sum((each.moments.get(Metric.PASS_RATE, Moments()) for each in totals), Moments())
        reported = sum((each.reported - each.whole for each in sums), reported)
        errors = sum((each.moments.get(Metric.ERROR_RATE, Moments()) for each in totals), Moments())
        if are_errors_alone(passes=reported.total, scored=reported.count, errors=errors.total):
            reported = Moments()
        verdicts, rated = sum((each.verdicts for each in sums), Counter[bool]()), [x for it in sums for x in it.rated]
        corrected, skipped = None, sum(each.skipped for each in sums)
        if len(rated) >= FEWEST_RATINGS:
            scores, ratings = zip(*rated, strict=True)
            total = verdicts.total()
            corrected = corrected_mean(scorer_mean=verdicts[True] / total, total=total, scores=scores, ratings=ratings)
            corrected = allowing_for(corrected, skipped=skipped)
        return PassRates(
            # Sessions may have arrived since the totals were read.
            reported=pass_rate_of(reported, errors) if 0 <= reported.total <= reported.count > 0 else None,
            judged=estimate(Metric.PASS_RATE, sum((each.judged for each in sums), Moments())),
            corrected=corrected,
            ratings=len(rated),
            simulated=any(each.is_simulated for each in sums),
            skipped=skipped,
        )

    @cached_property
    def _sums(self) -> dict[Labels, _Sums]:
        sums: dict[Labels, _Sums] = defaultdict(_Sums)
        outcomes = self.judgements.filter(is_its_outcome=True)
        if not (self.has_verdicts and (self.scenario.settings.traces.judge or outcomes.exists())):
            return sums
        # Most sessions are one trace, and the database can count those.
        alone = outcomes.filter(trace__session__iterations=1)
        columns = [f"trace__{name}" for name in Labels._fields]
        for *labels, passed, number in alone.values_list(*columns, "passed").annotate(Count("id")):
            each, passes = sums[Labels(*labels)], number * passed
            moments = Moments(number, passes, number, passes, number, passes)
            each.whole, each.judged = each.whole + moments, each.judged + moments
            each.verdicts[passed] += number
        longer = outcomes.filter(trace__session__iterations__gt=1)
        judged, counting = set(longer.values_list("trace", flat=True)), self.scenario.settings.traces.counting
        for part in _parts(longer):
            each, own = sums[labels_of(part)], [trace for trace in part if trace.pk in judged]
            each.whole += _moments(part, counting)
            each.reported += _moments([trace for trace in part if trace.pk not in judged], counting)
            each.judged += _moments(own, counting)
            each.verdicts.update(trace.passed for trace in own)
        self._add_ratings(sums)
        return sums

    def _add_ratings(self, sums: dict[Labels, _Sums]) -> None:
        scenario, judge = self.scenario, traffic_judge(self.scenario.settings)
        if not (judge and (sample := random_sample(scenario))):
            return
        fitted = outputs_fitted_to(scenario_of_judge(scenario, judge), sample)
        verdicts = self.judgements.filter(
            Q(is_its_outcome=True) | Q(trace__passed=None),
            standard=traffic_standard(scenario.settings),
            passed__isnull=False,
            trace__in=scenario.ratings.filter(is_random=True).values("trace"),
        )
        found = {each.trace_id: (bool(each.passed), each.is_its_outcome) for each in verdicts.defer("feedback")}
        for part in _parts(verdicts):
            for trace in part:
                rated = sample.get(OutputId(trace.pk))
                if trace.pk in found and rated and OutputId(trace.pk) not in fitted:
                    each, (passed, is_counted) = sums[labels_of(part)], found[trace.pk]
                    # A tie counts as a half, since leaving the doubtful traces out would skew the rate.
                    each.rated.append((passed, 0.5 if rated.passed is None else rated.passed))
                    each.verdicts[passed] += not is_counted
                    each.is_simulated |= rated.is_simulated
        unreported = Q(passed=None) | Q(judgements__is_its_outcome=True)
        skips = Trace.objects.filter(unreported, pk__in=unrated_skips(scenario).values("trace")).distinct()
        for _, *labels in skips.values_list("pk", *Labels._fields):
            sums[Labels(*labels)].skipped += 1


def judging_today(scenario: Scenario) -> dict[str, Any]:
    today = scenario.judgements.filter(created_at__gt=timezone.now() - timedelta(days=1)).order_by("created_at")
    failed = today.exclude(error="")
    return {
        "asked": traffic_today(scenario).calls,
        "failed": failed.count(),
        "error": failed.values_list("error", flat=True).last(),
    }


def unjudged_sessions(rollout: Rollout) -> int:
    """Counts a rollout's sampled sessions that lack a verdict, if the judge is failing or has no calls left."""
    if (wanted := rollout.scenario.settings.traces.judge) is None:
        return 0
    since = timezone.now() - timedelta(days=1)
    today = rollout.scenario.judgements.filter(created_at__gt=since).order_by("-created_at", "-id")
    latest = list(today.values_list("error", flat=True)[:FAILURES_IN_A_ROW])
    if not (latest and all(latest)) and traffic_calls_left(rollout.scenario, wanted):
        return 0
    sampled = rollout.sessions.filter(passed=None, started_at__gt=since, tiebreaker__lte=wanted.last_sampled)
    return sampled.count()


def _parts(judgements: QuerySet[Judgement]) -> Iterator[list[Any]]:
    """Yields the traces of these judgements' sessions, grouped as totals group them and with few of their fields."""
    traces = Trace.objects.filter(session__in=judgements.values("trace__session"))
    rows = traces.order_by("session", "variant", "environment", "turn", "iteration").values_list(
        "pk", "session", "passed", "turn", *Labels._fields, named=True
    )
    return (list(part) for _, part in groupby(rows, key=lambda row: (row.session, row.variant, row.environment)))


def _moments(traces: Sequence[Any], counting: Counting) -> Moments:
    found = tally([Iteration(each.passed, turn=each.turn) for each in traces], counting).get(Metric.PASS_RATE)
    return Moments.of([found] if found else [])
