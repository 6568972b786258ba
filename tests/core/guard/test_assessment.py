import pytest

from evolution.core.guard.assessment import assess
from evolution.core.guard.state import Observation, initial_state, observe
from evolution.core.traffic.metrics import MAIN_METRICS, Iteration, Metric, tally

PASSED, FAILED = (tally([Iteration(passed, latency_ms=100)]) for passed in (True, False))
UNSCORED = tally([Iteration(latency_ms=100)])
SLOWER = tally([Iteration(True, latency_ms=130)])
USUAL = [PASSED] * 9 + [FAILED]
FLOOR = {Metric.PASS_RATE: 0.8}


def assessment(sessions, floors=None, history=(), **options):
    return assess(
        observe(initial_state(metrics=MAIN_METRICS, floors=floors or {}, history=history, **options), sessions)
    )


def full(tallies):
    return [Observation("live", each, 1) for each in tallies]


def canary(live, control, controls_each=1):
    share = 1 / (1 + controls_each)
    return [
        observation
        for ours, theirs in zip(live, control, strict=True)
        for observation in [Observation("live", ours, share), *[Observation("control", theirs, share)] * controls_each]
    ]


@pytest.mark.parametrize(
    ("sessions", "floors", "history", "waiting"),
    [
        ([], FLOOR, USUAL * 10, "30 finished sessions of the new variant: 0 so far"),
        (full([PASSED] * 29), FLOOR, [], "29 so far"),
        (full([UNSCORED] * 100), FLOOR, [], "report their pass rate: 0 so far"),
        (full([UNSCORED] * 100), {}, USUAL * 10, "report their pass rate: 0 so far"),
        (full([PASSED] * 50 + [UNSCORED] * 200), FLOOR, [], "none of the last 200"),
        (full([PASSED] * 100), {}, [], "something to compare with"),
        (full([{}] * 100), {}, [{}] * 100, "something to compare with"),
        ([Observation("live", PASSED, 0.5)] * 100, FLOOR, [], "of the old variant: 0 so far"),
        (full([PASSED] * 30 + [FAILED] * 7), FLOOR, [], "looks worse on pass rate"),
    ],
)
def test_collecting_says_what_it_waits_for(sessions, floors, history, waiting):
    result = assessment(sessions, floors, history)
    assert result.state == "collecting"
    assert waiting in result.waiting
    assert not result.no_worse


@pytest.mark.parametrize(
    ("sessions", "floors", "history"),
    [(full(USUAL * 3), FLOOR, []), (full(USUAL * 3), {}, USUAL * 3), (canary(USUAL * 3, USUAL * 3), {}, [])],
)
def test_healthy_needs_a_comparison_but_not_metrics_that_nobody_reports(sessions, floors, history):
    result = assessment(sessions, floors, history)
    assert (result.state, result.waiting) == ("healthy", "")


def test_a_variant_can_miss_its_floor_and_still_beat_the_one_it_replaced():
    result = assessment(full([PASSED, FAILED] * 100), FLOOR, [PASSED, FAILED, FAILED] * 100)
    assert result.state == "below_projection"
    assert [(each.test, each.metric) for each in result.findings if each.alarms] == [("below_projection", "pass_rate")]


def test_regressed_outranks_and_comes_first_with_both_estimates():
    result = assessment(canary([FAILED] * 40, USUAL * 4), FLOOR)
    first, second = result.findings[:2]
    assert (result.state, first.test, second.test) == ("regressed", "regressed", "below_projection")
    assert (first.live.value, first.reference.value, first.sessions, second.reference.value) == (0, 0.9, 40, 0.8)
    assert "clearly worse than the old variant's 90.0% over 40 sessions" in first.sentence


def test_a_late_fall_is_explained_by_the_last_sessions():
    sentence = assessment(full([PASSED] * 1000 + [FAILED] * 25), FLOOR).findings[0].sentence
    assert sentence.startswith("Pass rate: 97.6% over 1,025 sessions, and 50.0% over the last 50.")
    assert sentence.endswith("worse than its limit of 80.0%.")


