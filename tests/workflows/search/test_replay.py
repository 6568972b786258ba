import json

import pytest
from pytest_django.asserts import assertContains

from evolution.core.errors import Invalid
from evolution.core.problems import Split
from evolution.models import SYSTEM, Trace
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.traffic.metrics import traffic_of
from evolution.workflows.rollouts.guard import guard_rollout
from evolution.workflows.scenarios.curation import problems_from_traces
from evolution.workflows.search.outcomes import outcome_of
from evolution.workflows.search.runs import pause_run, resume_run, start_search
from evolution.workflows.traffic.erasure import erase_session
from evolution.workflows.traffic.judging import judge_traffic
from evolution.workflows.traffic.scores import record_scores
from evolution.workflows.traffic.traces import record_traces
from tests.support.quiz import SEED_PROMPT, problems
from tests.support.scenarios import UNUSED_URL, approve, finish, propose, search


def serve(scenario, rows, **fields):
    first = scenario.sessions.count()
    reports = [
        {"session": first + n, "output": "as served", "passed": False} | row | fields for n, row in enumerate(rows)
    ]
    record_traces(actor=SYSTEM, scenario=scenario, reports=reports)


def test_the_live_variants_traces_stand_in_for_running_it_once_each(apply, quiz):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    serve(scenario, problems("served", 3), feedback="The customer was cross.")
    quiz.rewrite = lambda request: "No better."
    first, second = search(scenario), search(scenario)

    assert (first.metric_calls, first.steps.get().uses.count(), second.steps.get().uses.count()) == (6 + 3, 3, 0)
    assert "Reply: as served\nFeedback (score 0): It failed. The customer was cross." in quiz.reflections[0]


@pytest.mark.parametrize(
    "spoiler",
    [
        {"input": " Validation  question 0 on ANTS"},
        {"input": "test question 0 on ants"},
        {"expected": ""},
        {"output": ""},
        {"passed": None},
        {"variant": "another"},
        {"environment": "staging"},
    ],
)
def test_a_trace_that_is_held_out_or_cannot_be_judged_is_never_used(apply, quiz, spoiler):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    serve(scenario, problems("served", 1), **spoiler)
    search(scenario)
    assert "served" not in quiz.reflections[0]


def test_with_no_training_split_every_parent_runs_on_served_inputs(apply, reviewer):
    scenario = apply(evolution={"train": None}).scenario
    with pytest.raises(Invalid, match="Report production traces with an input and an expected answer"):
        search(scenario)
    serve(scenario, problems("served", 6), passed=None)
    run = pause_run(actor=reviewer, run=start_search(actor=reviewer, scenario=scenario))
    assert resume_run(actor=reviewer, run=run) == run
    assert finish(run).best_score == 1


def test_a_team_with_no_data_gets_its_splits_from_filtered_traffic(apply, pages, reviewer):
    scenario = apply(evolution={"train": None, "tasks": None, "test": None}).scenario
    serve(scenario, problems("wanted", 9), segment="new")
    serve(scenario, [{"input": "one on ants", "output": "ants", "passed": True}, {"input": "no answer"}], segment="new")
    serve(scenario, problems("other", 5), segment="old")
    page = pages(reviewer).post("/scenarios/quiz/traffic/problems/?segment=new", follow=True)

    assertContains(page, "Made 10 problems. Left out: 1 with no answer")
    assert [scenario.problems.in_split(split).count() for split in Split] == [4, 3, 3]
    assert scenario.problems.get(input="one on ants").expected == "ants"
    assert search(scenario).proposal


def test_what_reflection_has_read_is_only_ever_dealt_to_train(apply, reviewer):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    serve(scenario, problems("served", 3))
    search(scenario)
    problems_from_traces(actor=reviewer, scenario=scenario, traces=Trace.objects.all(), split=None)
    assert scenario.problems.in_split(Split.TRAIN).filter(input__startswith="served").count() == 3


