from base64 import b64encode

import pytest
from django.test import Client

from evolution.core.roles import Role
from evolution.models import AuditEvent, Problem, Proposal, Scenario, TestExposure, Variant
from tests.support.quiz import SEED_PROMPT, problems
from tests.support.scenarios import search

pytestmark = pytest.mark.usefixtures("named_models", "quiz")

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