def test_a_short_history_is_allowed_to_have_been_lucky():
    sessions = full(USUAL * 200)
    assert assessment(sessions, history=[PASSED] * 30).state != "regressed"
    assert assessment(sessions, history=[PASSED] * 1000).state == "regressed"


def test_no_worse_takes_more_than_the_absence_of_an_alarm():
    early, late = (assessment(canary(USUAL * n, USUAL * n)) for n in (10, 80))
    assert (early.state, early.no_worse, early.unproven) == ("healthy", False, [Metric.PASS_RATE])
    assert (late.no_worse, late.unproven) == (True, [])


def test_each_stage_earns_its_own_widening():
    first = canary(USUAL * 80, USUAL * 80, controls_each=4)
    assert (assessment(first).no_worse, assessment(first).share) == (True, 0.2)
    widened = assessment(first + canary(USUAL, USUAL) + first)
    assert (widened.no_worse, widened.share) == (False, 0.5)


def test_a_latency_margin_is_a_fraction_of_the_control():
    sessions = canary([SLOWER] * 100, [PASSED] * 100)
    assert Metric.LATENCY in assessment(sessions).unproven
    assert Metric.LATENCY not in assessment(sessions, margins={Metric.LATENCY: 0.5}).unproven


def test_a_canary_that_omits_a_metric_is_not_shown_to_be_no_worse():
    assert Metric.PASS_RATE in assessment(canary([UNSCORED] * 150, [PASSED] * 150)).unproven


def test_a_canary_that_goes_quiet_raises_a_notice_and_is_held_until_it_reports_again():
    steady = canary(USUAL * 80, USUAL * 80)
    quiet = [Observation("control", each, 0.5) for each in USUAL * 6]
    assert not assessment(steady).under_reporting
    held, resumed = assessment(steady + quiet), assessment(steady + quiet + steady)
    assert (held.under_reporting, held.state, held.no_worse) == (True, "collecting", False)
    assert "may be crashing" in held.waiting
    assert (resumed.under_reporting, resumed.state, resumed.no_worse) == (False, "healthy", True)


def test_a_canary_whose_failures_all_came_before_the_control_is_not_healthy():
    retried = Observation("live", tally([Iteration(False, 100), Iteration(True, 100)]), 0.5, own=FAILED)
    result = assessment([retried] * 60 + canary([PASSED] * 50, [PASSED] * 50))
    assert (result.state, result.no_worse, result.is_unexplained) == ("collecting", False, True)
    assert "45.5%, against 100.0%" in result.waiting


@pytest.mark.parametrize(
    ("sessions", "floors", "history", "figure"),
    [
        (full(([PASSED] * 3 + [FAILED]) * 8), FLOOR, [], "pass rate is 75.0%, and it is held to 80.0%"),
        (full(([PASSED] * 4 + [FAILED]) * 6), {}, USUAL * 3, "pass rate is 80.0%, against 90.0%"),
        ([Observation("live", SLOWER, 0.5)] * 60 + canary([PASSED] * 5, [PASSED] * 5, 6), {}, [], "latency is 128 ms"),
    ],
)
def test_a_figure_beyond_its_limit_is_not_healthy_though_no_test_alarms(sessions, floors, history, figure):
    result = assessment(sessions, floors, history)
    assert (result.state, figure in result.waiting) == ("collecting", True)


@pytest.mark.parametrize(
    ("sessions", "state"),
    [
        (full([PASSED] * 80 + [UNSCORED] * 180), "collecting"),
        (full([PASSED] * 80 + [UNSCORED] * 20), "collecting"),
        (canary([PASSED, UNSCORED, UNSCORED] * 90, [PASSED] * 270), "collecting"),
        (full([PASSED] * 1000 + [UNSCORED] * 20), "healthy"),
        (full(([PASSED] + [UNSCORED] * 250) * 30), "healthy"),
    ],
)
def test_outcomes_that_stop_are_missed_but_not_a_sample_or_a_short_delay(sessions, state):
    assert assessment(sessions, FLOOR).state == state
