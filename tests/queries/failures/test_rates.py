import pytest

from evolution.models import Trace
from evolution.queries.failures.modes import Failures
from evolution.workflows.ratings.imports import record_ratings
from evolution.workflows.ratings.ratings import rate
from tests.support.audits import (
    conversations,
    diagnose,
    rates,
)
from tests.support.traffic import report


def test_complaints_are_read_first_and_do_not_raise_the_rate(scenario, auditor):
    report(scenario, *conversations(fine=90), *(each | {"passed": False} for each in conversations(late=10)))

    run = diagnose(scenario, sessions=30)

    [ranked] = Failures(scenario).modes
    assert (run.readings.count(), ranked.sessions) == (30, 10)
    assert "refunded" in auditor.readings[0]
    assert ranked.rate.low < 0.1 < ranked.rate.high < 10 / 30

    diagnose(scenario)

    assert rates(scenario) == {"Refunds too late": 0.1}


def test_ratings_that_were_not_drawn_at_random_correct_no_rate(shop, reviewer):
    report(shop, *conversations("more-", late=20))
    diagnose(shop)
    unrated = Failures(shop)
    before = unrated.rate, unrated.modes[0].rate, unrated.basis
    passed = [{"session": each.key, "passed": True} for each in shop.sessions.all()]
    record_ratings(actor=reviewer, scenario=shop, reports=passed)

    failures = Failures(shop)

    assert (failures.rate, failures.modes[0].rate) == before[:2]
    assert failures.basis != before[2]


def test_random_ratings_take_false_findings_from_a_mode_and_add_missed_ones_to_the_whole(scenario, auditor, reviewer):
    report(scenario, *conversations(late=8, fine=32))
    diagnose(scenario)
    found = Failures(scenario).modes[0].rate
    failed = {"late-0", "late-1", *(f"fine-{n}" for n in range(14))}
    for trace in Trace.objects.all():
        rate(actor=reviewer, output=trace, passed=trace.session.key not in failed, is_random=True)

    failures = Failures(scenario)

    assert (found.value, failures.modes[0].rate.value) == pytest.approx((8 / 40, 2 / 40))
    assert failures.modes[0].rate.low < found.low
    assert (failures.rate.value, failures.rate.n) == pytest.approx((16 / 40, 40))
