import json
from datetime import timedelta

import pytest
from django.utils import timezone

from evolution.agents.chat import Outage
from evolution.agents.evaluator import Result
from evolution.core.errors import Invalid, Stale
from evolution.models import SYSTEM, Evaluation, Run
from evolution.workflows.engine import leases
from evolution.workflows.engine.advancing import advance
from evolution.workflows.engine.driver import drive
from evolution.workflows.search.runs import cancel_run, pause_run, resume_run, start_search
from tests.support.markup import figures_in, marked
from tests.support.quiz import answer, problems
from tests.support.races import race
from tests.support.scenarios import approve, finish, propose, search


def course(run):
    return [(step.outcome, step.child and step.child.components) for step in run.steps.all()], run.metric_calls


def begin(scenario, calls=20):
    """Leaves a run in the middle of its search."""
    run = start_search(actor=SYSTEM, scenario=scenario)
    drive(run, keep_going=lambda: run.metric_calls < calls)
    return run


def test_an_outage_pauses_the_run_scores_nothing_and_can_be_resumed(apply, quiz, reviewer):
    def failing(prompt, question):
        if len(quiz.questions) >= 20:
            raise Outage("The model is away.")
        return answer(prompt, question)

    quiz.answer = failing
    run = search(apply().scenario)
    assert (run.status, run.cause, run.metric_calls) == ("paused", "The model is away.", 20)
    assert Evaluation.objects.count() == 20

    quiz.answer = answer
    finish(resume_run(actor=reviewer, run=run))
    assert len(set(quiz.questions)) == len(quiz.questions)
    assert course(run) == course(search(apply(name="unbroken").scenario))


def test_a_paused_run_calls_no_model_until_it_is_resumed(scenario, quiz, reviewer):
    run = pause_run(actor=reviewer, run=begin(scenario))
    asked = len(quiz.questions)
    assert (finish(run).status, len(quiz.questions)) == ("paused", asked)
    assert finish(resume_run(actor=reviewer, run=run)).end == Run.End.PERFECT


def test_a_cancelled_run_is_over_and_its_scores_stay(scenario, quiz, reviewer):
    run = finish(cancel_run(actor=reviewer, run=begin(scenario)))
    assert (run.status, run.proposal, run.calls.count()) == ("cancelled", None, 0)
    for control in (pause_run, resume_run, cancel_run):
        with pytest.raises(Stale):
            control(actor=reviewer, run=run)

    search(scenario)
    assert len(set(quiz.questions)) == len(quiz.questions)


def test_a_scenario_has_one_search_at_a_time(scenario):
    start_search(actor=SYSTEM, scenario=scenario)
    with pytest.raises(Stale, match="Finish or cancel it first"):
        start_search(actor=SYSTEM, scenario=scenario)


@pytest.mark.parametrize(
    "change",
    [
        {"tasks": problems("validation", 7)},
        {"evaluate": "contains"},
        {"models": {"task": {"url": "http://model.invalid/v2", "model": "quiz"}}},
    ],
)
def test_old_scores_are_not_passed_off_as_new_after_a_change_during_a_pause(apply, reviewer, change):
    run = pause_run(actor=reviewer, run=begin(apply().scenario))
    apply(evolution=change)

    successor = resume_run(actor=reviewer, run=run)
    assert (run.status, successor.status, successor.metric_calls) == ("cancelled", "queued", 0)
    assert "changed while it waited" in run.cause


def test_a_promotion_during_a_run_is_what_its_result_is_compared_with(scenario, reviewer):
    run = begin(scenario)
    promoted = approve(propose(scenario, "Know about figs."), reviewer).variant
    assert finish(run).proposal.replaces == promoted


def test_a_holder_whose_lease_ran_out_records_nothing(scenario):
    run = start_search(actor=SYSTEM, scenario=scenario)
    advance(run)
    with leases.hold_lease(run) as lease:
        calls = leases.claim(run, lease, most=99)
        run.leases.update(expires_at=timezone.now() - timedelta(minutes=1))
        leases.break_dead_leases()
        leases.record(run, lease, [(call, Result(score=1)) for call in calls])
    assert (len(calls), Evaluation.objects.count(), run.calls.filter(lease=None).count()) == (4, 0, 6)


def test_workers_share_a_run_and_end_where_one_would(committed, apply, quiz):
    run = start_search(actor=SYSTEM, scenario=apply().scenario)
    race(*[lambda: drive(Run.objects.get(pk=run.pk))] * 3)

    run.refresh_from_db()
    assert len(set(quiz.questions)) == len(quiz.questions)
    assert course(run) == course(search(apply(name="alone").scenario))


@pytest.mark.parametrize(("missing", "advice"), [("train", "evolution.train"), ("models", "evolution.models")])
def test_a_scenario_that_cannot_be_searched_says_what_to_add(apply, missing, advice):
    with pytest.raises(Invalid, match=advice):
        start_search(actor=SYSTEM, scenario=apply(evolution={missing: None}).scenario)


def test_resuming_after_an_edit_spends_no_new_budget_unasked(apply, reviewer, pages):
    run = pause_run(actor=reviewer, run=begin(apply(gepa={"max_metric_calls": 100}).scenario))
    apply(gepa={"max_metric_calls": 100}, evolution={"tasks": problems("validation", 7)})
    client, left = pages(reviewer), 100 - run.metric_calls
    assert figures_in(*marked(client.post(f"/runs/{run.pk}/resume/", follow=True), "budget_left")) == [str(left)]
    assert Run.objects.get().status == "paused"

    client.post(f"/runs/{run.pk}/resume/", {"budget": "left"})
    successor = resume_run(actor=reviewer, run=pause_run(actor=reviewer, run=Run.objects.first()))
    assert (successor != run, successor.max_metric_calls) == (True, left)

    pause_run(actor=reviewer, run=successor)
    apply(gepa={"max_metric_calls": 100}, evolution={"tasks": problems("validation", 8)})
    client.post(f"/runs/{successor.pk}/resume/", {"budget": "new"})
    assert (Run.objects.count(), Run.objects.first().max_metric_calls) == (3, 100)


@pytest.mark.parametrize("is_new", [False, True])
def test_the_command_and_the_api_take_a_new_budget_only_when_told_to(apply, reviewer, api, command, is_new):
    runs = []
    for name in ("quiz", "other"):
        gepa = {"max_metric_calls": 30}
        runs.append(pause_run(actor=reviewer, run=begin(apply(name=name, gepa=gepa).scenario, calls=6)))
        apply(name=name, gepa=gepa, evolution={"tasks": problems("validation", 7)})
    by_api = api(reviewer, f"runs/{runs[0].pk}/resume" + "?new_budget=true" * is_new, {}).json()
    by_command = json.loads(command("optimize", "other", "--json", *["--new-budget"] * is_new))
    expected = [30 if is_new else 30 - run.metric_calls for run in runs]
    assert [by_api["max_metric_calls"], by_command["max_metric_calls"]] == expected
