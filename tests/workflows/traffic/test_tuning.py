import json
from datetime import timedelta

import pytest
from django.utils import timezone

from evolution.core.errors import Invalid
from evolution.models import SYSTEM
from evolution.queries.traffic.tuning import cycle_of
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.traffic.tuning import start_cycle, tune_if_due
from tests.support.scenarios import approve, finish
from tests.support.traffic import report, serve, sessions

FIRST_CANDIDATES = ["baseline-v0-t0.15", "baseline-v0-t0.25", "baseline-v0-s60", "baseline-v0-s120"]


def tune(scenario):
    return start_cycle(actor=SYSTEM, scenario=scenario)


def test_the_first_cycle_proposes_an_experiment_on_a_rule_of_thumb(scenario, command):
    report(scenario, *sessions(50, 0.6, latency_ms=1000))
    result = json.loads(command("tune", "quiz", "--json"))

    candidates = {each["id"]: each for each in result["candidates"]}
    assert list(candidates) == FIRST_CANDIDATES
    assert [candidates[f"baseline-v0-s{steps}"]["parameters"]["max_llm_calls"] for steps in (60, 120)] == [45, 90]
    projected = candidates["baseline-v0-s120"]["projection"]
    assert (projected["pass_rate"]["value"], projected["avg_latency_ms"]["value"]) == pytest.approx((0.66, 1300))
    assert result["variants"][0]["pass_rate"] == 0.6
    proposal = scenario.proposals.get(pk=result["proposal"])
    assert (proposal.variant.name, proposal.projection["pass_rate"]["basis"]) == ("baseline-v0-s120", "provisional")


def test_too_little_data_lists_candidates_and_says_how_much_more(scenario, command):
    report(scenario, *sessions(12))
    result = json.loads(command("tune", "quiz", "--json"))
    assert (len(result["candidates"]), result["proposal"], result["sessions_needed"]) == (4, None, 18)
    assert "18 more" in command("tune", "quiz")


def test_a_cycle_with_no_traffic_at_all_succeeds(scenario):
    assert cycle_of(tune(scenario)).candidates == FIRST_CANDIDATES


def test_a_second_cycle_measures_the_first_and_builds_on_it(scenario, reviewer):
    report(scenario, *sessions(100, 0.6))
    promoted = approve(tune(scenario).proposal, reviewer).variant
    serve(scenario, promoted, 100, 0.8)

    cycle = cycle_of(tune(scenario))
    figure = cycle.point(promoted.name).projection["pass_rate"]
    assert (cycle.best, figure.basis, figure.value) == (promoted.name, "measured", 0.8)
    assert cycle.point("baseline-v0-s120-s180").projection["pass_rate"].basis == "estimated"


def test_a_cycle_again_keeps_its_proposal_and_never_repeats_a_rejected_one(scenario, reviewer):
    report(scenario, *sessions(50, 0.6))
    first = tune(scenario).proposal
    assert tune(scenario).proposal == first
    reject_proposal(actor=reviewer, proposal=first, reason="Too slow.")
    assert tune(scenario).proposal.variant.name == "baseline-v0-t0.15"


def test_a_new_model_makes_old_traces_stale(scenario):
    report(scenario, *sessions(100, 0.9, model="old", at=timezone.now() - timedelta(days=2)))
    report(scenario, *sessions(10, 0.5, model="new"), *sessions(10, 0))
    run = tune(scenario)
    cycle = cycle_of(run)
    assert (cycle.model, cycle.variants[0].sessions, cycle.variants[0].pass_rate) == ("new", 10, 0.5)
    assert "The model changed to new" in run.warnings[0]


def test_a_crash_counts_though_it_names_no_model(scenario):
    report(scenario, *sessions(30, model="new"), *sessions(10, passed=None, error=True))
    assert cycle_of(tune(scenario)).variants[0].pass_rate == 0.75


def test_a_stray_trace_that_names_a_model_does_not_displace_those_that_name_none(scenario):
    report(scenario, *sessions(100), *sessions(1, 0, model="stray"))
    assert cycle_of(tune(scenario)).variants[0].sessions == 100


def test_models_are_compared_when_the_model_is_the_parameter(apply):
    scenario = apply(parameters={"model": {"value": "small", "choices": ["small", "large"]}}).scenario
    report(scenario, *sessions(100, 0.5, model="small"))
    large = cycle_of(tune(scenario)).candidates[0]
    serve(scenario, large, 100, 0.9, model="large")
    run = tune(scenario)
    assert (run.proposal.variant.name, len(cycle_of(run).variants)) == (large, 2)


def test_the_schedule_runs_a_cycle_every_so_many_sessions(apply):
    scenario = apply(tuning={"every_sessions": 40}).scenario
    counts = []
    for _ in range(4):
        report(scenario, *sessions(25, 0.6))
        tune_if_due(scenario)
        counts.append(scenario.runs.count())
    assert counts == [0, 1, 1, 2]


def test_candidates_can_be_measured_offline(apply, quiz):
    scenario = apply(tuning={"measure_offline": True}).scenario
    report(scenario, *sessions(50, 0.6))
    run = finish(tune(scenario))

    cycle = cycle_of(run)
    assert {cycle.point(each).projection["pass_rate"].basis for each in cycle.candidates} == {"offline"}
    assert (run.status, run.metric_calls, run.test_calls) == ("succeeded", 5 * 6, 0)
    assert all(question.startswith("validation") for _, question in quiz.questions)


def test_a_rule_for_an_unknown_parameter_is_refused(apply):
    with pytest.raises(Invalid, match="Did you mean 'temperature'"):
        apply(tuning={"rules": {"temprature": {"lower": {}}}})


@pytest.mark.parametrize("at", [None, "2936-01-01T00:00Z"])
def test_one_session_on_another_model_does_not_displace_the_rest(scenario, at):
    report(scenario, *sessions(100, 0.9, model="usual"))
    report(scenario, *sessions(1, model="fallback", at=at))
    report(scenario, *sessions(1 if at else 0, model="usual"))
    cycle = cycle_of(tune(scenario))
    assert (cycle.model, cycle.variants[0].sessions >= 100) == ("usual", True)
    assert cycle.warnings[0] == "Most recent sessions are on usual. Left out: 1 session on fallback."
