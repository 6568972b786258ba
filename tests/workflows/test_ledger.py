"""Every call to a model is in the ledger, and every cap is taken from it."""

import json
from dataclasses import replace

import pytest

from evolution.agents.chat import Reply
from evolution.core.problems import Split
from evolution.models import SYSTEM, LedgerEntry, Purpose
from evolution.workflows.search.measurements import measure_variant
from evolution.workflows.traffic.judging import judge_traffic
from tests.support.quiz import problems
from tests.support.scenarios import UNUSED_URL, finish, propose, search
from tests.support.traffic import report, sessions

PRICED = {"task": {"url": UNUSED_URL, "model": "quiz", "price": {"input": 1000, "output": 1000}}}
JUDGED = {"models": PRICED, "evaluate": {"name": "judge", "rubric": "Is it right?"}}


def test_a_runs_sums_are_those_of_its_calls_by_role(scenario, quiz):
    run = search(scenario)
    calls = dict(run.ledger.values_list("role", "calls"))
    assert calls == {"agent": len(quiz.questions), "reflection": len(quiz.reflections)}
    assert (run.spent.cost, run.spent.judge_cost) == (pytest.approx(0.1 * sum(calls.values())), None)


def test_verdicts_that_cannot_be_read_count_against_max_cost(apply, quiz):
    quiz.answer = lambda prompt, question: "Hard to say."
    splits = {"tasks": problems("validation", 30)}
    run = search(apply(evolution=JUDGED | splits, gepa={"max_cost": 1, "concurrency": 16}).scenario)
    billed = 0.1 * len(quiz.questions)
    assert (run.end, run.spent.cost) == ("max_cost", pytest.approx(billed))
    assert billed == pytest.approx(1, abs=0.21)
    assert run.spent.judge_cost == pytest.approx(billed / 2)


def test_replies_with_no_usage_are_held_to_max_cost_by_their_length(apply, quiz):
    ask = quiz.ask
    quiz.ask = lambda messages, **options: replace(ask(messages), tokens=None, cost=None)
    run = search(apply(evolution={"models": PRICED}, gepa={"max_cost": 0.1}).scenario)
    assert (run.end, run.spent.cost) == ("max_cost", None)
    assert run.spent.money == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("strategy", ["classic", "auto"])
def test_a_search_holds_a_large_test_split_to_its_budget(apply, strategy):
    splits = {"tasks": problems("validation", 20), "test": problems("test", 600)}
    run = search(apply(evolution=splits, gepa={"max_metric_calls": 100, "strategy": strategy}).scenario)
    assert (len(run.problems(Split.TEST)), run.sample_of(Split.TEST)) == (50, 600)
    assert run.test_calls <= 100


def test_a_proposals_scoring_holds_a_large_test_split_to_the_budget(apply):
    splits = {"tasks": problems("validation", 20), "test": problems("test", 600)}
    run = finish(propose(apply(evolution=splits, gepa={"max_metric_calls": 100}).scenario).evidence_run)
    assert (run.metric_calls, run.test_calls, run.proposal.projection["score"]["sample_of"]) == (40, 100, 600)


def test_each_kind_of_work_is_recorded_under_its_purpose(apply, quiz):
    scenario = apply(traces={"judge": {"share": 1}}, settle_seconds=0).scenario
    proposal = propose(scenario)
    finish(proposal.evidence_run)
    finish(measure_variant(actor=SYSTEM, variant=proposal.variant, split=Split.TRAIN))
    report(scenario, *sessions(3, passed=None, input="A question", output="A reply"))
    verdicts = iter(["Hard to say.", *[json.dumps({"score": 1})] * 2])
    quiz.ask = lambda messages, **options: Reply(next(verdicts), tokens=10, cost=0.5)
    judge_traffic(scenario)
    assert {each.purpose: (each.calls, each.cost) for each in LedgerEntry.objects.of(scenario)} == {
        Purpose.EVIDENCE: (24, pytest.approx(2.4)),
        Purpose.MEASUREMENT: (12, pytest.approx(1.2)),
        Purpose.TRAFFIC: (3, 1.5),
    }
