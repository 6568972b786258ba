import json

import pytest

from evolution.core.traffic.metrics import Counting, Iteration, Metric, tally
from evolution.formats.traces.span_conventions import facts_of
from evolution.models import SYSTEM, Trace
from evolution.workflows.traffic.imports import import_traces
from evolution.workflows.traffic.spans import record_spans
from tests.support.scenarios import approve, propose
from tests.support.traffic import figures, guard, report, score

CHATS = {"sessions": "conversation"}


@pytest.fixture
def chats(apply):
    return apply(traces=CHATS).scenario


def chat(key, *outcomes, **fields):
    return [{"session": key, "turn": turn, "passed": passed} | fields for turn, passed in enumerate(outcomes, 1)]


def send_span(scenario, number, *, start, span=1, **fields):
    attributes = {"session.id": "chat"} | {f"gepa.{name}": value for name, value in fields.items()}
    ids = {"trace_id": f"{number:032x}", "span_id": f"{span:016x}"}
    facts = facts_of(attributes, **ids, is_root=True, start_ns=start * 10**9, end_ns=(start + 1) * 10**9)
    assert record_spans(actor=SYSTEM, scenario=scenario, spans=[facts]).rejected == []


def inputs():
    return list(Trace.objects.order_by("turn").values_list("turn", "input"))


@pytest.mark.parametrize(("counting", "passed"), [(Counting.LAST, 0), (Counting.ALL, 0), (Counting.ANY, 1)])
def test_a_conversation_has_one_outcome_and_the_retries_of_its_turns(counting, passed):
    turns = [(1, False), (1, True), (2, True), (3, False), (4, None)]
    totals = tally([Iteration(passed, turn=turn) for turn, passed in turns], counting)
    assert totals == {Metric.PASS_RATE: (passed, 1), Metric.RETRIES: (1, 1)}


def test_turns_are_not_retries_and_only_final_ends_a_conversation(chats):
    traces = [*chat("good", True, True, True), *chat("bad", True, True, False), *chat("gap", None, None, None)]
    traces[2]["final"] = traces[8]["final"] = True
    del traces[7]
    assert (report(chats, *traces).accepted, report(chats, *traces).duplicates) == (8, 8)
    assert figures(chats) == {Metric.PASS_RATE: 0.5, Metric.RETRIES: 0}
    stored = {each.key: (each.passed, each.ended) for each in chats.sessions.all()}
    assert stored == {"good": (True, True), "bad": (False, False), "gap": (None, False)}


def test_an_export_is_numbered_by_time_in_whatever_order_it_comes(chats, tmp_path):
    rows = [{"session": "s", "at": f"2025-01-01T10:0{n}:00Z", "input": str(n), "user": "Jo"} for n in (4, 3, 1, 2)]
    for part in (rows[:2], rows):
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, part)))
        imported = import_traces(actor=SYSTEM, scenario=chats, sources=[tmp_path / "log.jsonl"])
    assert (imported.accepted, imported.duplicates, inputs()) == (2, 2, [(n, str(n)) for n in (1, 2, 3, 4)])
    assert not Trace.objects.exclude(user="Jo")


def test_a_file_gives_the_context_where_it_is_named(apply, tmp_path):
    fields = {"turn": "n", "tags": "labels", "variables": {"company": "firm"}, "user": "who"}
    scenario = apply(traces=CHATS | {"fields": fields}).scenario
    (tmp_path / "log.csv").write_text('session,n,labels,firm,who\ns,2,"vip, eu",Acme,7\nt,second,,,7\n')
    imported = import_traces(actor=SYSTEM, scenario=scenario, sources=[tmp_path / "log.csv"])
    stored = Trace.objects.order_by("id").values_list("turn", "tags", "variables", "user")
    assert list(stored) == [(2, "vip\neu", {"company": "Acme"}, "7")]
    assert [row.cause for row in imported.bad_rows] == ["turn: It should be a number."]


def test_spans_become_turns_in_order_of_time_and_keep_their_context(apply):
    scenario = apply(traces=CHATS | {"redact": "email"}).scenario
    send_span(scenario, 1, start=30, input="a", variables='{"to": "jo@example.org"}')
    send_span(scenario, 2, start=20, input="b")
    assert inputs() == [(1, "b"), (2, "a")]
    send_span(scenario, 1, start=10, span=2)
    assert inputs() == [(1, "a"), (2, "b")]
    assert Trace.objects.get(turn=1).variables == {"to": "[email]"}


