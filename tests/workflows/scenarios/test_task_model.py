"""A change of task model is measured against the model that is served, and rides on no other approval."""

from types import SimpleNamespace

import pytest

from evolution.agents import connections
from evolution.agents.chat import Outage, Reply
from evolution.core.content import Content
from evolution.core.problems import Split
from evolution.core.settings.editable import TASK
from evolution.models import SYSTEM, Proposal, Scenario
from evolution.queries.review.blockers import Findings
from evolution.queries.rollouts.deployments import current_deployment, live_variant
from evolution.workflows.review.proposals import Labels
from evolution.workflows.review.pushes import push_change
from evolution.workflows.review.revisions import propose_again
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.scenarios.settings import change_settings
from evolution.workflows.search.measurements import measure_variant
from evolution.workflows.search.runs import pause_run, start_search
from tests.support.scenarios import UNUSED_URL, approve, finish, propose


@pytest.fixture
def called(quiz, monkeypatch):
    """Lists the models that were called. The one named `wise` knows every answer, and `down` never replies."""
    names = []

    def connect(endpoint, stop):
        def ask(messages, **options):
            names.append(endpoint.model)
            if endpoint.model == "down":
                raise Outage("It does not answer.")
            return Reply(messages[-1]["content"].split()[-1]) if endpoint.model == "wise" else quiz.ask(messages)

        return SimpleNamespace(ask=ask, close=quiz.close)

    monkeypatch.setattr(connections, "connect", connect)
    return names


def on(model, alternatives=(), **options):
    others = {name: {"url": UNUSED_URL, "model": name} for name in alternatives}
    return {"models": {"task": {"url": UNUSED_URL, "model": model} | options, "alternatives": others}}


def served(scenario):
    deployment = current_deployment(scenario)
    return deployment.request_format(deployment.variant).for_variant(deployment.variant.content)


def fresh(proposal):
    return Findings(Proposal.objects.get(pk=proposal.pk))


def test_a_new_model_is_scored_against_the_served_one_and_can_be_rolled_back(apply, called, reviewer):
    apply()
    proposal = finish(apply(evolution=on("wise")).proposal.evidence_run).proposal
    result, scenario = fresh(proposal).evidence[0].result, proposal.scenario
    assert (result.before.value, result.after.value, served(scenario).model) == (0, 1, "quiz")
    assert apply(evolution=on("wise")).changed is False

    approve(proposal, reviewer, override="")
    called.clear()
    finish(propose(scenario).evidence_run)
    assert (served(scenario).model, set(called)) == ("wise", {"wise"})
    assert apply(evolution=on("wise")).warnings == []
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="Too slow.")
    assert served(scenario).model == "quiz"
    assert ["still use quiz" in each for each in apply(evolution=on("wise")).warnings] == [True]


def test_another_approval_keeps_its_scores_and_the_served_model(apply, called, reviewer):
    text = finish(propose(apply().scenario).evidence_run).proposal
    model = apply(evolution=on("wise")).proposal
    approve(fresh(text).proposal, reviewer, override="")
    assert served(text.scenario).model == "quiz"

    again = finish(propose_again(actor=reviewer, proposal=model).evidence_run).proposal
    assert (again.variant.components, again.variant.parameters["model"]) == (text.variant.components, "wise")


def test_a_file_that_changes_the_prompt_and_the_model_opens_two_proposals(apply):
    apply()
    proposals = apply(components={"rules": "Know about ants."}, evolution=on("wise")).scenario.proposals
    assert {(each.variant.components["rules"], each.variant.parameters.get("model")) for each in proposals.all()} == {
        ("Know about ants.", None),
        ("Answer the question.", "wise"),
    }


def test_other_options_are_a_proposal_and_another_address_is_not(apply, reviewer):
    apply()
    assert apply(evolution=on("quiz", url=f"{UNUSED_URL}/moved", timeout=5)).proposal is None
    proposal = apply(evolution=on("quiz", max_tokens=9)).proposal
    assert served(proposal.scenario).options == {}
    approve(proposal, reviewer)
    assert (served(proposal.scenario).model, served(proposal.scenario).options) == ("quiz", {"max_tokens": 9})


def test_changing_the_model_again_replaces_its_proposal_and_changing_it_back_closes_that(apply):
    apply()
    first, second, none = (apply(evolution=on(name)).proposal for name in ("wise", "other", "quiz"))
    assert ([fresh(each).proposal.status for each in (first, second)], none) == (["superseded"] * 2, None)


def test_settings_proposes_a_new_model_in_place_of_a_live_alternative(apply, called, named_models, admin, reviewer):
    scenario = apply(evolution=on("quiz", ["wise"])).scenario
    approve(propose(scenario, None, model="wise"), reviewer)
    Scenario.objects.update(file_keys=[])
    change_settings(actor=admin, scenario=scenario, values={TASK: "other"}, seen=None, reason="Newer.")
    proposal = finish(scenario.proposals.get(status="open").evidence_run).proposal
    assert (set(called), proposal.author, fresh(proposal).blockers[0].kind) == (
        {"wise", "other-model"},
        "admin",
        "loss",
    )


def test_a_pulled_variant_can_be_sent_back_with_its_model(apply, reviewer):
    apply()
    scenario = approve(apply(evolution=on("wise")).proposal, reviewer).scenario
    pulled = Content({"rules": "Be kind."}, live_variant(scenario).parameters)
    proposal = push_change(actor=SYSTEM, scenario=scenario, changes=pulled, note="", labels=Labels())
    assert proposal.variant.parameters["model"] == "wise"


def test_a_variant_can_still_be_evaluated_on_a_named_model(apply, called, named_models, reviewer):
    apply()
    variant = approve(apply(evolution=on("wise")).proposal, reviewer).variant
    finish(measure_variant(actor=SYSTEM, variant=variant, split=Split.VALIDATION, model="other"))
    assert set(called) == {"other-model"}


def test_a_new_model_that_is_down_pauses_its_scoring(apply, called):
    apply()
    assert finish(apply(evolution=on("down")).proposal.evidence_run).status == "paused"


def test_a_model_that_never_answered_is_replaced_at_once_and_the_next_approval_says_so(apply, called):
    pause_run(actor=SYSTEM, run=start_search(actor=SYSTEM, scenario=apply(evolution=on("down")).scenario))
    applied = apply(evolution=on("wise"))
    proposal = finish(propose(applied.scenario).evidence_run).proposal
    assert (applied.proposal, [each.kind for each in fresh(proposal).blockers]) == (None, ["changes_request"])
