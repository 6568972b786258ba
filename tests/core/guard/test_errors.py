import pytest

from evolution.core.guard.assessment import assess
from evolution.core.guard.state import GuardState, Observation, initial_state, observe
from evolution.core.traffic.metrics import MAIN_METRICS, Iteration, Metric, tally

ANSWERED, PASSED, FAILED = (tally([Iteration(passed, 100, has_error=False)]) for passed in (None, True, False))
CRASHED = tally([Iteration(False, 100, has_error=True)])
SCORED = [PASSED] * 9 + [FAILED]
FLOOR = {Metric.PASS_RATE: 0.8}


def start(history=(), floors=None, **options):
    return initial_state(metrics=[*MAIN_METRICS, Metric.ERROR_RATE], floors=floors or {}, history=history, **options)


def full(live):
    return [Observation("live", each, 1) for each in live]


def canary(live, control, controls_each=1):
    sides = ["live", *["control"] * controls_each]
    return [
        Observation(side, ours if side == "live" else theirs, 1 / len(sides))
        for ours, theirs in zip(live, control, strict=True)
        for side in sides
    ]


def alarms(result):
    return {finding.metric for finding in result.findings if finding.alarms}


@pytest.mark.parametrize("sessions", [canary([CRASHED] * 20, [ANSWERED] * 20), full([CRASHED] * 20)])
def test_a_variant_that_crashes_has_regressed_though_no_success_has_an_outcome(sessions):
    result = assess(observe(start([ANSWERED] * 100), sessions))
    assert (result.state, alarms(result)) == ("regressed", {Metric.ERROR_RATE})
    assert result.findings[0].sentence.startswith("Error rate: 100.0% over 20 sessions.")


@pytest.mark.parametrize("strays", [1, 2])
def test_stray_errors_do_not_hold_a_canary(strays):
    live = [ANSWERED, CRASHED] * strays + [ANSWERED] * (600 - 2 * strays)
    result = assess(observe(start(), canary(live, [ANSWERED] * 600, controls_each=9)))
    assert (result.state, result.no_worse) == ("healthy", True)


def test_a_canary_that_ends_the_crashes_owes_no_pass_rate():
    crashing = [CRASHED, ANSWERED] * 200
    result = assess(observe(start(crashing), canary([ANSWERED] * 400, crashing)))
    assert (result.state, result.no_worse) == ("healthy", True)


def test_errors_that_arrive_before_the_scores_of_their_neighbours_are_no_collapse():
    scored, awaiting_scores = ([CRASHED] + [each] * 49 for each in (PASSED, ANSWERED))
    result = assess(observe(start(scored * 20, FLOOR), full(scored * 2 + awaiting_scores * 30)))
    assert alarms(result) == set()


def test_where_successes_are_scored_an_error_is_a_failure_and_the_finding_says_so():
    unaware = [tally([Iteration(True)])] * 100
    result = assess(observe(start(unaware, FLOOR), full([CRASHED] * 20)))
    assert (result.state, alarms(result)) == ("regressed", {Metric.ERROR_RATE, Metric.PASS_RATE})
    assert result.findings[1].sentence.startswith("Pass rate: 0.0% over 20 sessions that all ended in an error.")


def test_until_an_error_is_reported_the_error_rate_is_no_evidence_of_health():
    bare = [tally([Iteration(has_error=False)])] * 400
    result = assess(observe(start(bare), canary(bare, bare)))
    assert (result.state, result.no_worse) == ("collecting", False)
    assert Metric.ERROR_RATE not in {finding.metric for finding in result.findings}


def test_neither_batches_nor_storage_change_which_errors_count():
    sessions = canary([CRASHED, PASSED, ANSWERED] * 10, [ANSWERED, CRASHED, CRASHED, FAILED, CRASHED] * 6)
    state = start(SCORED)
    for session in sessions:
        state = GuardState.model_validate_json(observe(state, [session]).model_dump_json())
    assert state.tracks[Metric.PASS_RATE].live.moments.sessions < 20
    assert assess(state) == assess(observe(start(SCORED), sessions))


@pytest.mark.parametrize(("crashes", "state"), [(1, "healthy"), (50, "collecting")])
def test_many_errors_are_not_healthy_where_the_history_could_not_tell_of_any(crashes, state):
    unaware = [tally([Iteration(latency_ms=100)])] * 100
    result = assess(observe(start(unaware), full(([CRASHED] + [ANSWERED] * (200 // crashes)) * crashes)))
    assert (result.state, "error rate of 20.0%" in result.waiting) == (state, crashes > 1)


TIMED_OUT = tally([Iteration(False, 30_000, has_error=True)])


@pytest.mark.parametrize("others", [SCORED, [ANSWERED] * 10])
@pytest.mark.parametrize("errors", [1, 4])
@pytest.mark.parametrize("head_start", [0, 1, 5])
def test_beginning_to_report_errors_is_no_regression(others, errors, head_start):
    reported = others + [TIMED_OUT] * errors
    result = assess(observe(start(others * 100 + reported * head_start), full(reported * 200)))
    assert alarms(result) == set()


def test_errors_that_cannot_be_compared_are_left_to_a_person():
    result = assess(observe(start(SCORED * 100), full([*SCORED, CRASHED, CRASHED] * 20)))
    assert (result.state, result.is_unexplained) == ("collecting", True)


@pytest.mark.parametrize(
    "state", [start([CRASHED] + [ANSWERED] * 500), start([ANSWERED] * 500, reports_errors=True)], ids=["in", "before"]
)
def test_once_errors_have_been_reported_more_of_them_are_a_regression(state):
    assert alarms(assess(observe(state, full(([ANSWERED] * 4 + [CRASHED]) * 20)))) == {Metric.ERROR_RATE}


def test_a_fall_in_the_pass_rate_is_still_found_beside_new_errors():
    result = assess(observe(start(SCORED * 100), full([PASSED, FAILED, PASSED, FAILED, CRASHED] * 20)))
    assert alarms(result) == {Metric.PASS_RATE}