@pytest.mark.parametrize("cap", [{"max_run_tokens": 500}, {"max_cost": 5}])
def test_a_cap_in_tokens_or_money_covers_the_test_too(apply, quiz, cap):
    models = {"task": {"url": UNUSED_URL, "model": "quiz", "price": {"input": 1000, "output": 1000}}}
    run = search(apply(gepa=cap, evolution={"models": models}).scenario)
    assert (run.end, run.test_calls, run.proposal.projection["score"]["basis"]) == (next(iter(cap)), 12, "test")
    assert 350 < run.tokens <= 500
    assert run.cost == pytest.approx(run.tokens / 100)


def test_a_cap_smaller_than_one_pass_stops_that_pass(apply):
    run = search(apply(gepa={"max_run_tokens": 20, "concurrency": 1}).scenario)
    assert (run.tokens, outcome_of(run).advice) == (20, ["Raise max_run_tokens."])


def test_a_cap_on_money_needs_a_price(apply):
    with pytest.raises(Invalid, match="needs a price for the task model"):
        apply(gepa={"max_cost": 1})


@pytest.fixture
def judged(apply, quiz):
    quiz.answer = lambda prompt, case: json.dumps({"score": 0.9 if "good" in case else 0.1, "feedback": "Judged."})
    return lambda **judge: apply(traces={"judge": judge}, settle_seconds=0).scenario


def test_the_judge_scores_a_share_of_unscored_sessions_once(judged, quiz):
    scenario = judged(share=0.25)
    serve(scenario, problems("unscored", 100), passed=None, output="good")
    for _ in range(3):
        judge_traffic(scenario)
    assert 15 <= len(quiz.questions) == Trace.objects.filter(passed=True, feedback="Judged.").count() <= 35


def test_the_judge_keeps_to_its_calls_and_gives_way_to_a_real_outcome(judged, quiz):
    scenario = judged(share=1, daily_calls=2)
    serve(scenario, problems("unscored", 5), passed=None)
    judge_traffic(scenario)
    judge_traffic(scenario)
    real = {"session": Trace.objects.filter(passed=False)[0].session.key, "passed": True}
    receipt = record_scores(actor=SYSTEM, scenario=scenario, reports=[real, real | {"passed": False}])
    assert (len(quiz.questions), receipt.accepted, len(receipt.rejected)) == (2, 1, 1)
    assert traffic_of(scenario)["baseline-v0"].estimates["pass_rate"].value == 0.5


def test_with_no_rubric_the_judge_reads_the_agents_own_instructions(apply, quiz):
    scenario = apply(traces={"judge": {"share": 1}}, settle_seconds=0).scenario
    logged = [{"role": "system", "content": "Refund within 30 days."}, {"role": "user", "content": "It is day 39."}]
    serve(scenario, [{"input": "With no transcript"}, {"transcript": logged}], passed=None)
    judge_traffic(scenario)
    shown = sorted(("It is day 39." in case, "30 days" in case, SEED_PROMPT in case) for _, case in quiz.questions)
    assert shown == [(False, False, True), (True, True, False)]


def test_the_judge_keeps_to_its_models_limit(judged, apply, quiz):
    models = {"task": {"url": UNUSED_URL, "model": "quiz", "max_in_flight": 2}}
    scenario = apply(traces={"judge": {"share": 1}}, settle_seconds=0, evolution={"models": models}).scenario
    serve(scenario, problems("unscored", 5), passed=None)
    judge_traffic(scenario)
    assert len(quiz.questions) == 2


def test_a_verdict_that_cannot_be_read_leaves_the_trace_unscored(judged, quiz, pages, viewer):
    scenario, quiz.answer = judged(share=1), lambda prompt, case: "Quite nice."
    serve(scenario, problems("unscored", 1), passed=None)
    judge_traffic(scenario)
    assert Trace.objects.get().passed is None
    assertContains(pages(viewer).get("/scenarios/quiz/traffic/"), "It could not score 1.")


