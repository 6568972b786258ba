import pytest

from evolution.core.content import Content
from evolution.core.errors import Forbidden, Invalid, Stale
from evolution.core.roles import Role
from evolution.models import AuditEvent, Decision, Proposal, Scenario
from evolution.queries.review.evidence import evidence_for
from evolution.queries.rollouts.deployments import current_deployment, live_variant
from evolution.workflows.people.accounts import add_user
from evolution.workflows.review.decisions import approve_proposal, reject_proposal
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.search.runs import start_search
from tests.support.races import race
from tests.support.scenarios import approve, finish, propose


def undo(scenario, actor, **options):
    seen = current_deployment(scenario).number
    return roll_back(actor=actor, scenario=scenario, deployment=seen, **{"reason": "It misroutes."} | options)


def test_approval_promotes_and_leaves_rivals_stale(scenario, reviewer):
    winner, rival = propose(scenario), propose(scenario, "Know about bees.")
    approve(winner, reviewer)

    rival.refresh_from_db()
    assert (live_variant(scenario), winner.status, rival.status) == (winner.variant, "approved", "stale")
    with pytest.raises(Stale, match="stale"):
        approve(rival, reviewer)


def test_a_proposal_by_hand_is_evaluated_like_any_other(scenario):
    proposal = propose(scenario, "Know about ants and bees.")
    finish(proposal.evidence_run)

    proposal.refresh_from_db()
    assert [(each.split, each.result.better) for each in evidence_for(proposal)] == [("test", 2), ("validation", 2)]
    assert proposal.projection["score"]["value"] == pytest.approx(1 / 3)


def test_a_decision_against_an_older_deployment_changes_nothing_though_the_variant_is_back(scenario, reviewer):
    approve(propose(scenario), reviewer)
    undo(scenario, reviewer)
    proposal, events = propose(scenario, "Know about bees."), AuditEvent.objects.count()

    with pytest.raises(Stale, match="You saw deployment 1"):
        approve_proposal(actor=reviewer, proposal=proposal, deployment=1, override="Unscored.")
    with pytest.raises(Stale):
        roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="Again.")
    assert (proposal.decisions.count(), scenario.deployments.count(), AuditEvent.objects.count()) == (0, 3, events)


def test_an_author_cannot_approve_their_own_proposal(scenario, reviewer):
    with pytest.raises(Forbidden, match="someone else"):
        approve(propose(scenario, actor=reviewer), reviewer)


def test_self_approval_is_audited_where_it_is_allowed(apply, reviewer):
    scenario = apply(review={"self_approval": True}).scenario
    assert approve(propose(scenario, actor=reviewer), reviewer).status == "approved"
    assert scenario.events.get(action="proposal.self_approved").actor == "reviewer"


def test_starting_a_run_does_not_make_one_the_author_of_its_result(scenario, reviewer):
    assert approve(finish(start_search(actor=reviewer, scenario=scenario)).proposal, reviewer).status == "approved"


def test_two_approvals_must_come_from_two_people(apply, reviewer, second_reviewer):
    proposal = approve(propose(apply(review={"approvals": 2}).scenario), reviewer)
    with pytest.raises(Stale, match="another reviewer"):
        approve(proposal, reviewer)
    assert live_variant(proposal.scenario).name == "baseline-v0"
    assert approve(proposal, second_reviewer).variant == live_variant(proposal.scenario)


def test_a_rejection_needs_a_reason_and_stops_the_scoring(scenario, reviewer):
    proposal = propose(scenario)
    with pytest.raises(Invalid, match="reason"):
        reject_proposal(actor=reviewer, proposal=proposal, reason="  ")
    reject_proposal(actor=reviewer, proposal=proposal, reason="Too narrow.\0")

    event = scenario.events.get(action="proposal.rejected")
    assert (event.actor, event.reason, proposal.runs.get().status) == ("reviewer", "Too narrow.\ufffd", "cancelled")


def test_rolling_back_twice_goes_further_back_and_never_forward(scenario, reviewer):
    first = approve(propose(scenario), reviewer).variant
    approve(propose(scenario, "Know about bees."), reviewer)

    assert undo(scenario, reviewer).variant == first
    assert undo(scenario, reviewer).variant.name == "baseline-v0"
    with pytest.raises(Invalid, match="no earlier variant"):
        undo(scenario, reviewer)


def test_a_rollback_cannot_serve_what_was_never_approved(scenario, reviewer):
    approve(propose(scenario), reviewer)
    with pytest.raises(Invalid, match="served before"):
        undo(scenario, reviewer, to=propose(scenario, "Unreviewed.").variant.name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (Content({"rule": "x"}), "Did you mean 'rules'"),
        (Content({}, {"temperature": 3}), "at most 1"),
        (Content({}, {"temperature": "hot"}), "must be a number"),
        (Content({}, {"max_steps": 80.0}), "same as the live variant"),
    ],
)
def test_a_bad_change_is_refused_with_its_cause(scenario, reviewer, changes, message):
    with pytest.raises(Invalid, match=message):
        propose_change(actor=reviewer, scenario=scenario, changes=changes, note="")
    assert scenario.variants.count() == 1


def test_false_does_not_pass_for_the_zero_that_is_live(scenario, reviewer, admin):
    approve(propose_change(actor=admin, scenario=scenario, changes=Content({}, {"temperature": 0}), note=""), reviewer)
    with pytest.raises(Invalid, match="must be a number"):
        propose_change(actor=admin, scenario=scenario, changes=Content({}, {"temperature": False}), note="")


@pytest.mark.parametrize("rivals", ["of one proposal", "of several proposals"])
def test_of_rival_approvals_exactly_one_wins(committed, scenario, rivals):
    people = [add_user(name=f"reviewer-{number}", role=Role.REVIEWER) for number in range(6)]
    ids = [propose(scenario, f"Rule {number * (rivals != 'of one proposal')}.").pk for number in range(6)]

    def approval(user, pk):
        return lambda: approve_proposal(
            actor=user, proposal=Proposal.objects.get(pk=pk), deployment=1, override="Unscored."
        )

    results = race(*map(approval, people, ids))
    assert sum(isinstance(result, Stale) for result in results) == 5
    assert (Decision.objects.count(), scenario.deployments.count()) == (1, 2)


def test_rival_rollbacks_give_one_deployment(committed, scenario, reviewer):
    approve(propose(scenario), reviewer)
    approve(propose(scenario, "Know about bees."), reviewer)
    race(*[lambda: roll_back(actor=reviewer, scenario=Scenario.objects.get(), deployment=3, reason="Bad.")] * 4)
    assert scenario.deployments.count() == 4
