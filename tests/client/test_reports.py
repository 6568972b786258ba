import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest
from gepa_web_client import Counts, Outcome, outbox

from evolution.core.traffic.traces import ScoreReport, TraceReport


def sessions(server):
    return [trace["session"] for trace in server.traces]


def report_all(client, names):
    for name in names:
        client.variant(name).report(passed=True)


def test_a_report_names_the_deployment_that_its_session_began_under(server, connect, eventually):
    client = connect()
    variant = client.variant(17)
    server.deploy("v1")
    eventually(lambda: client.variant("b").id == "v1")
    before = datetime.now(UTC)
    variant.report(iteration=2, passed=False, issues=["Too long."])
    assert client.flush()
    trace = TraceReport.model_validate(server.traces[0])
    assert (trace.session, trace.variant, trace.deployment, trace.iteration) == ("17", "baseline-v0", 1, 2)
    assert (trace.passed, trace.issues, trace.environment) == (False, ["Too long."], "production")
    assert before <= trace.at <= datetime.now(UTC)


def test_a_report_can_hold_every_field_of_a_trace():
    tags = {"session", "variant", "deployment", "environment"}
    assert Outcome.__optional_keys__ | tags == set(TraceReport.model_fields)


def test_with_no_variant_known_a_report_is_for_the_baseline(server, connect):
    server.fail(503)
    client = connect()
    client.variant().report(passed=True)
    client.variant().report(passed=True)
    server.recover()
    assert client.flush()
    assert (server.traces[0]["variant"], server.traces[0].get("deployment")) == ("baseline", None)
    assert len(set(sessions(server))) == 2


def test_the_values_that_agents_really_have_are_accepted(server, connect):
    @dataclass
    class Answer:
        text: str

    with connect() as client:
        client.variant("a").report(
            passed=np.float32(0.9) > 0.5,
            tokens=np.int64(12),
            cost=Decimal("0.25"),
            issues={"hard": {"Late."}},
            input="half a pair \ud83d, \0 and é",
            output=Answer("Hello"),
            expected=ScoreReport(session="a", passed=True),
        )
    trace = TraceReport.model_validate(server.traces[0])
    assert (trace.passed, trace.tokens, trace.cost, trace.issue_count) == (True, 12, 0.25, 1)
    assert (trace.input, trace.output) == ("half a pair \ufffd, \ufffd and é", '{"text": "Hello"}')
    assert '"passed": true' in trace.expected


def test_a_misspelt_field_is_logged_and_the_rest_is_sent(server, connect, caplog):
    with connect() as client:
        client.variant("a").report(passed=True, latency=3)
    assert "no field 'latency'" in caplog.text
    assert server.traces[0]["passed"] is True


@pytest.mark.parametrize("status", [401, 404, 429, 500, 503, 200])
def test_a_retry_is_identical_and_nothing_is_lost(server, connect, eventually, status):
    client = connect()
    variant, issues = client.variant("a"), ["One."]
    server.fail(status, b"<html>")
    variant.report(issues=issues)
    issues.append("Added afterwards.")
    eventually(lambda: sum(route == "traces" for route, _, _ in server.requests) > outbox.CRASHES_TO_DROP)
    server.recover()
    eventually(client.flush)
    assert all(body == {"traces": server.traces} for route, _, body in server.requests if route == "traces")
    assert server.traces[0]["issues"] == ["One."]
    assert client.counts == Counts(sent=1, waiting=0, dropped=0)


def test_many_threads_share_a_few_batches(server, connect):
    client = connect()
    client.variant("first")
    server.answering.clear()
    with ThreadPoolExecutor(4) as pool:
        pool.map(report_all, [client] * 4, [range(start, 2400, 4) for start in range(4)])
    server.answering.set()
    assert client.flush(20)
    sizes = [len(body["traces"]) for route, _, body in server.requests if route == "traces"]
    assert sorted(map(int, sessions(server))) == list(range(2400))
    assert len(sizes) <= 6
    assert max(sizes) <= 1000


