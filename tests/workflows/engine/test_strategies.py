"""The conformance suite: what must hold for every strategy in the registry."""

from datetime import timedelta
from functools import partial
from typing import get_args

import pytest
from django.db import transaction
from django.utils import timezone

from evolution.core.problems import Example, Split
from evolution.core.replies import fenced
from evolution.core.settings.evolution import StrategyName
from evolution.models import SYSTEM
from evolution.workflows.engine.advancing import advance
from evolution.workflows.engine.driver import drive
from evolution.workflows.engine.leases import claim
from evolution.workflows.engine.strategies import STRATEGIES
from evolution.workflows.scenarios.curation import add_problems
from evolution.workflows.search.plans import plan_search
from evolution.workflows.search.runs import start_search
from tests.support.quiz import SEED_PROMPT, answer, problems
from tests.support.scenarios import search
from tests.support.scorers import answer_or_garbage, brittle_scorer


@pytest.fixture(params=STRATEGIES)
def scenario_with(request, apply):
    def scenario_with(evolution=None, rules=SEED_PROMPT, **gepa):
        data = {"train": problems("train", 18), "tasks": problems("validation", 12)} | (evolution or {})
        gepa = {"strategy": request.param, "max_metric_calls": 90} | gepa
        return apply(gepa=gepa, evolution=data, components={"rules": rules}, parameters={}).scenario

    return scenario_with


def course_of(run):
    steps = list(run.steps.values_list("outcome", "minibatch", "child__components", "calls_before"))
    return steps, run.best.components, run.metric_calls


def rehearsed(scenario, **options):
    """The course of a search that leaves nothing behind."""
    with transaction.atomic():
        course = course_of(search(scenario, **options))
        transaction.set_rollback(True)
    return course


def test_the_settings_offer_exactly_the_registered_strategies():
    assert set(get_args(StrategyName)) == set(STRATEGIES)


@pytest.mark.parametrize("budget", [1, 12, 25, 60])
def test_the_budget_is_a_hard_cap(scenario_with, quiz, budget):
    run = search(scenario_with(max_metric_calls=budget))
    paid = [question for _, question in quiz.questions if not question.startswith("test")]
    assert run.status == "succeeded"
    assert len(paid) == run.metric_calls <= budget


def test_reflections_are_capped_too(scenario_with, quiz):
    run = search(scenario_with(max_reflection_calls=2))
    assert (len(quiz.reflections), run.end) == (2, "max_reflection_calls")


def test_a_seed_decides_the_search(scenario_with):
    scenario = scenario_with()
    first, same, other = (rehearsed(scenario, seed=seed) for seed in (1, 1, 2))
    assert first == same != other


def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(scenario_with):
    scenario = scenario_with()
    unbroken, lost = rehearsed(scenario), []
    run = start_search(actor=SYSTEM, scenario=scenario)
    while run.is_active:
        drive(run, keep_going=partial(next, iter([True] * 3), False))
        # What a killed worker leaves: calls that it claimed and never recorded, under a lease that has run out.
        advance(run)
        lost += claim(run, run.leases.create(expires_at=timezone.now() - timedelta(minutes=1)), most=2)
    assert lost
    assert course_of(run) == unbroken


def test_the_test_split_is_unseen_until_one_last_pass(scenario_with, quiz):
    run = search(scenario_with())
    tested = [call for call in quiz.questions if call[1].startswith("test")]
    assert tested == quiz.questions[-12:]
    assert {prompt for prompt, _ in tested} == {SEED_PROMPT, run.best.components["rules"]}
    assert not any("test question" in request or "validation question" in request for request in quiz.reflections)
    projected = run.proposal.projection["score"]
    assert (projected["basis"], projected["optimistic"], projected["n"]) == ("test", False, 6)


def test_its_plan_and_pages_are_in_its_own_words(scenario_with, pages, viewer):
    scenario = scenario_with()
    plan, run = plan_search(scenario), search(scenario)
    words, page = plan.strategy.wording, pages(viewer).get(run.get_absolute_url())
    assert words.step in plan.summary()["Pays for"]
    assert words.merit in page.text
    assert {pages(viewer).get(step.get_absolute_url()).status_code for step in run.steps.all()} == {200}


@pytest.mark.parametrize(("wrong", "right"), [(0, 1), (-10, 0), (1, 5)])
def test_a_child_cannot_win_by_breaking_the_scorer(scenario_with, quiz, tmp_path, wrong, right):
    quiz.answer, quiz.rewrite = answer_or_garbage, lambda request: fenced("Garbage: know ants, bees, cats, figs.")
    evolution = {"evaluate": brittle_scorer(tmp_path, wrong, right)}
    scenario = scenario_with(
        evolution, "Know ants, bees, cats, dogs, eels.", perfect_score=right, max_reflection_calls=1
    )
    run = search(scenario)
    assert run.steps.exclude(child=None).exists()
    assert (run.best, run.proposal, run.end) == (run.start, None, "max_reflection_calls")


def test_an_error_of_the_live_variant_is_no_gain(scenario_with, quiz, tmp_path):
    def garbage_on_figs(prompt, question):
        return "garbage" if prompt == SEED_PROMPT and "figs" in question else answer(prompt, question)

    quiz.answer, quiz.rewrite = garbage_on_figs, lambda request: fenced(f"{SEED_PROMPT} Know about figs.")
    run = search(scenario_with({"evaluate": brittle_scorer(tmp_path)}, max_reflection_calls=2))
    assert (len(quiz.reflections), run.proposal) == (2, None)


def test_a_new_validation_problem_loses_no_earlier_work(scenario_with, quiz, reviewer):
    scenario = scenario_with(max_reflection_calls=2)
    first = search(scenario)
    add_problems(actor=reviewer, scenario=scenario, examples=[Example("new on figs", "figs")], split=Split.VALIDATION)
    second = search(scenario_with(max_reflection_calls=1))
    assert second.best.components["rules"].count("Know") >= first.best.components["rules"].count("Know") == 2
    assert len(set(quiz.questions)) == len(quiz.questions)
