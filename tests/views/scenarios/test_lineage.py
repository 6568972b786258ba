import re

import numpy as np
import pytest

from evolution.core.content import Content
from evolution.core.problems import Split
from evolution.models import Lineage, Variant
from evolution.queries.scenarios.scores import SplitScore, best_of
from evolution.workflows.scenarios.variants import store_variant
from tests.support.markup import marked
from tests.support.quiz import SEED_PROMPT, problems
from tests.support.scenarios import approve, finish, propose, search


def best_among(rows, statuses=None):
    scores = {key: SplitScore(Split.VALIDATION, np.array(row, float)) for key, row in enumerate(rows)}
    return best_of(scores, statuses or {})


def marked_best(client, page):
    rows = re.split(r"<li>|<tr>", client.get(f"/scenarios/quiz/{page}/").text)
    return [re.search(r'class="id"[^>]*>(.*?)<', row)[1] for row in rows[1:] if "badge best" in row]


@pytest.mark.parametrize("strategy", ["classic", "auto"])
def test_the_lineage_and_the_heat_map_mark_the_best_variant(strategy, apply, pages, viewer):
    run = search(apply(gepa={"strategy": strategy, "max_reflection_calls": 3}).scenario)
    assert marked_best(pages(viewer), "lineage") == marked_best(pages(viewer), "heat-map") == [run.best.name]


@pytest.mark.parametrize("calls", [60, 90])
def test_the_result_of_a_small_run_is_marked_best(apply, pages, viewer, calls):
    splits = {split: problems(split, 36) for split in ("train", "test")} | {"tasks": problems("validation", 36)}
    run = search(apply(gepa={"strategy": "auto", "max_metric_calls": calls}, evolution=splits).scenario)
    assert run.proposal
    assert marked_best(pages(viewer), "variants") == marked_best(pages(viewer), "heat-map") == [run.best.name]


def test_a_tie_goes_against_a_variant_that_was_turned_down():
    assert best_among([[1, 0], [0, 1]], {1: "rolled back"}) == {0}


def test_a_small_lead_is_best_though_no_two_variants_share_all_their_problems():
    rows = [[1, 0, 0, 1, 0, 1], [1, 1, None, 1, None, None], [0, None, 0, None, None, None]]
    assert best_among(rows) == {1}


def test_scores_of_an_earlier_scorer_are_marked_as_outdated_wherever_they_show(apply, pages, viewer):
    run = search(apply().scenario)
    tables = (f"/scenarios/quiz/{page}/" for page in ("variants", "heat-map", "compare"))
    addresses = [run.get_absolute_url(), run.best.get_absolute_url(), *tables]

    def marked():
        return {"data-outdated" in pages(viewer).get(address, follow=True).text for address in addresses}

    assert marked() == {False}
    apply(evolution={"evaluate": {"name": "judge", "rubric": "Be strict."}})
    assert marked() == {True}
    apply()
    assert marked() == {False}


def test_a_closed_proposal_says_that_its_scores_are_from_an_earlier_scorer(apply, pages, reviewer):
    proposal = approve(search(apply().scenario).proposal, reviewer)
    assert "data-outdated" not in pages(reviewer).get(proposal.get_absolute_url()).text
    apply(evolution={"evaluate": {"name": "judge", "rubric": "Be strict."}})
    assert "data-outdated" in pages(reviewer).get(proposal.get_absolute_url()).text


def test_a_finished_run_gives_its_proposals_figure_and_no_cost_of_a_judge_that_it_lacks(scenario, pages, viewer):
    run = search(scenario)
    page = pages(viewer).get(run.get_absolute_url()).text
    shown = re.findall(r'<span class="big"[^>]*>.* → (.*?)<', page)
    assert (shown, "data-result" in page) == ([f"{run.proposal.projection['score']['value']:.1%}"], False)
    assert "data-judge-cost" not in page


def test_variants_that_tie_are_both_best(scenario, pages, viewer):
    for rules in ("Know about ants.", "Know about bees."):
        finish(propose(scenario, rules).evidence_run)
    assert marked_best(pages(viewer), "lineage") == marked_best(pages(viewer), "heat-map") == ["manual-v1", "manual-v2"]


@pytest.mark.parametrize(("partial", "best"), [([1, 1, 1, None], {2}), ([1, 1, None, None], {1})])
def test_a_partly_scored_variant_is_best_if_it_gains_most_on_the_problems_that_it_has(partial, best):
    rows = [[1, 0, 0, 0], [1, 1, 0, 0], partial]
    assert best_among(rows) == best


def test_a_variant_that_is_reached_again_does_not_become_its_own_descendant(scenario):
    baseline, child = scenario.variants.get(), propose(scenario).variant
    origin = Variant.Origin.REFLECTION
    grandchild = store_variant(scenario, Content({"rules": "More."}), origin=origin, parent=child)
    for earlier in (baseline, child):
        assert store_variant(scenario, earlier.content, origin=origin, parent=grandchild) == earlier
    assert list(Lineage.objects.values_list("parent", "child")) == [(baseline.pk, child.pk), (child.pk, grandchild.pk)]


def test_the_baseline_shows_no_parent_even_if_one_is_stored(apply, quiz, pages, api, viewer):
    replies = iter([f"{SEED_PROMPT} Know about ants, bees, cats, dogs and eels.", *[SEED_PROMPT] * 9])
    quiz.rewrite = lambda request: f"```\n{next(replies)}\n```"
    scenario = apply(gepa={"max_reflection_calls": 3}).scenario
    run, baseline = search(scenario), scenario.variants.first()
    assert run.steps.filter(parent=run.best, child=baseline).exists()
    assert not baseline.parent_links.exists()

    Lineage.objects.create(parent=run.best, child=baseline)
    page = pages(viewer).get(baseline.get_absolute_url()).context
    assert (page["parents"], page["steps"]) == ([], [])
    assert pages(viewer).get(run.best.get_absolute_url()).context["children"] == []
    assert marked(pages(viewer).get("/scenarios/quiz/lineage/"), "other_parents") == []
    assert api(viewer, "scenarios/quiz/variants").json()["variants"][-1]["parents"] == []
