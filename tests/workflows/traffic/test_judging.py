from importlib import import_module
from itertools import count

import pytest
from django.apps import apps
from django.db import connection

from evolution.core.scorers import SCORERS
from evolution.core.traffic.metrics import Metric
from evolution.models import Judgement, Trace
from evolution.queries.ratings.verdicts import customer_verdict, scorer_verdict
from evolution.queries.review.projections import Outlook, live_traffic, measured
from evolution.queries.rollouts.sessions import history_of
from evolution.queries.traffic.metrics import traffic_of
from evolution.workflows.rollouts.guard import JUDGE_STOPPED, OUT_OF_MONEY
from evolution.workflows.traffic import judging, standards
from tests.support.judges import LENIENT, STRICT, judge_all, play_the_judge, rate_all, replies, unscored
from tests.support.markup import figures_in, marked
from tests.support.scenarios import UNUSED_URL, approve, finish, propose
from tests.support.traffic import figures, guard, report, score

USUAL = ("kind", "kind", "kind", "rude")


@pytest.fixture
def judged(apply, quiz, monkeypatch):
    play_the_judge(quiz)
    monkeypatch.setattr(judging, "TRACES_AT_ONCE", 200)

    def judged(rubric=LENIENT, traces=None, **judge):
        traces = {"judge": {"share": 1, "rubric": rubric} | judge} | (traces or {})
        return apply(traces=traces, settle_seconds=0).scenario

    return judged


def rates(scenario):
    found = traffic_of(scenario)["baseline-v0"].pass_rates
    return [each and (each.value, each.n) for each in (found.reported, found.judged)]


@pytest.mark.parametrize("passed", [True, False])
def test_a_reported_outcome_and_the_judges_verdict_are_both_kept(judged, passed):
    scenario = judged()
    (sent,) = replies(scenario, 1)
    judge_all(scenario)
    assert score(scenario, {"session": sent["session"], "passed": passed}).accepted == 1
    trace = Trace.objects.get()
    judge, customer = scorer_verdict(trace, scenario.settings), customer_verdict(trace)
    assert (judge.score, judge.feedback, customer.passed, customer.feedback) == (0.9, "Judged.", passed, "")
    assert rates(scenario) == [(passed, 1), None]


def test_the_judge_leaves_reported_feedback_alone_and_sees_the_transcript_if_asked(apply, judged, quiz):
    evaluate = {"name": "judge", "sees": ["transcript"]}
    scenario = apply(evolution={"evaluate": evaluate}, traces={"judge": {"share": 1}}, settle_seconds=0).scenario
    replies(scenario, 1, feedback="Slow.", transcript=[{"role": "tool", "content": "Found order 7."}])
    judge_all(scenario)
    assert ("Found order 7." in quiz.questions[0][1], Trace.objects.get().feedback) == (True, "Slow.")


def test_a_conversation_with_both_kinds_of_outcome_counts_in_each_rate(judged):
    scenario = judged(traces={"sessions": "conversation"})
    turns = [{"session": "chat", "turn": turn, "input": "Hi", "output": "kind"} for turn in (1, 2)]
    report(scenario, turns[0] | {"passed": False}, turns[1], {"session": "other", "passed": True})
    judge_all(scenario)
    assert (rates(scenario), figures(scenario)[Metric.PASS_RATE]) == ([(0.5, 2), (1, 1)], 1)


def test_enough_random_ratings_correct_the_judged_rate(judged, reviewer, api, pages):
    def shown():
        return api(reviewer, "scenarios/quiz/metrics").json()["variants"][0]["pass_rates"]

    scenario = judged()
    sent = replies(scenario, 60)
    judge_all(scenario)
    rate_all(scenario, reviewer, sent[:18])
    rate_all(scenario, reviewer, sent[31::2], random=False)
    assert shown()["corrected"] is None
    rate_all(scenario, reviewer, sent[18:30])
    assert (shown()["judged"]["value"], shown()["corrected"]["value"], shown()["corrected"]["n"]) == (1, 0.5, 30)
    assert figures_in(marked(pages(reviewer).get("/scenarios/quiz/traffic/"), "corrected_by")[0]) == ["30"]


def test_a_rated_trace_outside_the_sample_is_judged_but_gets_no_outcome(judged, reviewer):
    scenario = judged(share=1e-9)
    rate_all(scenario, reviewer, replies(scenario, 3)[:2])
    judge_all(scenario)
    assert (Judgement.objects.filter(passed=True).count(), rates(scenario)) == (2, [None, None])


def test_verdicts_count_only_while_their_rubric_is_in_force(judged, quiz, monkeypatch):
    monkeypatch.setattr(standards, "CHUNK_SIZE", 3)
    scenario = judged()
    replies(scenario, 4)
    judge_all(scenario)
    replies(scenario := judged(STRICT), 2)
    judge_all(scenario)
    assert (rates(scenario), figures(scenario)[Metric.PASS_RATE]) == ([None, (0.5, 2)], 0.5)
    judge_all(scenario := judged(LENIENT))
    judge_all(scenario)
    assert (rates(scenario), len(quiz.questions)) == ([None, (1, 4)], 6)


