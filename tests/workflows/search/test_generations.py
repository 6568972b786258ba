import json

from pytest_django.asserts import assertContains

from evolution.queries.review.evidence import evidence_for
from evolution.queries.search.plans import plan_evaluation
from evolution.workflows.search.runs import start_search
from tests.support.markup import marked
from tests.support.quiz import answer
from tests.support.scenarios import finish, propose


def test_suspect_scores_are_set_aside_and_open_proposals_scored_again(scenario, quiz, reviewer, pages):
    quiz.answer = lambda prompt, question: "I cannot help."
    proposal = finish(propose(scenario).evidence_run).proposal
    suspect, waiting = proposal.evidence_run, start_search(actor=reviewer, scenario=scenario)
    assert "generation" not in suspect.setup.description

    quiz.answer, form, client = answer, {"reason": "The model was down.", "generation": 0}, pages(reviewer)
    assertContains(client.post("/scenarios/quiz/rescore/", form, follow=True), "Generation 1 has begun")
    assert client.post("/scenarios/quiz/rescore/", form).status_code == 409
    assert len(marked(client.get("/scenarios/quiz/variants/"), "not_scored")) == 2

    proposal.refresh_from_db()
    run = finish(proposal.evidence_run)
    assert (run.metric_calls, evidence_for(run.proposal)[0].result.better) == (suspect.metric_calls, 1)
    assert (finish(waiting).status, suspect.evaluations.count()) == ("cancelled", 24)
    pages_say = [bool(marked(client.get(each.get_absolute_url()), "set_aside")) for each in (suspect, run)]
    assert pages_say == [True, False]
    event = scenario.events.get(action="scores.set_aside")
    assert (event.actor, event.reason, event.after) == ("reviewer", "The model was down.", {"generation": 1})


def test_the_api_and_the_command_start_generations_which_outlast_apply(scenario, apply, reviewer, api, command):
    assert api(reviewer, "scenarios/quiz/rescore", {"reason": " "}).status_code == 422
    assert api(reviewer, "scenarios/quiz/rescore", {"reason": "Down."}).json()["generation"] == 1
    assert json.loads(command("rescore", "quiz", "--reason", "Again.", "--json"))["generation"] == 2
    applied = apply()
    assert (applied.changed, plan_evaluation(applied.scenario).setup["generation"]) == (False, 2)
