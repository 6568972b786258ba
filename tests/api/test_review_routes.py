import pytest

from evolution.models import Run
from tests.support.quiz import SEED_PROMPT
from tests.support.scenarios import finish, propose


def test_propose_approve_serve_and_roll_back(scenario, api, reviewer, second_reviewer, agent):
    served = api(agent, "scenarios/quiz/variant?session=a").json()
    assert (served["id"], served["components"], served["deployment"]) == ("baseline-v0", {"rules": SEED_PROMPT}, 1)

    change = {"components": {"rules": "New."}, "parameters": {"temperature": 0.5}, "note": "Try it."}
    proposal = api(reviewer, "scenarios/quiz/proposals", change).json()
    assert (
        api(second_reviewer, f"proposals/{proposal['id']}/approve", {"deployment": 1, "override": "Unscored."}).json()[
            "status"
        ]
        == "approved"
    )
    served = api(agent, "scenarios/quiz/variant").json()
    assert (served["id"], served["deployment"]) == (proposal["variant"], 2)
    assert served["parameters"] == {"temperature": 0.5, "max_steps": 80, "max_llm_calls": 60}

    assert api(reviewer, "scenarios/quiz/rollback", {"deployment": 2, "reason": "Too hot."}).status_code == 200
    assert api(agent, "scenarios/quiz/variant").json()["id"] == "baseline-v0"
    latest = api(reviewer, "scenarios/quiz/audit").json()["events"][0]
    assert (latest["actor"], latest["action"], latest["reason"]) == ("reviewer", "deployment.rolled_back", "Too hot.")


def test_an_etag_holds_until_the_next_deployment(scenario, api, reviewer, agent):
    cached = {"If-None-Match": api(agent, "scenarios/quiz/variant")["ETag"]}
    assert api(agent, "scenarios/quiz/variant", **cached).status_code == 304
    api(reviewer, f"proposals/{propose(scenario).pk}/approve", {"deployment": 1, "override": "Unscored."})
    assert api(agent, "scenarios/quiz/variant", **cached).status_code == 200


def test_a_named_variant_can_be_fetched_for_staging(scenario, api, agent):
    variant = propose(scenario, "Staged.").variant
    assert api(agent, f"scenarios/quiz/variant?id={variant.name}").json()["components"] == {"rules": "Staged."}
    assert api(agent, "scenarios/quiz/variant?id=none%00").status_code == 404


def test_refusals_come_in_order(scenario, api, client, outsider, viewer, reviewer):
    path, stale = f"proposals/{propose(scenario).pk}/approve", {"deployment": 7}
    assert client.post(f"/api/v1/{path}", stale, content_type="application/json").status_code == 401
    assert [api(user, path, stale).status_code for user in (outsider, viewer, reviewer)] == [404, 403, 409]
    assert api(outsider, "scenarios/quiz/variant").json() == api(outsider, "scenarios/missing/variant").json()


def test_a_browser_login_does_not_open_the_api(scenario, pages, reviewer):
    assert pages(reviewer).get("/api/v1/scenarios/quiz/variant").status_code == 401


@pytest.mark.parametrize("body", [{}, {"deployment": "soon"}, {"deployment": 1, "trafic": 10}, "[1]"])
def test_a_bad_body_is_invalid_and_approves_nothing(scenario, api, reviewer, body):
    assert api(reviewer, f"proposals/{propose(scenario).pk}/approve", body).status_code == 422
    assert scenario.deployments.count() == 1


def test_a_body_over_the_limit_is_too_large(scenario, api, reviewer, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 100
    assert api(reviewer, "scenarios/quiz/proposals", {"note": "long" * 100}).status_code == 413


def test_a_run_is_started_controlled_and_read(scenario, api, reviewer):
    started = api(reviewer, "scenarios/quiz/runs", {"seed": 5}).json()
    path = f"runs/{started['id']}"
    assert (started["status"], started["seed"]) == ("queued", 5)
    assert [api(reviewer, f"{path}/{way}", {}).json()["status"] for way in ("pause", "resume")] == ["paused", "queued"]

    finish(Run.objects.get())
    run = api(reviewer, path).json()
    assert (run["status"], run["reason"], run["steps"][0]["outcome"]) == ("succeeded", "perfect_score", "kept")
    evidence = api(reviewer, f"proposals/{run['proposal']}").json()["evidence"][0]
    assert (evidence["split"], evidence["result"]["better"]) == ("test", 6)
    assert api(reviewer, f"{path}/cancel", {}).status_code == 409


def test_lists_are_paged(scenario, api, viewer):
    ids = [propose(scenario, f"Rule {number}.").pk for number in range(3)]
    first, second = (api(viewer, f"scenarios/quiz/proposals?limit=2&page={page}").json() for page in (1, 2))
    assert [each["id"] for each in first["proposals"] + second["proposals"]] == ids[::-1]
    assert (first["next_page"], second["next_page"]) == (2, None)