def test_a_late_score_follows_its_trace_without_breaking_up_batches(server, connect, monkeypatch):
    monkeypatch.setattr(outbox, "GATHER_SECONDS", 600)
    with connect() as client:
        for session in "abc":
            client.variant(session).report(iteration=1)
            client.score(session, iteration=1, score=0.0, feedback="Wrong queue.")
    assert [route for route, _, _ in server.requests if route != "variant"] == ["traces", "scores"]
    assert server.scores[2] == {"session": "c", "iteration": 1, "score": 0.0, "feedback": "Wrong queue."}


def circular():
    (loop := []).append(loop)
    return loop


@pytest.mark.parametrize(
    ("session", "fields", "cause"),
    [
        ("bad", {"output": circular()}, "cannot be written as JSON"),
        ("bad", {"output": "x" * 2000}, "too large"),
        ("", {}, "It has no session."),
    ],
)
def test_one_bad_report_is_counted_and_spoils_no_other(server, connect, monkeypatch, caplog, session, fields, cause):
    monkeypatch.setattr(outbox, "REPORT_BYTES", 1000)
    with connect() as client:
        report_all(client, "a")
        client.variant(session).report(**fields)
        report_all(client, "b")
    assert sessions(server) == ["a", "b"]
    assert client.counts == Counts(sent=2, waiting=0, dropped=1)
    assert cause in caplog.text


def test_a_number_that_json_lacks_costs_the_report_nothing_else(server, connect, caplog):
    with connect() as client:
        client.variant("a").report(passed=False, cost=float("nan"), variables={"age": float("-inf")}, output="NaN")
    [trace] = server.traces
    assert [trace[name] for name in ("passed", "cost", "variables", "output")] == [False, None, {"age": None}, "NaN"]
    assert "sent as null" in caplog.text


@pytest.mark.parametrize("status", [413, 422])
def test_a_batch_refused_for_one_report_is_split(server, connect, status):
    server.interfere = lambda route, body: (status, b"No.") if "'session': 'd'" in str(body) else None
    with connect() as client:
        report_all(client, "abcdefghi")
    assert sessions(server) == list("abcefghi")
    assert client.counts == Counts(sent=8, waiting=0, dropped=1)


def test_a_report_that_crashes_the_server_lets_others_by_and_is_dropped(server, connect, eventually):
    server.interfere = lambda route, body: (500, b"") if "poison" in str(body) else None
    client = connect()
    report_all(client, ["poison"])
    for number in range(1, 30):
        report_all(client, [number])
        eventually(lambda number=number: client.counts.sent == number)
    assert client.counts == Counts(sent=29, waiting=0, dropped=1)


@pytest.mark.parametrize(("limit", "size"), [("QUEUE_REPORTS", 3), ("QUEUE_BYTES", 3900)])
def test_a_full_queue_counts_what_it_drops(server, connect, monkeypatch, caplog, limit, size):
    monkeypatch.setattr(outbox, limit, size)
    server.fail(503)
    client = connect()
    for session in "abcde":
        client.variant(session).report(output="x" * 1000)
    assert not client.flush(0.02)
    assert client.counts == Counts(sent=0, waiting=3, dropped=2)
    assert caplog.text.count("the queue is full") == 1
    server.recover()
    assert client.flush()
    client.variant("f").report(output="x" * 1000)
    assert client.flush()
    assert sessions(server) == list("abcf")


def test_closing_does_not_wait_for_a_refused_token(connect, caplog):
    client = connect(token="wrong")
    report_all(client, "ab")
    client.close(timeout=600)
    assert client.counts == Counts(sent=0, waiting=0, dropped=2)
    assert "Stopping with reports unsent: 2." in caplog.text


def test_the_servers_warnings_are_logged(server, connect, caplog):
    server.warnings = ["These traces name no variant."]
    with connect() as client:
        report_all(client, "a")
    assert "These traces name no variant." in caplog.text


def test_a_seeded_agent_draws_the_same_numbers(connect):
    state = random.getstate()
    with connect() as client:
        report_all(client, "a")
    assert random.getstate() == state
