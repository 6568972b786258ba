from datetime import timedelta

import pytest
from django.utils import timezone

from evolution.agents.chat import Outage, RequestFailed
from evolution.models import Run, TestExposure
from evolution.workflows.search.options import SearchOptions
from tests.support.quiz import SEED_PROMPT, TOPICS, answer, problems
from tests.support.scenarios import approve, finish, propose, search

ALL = " ".join(TOPICS)


@pytest.fixture
def check(api, proposer):
    def check(rules, *, user=proposer, wait=True, **terms):
        started = api(user, "scenarios/quiz/checks", {"components": {"rules": rules}} | terms).json()
        return result(started) if wait else started

    def result(started):
        finish(Run.objects.get(pk=started["run"]))
        return api(proposer, f"checks/{started['id']}").json()

    check.result = result
    return check


def test_a_regression_fails_with_no_proposal_and_no_test_problem_run(apply, check, quiz, pages, viewer):
    scenario = apply(components={"rules": ALL}).scenario
    scenario.problems.filter(in_test=True).update(must_pass=True)
    found = check("ants")
    assert (found["status"], found["verdict"], found["sure"]) == ("succeeded", "fail", True)
    assert [(each["split"], each["result"]["worse"]) for each in found["evidence"]] == [("validation", 5)]
    assert [each["output"] for each in found["worst"]] == ["no idea"] * 5
    assert "Not run: 6 must-pass problems in the test split. A proposal runs those." in found["notes"]
    assert {question.split()[0] for _, question in quiz.questions} == {"validation"}
    assert not scenario.proposals.exists()
    assert not TestExposure.objects.exists()
    assert found["summary"] in pages(viewer).get(f"/runs/{found['run']}/").text


def test_a_gain_fails_on_a_must_pass_problem_outside_the_comparison(apply, check):
    problem = apply(components={"rules": "figs"}).scenario.problems.filter(input="train question 5 on figs")
    problem.update(must_pass=True)
    found = check("ants bees cats")
    assert (found["verdict"], found["must_pass"]["failed"]) == ("fail", [problem.get().pk])
    assert found["evidence"][0]["result"]["change"]["n"] == 6
    assert check("ants bees figs")["verdict"] == "pass"


def test_a_proposers_checks_and_proposals_share_a_daily_limit(apply, check, api, proposer, reviewer):
    def status(route, rules, user=proposer):
        return api(user, f"scenarios/quiz/{route}", {"components": {"rules": rules}}).status_code

    scenario = apply(gepa={"proposer_daily_calls": 20}).scenario
    check("ants")
    check("ants")
    waiting = check("bees", wait=False)
    assert "used or reserved 24 metric calls" in check("cats", wait=False)["detail"]
    assert (status("proposals", "cats"), scenario.proposals.count()) == (429, 0)
    assert status("checks", "cats", reviewer) < 300

    # The live variant's scores were stored, so it cost half of what it reserved.
    check.result(waiting)
    check("dogs")
    assert status("checks", "figs") == 429
    scenario.ledger.update(last_call_at=timezone.now() - timedelta(hours=25))
    assert status("checks", "figs") < 300


def test_the_daily_limit_says_when_there_will_be_room(apply, check, api, proposer):
    def wait():
        refusal = api(proposer, "scenarios/quiz/checks", {"components": {"rules": "cats"}})
        return int(refusal.headers["Retry-After"])

    scenario = apply(gepa={"proposer_daily_calls": 12}).scenario
    started = check("ants", wait=False)
    assert wait() == 60
    check.result(started)
    scenario.ledger.update(last_call_at=timezone.now() - timedelta(hours=21))
    assert wait() == pytest.approx(3 * 3600, abs=60)


def test_with_no_limit_named_a_proposer_has_ten_budgets_a_day(apply, check):
    apply(gepa={"max_metric_calls": 12})
    started = [check(f"take {number}", wait=False) for number in range(11)]
    assert ["run" in each for each in started] == [True] * 10 + [False]


def test_an_unchanged_prompt_passes_with_no_run(scenario, check):
    found = check(SEED_PROMPT, wait=False, strict=True)
    assert (found["status"], found["verdict"], found["run"]) == ("succeeded", "pass", None)


@pytest.mark.parametrize("evolution", [{"models": None}, {"train": None, "tasks": None, "test": problems("test", 6)}])
def test_a_scenario_that_cannot_score_refuses_and_stores_nothing(apply, check, evolution):
    scenario = apply(evolution=evolution).scenario
    assert "quiz has no" in check("ants", wait=False)["detail"]
    assert scenario.variants.count() == 1


def test_errors_give_no_pass_even_where_the_live_variant_scores_nothing(scenario, check, quiz):
    def fail_on_bees(prompt, question):
        if prompt == "ants" and "bees" in question:
            raise RequestFailed("Too long.")
        return answer(prompt, question)

    quiz.answer = fail_on_bees
    found = check("ants")
    assert (found["status"], found["verdict"]) == ("succeeded", None)
    quiz.answer, quiz.questions = answer, []
    assert check("ants")["verdict"] == "pass"
    assert len(quiz.questions) == 1
    assert check.result(found)["verdict"] is None


def test_an_outage_gives_no_verdict_and_the_next_try_takes_its_place(scenario, check, quiz):
    def down(prompt, question):
        raise Outage("The model is down.")

    quiz.answer = down
    found = check("ants")
    assert (found["status"], found["verdict"], found["cause"]) == ("paused", None, "The model is down.")
    quiz.answer = answer
    assert check("ants")["verdict"] == "pass"
    assert check.result(found)["status"] == "cancelled"


def test_two_at_once_share_their_scores_and_say_when_live_has_changed(scenario, check, quiz, reviewer):
    lenient, strict = check("ants", wait=False), check("ants", wait=False, strict=True, max_drop=0)
    assert (lenient["status"], lenient["verdict"], lenient["no_worker"]) == ("queued", None, True)
    approve(propose(scenario, ALL), reviewer)
    found = [check.result(each) for each in (lenient, strict)]
    assert [(each["verdict"], each["outdated"]) for each in found] == [("pass", True), ("fail", True)]
    assert len(quiz.questions) == 12


def test_a_search_leaves_a_checked_text_alone_and_one_sent_there_names_its_writer(apply, check, reviewer, quiz):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    variant = check("ants bees cats dogs eels", user=reviewer)["variant"]
    rewrite, quiz.rewrite = quiz.rewrite, lambda request: "```\nNothing.\n```"
    assert search(scenario).proposal is None
    quiz.rewrite = rewrite
    assert "reviewer" in search(scenario, options=SearchOptions(variant=variant)).proposal.authors
