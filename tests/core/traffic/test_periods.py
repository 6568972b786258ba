from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from evolution.core.statistics import Estimate, difference, wilson
from evolution.core.traffic.changes import Change
from evolution.core.traffic.metrics import Metric
from evolution.core.traffic.periods import MOST_BUCKETS, Period, hour_of, start_of

BERLIN, INDIA = ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Kolkata")


def test_a_bucket_is_a_local_day_even_when_the_clocks_change():
    period = Period.of_days(date(2025, 10, 1), date(2025, 10, 30), zone=BERLIN)
    assert {f"{start_of(edge).astimezone(BERLIN):%H:%M}" for edge in period.edges} == {"00:00"}
    assert [end - start for start, end in pairwise(period.edges)] == [24] * 25 + [25] + [24] * 4
    assert len(Period.of_days(date(2025, 10, 26), date(2025, 10, 26), zone=BERLIN).edges) == 25 + 1


@pytest.mark.parametrize("zone", [UTC, BERLIN, INDIA])
@pytest.mark.parametrize("days", [1, 7, 30, 90])
def test_the_latest_period_ends_with_the_bucket_that_holds_the_present(zone, days):
    for minutes in range(0, 48 * 60, 20):
        now = datetime(2025, 10, 25, tzinfo=UTC) + timedelta(minutes=minutes)
        period = Period.latest(24 * days, now=now, zone=zone)
        assert period.bucket_of(hour_of(now)) == len(period.edges) - 2
        assert abs(period.edges[-1] - period.edges[0] - 24 * days) <= 1


def test_centuries_take_no_more_buckets_than_a_month():
    assert len(Period.of_days(date(1900, 1, 1), date(2999, 12, 31), zone=INDIA).edges) <= MOST_BUCKETS + 1


def rate(passes, n):
    return Estimate(passes / n, *wilson(passes / n, n), n)


def test_the_interval_of_a_difference_is_that_of_newcombes_example():
    found = difference(rate(48, 80), rate(56, 70))
    assert (found.value, found.low, found.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(
    ("metric", "before", "after", "amount", "verdict"),
    [
        (Metric.PASS_RATE, rate(48, 80), rate(56, 70), "+20.0 points", "better"),
        (Metric.PASS_RATE, rate(56, 70), rate(52, 70), "−5.7 points", "could be chance"),
        (Metric.PASS_RATE, rate(80, 80), rate(0, 5), "−100.0 points", "too few sessions"),
        (Metric.LATENCY, Estimate(500, 490, 510, 50), Estimate(700, 690, 710, 50), "+200 ms", "worse"),
        (Metric.COST, Estimate(1e-4, 9e-5, 11e-5, 50), Estimate(4e-5, 3e-5, 5e-5, 50), "−60%", "better"),
        (Metric.COST, Estimate(0.3, 0.3, 0.3, 50), Estimate(*[0.1 + 0.2] * 3, 50), "+0%", "no change"),
    ],
)
def test_a_change_is_called_better_or_worse_only_when_it_is_clear(metric, before, after, amount, verdict):
    change = Change(metric, before, after)
    assert (change.amount, change.verdict) == (amount, verdict)
