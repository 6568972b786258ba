import re

import pytest
from django.utils.html import escape, strip_tags

from evolution.core.roles import Role
from evolution.models import SYSTEM, Membership, Run
from evolution.workflows.review.revisions import propose_again, request_changes
from evolution.workflows.search.runs import end_run
from evolution.workflows.traffic.tuning import start_cycle
from tests.support.scenarios import approve, finish, propose, search
from tests.support.traffic import report, sessions


@pytest.fixture
def inbox(pages):
    return lambda user: " ".join(strip_tags(pages(user).get("/").text).split())


def test_the_inbox_counts_approvals_and_says_whether_mine_is_one(apply, inbox, reviewer, second_reviewer, viewer):
    proposal = finish(propose(apply(review={"approvals": 2}).scenario).evidence_run).proposal
    assert "Needs your review 0 of 2 approvals" in inbox(reviewer)
    approve(proposal, reviewer)
    assert "You approved 1 of 2 approvals (reviewer)" in inbox(reviewer)
    assert "Needs your review 1 of 2 approvals" in inbox(second_reviewer)
    assert "Needs your review" not in inbox(viewer)

    Membership.objects.filter(user=reviewer).update(role=Role.VIEWER)
    assert "0 of 2 approvals" in inbox(reviewer)
    assert "You approved" not in inbox(reviewer)


def test_an_author_is_not_asked_to_review(scenario, inbox, reviewer):
    propose(scenario, actor=reviewer)
    assert "Yours" in inbox(reviewer)
    assert "Needs your review" not in inbox(reviewer)


def test_the_inbox_follows_scoring(scenario, inbox, reviewer):
    run = propose(scenario).evidence_run
    assert "Being scored" in inbox(reviewer)
    end_run(SYSTEM, run, Run.Status.FAILED, cause="The model is down.")
    assert re.search("Scoring failed.*1 blocker.*The model is down.", inbox(reviewer))


def test_the_inbox_has_todays_blockers(apply, scenario, inbox, reviewer):
    finish(propose(scenario).evidence_run)
    assert "blocker" not in inbox(reviewer)
    apply(evolution={"evaluate": "contains"})
    assert re.search("1 blocker.*Its scores are out of date", inbox(reviewer))


def test_blockers_that_take_much_evidence_to_find_are_fetched_after_the_page(scenario, pages, reviewer, monkeypatch):
    monkeypatch.setattr("evolution.views.review.proposals.INBOX_PROBLEMS", 12)
    runs = [propose(scenario, text).evidence_run for text in ("Know ants.", "Know bees.")]
    for run in runs:
        end_run(SYSTEM, run, Run.Status.FAILED, cause="The model is down.")
    page = pages(reviewer).get("/").text
    assert [page.count(text) for text in ("The model is down.", "Check for blockers", "0 of 1 approval")] == [1, 1, 2]
    [(target, address)] = re.findall(r'id="(standing-\d+)" hx-get="([^"]+)"', page)
    row = pages(reviewer).get(address, headers={"HX-Request": "true", "HX-Target": target}).text
    assert ("The model is down." in row, "hx-get" in row, "<html" in row) == (True, False, False)


def test_a_title_quotes_the_change_and_the_diff_counts_its_words(scenario, pages, reviewer):
    proposal = propose(scenario, "Answer the question.\n- Don't guess.\n- Be well-read.")
    page = pages(reviewer).get(proposal.get_absolute_url()).text
    assert (proposal.title, "+4 \N{MINUS SIGN}0 words" in page) == ("Add “Don't guess”, and 1 more edit", True)


def test_a_rewrite_that_was_not_scored_on_its_minibatch_is_given_no_score(apply, pages, reviewer):
    run = search(apply(gepa={"max_reflection_calls": 1}).scenario)
    assert "went from" in pages(reviewer).get(run.proposal.get_absolute_url()).text
    run.steps.update(child_sum=None)
    assert "went from" not in pages(reviewer).get(run.proposal.get_absolute_url()).text


def test_the_inbox_shows_requested_changes(scenario, inbox, reviewer):
    proposal = finish(propose(scenario).evidence_run).proposal
    run = request_changes(actor=reviewer, proposal=proposal, reason="Mention bees.")
    assert re.search("Changes requested.*Being revised.*reviewer asked: Mention bees.", inbox(reviewer))
    assert "Needs your review" not in inbox(reviewer)
    end_run(SYSTEM, run, Run.Status.FAILED, cause="The model is down.")
    assert "Revision failed" in inbox(reviewer)


def test_proposals_of_every_origin_are_named_for_what_they_change(apply, pages, admin):
    scenario = apply(gepa={"max_reflection_calls": 1}).scenario
    report(scenario, *sessions(60, 0.6))
    made = [search(scenario).proposal, start_cycle(actor=SYSTEM, scenario=scenario).proposal]
    made += [
        propose(scenario, "Answer.", temperature=0.5),
        apply(components={"rules": "Answer the question now."}).proposal,
    ]
    assert [proposal.title for proposal in made] == [
        "Add “Know about ants”",
        "Set max_steps to 120 and set max_llm_calls to 90",
        "Change “Answer the question” to “Answer”, and 1 more edit",
        "Change “Answer the question” to “Answer the question now”",
    ]
    assert all(escape(proposal.title) in pages(admin).get("/").text for proposal in made)


def test_a_stale_proposal_stays_in_its_authors_inbox_until_it_is_reapplied(scenario, pages, reviewer, admin):
    stale = propose(scenario, actor=reviewer)
    approve(propose(scenario, None, temperature=0.5), admin)
    assert [list(pages(user).get("/").context["stale"]) for user in (reviewer, admin)] == [[stale], []]
    propose_again(actor=admin, proposal=stale)
    assert not pages(reviewer).get("/").context["stale"]
