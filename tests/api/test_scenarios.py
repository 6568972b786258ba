import json
from base64 import b64encode

import pytest
from django.test import Client
from gepa_web_client.cli import main
from gepa_web_client.server import Server

from evolution.core.roles import Role
from evolution.models import AuditEvent, Problem, Proposal, Run, Scenario, TestExposure, Variant
from tests.support.quiz import SEED_PROMPT, problems
from tests.support.scenarios import finish, propose, search

pytestmark = pytest.mark.usefixtures("named_models", "quiz")

ROUTE = "scenarios/support"
BODY = {
    "name": "support",
    "components": {"rules": SEED_PROMPT + " It costs ${HOME}."},
    "problems": problems("any", 30),
    "evaluate": "exact",
    "models": {"reflection": "other"},
    "gepa": {"strategy": "classic", "max_metric_calls": 120},
}


def stored():
    events = AuditEvent.objects.exclude(action__startswith="token")
    rows = [each.count() for each in (events, Proposal.objects, Variant.objects)]
    return rows, list(Scenario.objects.values("stored_settings", "page_settings")), list(Problem.objects.values())


def test_a_scenario_is_created_listed_and_read_and_creating_it_again_changes_nothing(api, reviewer, viewer):
    made = api(reviewer, "scenarios", BODY).json()
    assert (made["created"], made["live"]["components"]) == (True, BODY["components"])
    assert sum(made["problems"].values()) == 30
    assert all(made["problems"].values())
    assert made["settings"]["evolution.models.task"] == "other"
    assert reviewer.memberships.get(scenario__name="support").role == Role.ADMIN
    before, again = stored(), api(reviewer, "scenarios", BODY).json()
    assert (again["created"], again["changed"], again["proposal"], stored()) == (False, False, None, before)
    assert [each["name"] for each in api(viewer, "scenarios").json()["scenarios"]] == ["support"]
    assert api(viewer, "scenarios/support").json().items() <= (made | {"warnings": []}).items()
    assert not TestExposure.objects.exists()


def test_other_content_is_proposed_and_other_problems_replace_the_old(api, reviewer, second_reviewer):
    api(reviewer, "scenarios", BODY)
    changed = BODY | {"components": {"rules": "Know about ants."}, "problems": BODY["problems"][2:]}
    answer = api(second_reviewer, "scenarios", changed).json()
    assert (answer["live"]["components"], sum(answer["problems"].values())) == (BODY["components"], 28)
    assert Proposal.objects.get(pk=answer["proposal"]).author == "second-reviewer"
    assert api(second_reviewer, "scenarios", changed).json()["changed"] is False


def test_rows_keep_their_own_splits_and_the_rest_are_dealt(api, reviewer):
    rows = [{"input": "mine", "expected": 1, "split": "test", "variables": {"plan": "pro"}}, *problems("any", 9)]
    assert sum(api(reviewer, "scenarios", BODY | {"problems": rows}).json()["problems"].values()) == 10
    problem = TestExposure.objects.get().problem
    assert (problem.input, problem.expected, problem.extra) == ("mine", "1", {"plan": "pro"})
    assert api(reviewer, "scenarios", BODY | {"problems": rows}).json()["changed"] is False