def test_a_verdict_that_arrives_after_its_rubric_was_replaced_is_no_outcome(judged, monkeypatch):
    scenario, ask = judged(), judging._ask
    replies(scenario, 1)
    monkeypatch.setattr(judging, "_ask", lambda *arguments: (ask(*arguments), judged(STRICT))[0])
    judging.judge_traffic(scenario)
    assert (Judgement.objects.get().passed, Trace.objects.get().passed) == (True, None)


def test_verdicts_from_before_they_were_kept_apart_belong_to_the_rubric_of_that_time(judged, monkeypatch):
    scenario = judged()
    replies(scenario, 2)
    judge_all(scenario)
    Judgement.objects.update(standard="", passed=None, score=None, feedback="")
    type(scenario).objects.update(traffic_standards=[])
    import_module("evolution.migrations.0019_judges").keep_scores_apart(apps, None)
    migration = import_module("evolution.migrations.0032_fill_what_the_first_release_left_out")
    monkeypatch.setattr(migration, "JUDGE_VERSION", SCORERS["judge"].version)
    migration.fill(apps, connection.schema_editor())
    assert [rates(judged(rubric))[1] for rubric in (LENIENT, STRICT, LENIENT)] == [(1, 2), None, (1, 2)]


@pytest.mark.parametrize("traffic", [50, 100])
def test_a_stricter_rubric_is_no_regression_and_a_real_one_is_still_caught(judged, reviewer, monkeypatch, traffic):
    def serve(number, outputs=USUAL):
        control = unscored(number * (traffic < 100), USUAL, variant="baseline-v0")
        report(scenario, *unscored(number, outputs, variant=proposal.variant.name), *control)
        judge_all(scenario)
        return guard(scenario)

    monkeypatch.setattr("tests.support.judges.NUMBERS", count())
    scenario = judged()
    replies(scenario, 60, USUAL)
    judge_all(scenario)
    proposal = approve(propose(scenario), reviewer, traffic=traffic, floors={Metric.PASS_RATE: 0.99})
    assert serve(4).floors[Metric.PASS_RATE] == 0.99
    scenario = judged(STRICT)
    state = serve(32)
    assert (state.state, state.left_out) == ("healthy", {"earlier_rubric": 4 if traffic == 100 else 8})
    assert "The limit on pass rate was agreed under the judge's earlier standard" in state.warnings[-1]
    assert Metric.PASS_RATE not in state.floors
    assert any(serve(16, ["useless"]).state in ("regressed", "idle") for _ in range(8))
    assert scenario.deployments.first().kind == "rollback"


def test_the_guards_history_reaches_back_only_as_far_as_it_has_been_judged_again(judged, reviewer):
    scenario = judged()
    for _ in range(5):
        replies(scenario, 1, passed=True)
        replies(scenario, 1, ["useless"])
    judge_all(scenario)
    approve(propose(scenario), reviewer)
    judge_all(scenario := judged(STRICT, daily_calls=7))
    assert [each.passed for each in history_of(scenario.rollouts.get())] == [False, True, False, True]


def test_a_change_of_rubric_does_not_tilt_the_pass_rate_towards_reported_outcomes(judged):
    def serve(complaints, replied):
        replies(scenario, complaints, passed=False, latency_ms=5)
        replies(scenario, replied, ["kind"], latency_ms=5)
        judge_all(scenario)
        return measured(live_traffic(scenario, scenario.variants.get()))

    scenario = judged()
    assert serve(3, 9)[Metric.PASS_RATE].value == 0.75
    scenario = judged(STRICT)
    assert Metric.PASS_RATE not in serve(0, 0)
    live = serve(1, 3)
    assert (live[Metric.PASS_RATE].value, live[Metric.PASS_RATE].n, live[Metric.LATENCY].n) == (0.75, 4, 16)
    assert (figures(scenario)[Metric.PASS_RATE], rates(scenario)) == (0.75, [(0, 4), (1, 3)])


def test_the_corrected_rate_allows_for_any_verdict_on_skipped_traces(judged, reviewer):
    scenario = judged()
    rate_all(scenario, reviewer, replies(scenario, 20, ["kind"]))
    replies(scenario, 20, ["rude"])
    judge_all(scenario)
    for trace in Trace.objects.filter(output="rude"):
        scenario.draws.create(rater="reviewer", trace=trace, answer="skipped")
    found = traffic_of(scenario)["baseline-v0"].pass_rates
    assert (found.skipped, found.corrected.low < 0.5, found.corrected.high) == (20, True, 1)


def test_a_projection_passes_a_judged_output_where_traffic_does(apply, judged, quiz):
    evaluate, traces = {"name": "judge", "rubric": STRICT}, {"judge": {"share": 1}}
    scenario = apply(evolution={"evaluate": evaluate}, traces=traces, settle_seconds=0).scenario
    replies(scenario, 2, ["rude"])
    judge_all(scenario)
    proposal = finish(propose(scenario, "Know about ants, bees and cats.").evidence_run).proposal
    assert Outlook(proposal).projection[Metric.PASS_RATE].value == 0.5


