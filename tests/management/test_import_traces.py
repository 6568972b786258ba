import csv
import io
import json

import pytest
from django.core.management import CommandError

from evolution.core.traffic.context import tool_results
from evolution.models import Trace
from evolution.workflows.traffic.erasure import erase_session
from tests.support.traffic import figures

ROWS = [
    {"session": "007", "iteration": 1, "passed": False, "latency_ms": 1.5, "at": "2026-03-14T09:00:00Z"},
    {"session": "007", "iteration": 2, "passed": True, "latency_ms": 2.5, "at": "2026-03-14T09:01:00Z"},
]
FILES = {
    "clean.jsonl": "\n".join(map(json.dumps, ROWS)),
    "list.json": json.dumps(ROWS),
    "wrapped.json": "\ufeff" + json.dumps({"traces": ROWS}),
    "clean.csv": (
        "session,iteration,passed,latency_ms,at\n007,1,false,1.5,2026-03-14T09:00Z\n007,2,true,2.5,2026-03-14T09:01Z"
    ),
    "excel.csv": (
        "\ufeffMarch traces;;;;\r\n\r\n Session ;Iteration;Passed;Latency (ms);At\r\n"
        "007;1;FALSE;1,5;14.03.2026 09:00\r\n;;;;\r\n007;2;yes;2,5;14.03.2026 09:01\r\n"
    ),
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((text if isinstance(text, str) else json.dumps(text)).encode())
    return path


@pytest.fixture
def imported(command):
    return lambda *paths: json.loads(command("import_traces", "quiz", *paths, "--json"))


@pytest.mark.parametrize("name", FILES)
def test_each_spelling_of_a_file_holds_the_same_traces(scenario, imported, tmp_path, name):
    assert imported(write(tmp_path / name, FILES[name]))["accepted"] == 2
    assert figures(scenario) == {"pass_rate": 0.5, "avg_latency_ms": 2, "retries": 1}
    events = scenario.events.count()

    again = imported(write(tmp_path / "again.jsonl", FILES["clean.jsonl"]))
    assert (again["accepted"], again["duplicates"], again["rejected"]) == (0, 2, [])
    assert scenario.events.count() == events


def test_a_bad_row_is_told_with_its_place_and_the_rest_are_kept(scenario, imported, tmp_path):
    lines = ['{"session": "a"}', "{oops", '{"session": "b", "latency_ms": "slow"}', '{"session": "a", "passed": true}']
    result = imported(write(tmp_path / "log.jsonl", "\n".join([*lines, '{"session": "c"}'])))
    assert result["accepted"] == 2
    assert [row["place"].rpartition(", ")[2] for row in result["rejected"]] == ["line 2", "line 3", "line 4"]
    assert scenario.events.first().after["rejected"] == 3


def test_a_row_of_totals_is_not_a_session(scenario, imported, tmp_path):
    result = imported(write(tmp_path / "log.csv", "session,latency_ms\na,1\nb,2\nTotal,3"))
    assert (result["accepted"], "summary" in result["rejected"][0]["reason"]) == (2, True)


def test_a_missing_path_stores_nothing(scenario, imported, tmp_path):
    with pytest.raises(CommandError, match="no such file"):
        imported(write(tmp_path / "a.jsonl", FILES["clean.jsonl"]), tmp_path / "b.jsonl")
    assert not Trace.objects.exists()


def test_an_ambiguous_date_is_refused_until_the_scenario_settles_it(apply, imported, tmp_path):
    apply()
    path = write(tmp_path / "log.csv", "session,at,passed\na,01/02/2026,1\nb,2026-02-01,1")
    assert "date_order" in imported(path)["rejected"][0]["reason"]
    apply(traces={"date_order": "day_first"})
    imported(path)
    assert Trace.objects.values("at").distinct().count() == 1


def test_a_losless_folder_is_read_as_it_is(apply, imported, tmp_path):
    scenario = apply(traces={"fields": {"latency_ms": ["timing.work", "timing.judge"]}}).scenario
    out = tmp_path / "out"
    failed = {
        "iter": 1,
        "task": "Draw\0 a cat",
        "generated": {"code": "…"},
        "passed": False,
        "hard": {"ok": False, "issues": ["No tail"]},
        "judge": {"ok": "no", "issues": ["Dull", "Small"]},
        "timing": {"work": 700, "judge": 300},
    }
    passed = {"iter": 2, "query": "Draw a cat", "generated": {}, "passed": True, "hard": {"ok": True, "issues": []}}
    for folder in (out, out / "sessions/2026-03-14/cat"):
        write(folder / "iter-01.json", failed)
        write(folder / "iter-02.json", passed)
    write(out / "sessions/2026-03-15/cat/iter-01.json", failed | {"variantId": "theirs", "workerError": "Crashed"})
    write(out / "session-index.json", [{"session": "2026-03-14/cat"}])

    result = imported(out)
    assert (result["accepted"], result["rejected"]) == (3, [])
    assert sorted(scenario.sessions.values_list("key", flat=True)) == ["2026-03-14/cat", "2026-03-15/cat"]
    assert figures(scenario) == {"pass_rate": 0.5, "avg_latency_ms": 1000, "issue_density": 1.5, "retries": 1}
    theirs = Trace.objects.get(variant="theirs")
    assert (theirs.issues, theirs.feedback) == ({"hard": ["No tail"], "judge": ["Dull", "Small"]}, "Crashed")


def test_a_log_of_another_shape_is_mapped(apply, imported, tmp_path):
    fields = {"session": "job.id", "passed": "result.ok", "latency_ms": "took", "input": "messages.0.text"}
    scenario = apply(traces={"fields": fields, "latency_unit": "s"}).scenario
    row = {"job": {"id": 12}, "result": {"ok": "yes"}, "took": 1.2, "messages": [{"text": "Hello"}]}
    imported(write(tmp_path / "log.jsonl", row))
    trace = Trace.objects.get()
    assert (scenario.sessions.get().key, trace.passed, trace.latency_ms, trace.input) == ("12", True, 1200, "Hello")


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


def test_every_field_is_read_under_its_own_name(scenario, imported, tmp_path):
    table = 'session,turn,passed,user,tags,variables\ns,1,1,jo,"a,b","{""x"": 1}"\ns,2,0,jo,,\ns,3,0,jo,,'
    assert imported(write(tmp_path / "log.csv", table))["accepted"] == 3
    assert figures(scenario)["pass_rate"] == pytest.approx(1 / 3)
    assert Trace.objects.values_list("user", "tags", "variables").get(turn=1) == ("jo", "a\nb", {"x": 1})


def test_a_missing_path_does_not_fall_back_to_the_cell_that_it_goes_into(apply, imported, tmp_path):
    apply(traces={"fields": {"output": "output.text"}})
    imported(write(tmp_path / "log.jsonl", lines({"session": "a", "output": {"code": 500}})))
    assert Trace.objects.get().output == ""


@pytest.mark.parametrize("kind", ["attempts", "conversation"])
def test_importing_again_fills_in_what_a_mended_mapping_reads(apply, imported, tmp_path, kind):
    row = {"input": "Hi", "reply": "Ho", "ok": False, "when": "2026-03-14T09:00Z", "firm": {"name": "A"}, "n": 1}
    rows = [row | {"session": "a"}, row | {"session": "b", "ok": True, "n": 2, "fault": "Slow"}]
    path = write(tmp_path / "log.jsonl", lines(*rows))
    apply(traces={"sessions": kind})
    imported(path)
    fields = {"output": "reply", "passed": "ok", "at": "when", "variables": "firm", "turn": "n", "error": "fault"}
    scenario = apply(traces={"sessions": kind, "fields": fields}).scenario

    again = imported(path)
    assert (again["accepted"], again["completed"], again["rejected"]) == (0, 2, [])
    stored = Trace.objects.order_by("turn").values_list("turn", "output", "variables", "at__day", "has_error")
    assert list(stored) == [(1, "Ho", {"name": "A"}, 14, False), (2, "Ho", {"name": "A"}, 14, True)]
    assert figures(scenario) == {"pass_rate": 0.5, "retries": 0, "error_rate": 0.5}
    assert (imported(path)["completed"], imported(path)["duplicates"]) == (0, 2)


def test_importing_again_adds_no_turn_and_changes_no_value(apply, imported, tmp_path):
    rows = [{"session": "a", "input": "yes", "reply": reply} for reply in "xy"]
    apply(traces={"sessions": "conversation", "fields": {"feedback": "reply"}})
    imported(path := write(tmp_path / "log.jsonl", lines(*rows)))
    apply(traces={"sessions": "conversation", "fields": {"feedback": "reply", "output": "reply"}})
    assert imported(path)["completed"] == 2
    assert imported(write(path, lines(rows[0] | {"turn": 1, "input": "no"}, rows[1])))["rejected"]
    assert list(Trace.objects.order_by("turn").values_list("input", "output")) == [("yes", "x"), ("yes", "y")]


def test_importing_again_brings_no_erased_text_back(scenario, imported, admin, tmp_path):
    imported(write(tmp_path / "log.jsonl", lines({"session": "a", "input": "private"})))
    erase_session(actor=admin, session=scenario.sessions.get(), reason="Asked to.")
    imported(write(tmp_path / "log.jsonl", lines({"session": "a", "input": "private", "user": "Jo", "tokens": 3})))
    assert Trace.objects.values_list("input", "user", "tokens").get() == ("", "", 3)


def table(*rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


CHAT = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Où?"}]
REPLY = {"role": "assistant", "content": "Here."}
LANGFUSE = {"id": "t", "timestamp": "2026-03-14T09:00:00Z", "sessionId": "", "environment": "default", "bookmarked": 0}
LANGFUSE |= {"latency": 1.5, "totalCost": 0.5, "input": json.dumps({"messages": CHAT}), "output": json.dumps(REPLY)}
LANGSMITH = {"id": "t", "trace_id": "t", "run_type": "chain", "session_id": "project", "total_cost": "0.5"}
LANGSMITH |= {"start_time": "2026-03-14T09:00:00", "end_time": "2026-03-14T09:00:01.5", "error": None}
LANGSMITH |= {"inputs": {"messages": [["human", "Où?"]]}, "outputs": {"messages": [["human", "Où?"], ["ai", "Here."]]}}
EXPORTS = {
    "langfuse.json": json.dumps([LANGFUSE]),
    "langfuse.csv": table(LANGFUSE | {name: json.dumps(LANGFUSE[name]) for name in ("input", "output")}),
    "langsmith.jsonl": lines(LANGSMITH, LANGSMITH | {"id": "inner", "parent_run_id": "t"}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_another_tools_export_needs_no_mapping(scenario, imported, tmp_path, name):
    result = imported(write(tmp_path / name, EXPORTS[name]))
    assert (result["accepted"], result["rejected"], result["warnings"]) == (1, [], [])
    stored = Trace.objects.values_list("session__key", "trace_id", "input", "output", "at__day").get()
    assert (stored, figures(scenario)) == (("t", "t", "Où?", "Here.", 14), {"avg_latency_ms": 1500, "cost": 0.5})


def test_a_path_goes_through_a_cell_that_was_encoded_twice_and_one_that_finds_nothing_is_named(
    apply, imported, tmp_path
):
    apply(traces={"fields": {"session": "id", "input": "input.messages.0.content", "expected": "output.text"}})
    [warning] = imported(write(tmp_path / "log.csv", EXPORTS["langfuse.csv"]))["warnings"]
    assert (Trace.objects.values_list("input", "expected").get(), "fields.expected" in warning) == (("Help.", ""), True)


def test_a_log_of_blocks_gives_texts_and_tool_results(scenario, imported, tmp_path):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "find", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "late"}]}
    output = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Late."}]
    imported(write(tmp_path / "log.jsonl", {"session": "a", "output": output, "messages": [*CHAT, call, result]}))
    trace = Trace.objects.get()
    assert (trace.input, trace.output, tool_results(trace.messages)) == ("Où?", "Late.", {"find": "late"})


@pytest.mark.parametrize(("fields", "tokens"), [({}, 12), ({"tokens": "message.usage.output_tokens"}, 2)])
def test_a_message_on_several_lines_counts_once(apply, imported, tmp_path, fields, tokens):
    def reply(id, part):
        return {"id": id, "role": "assistant", "content": [part], "usage": {"input_tokens": 10, "output_tokens": 2}}

    def call(id):
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "ok"}]}
        return [reply("m1", {"type": "tool_use", "id": id, "name": id, "input": {}}), result]

    texts = [
        reply(id, {"type": "text", "text": text}) for id, text in (("m2", "Two "), ("m2", "files."), ("m3", "Bye."))
    ]
    messages = [CHAT[1], *call("a"), *call("b"), *texts[:2], {"role": "user", "content": "Thanks"}, texts[2]]
    rows = [{"sessionId": key, "message": message} for message in messages for key in "st"]
    apply(traces={"fields": fields})
    path = write(tmp_path / "log.jsonl", lines({"type": "queue-operation", "sessionId": "s"}, *rows))
    assert (imported(path)["accepted"], imported(path)["duplicates"]) == (4, 4)
    first, second = Trace.objects.filter(session__key="s").order_by("turn")
    assert (first.input, first.output, first.tokens, second.tokens) == ("Où?", "Two files.", 2 * tokens, tokens)
    assert [each["content"] for each in json.loads(second.input)] == ["Où?", "Two files.", "Thanks"]


