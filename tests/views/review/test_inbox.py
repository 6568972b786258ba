import re

import pytest
from django.utils.html import escape

from evolution.core.roles import Role
from evolution.models import SYSTEM, Membership, Run
from evolution.workflows.review.revisions import propose_again, request_changes
from evolution.workflows.search.runs import end_run
from evolution.workflows.traffic.tuning import start_cycle
from tests.support.markup import badges_on, figures_in, links_on, marked
from tests.support.scenarios import approve, finish, propose, search
from tests.support.traffic import report, sessions


@pytest.fixture
def inbox(pages):
    """Gives the one row's standing, and the kinds of its badges."""

    def row(user):
        page = pages(user).get("/")
        [(standing, _)] = page.context["rows"]
        return standing, set(badges_on(page))

    return row


def test_the_inbox_counts_approvals_and_says_whether_mine_is_one(apply, inbox, reviewer, second_reviewer, viewer):
    def seen_by(user):
        standing, badges = inbox(user)
        return standing.approvers, badges

    proposal = finish(propose(apply(review={"approvals": 2}).scenario).evidence_run).proposal
    assert seen_by(reviewer) == ([], {"open"})
    approve(proposal, reviewer)
    assert seen_by(reviewer) == (["reviewer"], {"approved"})
    assert seen_by(second_reviewer) == (["reviewer"], {"open"})
    assert seen_by(viewer) == (["reviewer"], set())

    Membership.objects.filter(user=reviewer).update(role=Role.VIEWER)
    assert seen_by(reviewer) == ([], set())


def test_an_author_is_not_asked_to_review(scenario, inbox, reviewer):
    propose(scenario, actor=reviewer)
    assert inbox(reviewer)[1] & {"yours", "open"} == {"yours"}


def test_the_inbox_follows_scoring(scenario, inbox, reviewer):
    run = propose(scenario).evidence_run
    assert "running" in inbox(reviewer)[1]
    end_run(SYSTEM, run, Run.Status.FAILED, cause="The model is down.")
    standing, badges = inbox(reviewer)
    assert (standing.blocker_kinds, badges) == ({"scoring_failed"}, {"open", "failed", "error"})


def test_the_inbox_has_todays_blockers(apply, scenario, inbox, reviewer):
    finish(propose(scenario).evidence_run)
    assert "error" not in inbox(reviewer)[1]
    apply(evolution={"evaluate": "contains"})
    standing, badges = inbox(reviewer)
    assert (standing.blocker_kinds, "error" in badges) == ({"old_evidence"}, True)


def test_blockers_that_take_much_evidence_to_find_are_fetched_after_the_page(scenario, pages, reviewer, monkeypatch):
    monkeypatch.setattr("evolution.views.review.proposals.INBOX_PROBLEMS", 12)
    runs = [propose(scenario, text).evidence_run for text in ("Know ants.", "Know bees.")]
    for run in runs:
        end_run(SYSTEM, run, Run.Status.FAILED, cause="The model is down.")
    page = pages(reviewer).get("/").text
    assert [page.count(text) for text in ("The model is down.", "See its verdict", "0 of 1 approval")] == [1, 1, 2]
    [(target, address)] = re.findall(r'id="(standing-\d+)" hx-get="([^"]+)"', page)
    row = pages(reviewer).get(address, headers={"HX-Request": "true", "HX-Target": target}).text
    assert ("The model is down." in row, "hx-get" in row, "<html" in row) == (True, False, False)


def test_a_title_quotes_the_change_and_the_diff_counts_its_words(scenario, pages, reviewer):
    proposal = propose(scenario, "Answer the question.\n- Don't guess.\n- Be well-read.")
    page = pages(reviewer).get(proposal.get_absolute_url()).text
    assert (proposal.title, "+4 \N{MINUS SIGN}0 words" in page) == ("Add “Don't guess”, and 1 more edit", True)


def test_a_rewrite_that_was_not_scored_on_its_minibatch_is_given_no_score(apply, pages, reviewer):
    run = search(apply(gepa={"max_reflection_calls": 1}).scenario)
    [scores] = marked(pages(reviewer).get(run.proposal.get_absolute_url()), "minibatch_scores")
    assert tuple(map(float, figures_in(scores))) == run.steps.values_list("parent_sum", "child_sum").get()
    run.steps.update(child_sum=None)
    assert marked(pages(reviewer).get(run.proposal.get_absolute_url()), "minibatch_scores") == []


def test_the_inbox_shows_requested_changes(scenario, inbox, reviewer):
    proposal = finish(propose(scenario).evidence_run).proposal
    run = request_changes(actor=reviewer, proposal=proposal, reason="Mention bees.")
    standing, badges = inbox(reviewer)
    assert ([each.reason for each in standing.requests], badges) == (["Mention bees."], {"warning", "running"})
    end_run(SYSTEM, run, Run.Status.FAILED, cause="The model is down.")
    assert "failed" in inbox(reviewer)[1]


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
        "Tune max_steps and max_llm_calls for a higher pass rate",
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


def test_a_stale_result_of_a_search_is_listed_for_those_who_could_reapply_it(scenario, pages, reviewer, viewer, admin):
    stale = search(scenario).proposal
    approve(propose(scenario, None, temperature=0.5), admin)
    assert [list(pages(user).get("/").context["stale"]) for user in (reviewer, viewer)] == [[stale], []]


@pytest.mark.parametrize(("traffic", "warnings"), [(20, 1), (100, 0)])
def test_reapply_warns_that_a_canary_will_make_it_stale_again(scenario, pages, reviewer, traffic, warnings):
    stale = propose(scenario)
    approve(propose(scenario, None, temperature=0.5), reviewer, traffic=traffic)
    assert len(marked(pages(reviewer).get(stale.get_absolute_url()), "canary_first")) == warnings


def test_an_author_who_may_not_reapply_is_shown_the_way_on(scenario, pages, reviewer, viewer):
    Membership.objects.filter(user=viewer).update(role=Role.PROPOSER)
    stale = propose(scenario, actor=viewer)
    approve(propose(scenario, None, temperature=0.5), reviewer)
    assert "/scenarios/quiz/proposals/new/" in links_on(pages(viewer).get(stale.get_absolute_url()))
