import pytest

from evolution.core.errors import Invalid
from evolution.queries.traffic.metrics import traffic_of
from tests.support.scenarios import approve, propose

DEPLOY, FETCH = "scenarios/quiz/environments/staging/deploy", "scenarios/quiz/variant?environment=staging"


@pytest.fixture
def proposal(apply):
    return propose(apply(environments=["staging"]).scenario)


def test_an_environment_serves_its_variant_and_leaves_production_alone(proposal, api, reviewer, agent):
    production, name = api(agent, "scenarios/quiz/variant"), proposal.variant.name
    assert api(agent, FETCH).json() == production.json()
    for _ in range(2):
        assert api(reviewer, DEPLOY, {"variant": name, "reason": "Try it."}).json()["variant"] == name
    staged = api(agent, FETCH, **{"If-None-Match": production["ETag"]}).json()
    assert (staged["id"], staged["promoted"], staged["deployment"]) == (name, True, 1)
    for query in ("", "?environment=production", "?environment=unknown%00"):
        assert api(agent, f"scenarios/quiz/variant{query}").json() == production.json()
    api(reviewer, DEPLOY, {"variant": None})
    assert api(agent, FETCH).json() == production.json()
    events = proposal.scenario.events.filter(action="environment.deployed").order_by("number")
    assert [event.after["variant"] for event in events] == [name, None]


def test_its_traffic_shows_on_the_proposal_and_never_joins_the_canary(proposal, api, reviewer, agent, pages):
    name, client = proposal.variant.name, pages(reviewer)
    approve(proposal, reviewer, traffic=10)
    client.post("/scenarios/quiz/environments/staging/deploy/", {"variant": name})
    assert api(agent, FETCH).json()["canary"] is None
    trace = {"variant": name, "deployment": 2, "environment": "staging", "passed": False}
    api(agent, "scenarios/quiz/traces", {"traces": [trace | {"session": str(n)} for n in range(7)]})
    assert f'environment=staging&amp;variant={name}">7</a>' in client.get(proposal.get_absolute_url()).text
    assert not proposal.rollout.sessions.exists()
    assert traffic_of(proposal.scenario) == {}


def test_an_environment_that_leaves_the_file_follows_production(proposal, api, reviewer, apply):
    api(reviewer, DEPLOY, {"variant": proposal.variant.name})
    apply()
    assert api(reviewer, FETCH).json()["id"] == "baseline-v0"
    assert "declares no environment" in api(reviewer, DEPLOY, {"variant": "baseline-v0"}).json()["detail"]
    with pytest.raises(Invalid, match="cannot name an environment"):
        apply(environments=["a/b"])


@pytest.mark.parametrize("is_its_own", [True, False])
def test_a_rejected_change_leaves_the_environment_that_served_it(proposal, api, reviewer, is_its_own):
    staged = proposal if is_its_own else propose(proposal.scenario, "Know about bees.")
    api(reviewer, DEPLOY, {"variant": staged.variant.name})
    api(reviewer, f"proposals/{proposal.pk}/reject", {"reason": "It is rude."})
    served = api(reviewer, FETCH).json()
    assert (served["id"], served["promoted"]) == ((staged.variant.name, True), ("baseline-v0", False))[is_its_own]
