"""From a log to a scenario with traces, with no labels."""

import json
from pathlib import Path

import pytest

from evolution.formats.scenarios.logs import read_log
from evolution.models import Scenario, Trace
from evolution.queries.rollouts.deployments import live_variant

POLICY = "Refund within 30 days."
CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": '{"orders": ["A"], "days": 39}'}}


def chat(number, reply="I have sent the money back to your card, as you asked."):
    return [
        {"role": "system", "content": POLICY},
        {"role": "user", "content": f"Refund order {number}"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "done"},
        {"role": "assistant", "content": reply},
    ]


def written(folder, row):
    path = folder / "support.jsonl"
    path.write_text("".join(json.dumps(row(number)) + "\n" for number in range(6)))
    return path


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"id": n, "messages": chat(n)},
        lambda n: {"messages": chat(n)},
        lambda n: {"id": n, "intent": "refund", "conversation": chat(n)},
        lambda n: {"task": "refunds", "traj": chat(n)},
        lambda n: {"conversation_id": f"c{n}", "system": POLICY, "messages": chat(n)[1:]},
        lambda n: {"id": n, "system_prompt": POLICY, "conversations": chat(n)[1:]},
        chat,
    ],
)
def test_a_log_becomes_a_prompt_tools_and_traces_once(db, tmp_path, monkeypatch, command, row):
    monkeypatch.chdir(tmp_path)
    command("init", written(tmp_path, row).name)
    for _ in range(2):
        command("apply", "scenario.yaml")
    Path("support.jsonl").unlink()
    command("apply", "scenario.yaml")
    scenario = Scenario.objects.get()
    components = live_variant(scenario).components
    [tool] = json.loads(components["tools"])
    assert components["rules"].strip() == POLICY
    assert tool["function"]["parameters"]["properties"]["orders"] == {"type": "array", "items": {"type": "string"}}
    assert (scenario.sessions.count(), scenario.problems.count()) == (6, 0)
    assert [(each.expected, len(each.messages)) for each in Trace.objects.all()] == [("", 5)] * 6


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"timestamp": f"2026-01-01T00:00:0{n}Z", "input": f"Question {n}", "output": "An answer"},
        lambda n: {"id": n, "thumb": False, "request": {"messages": chat(n)[:2]}, "response": "An answer"},
    ],
)
def test_logged_calls_with_no_session_are_each_one(tmp_path, row):
    assert read_log(written(tmp_path, row)).sessions == 6


@pytest.mark.parametrize("key", ["role", "speaker"])
def test_a_customer_and_an_agent_are_the_user_and_the_assistant(db, tmp_path, monkeypatch, command, key):
    monkeypatch.chdir(tmp_path)
    turns = [{key: "Customer", "text": "Refund it."}, {key: "Agent", "text": "Done."}]
    command("init", written(tmp_path, lambda n: {"id": n, "turns": turns}).name)
    command("apply", "scenario.yaml")
    assert set(Trace.objects.values_list("input", "output")) == {("Refund it.", "Done.")}


def test_thumbs_become_outcomes(db, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    command("init", written(tmp_path, lambda n: {"messages": chat(n), "thumb": ["up", "down", None][n % 3]}).name)
    command("apply", "scenario.yaml")
    assert [each.passed for each in Trace.objects.order_by("id")] == [True, False, None] * 2


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"id": n, "messages": chat(n)[:2], "expected": "yes"},
        lambda n: {"messages": chat(n)[:3]},
        lambda n: {"messages": chat(n, reply=["yes", "no"][n % 2])},
        lambda n: {"id": n, "input": f"Question {n}", "output": "An answer"},
    ],
)
def test_a_data_set_is_not_taken_for_a_log(tmp_path, row):
    assert read_log(written(tmp_path, row)) is None