def test_a_switch_counts_stored_sessions_again_and_can_be_undone(apply, scenario):
    send_span(scenario, 1, start=10, passed=False)
    send_span(scenario, 2, start=20, passed=True)
    report(scenario, *({"session": "task", "iteration": n, "passed": n == 2} for n in (1, 2)))
    before = figures(scenario)
    assert (before[Metric.PASS_RATE], before[Metric.RETRIES]) == (0.5, 1)
    assert "Counted 2 stored sessions" in apply(traces=CHATS).warnings[-1]
    assert (figures(scenario)[Metric.PASS_RATE], figures(scenario)[Metric.RETRIES]) == (1, 0.5)
    apply(traces=CHATS | {"outcome": "all"})
    assert figures(scenario)[Metric.PASS_RATE] == 0.5
    apply()
    assert figures(scenario) == before


def test_turns_are_kept_and_are_no_retries_where_sessions_are_attempts(scenario):
    receipt = report(scenario, *chat("s", True, False, False), *chat("t", False, None))
    assert (receipt.accepted, receipt.rejected, receipt.warnings) == (5, [], [])
    assert score(scenario, {"session": "t", "turn": 2, "passed": True}).accepted == 1
    assert figures(scenario) == {Metric.PASS_RATE: 0.4, Metric.RETRIES: 0}
    assert not scenario.sessions.filter(ended=True)


def test_unnumbered_traces_with_ids_of_their_own_are_all_kept(scenario):
    traces = [{"session": "s", "trace_id": name, "input": name} for name in "abc"]
    assert (report(scenario, *traces).accepted, report(scenario, *traces).duplicates) == (3, 3)
    assert report(scenario, traces[1] | {"input": "other"}).rejected
    score(scenario, {"session": "s", "passed": False})
    assert Trace.objects.get(passed=False).input == "c"


def test_a_thumb_is_for_the_latest_turn_and_can_be_changed(chats):
    report(chats, *chat("s", True, None))
    for passed in (True, False, True, False):
        assert score(chats, {"session": "s", "passed": passed}).accepted == 1
        assert (figures(chats)[Metric.PASS_RATE], chats.sessions.get().passed) == (passed, passed)
    assert score(chats, {"session": "s", "turn": 2, "passed": False}).duplicates == 1
    assert score(chats, {"session": "s", "turn": "first", "passed": False}).rejected
    assert Trace.objects.get(turn=1).passed


def test_the_guard_counts_a_changed_thumb_once_and_at_once(apply, reviewer):
    scenario = apply(traces=CHATS, settle_seconds=0).scenario
    variant = approve(propose(scenario), reviewer, floors={Metric.PASS_RATE: 0.8}).variant
    report(scenario, *(turn for n in range(80) for turn in chat(f"s{n}", True, True, variant=variant.name)))
    rollout = scenario.rollouts.get()

    def counted():
        guard(scenario)
        rollout.refresh_from_db()
        return rollout.report["live_sessions"], rollout.report["metrics"]["pass_rate"]["live"]["value"]

    assert counted() == (80, 1)
    arrivals = list(scenario.sessions.order_by("pk").values_list("received_at"))
    for passed in (False, True, False):
        score(scenario, *({"session": f"s{n}", "passed": passed} for n in range(0, 80, 10)))
        assert counted() == (80, 1 if passed else 0.9)
    assert list(scenario.sessions.order_by("pk").values_list("received_at")) == arrivals
    score(scenario, *({"session": f"s{n}", "passed": False} for n in range(80)))
    assert guard(scenario).state == "below_projection"


def test_a_floor_on_attempts_is_dropped_when_sessions_become_conversations(apply, scenario, reviewer):
    report(scenario, {"session": "a", "passed": True})
    approve(propose(scenario), reviewer, floors={Metric.PASS_RATE: 0.8, Metric.LATENCY: 900})
    assert guard(apply(traces={"sessions": "conversation"}).scenario).floors == {Metric.LATENCY: 900}