def test_the_guard_rolls_back_on_the_judges_scores_alone(judged, reviewer):
    scenario = judged(share=1)
    serve(scenario, problems("before", 60), passed=None, output="good")
    proposal = approve(propose(scenario), reviewer)
    serve(scenario, problems("after", 30), passed=None, variant=proposal.variant.name)
    for _ in range(3):
        judge_traffic(scenario)
    guard_rollout(proposal.rollout)
    assert live_variant(scenario).name == "baseline-v0"


@pytest.fixture
def templated(apply):
    rows = {key: [row | {"firm": "Acme"} for row in problems(key, 6)] for key in ("train", "tasks")}
    messages = [{"role": "system", "content": "{rules} For {firm}."}, {"role": "user", "content": "{input}"}]
    evolution = rows | {"test": None, "runner": {"messages": messages}}
    return apply(evolution=evolution, gepa={"max_reflection_calls": 1}).scenario


def test_a_trace_that_lacks_a_needed_variable_is_left_out_and_said(templated):
    serve(templated, problems("served", 3))
    run = search(templated)
    assert not run.steps.get().uses.exists()
    assert any("3 of the latest 3 traces cannot be replayed without {firm}" in each for each in run.warnings)
    made = problems_from_traces(actor=SYSTEM, scenario=templated, traces=Trace.objects.all(), split=None)
    assert str(made) == "Made 0 problems. Left out: 3 with no value for {firm}, which the runner needs."


@pytest.mark.parametrize("variables", [{"note": "Urgent"}, {"note": "Urgent", "question": "Why?"}])
def test_a_trace_is_replayed_in_the_form_of_listed_columns_and_can_still_be_erased(apply, variables):
    rows = {key: [{"note": key, "question": "How?", "expected": "ants"}] for key in ("train", "tasks", "test")}
    scenario = apply(evolution=rows | {"columns": {"input": ["note", "question"]}}).scenario
    serve(
        scenario, [{"input": "Why?", "expected": "bees", "variables": variables}, {"input": "When?", "expected": "a"}]
    )
    made = problems_from_traces(actor=SYSTEM, scenario=scenario, traces=Trace.objects.all(), split=Split.TRAIN)
    problem = scenario.problems.last()
    assert (problem.input, problem.extra) == ('{"note": "Urgent", "question": "Why?"}', {})
    assert "1 with no value for {note}, {question}" in str(made).replace(" and {", ", {")
    erased = erase_session(actor=SYSTEM, session=scenario.sessions.get(key="0"), reason="They asked.")
    assert erased.after["problems"] == [problem.pk]


def test_a_failed_trace_with_no_answer_does_not_become_a_problem_that_expects_nothing(apply):
    scenario = apply(evolution={"evaluate": "set"}).scenario
    serve(scenario, [{"input": "Why?"}])
    made = problems_from_traces(actor=SYSTEM, scenario=scenario, traces=Trace.objects.all(), split=Split.TRAIN)
    assert (made.added, len(made.plan.unanswered)) == (0, 1)


def test_a_reply_that_was_reported_as_the_last_turn_is_not_replayed(scenario):
    asked = [{"role": "user", "content": "Why?"}]
    serve(scenario, [{"input": [*asked, {"role": "assistant", "content": "as served"}], "expected": "bees"}])
    problems_from_traces(actor=SYSTEM, scenario=scenario, traces=Trace.objects.all(), split=Split.TRAIN)
    assert json.loads(scenario.problems.last().input) == asked


def test_a_replay_has_the_variables_and_reflection_sees_the_work(templated, quiz):
    quiz.rewrite = lambda request: "Know about ants."
    transcript = [{"role": "tool", "name": "lookup", "content": "No such order"}]
    serve(templated, problems("served", 3), variables={"firm": "Globex"}, transcript=transcript, user="Quillfeather")
    step = search(templated).steps.get()
    assert step.uses.first().problem.extra == {"firm": "Globex", "tool_results": {"lookup": "No such order"}}
    assert "For Globex." in str(step.child.evaluations.filter(problem__in=step.minibatch).first().transcript)
    assert [word in quiz.reflections[0] for word in ("No such order", "Quillfeather")] == [True, False]
