import random
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pkgutil import iter_modules
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from evolution import migrations
from evolution.core.traffic.periods import Measure, Period
from evolution.models import HourlySums
from evolution.queries.traffic.metrics import traffic_of
from evolution.queries.traffic.trends import Trend, pass_rate_trends, rows_by_variant
from tests.support.judges import LENIENT, STRICT, judge_all, play_the_judge, replies
from tests.support.traffic import report, score, sessions, trend_of

NOON = datetime(2025, 3, 4, 12, tzinfo=UTC)
THAT_DAY = Period.of_days(NOON.date(), NOON.date(), zone=UTC)


def stored():
    rows = HourlySums.objects.exclude(sessions=0).values_list(*HourlySums.KEY, *HourlySums.SUMS)
    return {row[:7]: pytest.approx(row[7:]) for row in rows}


def assert_a_recount_agrees():
    kept = stored()
    HourlySums.objects.all().delete()
    [name] = [each.name for each in iter_modules(migrations.__path__) if each.name.endswith("_hourly_sums")]
    import_module(f"evolution.migrations.{name}").fill_hourly_sums(apps, SimpleNamespace(connection=connection))
    assert {key: sums.expected for key, sums in stored().items()} == kept != {}


@pytest.mark.parametrize("kind", ["attempts", "conversation"])
def test_sums_follow_traces_that_come_late_and_in_any_order(apply, kind):
    scenario, rng = apply(traces={"sessions": kind}).scenario, random.Random(0)
    traces = [
        {
            "session": f"s{session}",
            "iteration": iteration,
            "at": NOON + timedelta(minutes=10 * session + 40 * iteration),
            "variant": rng.choice(["baseline-v0", "baseline-v0", "other"]),
            "model": rng.choice(["", "m"]),
            "segment": rng.choice(["", "s"]),
            "passed": rng.choice([True, False, None]),
            "latency_ms": rng.randrange(1000),
            "cost": rng.choice([None, 0.1]),
            "error": rng.choice([None, False, True]),
            "turn": max(iteration - 1, 1) if kind == "conversation" else 1,
        }
        for session in range(20)
        for iteration in (1, 2, 3)
    ]
    rng.shuffle(traces)
    for start in range(0, len(traces), 15):
        report(scenario, *traces[start : start + 20])
    score(scenario, *({"session": f"s{session}", "iteration": 2, "passed": True} for session in range(20)))
    for labels in ({}, {"model": "m"}, {"segment": "s"}, {"model": "m", "segment": "s"}):
        whole = Trend.of(rows_by_variant(scenario, THAT_DAY, **labels)["baseline-v0"], THAT_DAY).whole
        traffic = traffic_of(scenario, **labels)["baseline-v0"]
        assert (whole.session_count, whole[Measure.SESSIONS].total) == (traffic.sessions, traffic.iterations)
        for measure in (Measure.REPORTED, Measure.LATENCY, Measure.COST):
            assert vars(whole.figures[measure]) == pytest.approx(vars(traffic.estimates[measure.metric]))
    assert_a_recount_agrees()
    for outcome in ("all", "any"):
        apply(traces={"sessions": "conversation", "outcome": outcome})
        assert_a_recount_agrees()


def test_judged_and_reported_outcomes_stay_apart_as_one_replaces_the_other(apply, quiz):
    def judged_by(rubric):
        return apply(traces={"judge": {"share": 1, "rubric": rubric}}, settle_seconds=0).scenario

    def counts():
        whole = trend_of(scenario, Period.latest(24, now=timezone.now(), zone=UTC)).whole
        return [(whole[each].total, whole[each].sessions) for each in ("reported", "judged", "unscored")]

    play_the_judge(quiz)
    scenario = judged_by(LENIENT)
    first, *_ = replies(scenario, 3)
    assert counts() == [(0, 0), (0, 0), (3, 3)]
    judge_all(scenario)
    assert counts() == [(0, 0), (3, 3), (0, 0)]
    score(scenario, {"session": first["session"], "passed": True})
    assert counts() == [(1, 1), (2, 2), (0, 0)]
    assert_a_recount_agrees()
    judged_by(STRICT)
    assert counts() == [(1, 1), (0, 0), (2, 2)]


def test_errors_alone_make_no_pass_rate_but_an_outage_does(scenario):
    def rates():
        figures = (each.figures.get(Measure.REPORTED) for each in trend_of(scenario, THAT_DAY).buckets[12:15])
        return [each and each.value for each in figures]

    report(scenario, *sessions(2, passed=None, error=True, at=NOON), *sessions(5, passed=None, at=NOON))
    report(scenario, *sessions(3, passed=None, error=True, at=NOON + timedelta(hours=1)))
    assert rates() == [None, None, None]
    report(scenario, *sessions(4, 0.5, at=NOON + timedelta(hours=2)))
    assert rates() == [None, 0, 0.5]


def test_the_trends_of_many_scenarios_are_those_of_each(apply):
    scenarios, period = [apply(name=name).scenario for name in "ab"], Period(THAT_DAY.edges[::6], 6)
    for scenario, rate in zip(scenarios, (0.25, 0.75), strict=True):
        report(scenario, *sessions(4, rate, at=NOON), *sessions(4, at=NOON + timedelta(hours=5, minutes=59)))
        report(scenario, *sessions(1, at=NOON + timedelta(hours=6)), *sessions(9, environment="dev", at=NOON))
    trends = pass_rate_trends({each.pk: "baseline-v0" for each in scenarios}, period)
    assert [each.session_count for each in trends[scenarios[0].pk].buckets] == [0, 0, 8, 1]
    assert [trends[each.pk].pass_rate for each in scenarios] == [trend_of(each, period).pass_rate for each in scenarios]