def test_a_rollout_is_not_healthy_once_the_judge_has_reached_its_daily_cap(judged, reviewer):
    scenario = judged(daily_calls=80)
    variant = approve(propose(scenario), reviewer, floors={Metric.PASS_RATE: 0.8}).variant
    replies(scenario, 80, variant=variant.name)
    judge_all(scenario)
    assert guard(scenario).state == "healthy"
    # They began before the judged ones, so the guard sees no run of sessions without an outcome at the end.
    replies(scenario, 180, variant=variant.name, deployment=2, at=variant.rollouts.get().started_at)
    judge_all(scenario)
    found = guard(scenario)
    assert (found.state, found.unjudged, found.warnings) == ("collecting", 180, [JUDGE_STOPPED])


def test_the_guard_says_when_the_monthly_budget_leaves_it_blind(judged, apply, reviewer):
    models = {"task": {"url": UNUSED_URL, "model": "quiz", "price": {"input": 1, "output": 1}}}
    traces = {"judge": {"share": 1, "rubric": LENIENT}}
    scenario = apply(evolution={"models": models}, traces=traces, settle_seconds=0, budget={"monthly": 8}).scenario
    variant = approve(propose(scenario), reviewer, floors={Metric.PASS_RATE: 0.8}).variant
    replies(scenario, 260, variant=variant.name)
    judge_all(scenario)
    found = guard(scenario)
    assert (found.state, found.unjudged, OUT_OF_MONEY in found.warnings) == ("collecting", 180, True)


@pytest.mark.parametrize(
    ("scorer", "traces", "outcome", "is_projected"),
    [
        ("exact", {}, True, True),
        ("judge", {"judge": {"share": 1}}, None, True),
        ("judge", {"sessions": "conversation"}, True, False),
        ("judge", {"judge": {"share": 1}, "sessions": "conversation"}, None, False),
        ("exact", {"sessions": "conversation"}, True, False),
        ("judge", {}, True, False),
        ("judge", {"judge": {"share": 1}}, True, False),
        ("judge", {"judge": {"share": 1, "rubric": "It is short."}}, None, False),
        ("exact", {"judge": {"share": 1}}, None, False),
    ],
)
def test_a_change_in_score_is_projected_only_onto_outcomes_of_its_kind(
    apply, judged, scorer, traces, outcome, is_projected
):
    scenario = apply(evolution={"evaluate": scorer}, traces=traces, settle_seconds=0).scenario
    replies(scenario, 40, passed=outcome)
    judge_all(scenario)
    proposal = finish(propose(scenario).evidence_run).proposal
    assert Metric.PASS_RATE in measured(live_traffic(scenario, proposal.replaces))
    assert (Metric.PASS_RATE in Outlook(proposal).projection) == is_projected


def test_a_judge_with_no_rubric_holds_unanswered_problems_to_what_people_last_wrote(apply, quiz, reviewer):
    shown = []

    def reply(prompt, case):
        shown.extend([case] * prompt.startswith("You grade"))
        return '{"feedback": "Fine.", "score": 1}'

    quiz.answer, rows = reply, [{"input": f"Refund order {number}"} for number in range(4)]
    evolution = {"evaluate": "judge", "tasks": rows, "train": [], "test": []}
    scenario = apply(components={"rules": "Refund within 30 days."}, evolution=evolution).scenario
    proposal = finish(propose(scenario, "Refund within 45 days.").evidence_run).proposal
    assert [("30 days" in each, "45 days" in each) for each in shown] == [(True, False)] * 8
    approve(proposal, reviewer)
    shown.clear()
    finish(propose(scenario, "Refund anything.").evidence_run)
    assert ["45 days" in each for each in shown] == [True] * 8


def test_the_judge_reads_a_turn_after_those_before_it_as_a_rater_does(judged, quiz):
    scenario = judged(traces={"sessions": "conversation"})
    first = {"session": "chat", "turn": 1, "input": "Red or blue?", "output": "Blue is cheaper.", "passed": True}
    later = {"session": "chat", "turn": 3, "input": "Thanks.", "output": "Goodbye.", "passed": True}
    report(scenario, first, {"session": "chat", "turn": 2, "input": "That one.", "output": "Blue it is."}, later)
    judge_all(scenario)
    [(_, shown)] = quiz.questions
    assert "[user] Red or blue?\n[assistant] Blue is cheaper.\n[user] That one.\n" in shown
    assert "Thanks." not in shown


def test_the_judge_reads_records_that_have_a_role_whole(judged, quiz):
    scenario = judged()
    replies(scenario, 1, variables={"team": [{"name": "Jo Bloggs", "role": "engineer"}]})
    judge_all(scenario)
    assert "Jo Bloggs" in quiz.questions[0][1]
