"""The guard when sessions come late, change, or cannot be counted."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from evolution.core.traffic.metrics import Metric
from evolution.models import Session, Totals, Trace
from evolution.queries.rollouts.guard import report_of
from evolution.schemas.rollouts import guard_document
from evolution.workflows.rollouts import checkpoints
from tests.support.markup import figures_in, marked
from tests.support.scenarios import approve, propose
from tests.support.traffic import guard, report, score, serve, sessions


@pytest.fixture
def canary(scenario, reviewer):
    """On half of the traffic, after a history of 80%."""
    report(scenario, *sessions(500, 0.8))
    return approve(propose(scenario), reviewer, traffic=50, floors={Metric.PASS_RATE: 0.01}).variant


@pytest.fixture
def small_checks(monkeypatch):
    monkeypatch.setattr(checkpoints, "SESSIONS_AT_ONCE", 100)


def catch_up(scenario):
    return next(found for found in map(guard, [scenario] * 30) if not found.behind)


def is_rolled_back(scenario):
    return scenario.deployments.first().kind == "rollback"


@pytest.mark.parametrize(("pass_rate", "state"), [(0.95, "healthy"), (0.6, "idle")])
def test_a_canary_that_reports_after_the_control_is_judged_on_its_own_sessions(scenario, canary, pass_rate, state):
    serve(scenario, "baseline-v0", 400, 0.92)
    early = guard(scenario)
    assert (early.state, early.alarms) == ("collecting", [])
    serve(scenario, canary, 400, pass_rate)
    found = guard(scenario)
    assert (found.state, found.warnings) == (state, [])


def test_a_canary_that_reports_first_in_an_outage_waits_for_the_control(scenario, canary, later):
    at = timezone.now()
    serve(scenario, canary, 200, 0.3, at=at)
    assert "Waiting for the old variant" in guard(scenario).waiting
    serve(scenario, "baseline-v0", 200, 0.3, at=at)
    later(seconds=61)
    assert guard(scenario).state == "healthy"


@pytest.mark.parametrize(("failures", "seconds"), [(50, 61), (1000, 6)])
def test_a_failing_canary_does_not_wait_for_ever_for_a_silent_control(scenario, canary, later, failures, seconds):
    report(scenario, *sessions(50, 0.8, variant=canary.name), *sessions(50, 0.8, variant="baseline"))
    serve(scenario, canary, failures, 0.1)
    assert guard(scenario).state == "collecting"
    later(seconds=seconds)
    assert guard(scenario).state == "idle"


def test_an_early_session_that_keeps_retrying_does_not_hide_a_collapse(small_checks, scenario, canary):
    [early] = serve(scenario, canary, 1, 0, iteration=1)
    report(scenario, *sessions(80, 0.8, variant=canary.name), *sessions(80, 0.8, variant="baseline"))
    report(scenario, *sessions(100, 0, variant=canary.name), *sessions(100, 0.8, variant="baseline"))
    for iteration in range(2, 7):
        report(scenario, early | {"iteration": iteration})
        guard(scenario)
    assert is_rolled_back(scenario)


def test_late_scores_do_not_hide_a_collapse_even_beside_a_standing_alert(small_checks, scenario, reviewer):
    report(scenario, *sessions(100, 0.7))
    variant = approve(propose(scenario), reviewer, floors={Metric.PASS_RATE: 0.95}).variant
    early = serve(scenario, variant, 3, passed=None)
    for _ in range(10):
        serve(scenario, variant, 50, 0.7)
    assert catch_up(scenario).state == "below_projection"
    for trace in early:
        score(scenario, {"session": trace["session"], "passed": True})
        guard(scenario)
        serve(scenario, variant, 40, 0)
    assert is_rolled_back(scenario)


def test_a_recount_ends_where_counting_afresh_would(small_checks, scenario, variant):
    early = serve(scenario, variant, 40, passed=None)
    for _ in range(8):
        serve(scenario, variant, 50, 0.9)
    assert catch_up(scenario).state == "healthy"
    score(scenario, *({"session": each["session"], "passed": True} for each in early))
    during = guard(scenario)
    assert (during.state, during.behind, during.live_sessions) == ("collecting", 40, 440)
    serve(scenario, variant, 20)
    recounted = catch_up(scenario)
    checkpoints.recount(scenario, since=None)
    assert (recounted.state, recounted.findings) == ("healthy", catch_up(scenario).findings)
    assert recounted.metrics[Metric.PASS_RATE].live.n == 460


def test_an_early_session_is_counted_once_it_settles(small_checks, scenario, variant, later):
    serve(scenario, variant, 1, 0, iteration=1)
    for _ in range(4):
        serve(scenario, variant, 50)
    assert catch_up(scenario).left_out == {"unsettled": 1}
    later(seconds=61)
    found = catch_up(scenario)
    assert (found.live_sessions, found.left_out) == (201, {})


def test_a_look_in_the_middle_of_a_large_batch_is_not_fooled_by_its_order(scenario, variant, monkeypatch):
    states = []
    monkeypatch.setattr("evolution.workflows.traffic.sessions.CHUNK_SIZE", 50)
    pause = SimpleNamespace(sleep=lambda _: states.append(guard(scenario).state))
    monkeypatch.setattr("evolution.workflows.traffic.sessions.time", pause)
    traces = [{"session": number, "variant": variant.name, "passed": number >= 10} for number in range(200)]
    receipt = report(scenario, *traces, traces[0], traces[1] | {"passed": True})
    assert (receipt.accepted, receipt.duplicates, [each.index for each in receipt.rejected]) == (200, 1, [201])
    assert states == ["healthy"] * 4


def test_it_is_not_healthy_while_many_sessions_are_unread(scenario, variant):
    serve(scenario, variant, 100)
    assert guard(scenario).state == "healthy"
    serve(scenario, variant, 100, 0)
    found = guard_document(scenario)
    assert (found.state, found.behind) == ("collecting", 100)


@pytest.mark.parametrize(
    ("cause", "fields"),
    [
        ("before_rollout", {"deployment": None, "at": "2020-01-01T09:00"}),
        ("other_deployment", {"deployment": 1}),
        ("untagged", {"variant": ""}),
    ],
)
def test_sessions_that_cannot_be_counted_are_shown_and_keep_it_from_healthy(
    scenario, variant, pages, api, viewer, cause, fields
):
    serve(scenario, variant, 100)
    failures = sessions(40, passed=None, **{"variant": variant.name} | fields)
    report(scenario, *failures)
    score(scenario, *({"session": each["session"], "passed": False} for each in failures))
    guard(scenario)
    found = api(viewer, "scenarios/quiz/guard").json()
    assert (found["state"], found["left_out"], found["behind"]) == ("collecting", {cause: 40}, 0)
    [left_out] = marked(pages(viewer).get(scenario.rollouts.get().get_absolute_url()), "left_out")
    assert figures_in(left_out)[0] == "40"
    assert scenario.events.first().action == "guard.warned"


def test_a_long_good_record_does_not_hide_a_new_blind_spot(scenario, variant):
    serve(scenario, variant, 3000)
    serve(scenario, "", 140, 0)
    assert guard(scenario).state == "collecting"
    serve(scenario, variant, 300)
    assert guard(scenario).state == "healthy"


def test_a_stage_is_not_taken_while_it_is_blind(scenario, reviewer):
    variant = approve(propose(scenario), reviewer, stages=[50, 100], margin=0.2).variant
    report(scenario, *sessions(400, 0.9, variant=variant.name), *sessions(400, 0.9, variant="baseline"))
    serve(scenario, "", 100, 0)
    assert guard(scenario).traffic == 50


def retried_on_the_control(variant, number):
    failures = sessions(number, 0, variant=variant.name, iteration=1)
    return failures + [each | {"iteration": 2, "variant": "baseline", "passed": True} for each in failures]


def test_failures_that_are_retried_on_the_control_are_the_canarys(scenario, canary):
    passes = sessions(35, variant=canary.name) + sessions(75, 0.95, variant="baseline")
    report(scenario, *passes, *retried_on_the_control(canary, 40))
    guard(scenario)
    found = report_of(scenario.rollouts.get())
    assert (found.state, found.live_sessions, found.control_sessions) == ("regressed", 75, 75)
    assert found.metrics[Metric.PASS_RATE].live.value == pytest.approx(35 / 75)
    assert found.metrics[Metric.RETRIES].live.value == pytest.approx(40 / 75)


def test_a_trace_from_the_future_does_not_hide_that_traffic_has_stopped(scenario, variant, later):
    serve(scenario, variant, 100)
    serve(scenario, variant, 1, at=timezone.now() + timedelta(days=3650))
    assert guard(scenario).state == "healthy"
    later(hours=1)
    assert "Waiting for traffic" in guard(scenario).waiting


def test_the_upgrade_corrects_what_an_earlier_release_stored_of_a_running_rollout(scenario, canary):
    report(scenario, *sessions(20, variant=canary.name), *retried_on_the_control(canary, 3), *sessions(2))
    expected = guard(scenario)
    future, first = timezone.now() + timedelta(days=3650), scenario.sessions.filter(variant=canary.name).first()
    scenario.rollouts.update(stored_backlog={}, due_at=None)
    Session.objects.filter(variant="(mixed)").update(rollout=None, traffic=None)
    Session.objects.filter(pk=first.pk).update(started_at=future)
    Trace.objects.filter(session=first).update(at=future)
    Totals.objects.filter(variant=canary.name).update(last_at=future)

    [migration] = (each for (_, name), each in MigrationLoader(None).disk_migrations.items() if "guard_backlog" in name)
    for operation in migration.operations[-2:]:
        operation.code(apps, SimpleNamespace(connection=connection))
    found = guard(scenario)
    assert (found.live_sessions, found.left_out, found.findings) == (23, {"untagged": 2}, expected.findings)
    assert not Totals.objects.filter(last_at__gt=timezone.now()).exists()


def test_the_overview_lists_the_guards_warnings_as_needing_someone(scenario, variant, pages, reviewer):
    assert marked(pages(reviewer).get(scenario.get_absolute_url()), "nothing_needed")
    report(scenario, *sessions(40))
    [warning] = guard(scenario).warnings
    page = pages(reviewer).get(scenario.get_absolute_url())
    assert (warning in page.text, marked(page, "nothing_needed")) == (True, [])


def test_an_error_before_the_history_shows_that_the_agent_reports_errors(scenario, reviewer, monkeypatch):
    monkeypatch.setattr("evolution.queries.rollouts.sessions.HISTORY_SESSIONS", 200)
    report(scenario, *sessions(1, passed=None, error=True, at=timezone.now() - timedelta(days=1)), *sessions(200))
    variant = approve(propose(scenario), reviewer).variant
    for _ in range(20):
        serve(scenario, variant, 3)
        serve(scenario, variant, 1, passed=None, error=True)
    guard(scenario)
    assert scenario.events.first().action == "deployment.rolled_back"
