import json

import pytest
from django.core.management import CommandError

from evolution.agents.chat import Outage
from evolution.models import Run
from tests.support.quiz import answer
from tests.support.scenarios import approve, propose, write_scenario


def test_apply_then_optimize_prints_one_json_document(command, quiz, tmp_path):
    assert "quiz was created" in command("apply", write_scenario(tmp_path))
    result = json.loads(command("optimize", "quiz", "--json", "--seed", 3))

    run = Run.objects.get()
    assert (result["status"], result["proposal"], result["seed"]) == ("succeeded", run.proposal_id, 3)
    assert (result["metric_calls"], result["reflection_calls"]) == (len(quiz.questions) - 12, len(quiz.reflections))
    assert result["best"] == {"id": run.best.name, "components": run.best.components, "parameters": run.best.parameters}


def test_a_dry_run_prints_the_plan_and_calls_no_model(command, apply, quiz, capsys):
    apply(gepa={"max_metric_calls": 30})
    plan = command("optimize", "quiz", "--dry-run")

    for fact in ("12 train, 6 validation, 6 test", "quiz at http", "rules", "30 metric calls", "Up to 2 rewrites"):
        assert fact in plan
    assert "Raise max_metric_calls to at least 42" in capsys.readouterr().err
    assert (quiz.questions, Run.objects.count()) == ([], 0)


def test_a_real_run_warns_of_a_small_budget_too(command, apply, capsys):
    apply(gepa={"max_metric_calls": 30})
    command("optimize", "quiz")
    assert "pays for 2 rewrites at most" in capsys.readouterr().err


def test_optimize_fails_on_an_outage_and_resumes_the_same_run(command, scenario, quiz):
    def away(prompt, question):
        raise Outage("The model is away.")

    quiz.answer = away
    with pytest.raises(CommandError, match=r"The model is away.*to resume it"):
        command("optimize", "quiz")
    quiz.answer = answer
    said = command("optimize", "quiz")
    assert ("0.0% → 100.0%" in said, said.count("→")) == (True, 1)
    assert Run.objects.get().status == "succeeded"


def test_an_unknown_scenario_gets_the_nearest_name(command, scenario):
    with pytest.raises(CommandError, match="Did you mean 'quiz'"):
        command("optimize", "quizz")


def test_add_user_prints_a_link_that_works_once_and_a_token(command, scenario, client):
    lines = command("add_user", "newcomer", "--role", "viewer", "--scenario", "quiz").splitlines()
    link, password = lines[1].split()[-1], {"new_password1": "a long phrase", "new_password2": "a long phrase"}

    assert client.get("/api/v1/scenarios/quiz/audit", headers={"Authorization": f"Bearer {lines[-1]}"}).json()["events"]
    client.post(client.get(link).url, password)
    assert client.post("/login/", {"username": "newcomer", "password": "a long phrase"}).url == "/"
    assert client.get(link).context["validlink"] is False


def test_nobody_can_be_named_system(command):
    with pytest.raises(CommandError, match="the product itself"):
        command("add_user", "System", "--role", "admin")


def test_pull_keeps_a_copy_of_an_edit_that_it_replaces(command, scenario, reviewer, tmp_path):
    folder = tmp_path / "live"
    command("pull", "quiz", folder)
    approve(propose(scenario, "Promoted."), reviewer)
    command("pull", "quiz", folder)
    (folder / "rules").write_text("Mine.")
    said = command("pull", "quiz", folder)

    [copy] = folder.glob(".edits-*/*")
    assert (copy.read_text(), (folder / "rules").read_text(), copy.parent.name in said) == ("Mine.", "Promoted.", True)


def test_pull_writes_what_is_live(command, scenario, reviewer, tmp_path):
    variant = approve(propose(scenario, "Promoted."), reviewer).variant
    command("pull", "quiz", tmp_path / "live")

    manifest = json.loads((tmp_path / "live/variant.json").read_text())
    assert (manifest["id"], manifest["deployment"], manifest["parameters"]) == (variant.name, 2, variant.parameters)
    assert (tmp_path / "live/rules").read_text() == "Promoted."
