import pytest
from pytest_django.asserts import assertContains, assertNotContains

from evolution.core.errors import Stale
from evolution.models import SYSTEM, Run, Scenario
from evolution.queries.ratings.listing import is_kept_blind
from evolution.queries.scenarios.exports import archive_of
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.scenarios.archiving import archive_scenario, restore_scenario
from evolution.workflows.search.continuous import advance_loop
from evolution.workflows.search.imports import import_run
from evolution.workflows.search.runs import start_search
from evolution.workflows.traffic.judging import judge_traffic
from evolution.workflows.traffic.traces import record_traces
from evolution.workflows.traffic.tuning import tune_if_due
from tests.support.page_forms import posted_to
from tests.support.scenarios import approve, finish, propose


def archive(scenario):
    archive_scenario(actor=SYSTEM, scenario=scenario, reason="It is retired.")


def test_an_agent_notices_nothing_and_can_still_be_rolled_back(scenario, api, agent, reviewer):
    approve(finish(propose(scenario).evidence_run).proposal, reviewer)
    served = api(agent, "scenarios/quiz/variant").json()
    archive(scenario)
    assert api(agent, "scenarios/quiz/variant").json() == served
    assert api(agent, "scenarios/quiz/traces", {"traces": [{"session": "a", "passed": True}]}).status_code == 200
    assert (scenario.sessions.count(), scenario.rollouts.filter(ended_at=None).count()) == (1, 1)
    assert roll_back(actor=SYSTEM, scenario=scenario, deployment=2, reason="Worse.").variant.name == "baseline-v0"


def test_its_work_stops_and_is_hidden_until_it_is_restored(scenario, apply, pages, api, admin):
    proposal = finish(propose(scenario).evidence_run).proposal
    run, client = start_search(actor=SYSTEM, scenario=scenario), pages(admin)
    page = client.post("/scenarios/quiz/archive/", {"reason": "It is retired."}, follow=True)
    assert "/scenarios/quiz/restore/" in posted_to(page)
    assert (finish(run).status, run.metric_calls) == (Run.Status.CANCELLED, 0)
    assertNotContains(client.get("/"), proposal.get_absolute_url())
    assertNotContains(client.get("/scenarios/"), "/scenarios/quiz/")
    assertContains(client.get("/archived-scenarios/"), "/scenarios/quiz/")
    assertContains(client.get("/audit/"), "It is retired.")
    assertContains(client.get(proposal.get_absolute_url()), "quiz is archived")
    for path, body in {
        "scenarios/quiz/runs": {},
        "scenarios/quiz/checks": {},
        "scenarios/quiz/proposals": {"components": {"rules": "New."}},
        f"proposals/{proposal.pk}/approve": {"deployment": 1},
    }.items():
        assertContains(api(admin, path, body), "is archived", status_code=409)
    with pytest.raises(Stale, match="is archived"):
        apply(description="Changed.")

    client.post("/scenarios/quiz/restore/")
    assertContains(client.get("/"), proposal.get_absolute_url())
    assert (
        api(admin, f"proposals/{proposal.pk}/approve", {"deployment": 1, "override": "Unscored."}).json()["status"]
        == "approved"
    )
    assert client.post("/scenarios/quiz/restore/").status_code == 409


def test_nothing_scheduled_calls_a_model_while_it_is_archived(apply):
    keys = {"tuning": {"every_sessions": 1}, "traces": {"judge": {"share": 1}}, "settle_seconds": 0}
    scenario = apply(gepa={"continuous": {"every_days": 7}}, **keys).scenario
    reports = [{"session": "a", "passed": False}, {"session": "b", "input": "Who?", "output": "Ants."}]
    record_traces(actor=SYSTEM, scenario=scenario, reports=reports)

    def counts():
        for job in (advance_loop, tune_if_due, judge_traffic):
            job(scenario)
        return scenario.runs.count(), scenario.judgements.count()

    archive(scenario)
    assert counts() == (0, 0)
    restore_scenario(actor=SYSTEM, scenario=scenario)
    assert counts() == (2, 1)


def test_a_request_that_began_before_the_archiving_starts_nothing(scenario):
    for start in (propose, lambda each: start_search(actor=SYSTEM, scenario=each)):
        Scenario.objects.update(archived_at=None)
        loaded_earlier = Scenario.objects.get()
        archive(scenario)
        with pytest.raises(Stale, match="is archived"):
            start(loaded_earlier)


def test_a_canary_must_end_first(scenario, reviewer):
    approve(finish(propose(scenario).evidence_run).proposal, reviewer, traffic=10)
    with pytest.raises(Stale, match="is a canary"):
        archive(scenario)


def test_a_check_under_way_ends_with_no_verdict(scenario, api, admin):
    check = api(admin, "scenarios/quiz/checks", {"components": {"rules": "New."}}).json()
    archive(scenario)
    ended = api(admin, f"checks/{check['id']}").json()
    assert (ended["status"], ended["verdict"]) == ("cancelled", None)


def test_an_environment_keeps_its_variant_and_can_still_be_released(apply, api, pages, admin):
    scenario, client = apply(environments=["staging"]).scenario, pages(admin)
    variant, address = propose(scenario).variant.name, "/scenarios/quiz/environments/staging/deploy/"
    client.post(address, {"variant": variant})
    archive(scenario)
    assert api(admin, "scenarios/quiz/variant?environment=staging").json()["id"] == variant
    client.post(address)
    assert not scenario.pins.exists()


def test_nobody_is_asked_for_work_on_it(scenario, pages, admin):
    proposal, client = finish(propose(scenario).evidence_run).proposal, pages(admin)
    page, problem = proposal.get_absolute_url(), scenario.problems.first().get_absolute_url()
    archive(scenario)
    for address in ("/scenarios/quiz/rate/", f"{page}pairs/", "/scenarios/quiz/ratings/upload/"):
        assertContains(client.get(address), "is archived", status_code=409)
    assertNotContains(client.get("/scenarios/quiz/ratings/"), "/rate/")
    assertNotContains(client.get(page), f"{page}revise/")
    assertNotContains(client.get(problem), "must-pass/")
    assertContains(client.post(f"{problem}must-pass/", {"must_pass": "on"}), "is archived", status_code=409)
    # They may rate its pairs again once it is restored.
    assert is_kept_blind(admin, scenario)


def test_no_search_is_imported_into_it(scenario):
    exported = archive_of(scenario, transcripts=False)
    archive(scenario)
    with pytest.raises(Stale, match="is archived"):
        import_run(actor=SYSTEM, scenario=scenario, archive=exported, source="other.json")
