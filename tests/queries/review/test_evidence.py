from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from evolution.queries.review.blockers import Findings
from evolution.queries.review.conclusions import conclusion_as_text
from evolution.queries.review.evidence import evidence_for
from evolution.queries.scenarios.scores import split_scores
from tests.support.markup import figures_on
from tests.support.quiz import SEED_PROMPT, answer
from tests.support.scenarios import finish, propose, search
from tests.support.scorers import answer_or_garbage, brittle_scorer


@pytest.mark.parametrize(("wrong", "right"), [(0, 1), (-10, -4)])
def test_an_error_of_the_new_variant_alone_is_the_lowest_score(apply, quiz, tmp_path, pages, viewer, wrong, right):
    quiz.answer = answer_or_garbage
    scenario = apply(
        components={"rules": "Know ants, bees, cats, dogs, eels."},
        evolution={"evaluate": brittle_scorer(tmp_path, wrong, right)},
    ).scenario
    run = finish(propose(scenario, "Garbage but for figs.").evidence_run)
    test, mean = evidence_for(run.proposal)[0], pytest.approx((right + 5 * wrong) / 6)
    assert (test.result.better, test.result.worse, test.failures, test.errors) == (1, 5, 5, 0)
    assert run.proposal.projection["score"]["value"] == mean
    assert ["5"] in figures_on(pages(viewer).get(run.proposal.get_absolute_url()), "own_errors")
    assert "5 errors" in conclusion_as_text(Findings(run.proposal))

    [(_, score)] = split_scores(scenario, run.setup, [run.best])
    assert (score.value, score.is_partial) == (mean, False)
    assert pages(viewer).get("/scenarios/quiz/heat-map/").context["map"].rows[-1].mean == mean


def test_an_error_of_the_live_variant_or_of_both_is_left_out(apply, quiz, tmp_path):
    def reply(prompt, question):
        is_broken = "bees" in question or ("ants" in question and prompt == SEED_PROMPT)
        return "garbage" if is_broken else answer(prompt, question)

    quiz.answer = reply
    scenario = apply(evolution={"evaluate": brittle_scorer(tmp_path)}, gepa={"max_reflection_calls": 1}).scenario
    test = evidence_for(finish(propose(scenario, "Know about ants.").evidence_run).proposal)[0]
    assert (test.result.better, test.result.change.n, test.errors, test.failures) == (0, 4, 2, 0)
    assert "on 2 of 6 validation problems" in search(scenario).warnings[-1]


def test_a_run_counts_only_the_problems_behind_its_score(apply, quiz, tmp_path, api, viewer):
    quiz.answer = lambda prompt, question: "garbage" if "bees" in question else answer(prompt, question)
    run = search(apply(evolution={"evaluate": brittle_scorer(tmp_path)}, gepa={"max_reflection_calls": 1}).scenario)
    assert api(viewer, f"runs/{run.pk}").json()["scored_on"] == 5


def test_the_migration_marks_a_stored_projection_that_left_errors_out(apply, quiz, tmp_path):
    quiz.answer = answer_or_garbage
    scenario = apply(evolution={"evaluate": brittle_scorer(tmp_path)}).scenario
    for text in ("Garbage but for figs.", "Know about figs."):
        finish(propose(scenario, text).evidence_run)
    import_module("evolution.migrations.0011_searched_inputs").qualify_projections(apps, connection.schema_editor())
    assert [each.projection["score"]["optimistic"] for each in scenario.proposals.order_by("id")] == [True, False]
