"""From a data file to a first score: init, the plan and evaluate."""

import json
from pathlib import Path

import pytest
from django.core.management import CommandError

from evolution.management.server import Server
from tests.support.quiz import problems
from tests.support.scenarios import UNUSED_URL, propose


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{row['input']},{row['expected']}\n" for row in problems("any", 40))
    Path("My topics.csv").write_text(f"text,category\n{rows}")
    return "My topics.csv"


def test_init_writes_a_scenario_whose_planned_request_is_the_one_sent(data, command, quiz):
    said = command("init", data, "--model-url", UNUSED_URL, "--model", "quiz")
    assert ("label, because the answers are 6 labels" in said, "any question 0 on ants" in said) == (True, True)
    command("apply", "scenario.yaml")
    request = json.loads(command("optimize", "my-topics", "--dry-run", "--json"))["request"]
    result = json.loads(command("evaluate", "my-topics", "--split", "train", "--json"))
    assert (result["score"], result["n"]) == (1, 16)
    assert tuple(message["content"] for message in request["messages"]) in quiz.questions


@pytest.mark.parametrize(("options", "components"), [([], "rules, examples"), (["--no-examples"], "rules")])
def test_init_offers_a_place_for_examples_to_an_auto_search(data, command, options, components):
    command("init", data, "--model-url", UNUSED_URL, "--model", "quiz", *options)
    command("apply", "scenario.yaml")
    plan = " ".join(command("optimize", "my-topics", "--dry-run").split())
    assert (f"Components: {components} Budget" in plan, "Strategy: auto" in plan) == (True, True)


def test_init_overwrites_nothing_and_a_failure_leaves_nothing(data, command):
    for options in (["--prompt", "missing.txt"], ["--model", "m"], ["--model", "m", "--model-url", "nowhere"]):
        with pytest.raises(CommandError):
            command("init", data, *options)
    assert [path.name for path in Path().iterdir()] == [data]
    Path("prompt.txt").write_text("My own.")
    assert "My own." in command("init", data)
    with pytest.raises(CommandError, match="here already"):
        command("init", data)


def test_evaluate_scores_a_variant_and_pays_once(scenario, command):
    variant = propose(scenario).variant.name
    first, again = (json.loads(command("evaluate", "quiz", "--variant", variant, "--json")) for _ in range(2))
    assert first["low"] < first["score"] == first["scores"]["exact"] == 1 / 6 < first["high"]
    assert (first["n"], first["errors"], first["cost"]) == (6, 0, pytest.approx(0.6))
    assert (again["score"], first["metric_calls"], again["metric_calls"]) == (first["score"], 6, 0)
    with pytest.raises(CommandError, match="has no variant 'nope'"):
        command("evaluate", "quiz", "--variant", "nope")


def test_init_names_a_row_with_no_answer_and_keeps_the_scorer(data, command):
    Path("rows.csv").write_text("text,label\nOdd,\n" + "".join(f"Case {n},{'ab'[n % 2]}\n" for n in range(40)))
    command("init", "rows.csv")
    assert "evaluate: label" in Path("scenario.yaml").read_text()
    with pytest.raises(CommandError, match=r"rows\.csv, line 2"):
        command("apply", "scenario.yaml")


def test_port_0_takes_a_free_one():
    assert Server(host="127.0.0.1", port=0, log=print).port > 0
