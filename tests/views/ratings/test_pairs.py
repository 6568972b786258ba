from csv import DictReader

from pytest_django.asserts import assertContains, assertNotContains

from evolution.agents import simulated
from evolution.management.demo_ratings import set_up_replies
from evolution.models import PairRating, Rating
from evolution.workflows.review.decisions import reject_proposal
from tests.support.markup import links_on
from tests.support.pairs import LIVE_OUTPUT, rate_next, review_of, scored_proposal
from tests.support.quiz import problems
from tests.support.scenarios import finish, propose


def test_a_rater_goes_through_pairs_with_plain_forms_and_never_learns_the_sides(apply, pages, reviewer, admin):
    proposal = scored_proposal(apply, evolution={"tasks": problems("validation", 6), "test": []})
    client, address = pages(reviewer), proposal.get_absolute_url()
    assertContains(client.get(address), "/transcripts/?")
    page = client.get(f"{address}pairs/")
    for telling in (proposal.variant.name, proposal.replaces.name, "/evaluations/", "/problems/1"):
        assertNotContains(page, telling)
    assertNotContains(client.get(address), "/transcripts/?")

    pair = page.context["pair"]
    assert pages(admin).get(pair.get_absolute_url()).url == f"{address}pairs/"
    assertContains(client.post(pair.get_absolute_url(), {"a": "0.25", "b": "7"}), 'value="0.25"', status_code=422)
    page = client.post(pair.get_absolute_url(), {"choice": "a" if pair.a == LIVE_OUTPUT else "b"}, follow=True)
    skipped = page.context["pair"]
    page = client.post(f"{skipped.get_absolute_url()}skip/", follow=True)
    assert (list(page.context["skipped"]), skipped.get_absolute_url() in links_on(page)) == ([skipped], True)
    page = client.get(address)
    for words in ("and worse on 1", "not settled", "may disagree about the winner", "1 pair was skipped"):
        assertContains(page, words)


def test_the_demos_simulated_ratings_expose_its_judge_and_are_marked(db, pages, reviewer, monkeypatch, command):
    monkeypatch.setattr(simulated, "SECONDS_PER_CALL", 0)
    set_up_replies(print)
    proposal = set_up_replies(print).proposals.get()
    page = pages(reviewer).get(proposal.get_absolute_url())
    for words in ("find it clearly worse", "simulated ratings.", "scorer disagree about", "ratings are simulated"):
        assertContains(page, words)
    assertContains(page, "asks for 5 rated pairs, and it has 0")
    assert review_of(proposal).left >= 5
    assert {each.is_simulated for model in (Rating, PairRating) for each in model.objects.all()} == {True}
    assertContains(pages(reviewer).get("/scenarios/demo-replies/ratings/"), "30 of them only by a simulation")
    assert "0.0% → 100.0% answered right (simulated)" in command("optimize", "demo-replies", "--judge")
    page = pages(reviewer).get("/scenarios/demo-replies/scorers/")
    assert page.context["chosen"].waiting.get_absolute_url() in links_on(page)
    assertNotContains(pages(reviewer).get(page.context["chosen"].waiting.get_absolute_url()), "Nobody has rated")


def test_pair_ratings_are_listed_and_exported_with_their_sides_only_once_it_is_decided(apply, pages, reviewer, viewer):
    def exported(user):
        text = pages(user).get("/scenarios/quiz/ratings/export.csv?of=pairs").getvalue().decode("utf-8-sig")
        return [(row["rater"], row["before"], row["after"], row["a"] != "") for row in DictReader(text.splitlines())]

    proposal = scored_proposal(apply)
    rate_next(reviewer, proposal, 1, live=True)
    assert "?of=pairs" in links_on(pages(reviewer).get("/scenarios/quiz/ratings/"))
    assertNotContains(pages(reviewer).get("/scenarios/quiz/ratings/?of=pairs"), "Live: 1")
    assert exported(reviewer) == [("reviewer", "", "", True)]
    assert exported(viewer) == [("reviewer", "1.0", "0.0", False)]
    reject_proposal(actor=reviewer, proposal=proposal, reason="Worse.")
    assertContains(pages(reviewer).get("/scenarios/quiz/ratings/?of=pairs"), "Live: 1")


def test_a_pair_shows_the_whole_of_what_the_agent_got_and_no_other_column(apply, pages, reviewer, api):
    columns = {"policy": "Long. " * 40 + "The end.", "old_reply": "no idea"}
    splits = {"tasks": [each | columns for each in problems("validation", 2)], "test": []}
    scenario = apply(evolution=splits).scenario
    proposal = finish(propose(scenario, "Know about ants. {policy}").evidence_run).proposal
    page = pages(reviewer).get(f"{proposal.get_absolute_url()}pairs/")
    assert ("The end." in page.text, "old_reply" in page.text) == (True, False)
    assert list(api(reviewer, f"proposals/{proposal.pk}/pairs").json()["pairs"][0]["variables"]) == ["policy"]
