import json

import pytest
from django.utils import timezone

from evolution.core.traffic.metrics import Metric
from evolution.core.traffic.periods import Period, hour_of
from evolution.models import Trace
from evolution.queries.ratings.verdicts import customer_verdict
from evolution.queries.review.projections import live_traffic, measured
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.traffic.metrics import served_pass_rates
from tests.support.markup import marked
from tests.support.scenarios import approve, propose
from tests.support.traffic import figures, guard, report, score, serve, sessions, trend_of

FILTERED = '{"choices": [{"message": {"content": null}, "finish_reason": "content_filter"}]}'


@pytest.mark.parametrize(
    ("error", "stored"),
    [
        (True, (True, False, "It ended in an error.")),
        ("No reply to a@example.org", (True, False, "It ended in an error. No reply to [email]")),
        ({"code": 500}, (True, False, 'It ended in an error. {"code": 500}')),
        *((nothing, (False, None, "")) for nothing in (False, "false", "", {}, None, 0)),
    ],
)
def test_an_error_is_a_failure_and_no_part_of_the_digest(apply, error, stored):
    scenario = apply(traces={"redact": "email"}).scenario
    receipt = report(scenario, {"session": "a", "error": error}, {"session": "a"})
    assert (receipt.accepted, receipt.duplicates, receipt.warnings) == (1, 1, [])
    assert Trace.objects.values_list("has_error", "passed", "feedback").get() == stored


def test_an_outcome_replaces_the_failure_and_only_then_is_there_a_customers_verdict(scenario, viewer, pages):
    report(scenario, {"session": "a", "error": True})
    trace = Trace.objects.get()
    assert customer_verdict(trace) is None
    assert not marked(pages(viewer).get(trace.session.get_absolute_url()), "judged")
    assert ">Error<" in pages(viewer).get("/scenarios/quiz/traffic/sessions/").text
    assert score(scenario, {"session": "a", "passed": True}).accepted == 1
    assert customer_verdict(Trace.objects.get()).passed
    assert figures(scenario) == {"pass_rate": 1, "retries": 0, "error_rate": 1}


@pytest.mark.parametrize("kind", ["attempts", "conversation"])
def test_errors_alone_make_no_pass_rate(apply, viewer, pages, api, kind):
    scenario = apply(traces={"sessions": kind}).scenario
    crashes = [{"session": "a", "iteration": number, "error": True} for number in (1, 2)]
    report(scenario, *crashes, *sessions(3, passed=None))
    [found] = api(viewer, "scenarios/quiz/metrics").json()["variants"]
    assert (found["pass_rate"], found["retries"], found["pass_rates"]["reported"]) == (None, None, None)
    assert found["error_rate"] == (0.4 if kind == "attempts" else 0.25)
    assert marked(pages(viewer).get("/scenarios/quiz/traffic/"), "only_errors")
    assert list(measured(live_traffic(scenario, live_variant(scenario)))) == [Metric.ERROR_RATE]
    assert list(served_pass_rates([scenario])) == []
    report(scenario, *sessions(1, passed=False))
    assert figures(scenario)["pass_rate"] == 0


@pytest.mark.parametrize("traffic", [50, 100])
def test_the_guard_rolls_back_crashes_where_nothing_else_has_an_outcome(scenario, reviewer, traffic):
    report(scenario, *sessions(100, passed=None))
    variant = approve(propose(scenario), reviewer, traffic=traffic).variant
    serve(scenario, variant, 40, passed=None, error=True)
    if traffic < 100:
        serve(scenario, "baseline-v0", 40, passed=None)
    guard(scenario)
    event = scenario.events.first()
    assert (event.action, event.reason[:18]) == ("deployment.rolled_back", "Error rate: 100.0%")


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("log.csv", "session,tokens,error\na,1,Timed out\nb,1,no\nc,1,\n", [True, False, False]),
        ("log.csv", "session,tokens,error\na,1,Failed\nb,1,down\nc,1,FALSCH\n", [True, True, False]),
        ("log.csv", "session,tokens,error\na,1,\nb,1,\n", [False, False]),
        ("log.jsonl", '{"session": "a"}\n{"session": "b", "error": "Timed out"}', [False, True]),
        ("log.csv", "session,tokens\na,1\nb,1\n", [None, None]),
        ("log.jsonl", f'{{"session": "a"}}\n{{"session": "b", "output": {FILTERED}}}', [False, True]),
        ("langfuse.jsonl", f'{{"id": "a", "bookmarked": false, "input": "Hi", "output": {FILTERED}}}', [True]),
    ],
)
def test_a_file_tells_of_errors_if_any_row_has_the_field(scenario, command, tmp_path, name, text, flags):
    (tmp_path / name).write_text(text)
    command("import_traces", "quiz", str(tmp_path / name))
    assert list(Trace.objects.order_by("session__key").values_list("has_error", flat=True)) == flags


@pytest.mark.parametrize("kind", ["attempts", "conversation"])
@pytest.mark.parametrize("scored", [900, 300, 50])
def test_the_pass_rate_does_not_depend_on_how_many_sessions_were_scored(apply, viewer, api, kind, scored):
    scenario = apply(traces={"sessions": kind}).scenario
    crashes, unscored = sessions(100, passed=None, error=True), sessions(900 - scored, passed=None)
    report(scenario, *crashes, *sessions(scored, 0.8), *unscored)
    [found] = api(viewer, "scenarios/quiz/metrics").json()["variants"]
    hour = hour_of(timezone.now())
    rates = [
        found["pass_rate"],
        found["pass_rates"]["reported"]["value"],
        measured(live_traffic(scenario, live_variant(scenario)))[Metric.PASS_RATE].value,
        trend_of(scenario, Period((hour - 1, hour + 1), 2)).pass_rate.value,
    ]
    assert rates == pytest.approx([0.72] * 4)
    assert found["intervals"]["pass_rate"]["n"] == pytest.approx(scored / 0.9, abs=1)


def test_the_rows_before_a_files_first_error_count_as_clean(scenario, command, tmp_path, monkeypatch):
    monkeypatch.setattr("evolution.workflows.traffic.imports.BATCH_TRACES", 4)
    files = {"silent.jsonl": sessions(5), "outage.jsonl": [*sessions(8), *sessions(2, passed=None, error="Down")]}
    for name, rows in files.items():
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
    command("import_traces", "quiz", *(tmp_path / name for name in files))
    assert figures(scenario)["error_rate"] == 0.2
    assert Trace.objects.filter(has_error=None).count() == 5
