import pytest

from evolution.core.errors import Stale
from evolution.core.problems import Example, Split
from evolution.models import SYSTEM, Trace
from evolution.queries.review.evidence import evidence_for
from evolution.workflows.scenarios.curation import (
    add_problems,
    correct_problem,
    problems_from_traces,
    retire_problem,
    set_must_pass,
)
from evolution.workflows.search.measurements import score_proposal
from evolution.workflows.traffic.traces import record_traces
from tests.support.quiz import problems
from tests.support.scenarios import approve, finish, propose


def first(scenario, split):
    return scenario.problems.in_split(split).first()


def test_a_correction_is_a_new_problem_and_old_evidence_stands(scenario, apply, reviewer):
    proposal = finish(propose(scenario).evidence_run).proposal
    old = set_must_pass(actor=reviewer, problem=first(scenario, Split.VALIDATION), must_pass=True)
    new = correct_problem(actor=reviewer, problem=old, example=Example(old.input, "wasps"), reason="Mislabelled.")
    apply()

    old.refresh_from_db()
    new.refresh_from_db()
    assert (old.expected, old.splits, new.splits, new.must_pass) == ("ants", [], ["validation"], True)
    assert evidence_for(proposal)[1].result.better == 1


def test_what_people_add_and_retire_outlasts_apply(scenario, apply, reviewer):
    [added] = add_problems(actor=reviewer, scenario=scenario, examples=[Example("new", "x")], split=Split.TRAIN)
    retired = retire_problem(actor=reviewer, problem=first(scenario, Split.TRAIN), reason="Out of date.")
    assert not apply().changed
    assert (added in scenario.problems.in_use(), retired in scenario.problems.in_use()) == (True, False)


def test_a_test_input_never_enters_another_split(scenario, apply, reviewer):
    leak = Example(first(scenario, Split.TEST).input, "other")
    assert add_problems(actor=reviewer, scenario=scenario, examples=[leak], split=Split.TRAIN) == []
    add_problems(actor=reviewer, scenario=scenario, examples=[Example("secret", "x")], split=Split.TEST)
    apply(evolution={"train": [{"input": "secret", "expected": "y"}, *problems("train", 3)]})
    assert not scenario.problems.in_split(Split.TRAIN).filter(input="secret").exists()


def test_failing_a_must_pass_problem_takes_a_recorded_override(scenario, reviewer, api):
    bees = scenario.problems.get(input="train question 1 on bees")
    set_must_pass(actor=reviewer, problem=bees, must_pass=True)
    proposal = finish(propose(scenario).evidence_run).proposal

    refused = api(reviewer, f"proposals/{proposal.pk}/approve", {"deployment": 1})
    assert (refused.status_code, "fails 1 must-pass problem" in refused.json()["detail"]) == (409, True)
    approve(proposal, reviewer, override="Bees are out of scope.")
    event = scenario.events.get(action="proposal.must_pass_overridden")
    assert (event.reason, event.after["failed"]) == (proposal.decisions.get().override, [bees.pk])


def test_a_must_pass_problem_with_no_score_blocks_until_it_is_scored(scenario, reviewer):
    proposal = finish(propose(scenario).evidence_run).proposal
    set_must_pass(actor=reviewer, problem=first(scenario, Split.TRAIN), must_pass=True)
    with pytest.raises(Stale, match="no score"):
        approve(proposal, reviewer, override="")
    run = finish(score_proposal(actor=reviewer, proposal=proposal))
    assert (run.metric_calls + run.test_calls, approve(proposal, reviewer).status) == (1, "approved")


def test_a_large_log_gives_a_sample_of_problems(scenario, reviewer, monkeypatch):
    monkeypatch.setattr("evolution.workflows.scenarios.curation.MOST_TRACES_TAKEN", 4)
    reports = [{"session": f"s{n}", "input": f"Served {n}", "expected": "yes"} for n in range(9)]
    record_traces(actor=SYSTEM, scenario=scenario, reports=reports)
    made = problems_from_traces(actor=reviewer, scenario=scenario, traces=Trace.objects.all(), split=None)
    assert (made.added, made.plan.traces, made.plan.repeated) == (4, 9, 0)