def test_a_table_with_a_message_in_each_row_gives_exchanges(scenario, imported, tmp_path):
    imported(write(tmp_path / "log.csv", "session,role,content,passed\ns,user,Hi,\ns,assistant,Ho,no\ns,user,Eh?,"))
    assert Trace.objects.values_list("input", "output", "passed").get(turn=1) == ("Hi", "Ho", False)
    assert Trace.objects.count() == 2


def test_messages_in_an_unknown_form_are_named_in_a_warning(scenario, imported, tmp_path):
    row = {"session": "s", "output": "Ho", "messages": [{"speaker": "Jo", "said": "Hi"}]}
    [warning] = imported(write(tmp_path / "log.jsonl", lines(row)))["warnings"]
    assert "`messages`" in warning


def test_a_subagents_lines_are_no_turns_and_a_failed_call_is_no_reply(scenario, imported, tmp_path):
    def line(role, content, **marks):
        return {"sessionId": "s", "message": {"role": role, "content": content}} | marks

    aside = [line(role, "Aside", isSidechain=True) for role in ("user", "assistant")]
    rows = [line("user", "Hi"), *aside, line("assistant", "API Error: 529", isApiErrorMessage=True)]
    imported(write(tmp_path / "log.jsonl", lines(*rows)))
    assert Trace.objects.values_list("input", "has_error").get() == ("Hi", True)
