import pytest
from gepa_web_client.deployment import read_deployment

from evolution.core.errors import Invalid, Stale
from evolution.models import SYSTEM
from evolution.queries.review.projections import Outlook
from evolution.queries.rollouts.deployments import current_deployment, live_variant, variant_for
from evolution.workflows.review.revisions import propose_again
from evolution.workflows.rollouts.deployments import roll_back, widen
from tests.support.scenarios import approve, finish, propose
from tests.support.traffic import report, sessions

KEYS = [f"ticket-{number}" for number in range(1000)]


def in_canary(scenario):
    deployment = current_deployment(scenario)
    return {key for key in KEYS if variant_for(deployment, key) == deployment.variant}


def test_a_canary_takes_its_share_and_widening_moves_nobody_back(scenario, reviewer):
    proposal = approve(propose(scenario), reviewer, traffic=20)
    first = in_canary(scenario)
    assert live_variant(scenario).name == "baseline-v0"
    widen(actor=reviewer, scenario=scenario, deployment=2, traffic=60)
    second = in_canary(scenario)
    assert first < second
    assert (len(first), len(second)) == pytest.approx((200, 600), abs=90)
    widen(actor=reviewer, scenario=scenario, deployment=3, traffic=100)
    assert (live_variant(scenario), len(in_canary(scenario))) == (proposal.variant, len(KEYS))


def test_the_client_and_the_server_put_a_session_on_the_same_side(scenario, reviewer, agent, api):
    assert not api(agent, "scenarios/quiz/variant").json()["promoted"]
    approve(propose(scenario), reviewer, traffic=50)
    local = read_deployment(api(agent, "scenarios/quiz/variant").json())
    asked = [api(agent, f"scenarios/quiz/variant?session={key}").json()["id"] for key in KEYS[:40]]
    assert asked == [local.variant_for(key).id for key in KEYS[:40]]
    assert len(set(asked)) == 2


def test_a_scenario_has_one_canary_at_a_time(scenario, reviewer):
    approve(propose(scenario), reviewer, traffic=10)
    second = propose(scenario, "Another.")
    assert second.replaces.name == "baseline-v0"
    with pytest.raises(Stale, match="one at a time"):
        approve(second, reviewer)
    statuses = []
    for seen, traffic in ((2, 50), (3, 100)):
        widen(actor=reviewer, scenario=scenario, deployment=seen, traffic=traffic)
        statuses.append(scenario.proposals.first().status)
    assert statuses == ["open", "stale"]


@pytest.mark.parametrize(("seen", "traffic", "refusal"), [(1, 50, Stale), (2, 20, Invalid), (2, 101, Invalid)])
def test_a_widening_must_be_current_and_wider(scenario, reviewer, seen, traffic, refusal):
    approve(propose(scenario), reviewer, traffic=20)
    with pytest.raises(refusal):
        widen(actor=reviewer, scenario=scenario, deployment=seen, traffic=traffic)


@pytest.mark.parametrize(
    "terms", [{"traffic": 0}, {"traffic": 50, "stages": [20]}, {"floors": {"pass_rate": 80}}, {"margin": 5}]
)
def test_bad_terms_approve_nothing(scenario, reviewer, api, terms):
    assert (
        api(
            reviewer, f"proposals/{propose(scenario).pk}/approve", {"deployment": 1, "override": "Unscored."} | terms
        ).status_code
        == 422
    )
    assert not scenario.proposals.get().decisions.exists()


def test_a_widened_canary_is_rolled_back_to_its_control(scenario, reviewer):
    control = approve(propose(scenario, "First."), reviewer).variant
    approve(propose(scenario, "Second."), reviewer, traffic=10)
    widen(actor=reviewer, scenario=scenario, deployment=3, traffic=50)
    back = roll_back(actor=reviewer, scenario=scenario, deployment=4, reason="Worse.")
    assert (back.variant, back.traffic, back.control) == (control, 100, None)
    assert [each.ended_by.kind for each in scenario.rollouts.all()] == ["rollback", "promotion"]


def test_the_offline_change_is_carried_to_the_live_baseline_and_frozen(scenario, reviewer):
    proposal = finish(propose(scenario, "Know about ants and bees.").evidence_run).proposal
    assert Outlook(proposal).floors == {}
    report(scenario, *sessions(200, 0.5, latency_ms=100))

    figure = Outlook(proposal).projection["pass_rate"]
    assert (figure.value, figure.basis) == (pytest.approx(0.5 + 2 / 6), "offline")
    approve(proposal, reviewer)
    report(scenario, *sessions(200, 0, variant="baseline"))
    assert Outlook(proposal).projection == {"pass_rate": figure}
    assert proposal.rollout.terms.floors == {"pass_rate": pytest.approx(figure.low, rel=1e-3)}


def test_the_most_cautious_of_several_approvals_applies(apply, reviewer, second_reviewer, api):
    proposal = propose(apply(review={"approvals": 2}).scenario)
    for user, terms in (
        (reviewer, {"stages": [10, 50], "floors": {"pass_rate": 0.7, "retries": 2}}),
        (second_reviewer, {"floors": {"pass_rate": 0.8, "retries": 3}}),
    ):
        api(user, f"proposals/{proposal.pk}/approve", {"deployment": 1, "override": "Unscored."} | terms)
    terms = proposal.rollout.terms
    assert (terms.traffic, terms.stages, terms.floors) == (10, [50], {"pass_rate": 0.8, "retries": 2})


@pytest.mark.parametrize(("given", "kept"), [(0.3, 0.04), (0.02, 0.02), (None, None)])
def test_an_approver_who_names_no_margin_has_agreed_to_the_scenarios(apply, reviewer, second_reviewer, given, kept):
    proposal = propose(apply(review={"approvals": 2}, guard={"margins": {"pass_rate": 0.04}}).scenario)
    approve(proposal, reviewer, stages=[10, 100])
    approve(proposal, second_reviewer, stages=[10, 100], margin=given)
    assert proposal.rollout.terms.margin == kept


def test_a_stale_proposal_is_laid_over_the_new_live_variant(scenario, reviewer):
    loser = propose(scenario, None, temperature=0.7)
    approve(propose(scenario, "The winner."), reviewer)
    again = propose_again(actor=SYSTEM, proposal=loser)
    assert (again.variant.components["rules"], again.variant.parameters["temperature"]) == ("The winner.", 0.7)
    assert (again.replaces, again.decisions.count()) == (live_variant(scenario), 0)


@pytest.mark.parametrize(
    ("sent", "held"),
    [
        ({"avg_latency_ms": 900}, {"pass_rate", "avg_latency_ms"}),
        ({"pass_rate": None, "cost": 1}, {"cost"}),
        ({}, set()),
    ],
)
def test_a_floor_that_the_api_sends_leaves_the_other_default_floors(scenario, api, reviewer, sent, held):
    report(scenario, *sessions(100, 0.8))
    proposal = finish(propose(scenario).evidence_run).proposal
    defaults = api(reviewer, f"proposals/{proposal.pk}").json()["floors"]
    body = {"deployment": 1, "floors": sent, "override": "A test."}
    floors = api(reviewer, f"proposals/{proposal.pk}/approve", body).json()["floors"]
    assert floors == {metric: (defaults | sent)[metric] for metric in held}