def test_only_an_admin_changes_settings_and_only_the_operator_replaces_a_file(
    api, scenario, reviewer, second_reviewer, proposer, outsider
):
    api(reviewer, "scenarios", BODY)
    before, richer = stored(), BODY | {"gepa": {"max_metric_calls": 9000}}
    assert api(second_reviewer, "scenarios", richer).status_code == 403
    assert api(proposer, "scenarios", BODY).status_code == 403
    assert api(outsider, "scenarios", BODY).json() == api(outsider, "scenarios", BODY | {"name": "new"}).json()
    assert api(reviewer, "scenarios", BODY | {"name": "quiz"}).status_code == 409
    assert stored() == before
    assert [each["name"] for each in api(outsider, "scenarios").json()["scenarios"]] == ["other"]
    assert api(reviewer, "scenarios", richer).json()["settings"]["evolution.gepa.max_metric_calls"] == 9000


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"evaluate": "hooks:grade"}, "built-in scorer"),
        ({"evaluate": ["exact", {"name": "hooks:grade"}]}, "built-in scorer"),
        ({"feedback": "hooks:explain"}, "runner: remote"),
        ({"runner": {"name": "command", "command": "true"}}, "runner: remote"),
        ({"evolution": {"runner": {"name": "http", "url": "http://agent.invalid"}}}, "runner: remote"),
        ({"runner": {"url": "http://agent.invalid"}}, "belongs to the http runner"),
        ({"models": {"task": {"url": "http://model.invalid", "model": "m", "api_key_env": "KEY"}}}, "models.yaml"),
        ({"models": {"task": "other", "alternatives": {"a": {"url": "http://model.invalid"}}}}, "list of names"),
        ({"models": {"task": "othre"}}, "Did you mean 'other'?"),
        ({"models": {"task": "other", "jugde": "other"}}, "Did you mean 'judge'?"),
        ({"parameters": {"home": "${HOME}"}}, "Give the value itself"),
        ({"gepa": {"archive": "runs"}}, "Leave it out"),
        ({"gepa": {"archive": 0}}, "Leave it out"),
        ({"gepa": {"reflection_prompt": "README.md"}}, "gepa-web-client apply"),
        ({"problems": None, "data": "evolution/demo/tickets/tickets.csv"}, "gepa-web-client apply"),
        ({"components": {"rules": "seed.txt"}}, "gepa-web-client apply"),
        ({"components": "docs"}, "each component's text"),
        ({"traces": {"redact_hook": "hooks:hide"}}, "traces.redact"),
        ({"notices": {"webhooks": [{"url_env": "HOOK"}]}}, "operator"),
        ({"log": "README.md"}, "gepa-web-client apply"),
        ({"folder": "."}, "Unknown key"),
        ({"name": "two words"}, "no spaces"),
        ({"problems": [{"input": "a", "expected": "b"}, {"input": "c"}]}, "problems[1]"),
        ({"problems": [{"input": "a", "split": "val"}]}, "validation"),
    ],
)
def test_what_only_the_operator_names_and_bad_input_are_refused_with_what_to_do(api, reviewer, keys, advice):
    refused = api(reviewer, "scenarios", BODY | keys)
    assert (refused.status_code, Scenario.objects.count()) == (422, 0)
    assert advice in refused.json()["detail"]


def test_a_patch_outlasts_the_same_body_and_gives_way_to_another_value(api, reviewer, pages):
    budget = "evolution.gepa.max_metric_calls"
    api(reviewer, "scenarios", BODY)
    changes = {"gepa": {"max_metric_calls": 50}, "evaluate": "contains", "settings": {"models.judge": "other"}}
    patched = api(reviewer, ROUTE, changes | {"review": {"approvals": 2}, "reason": "Thrift."}, "patch").json()
    assert (patched["settings"][budget], patched["review"]["approvals"]) == (50, 2)
    assert AuditEvent.objects.get(action="settings.changed").reason == "Thrift."
    again = api(reviewer, "scenarios", BODY).json()
    assert (again["changed"], again["settings"], again["review"]) == (False, patched["settings"], patched["review"])
    assert [budget in warning for warning in again["warnings"]].count(True) == 1
    assert api(reviewer, "scenarios", BODY | {"gepa": {"max_metric_calls": 70}}).json()["settings"][budget] == 70
    assert api(reviewer, "scenarios", BODY | {"gepa": {}}).json()["settings"][budget] == 600
    assert pages(reviewer).get("/scenarios/support/settings/").status_code == 200


