"""Every page that speaks of a proposal gives the figure and the verdict that its own page gives."""

import re

import pytest

from evolution.models import SYSTEM
from evolution.workflows.rollouts.deployments import roll_back
from tests.support.markup import badges_on, marked
from tests.support.pairs import rate_next, scored_proposal
from tests.support.quiz import TOPICS, problems
from tests.support.scenarios import approve, finish, propose, search


def verdicts_on(client, address):
    """Lists a page's figures and verdicts, with those of the rows that it fetches afterwards."""
    page = client.get(address)
    later = re.findall(r'id="(standing-\d+)" hx-get="([^"]+)"', page.text)
    parts = [page, *(client.get(url, headers={"HX-Request": "true", "HX-Target": row}) for row, url in later)]
    return [text for part in parts for kind in ("proposal_figure", "proposal_verdict") for text in marked(part, kind)]


def lists_of(proposal):
    return ["/", "/scenarios/quiz/", "/scenarios/quiz/proposals/", proposal.variant.get_absolute_url()]


def test_a_search_has_one_figure_on_its_run_its_proposal_and_every_list(scenario, pages, viewer):
    run, client = search(scenario), pages(viewer)
    own = verdicts_on(client, run.proposal.get_absolute_url())
    assert len(own) == 2
    assert [verdicts_on(client, each) for each in [run.get_absolute_url(), *lists_of(run.proposal)]] == [own] * 5


def test_no_list_shows_a_gain_for_a_change_that_raters_find_worse(apply, pages, reviewer):
    proposal, client = scored_proposal(apply), pages(reviewer)
    rate_next(reviewer, proposal, 10, live=True)
    own = verdicts_on(client, proposal.get_absolute_url())
    assert (len(own), client.get(proposal.get_absolute_url()).context["conclusion"].tone) == (2, "error")
    assert [verdicts_on(client, each) for each in lists_of(proposal)] == [own] * 4


def test_a_loss_that_blocks_is_the_verdict_though_the_test_is_too_small_to_show_it(apply, pages, viewer):
    splits = {"tasks": problems("validation", 24), "test": problems("test", 2)}
    scenario = apply(components={"rules": " ".join(TOPICS)}, evolution=splits).scenario
    proposal = finish(propose(scenario, "ants").evidence_run).proposal
    shown = pages(viewer).get(proposal.get_absolute_url()).context
    assert shown["findings"].blocker_kinds >= {"loss"}
    assert (shown["conclusion"].tone, shown["conclusion"].figure) == ("error", "100.0% → 16.7%")


def test_the_gain_on_validation_does_not_compete_with_the_verdict(apply, pages, viewer):
    scenario = apply(evolution={"tasks": problems("validation", 2)}).scenario
    page = pages(viewer).get(finish(propose(scenario).evidence_run).proposal.get_absolute_url()).text
    assert page.index('data-kind="gain_shrinks"') > page.index('id="evidence"')


@pytest.mark.parametrize("address", ["/proposals/{}/", "/scenarios/quiz/proposals/"])
def test_a_proposal_that_was_rolled_back_does_not_look_like_a_success(scenario, pages, reviewer, address):
    proposal = approve(finish(propose(scenario).evidence_run).proposal, reviewer)
    roll_back(actor=SYSTEM, scenario=scenario, deployment=2, reason="It is rude.")
    badges = badges_on(pages(reviewer).get(address.format(proposal.pk)))
    assert ("rolled-back" in badges, "approved" in badges) == (True, False)
