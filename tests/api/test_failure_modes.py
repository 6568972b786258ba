from evolution.core.errors import Invalid
from tests.support.scenarios import finish


def test_the_api_starts_a_diagnosis_and_reviews_its_modes(shop, reviewer, api):
    assert api(reviewer, "scenarios/quiz/diagnoses", {"sessions": 0}).status_code == Invalid.status
    assert api(reviewer, "scenarios/quiz/diagnoses/plan?sessions=4").json()["sessions"] == 4
    started = api(reviewer, "scenarios/quiz/diagnoses", {}).json()
    finish(shop.runs.get(pk=started["id"]))

    late, invented = api(reviewer, "scenarios/quiz/failure-modes").json()["failure_modes"]

    assert api(reviewer, f"runs/{started['id']}").json()["status"] == "succeeded"
    assert (late["status"], late["fixable"], late["component"], late["sessions"]) == ("open", "prompt", "rules", 3)
    assert api(reviewer, f"failure-modes/{late['id']}/rename", {"name": "Late"}).json()["name"] == "Late"
    assert api(reviewer, f"failure-modes/{invented['id']}/merge", {"into": late["id"]}).json()["sessions"] == 5
    assert len(api(reviewer, f"failure-modes/{invented['id']}/examples").json()["examples"]) == 5
    assert api(reviewer, f"failure-modes/{late['id']}/dismiss", {}).json()["status"] == "dismissed"
    assert api(reviewer, f"failure-modes/{late['id']}/confirm", {}).json()["status"] == "confirmed"