@pytest.mark.parametrize(
    "changes",
    [
        {"evaluate": "hooks:grade"},
        {"evaluate": ["exact"]},
        {"runner": "remote"},
        {"evolution.feedback": "hooks:explain"},
        {"models": {"task": {"url": "http://model.invalid", "model": "m"}}},
        {"models": {"alternatives": "other"}},
        {"gepa": {"max_metric_calls": -1}},
        {"description": "x" * 5001},
        {"description": float("nan")},
        {"environments": [["staging"]]},
        {"description": "Fine.", "review": {"approvals": 0}},
        {"description": "Fine.", "reason": ""},
    ],
)
def test_a_patch_that_a_page_could_not_make_changes_nothing(api, reviewer, changes):
    api(reviewer, "scenarios", BODY)
    before = stored()
    assert api(reviewer, ROUTE, {"reason": "Why not."} | changes, "patch").status_code == 422
    assert stored() == before


def test_an_admin_archives_and_restores_and_a_file_keeps_its_own_keys(api, scenario, admin, reviewer):
    def patch(user, **changes):
        return api(user, "scenarios/quiz", changes | {"reason": "Done."}, "patch")

    assert patch(reviewer, archived=True).status_code == 403
    assert patch(admin, gepa={"concurrency": 2}).status_code == 409
    assert [patch(admin, archived=True).json()["archived"] for _ in range(2)] == [True, True]
    assert [len(api(admin, f"scenarios{query}").json()["scenarios"]) for query in ("", "?archived=true")] == [0, 1]
    assert patch(admin, description="Old.").status_code == 409
    restored = patch(admin, archived=False, description="Back.").json()
    assert (restored["archived"], restored["description"]) == (False, "Back.")


def test_models_are_listed_without_their_addresses(api, reviewer, agent):
    assert api(reviewer, "models").json() == {"models": [{"name": "other", "model": "other-model"}]}
    assert api(agent, "models").status_code == 403


def test_the_client_applies_a_file_with_only_what_it_names(api, reviewer, tmp_path, monkeypatch, capsys):
    bodies = []

    def post(self, method, route, body, timeout=None):
        bodies.append(body)
        return api(reviewer, route.lstrip("/"), bodies[-1]).json()

    monkeypatch.setattr(Server, "call", post)
    (tmp_path / "agent/skills").mkdir(parents=True)
    texts = {"agent/skills/a.md": "Be kind.", "agent/.env": "KEY=1", "rows.csv": "input,expected\na,1\nb,2\nc,3\n"}
    texts["s.yaml"] = "name: sent\ncomponents: agent\nevolution: {data: 'rows.csv', models: {task: other}}"
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    for is_first in (True, False):
        assert main(["apply", str(tmp_path / "s.yaml"), "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert printed == {"scenario": "sent", "created": is_first, "changed": is_first, "proposal": None}
    assert bodies[-1]["files"].keys() == {"agent/skills/a.md", "rows.csv"}
    monkeypatch.setattr(Server, "call", lambda *_: {"paths": ["agent/.env"]})
    assert main(["apply", str(tmp_path / "s.yaml")]) == 1


def test_a_search_is_planned_and_a_variant_measured_and_tried(api, scenario, reviewer, viewer):
    plan = api(reviewer, "scenarios/quiz/runs/plan?budget=90&from=baseline-v0").json()
    assert (plan["problems"]["validation"], plan["plan"]["Budget"][:2], scenario.runs.count()) == (6, "90", 0)
    assert "no variant" in api(reviewer, "scenarios/quiz/runs/plan?from=x").json()["detail"]
    assert api(reviewer, "scenarios/quiz/runs/plan?bugdet=9").status_code == 422
    measure = "scenarios/quiz/variants/baseline-v0/measure"
    assert api(viewer, measure, {}).status_code == 403
    run = finish(Run.objects.get(pk=api(reviewer, measure, {"split": "test", "samples": 2}).json()["id"]))
    assert api(viewer, f"runs/{run.pk}/results").json() == {"results": [], "next_page": None, "sealed": 12}
    proposal = propose(scenario)
    tried = api(reviewer, f"proposals/{proposal.pk}/trials", {"input": "On ants?", "expected": "ants"}).json()
    results = api(viewer, f"runs/{finish(Run.objects.get(pk=tried['id'])).pk}/results").json()["results"]
    assert {(each["variant"], each["split"]) for each in results} == {
        ("baseline-v0", None),
        (str(proposal.variant), None),
    }
    assert api(reviewer, "scenarios/quiz/judge/runs", {}).status_code == 422


def test_a_scenario_file_is_read_with_only_the_files_sent_beside_it(api, reviewer):
    text = "name: sent\ncomponents: ./agent/\nevolution:\n  data: ../rows.csv\n  models: {task: other}\n"
    sent = {"name": "scenario.yaml", "content": b64encode(text.encode()).decode()}
    assert api(reviewer, "scenario-file/paths", sent).json() == {"paths": ["./agent/", "../rows.csv"]}
    files = {"agent/skills/a.md": b64encode(b"Be kind.").decode()}
    assert "scenario.yaml, line 4" in api(reviewer, "scenario-file", sent | {"files": files}).json()["detail"]
    files["../rows.csv"] = b64encode(b"input,expected\na,1\nb,2\nc,3\n").decode()
    made = api(reviewer, "scenario-file", sent | {"files": files}).json()
    assert (made["live"]["components"], sum(made["problems"].values())) == ({"skills/a.md": "Be kind."}, 3)


def test_runs_are_listed_and_their_results_paged_with_the_test_split_only_by_name(api, scenario, viewer, outsider):
    run = search(scenario)
    [listed] = api(viewer, "scenarios/quiz/runs?kind=reflect&status=succeeded").json()["runs"]
    assert (listed["id"], listed["best"], listed["proposal"]) == (run.pk, run.best.name, run.proposal_id)
    assert api(viewer, "scenarios/quiz/runs?kind=measure").json()["runs"] == []
    route = f"runs/{run.pk}/results"
    results = api(viewer, f"{route}?limit=1000").json()["results"]
    assert (len(results), {each["split"] for each in results}) == (run.metric_calls, {"train", "validation"})
    page = api(viewer, f"{route}?limit=5&page=2").json()
    assert (page["results"], page["next_page"], TestExposure.objects.count()) == (results[5:10], 3, 0)
    sealed = api(viewer, f"{route}?split=test&variant={run.best}").json()["results"]
    assert [each["score"] for each in sealed] == [float(each["output"] == each["expected"]) for each in sealed]
    assert TestExposure.objects.filter(user=viewer).count() == len(sealed) == 6
    assert api(outsider, route).status_code == 404
    step = run.steps.exclude(reply="").first()
    assert api(viewer, f"runs/{run.pk}/steps/{step.number}").json()["reply"] == step.reply
    second = search(scenario, seed=1)
    reused = api(viewer, f"runs/{second.pk}/results?split=validation&variant=baseline-v0").json()["results"]
    assert [each["reused"] for each in reused] == [True] * 6


@pytest.mark.parametrize("path", ["/api/v1/nothing", "/api/v1/", "/api/v1/scenarios/quiz/", "/api/v2/runs", "/api"])
@pytest.mark.parametrize("method", ["get", "post"])
def test_an_unknown_route_answers_in_json(db, path, method):
    answer = getattr(Client(enforce_csrf_checks=True), method)(path)
    assert (answer.status_code, answer.json()["code"]) == (404, "no_route")


def test_a_wrong_method_answers_in_json(db):
    answer = Client().delete("/api/v1/scenarios")
    assert (answer.status_code, answer["Allow"], "GET" in answer.json()["detail"]) == (405, "GET, POST", True)


def test_a_remote_agent_may_score_itself_and_needs_only_a_reflection_model(api, reviewer):
    body = BODY | {"runner": "remote", "evaluate": "remote", "problems": ["a", "b", "c"]}
    made = api(reviewer, "scenarios", body).json()
    assert (made["runner"], sum(made["problems"].values())) == ("remote", 3)
    assert api(reviewer, "scenarios", body).json()["changed"] is False
