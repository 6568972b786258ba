import pytest

from evolution.agents.chat import RequestFailed
from evolution.core.content import Content
from evolution.core.errors import Invalid, NotFound, Stale
from evolution.core.problems import Example, Split
from evolution.models import SYSTEM, TestExposure
from evolution.queries.review.blockers import Findings
from evolution.workflows.ratings.pairs import draw_pairs, rate_pair, skip_pair
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.review.revisions import edit_proposal, propose_again
from evolution.workflows.scenarios.curation import add_problems
from evolution.workflows.search.measurements import score_proposal
from tests.support.pairs import LIVE_OUTPUT, SPLITS, prefer, rate_next, review_of, scored_proposal
from tests.support.quiz import answer
from tests.support.scenarios import UNUSED_URL, approve, finish, propose


def kinds(proposal):
    return [blocker.kind for blocker in Findings(review_of(proposal).proposal).blockers]


def test_blind_ratings_overrule_the_scorer_through_the_api(apply, api, reviewer, monkeypatch):
    sides = iter([0, 1] * 6)
    monkeypatch.setattr("secrets.randbelow", lambda _: next(sides))
    path = f"proposals/{scored_proposal(apply).pk}"
    pairs = api(reviewer, f"{path}/pairs").json()["pairs"]
    assert api(reviewer, f"{path}/pairs").json()["pairs"] == pairs
    assert api(reviewer, path).json()["rated"] is None
    assert [pair["a"] == LIVE_OUTPUT for pair in pairs] == [True, False] * 6
    assert TestExposure.objects.filter(user=reviewer).count() == 12
    numbers = [int(pair["input"].split()[2]) for pair in pairs]
    assert numbers != sorted(numbers) == [number for number in range(18) if number % 6 < 4]

    for pair in pairs:
        api(reviewer, f"{path}/pairs/{pair['id']}", {side: int(pair[side] == LIVE_OUTPUT) for side in "ab"})
    found = api(reviewer, path).json()
    rated = found["rated"]
    assert (rated["pairs"], rated["verdict"], rated["disagrees"], rated["simulated"]) == (12, "worse", True, False)
    assert rated["change"]["value"] == pytest.approx(-12 / 18)
    assert [blocker["kind"] for blocker in found["blockers"]] == ["rated_loss"]
    assert api(reviewer, f"{path}/pairs").json() == {"pairs": []}
    listed = api(reviewer, "scenarios/quiz/pair-ratings").json()["ratings"]
    assert [(each["a"], each["before"]) for each in listed] == [(1, None), (0, None)] * 6


def test_a_pair_that_is_passed_over_counts_as_skipped_until_someone_rates_it(apply, reviewer, second_reviewer):
    proposal = scored_proposal(apply)
    first, second, third, _ = draw_pairs(actor=reviewer, proposal=proposal, count=4)
    skip_pair(actor=reviewer, proposal=proposal, pair=first.pk)
    prefer(reviewer, third, live=False)
    sample = review_of(proposal).sample
    assert (sample.pairs, sample.skipped) == (1, 2)

    [handed_on] = rate_next(second_reviewer, proposal, 1, live=False)
    prefer(reviewer, second, live=False)
    sample = review_of(proposal).sample
    assert (handed_on.pair, sample.pairs, sample.skipped) == (first, 3, 0)
    with pytest.raises(Stale, match="not withdraw"):
        skip_pair(actor=reviewer, proposal=proposal, pair=third.pk)


def test_two_raters_get_different_pairs_and_one_pair_counts_once(apply, reviewer, second_reviewer):
    proposal = scored_proposal(apply)
    [mine], [theirs] = (draw_pairs(actor=each, proposal=proposal, count=1) for each in (reviewer, second_reviewer))
    prefer(second_reviewer, theirs, live=False)
    assert (mine != theirs, review_of(proposal).sample.skipped) == (True, 0)
    for actor, live in ((reviewer, False), (reviewer, False), (second_reviewer, False), (second_reviewer, True)):
        prefer(actor, mine, live=live)
    sample = review_of(proposal).sample
    assert (sample.differences, sample.changed) == ([0, 1], 1)


def test_an_error_of_the_proposed_variant_is_rated_as_no_output(apply, quiz, reviewer):
    def failing(prompt, question):
        if question.endswith("eels" if "Know" in prompt else "ants"):
            raise RequestFailed("It broke.")
        return answer(prompt, question)

    quiz.answer = failing
    proposal = scored_proposal(apply)
    pairs = draw_pairs(actor=reviewer, proposal=proposal, count=20)
    assert {pair.problem.expected: pair.after.output for pair in pairs} == {
        "bees": "bees",
        "cats": "cats",
        "dogs": "dogs",
        "eels": "",
    }
    assert review_of(proposal).problems == 15


def test_scoring_again_keeps_ratings_of_the_same_outputs_only(apply, quiz, reviewer):
    proposal = scored_proposal(apply)
    [rating, *_] = rate_next(reviewer, proposal, 9, live=True)

    def score_on(model):
        apply(evolution=SPLITS | {"models": {"task": {"url": f"{UNUSED_URL}/{model}", "model": "quiz"}}})
        finish(score_proposal(actor=SYSTEM, proposal=proposal))
        return review_of(proposal)

    assert score_on("same-answers").sample.pairs == 9
    quiz.answer = lambda prompt, question: answer(prompt, question).upper()
    review = score_on("other-answers")
    assert (review.sample.result, review.not_counted) == (None, 9)
    with pytest.raises(Stale, match="no longer part"):
        prefer(reviewer, rating.pair, live=True)


def test_a_rated_loss_outlasts_scoring_again_until_as_many_of_the_new_outputs_are_rated(apply, quiz, reviewer):
    proposal = scored_proposal(apply)
    rate_next(reviewer, proposal, 12, live=True)
    quiz.answer = lambda prompt, question: answer(prompt, question).title().replace("No Idea", LIVE_OUTPUT)
    apply(evolution=SPLITS | {"models": {"task": {"url": f"{UNUSED_URL}/moved", "model": "quiz"}}})
    finish(score_proposal(actor=SYSTEM, proposal=proposal))
    rate_next(reviewer, proposal, 11, live=False)
    assert kinds(proposal) == ["rated_loss_before"]
    rate_next(reviewer, proposal, 1, live=False)
    assert kinds(proposal) == []


def test_new_problems_are_drawn_before_old_ratings_count_and_do_not_clear_a_loss(apply, reviewer):
    proposal = scored_proposal(apply)
    rate_next(reviewer, proposal, 12, live=True)
    added = [Example(f"new question {number} on ants", "ants") for number in range(8)]
    add_problems(actor=reviewer, scenario=proposal.scenario, examples=added, split=Split.TEST)
    finish(score_proposal(actor=SYSTEM, proposal=proposal))
    assert review_of(proposal).not_counted > 0
    assert kinds(proposal) == ["rated_loss"]
    rate_next(reviewer, proposal, 8, live=True)
    assert review_of(proposal).sample.pairs == 20


def test_a_rated_loss_follows_an_edit_and_a_rebase_until_as_many_pairs_are_rated(apply, reviewer, second_reviewer):
    first = scored_proposal(apply)
    rate_next(reviewer, first, 12, live=True)
    changes = Content({"rules": f"{first.variant.components['rules']} Be kind."})
    edited = finish(edit_proposal(actor=reviewer, proposal=first, changes=changes, note="").evidence_run).proposal
    [blocker] = Findings(edited).blockers
    assert f"proposal {first.pk}: Its raters find it clearly worse: worse on 12 of 12" in blocker.text

    other = finish(propose(first.scenario, None, temperature=0.5).evidence_run).proposal
    approve(other, reviewer)
    rebased = finish(propose_again(actor=reviewer, proposal=edited).evidence_run).proposal
    rate_next(second_reviewer, rebased, 2, live=False)
    assert kinds(rebased) == ["rated_loss_before"]
    rate_next(second_reviewer, rebased, 10, live=False)
    assert kinds(rebased) == []


def test_an_author_can_neither_meet_the_policy_nor_dilute_a_loss(apply, reviewer, second_reviewer):
    proposal = scored_proposal(apply, review={"rated_pairs": 50}, actor=reviewer)
    rate_next(reviewer, proposal, 12, live=False)
    assert kinds(proposal) == ["unrated"]
    rate_next(second_reviewer, proposal, 12, live=True)
    assert (review_of(proposal).sample.result.verdict, kinds(proposal)) == ("unsettled", ["rated_loss"])


def test_the_policy_binds_the_api_and_the_log_keeps_the_override_and_the_ratings(apply, pages, admin, reviewer):
    proposal = scored_proposal(apply)
    pages(admin).post("/scenarios/quiz/policy/", {"approvals": 1, "rated_pairs": 3, "reason": "Check the judge."})
    rate_next(reviewer, proposal, 2, live=False)
    with pytest.raises(Stale, match="asks for 3 rated pairs, and it has 2"):
        approve(proposal, reviewer, override="")
    approve(proposal, reviewer, override="It is urgent.")
    events = proposal.scenario.events
    assert list(events.get(action="proposal.blockers_overridden").after) == ["unrated"]
    assert events.get(action="proposal.approved").after["rated"]["raters"] == {"reviewer": 2}


def test_pairs_are_rated_only_while_their_proposal_is_scored_and_open(apply, reviewer):
    proposal = scored_proposal(apply)
    [rating], other = rate_next(reviewer, proposal, 1, live=True), propose(proposal.scenario)
    with pytest.raises(Stale, match="once its scoring has ended"):
        draw_pairs(actor=reviewer, proposal=other, count=1)
    with pytest.raises(NotFound):
        rate_pair(actor=reviewer, proposal=other, pair=rating.pair_id, a=1, b=0)
    with pytest.raises(Invalid):
        rate_pair(actor=reviewer, proposal=proposal, pair=rating.pair_id, a=2, b=0)
    reject_proposal(actor=reviewer, proposal=proposal, reason="No.")
    with pytest.raises(Stale, match="already been rejected"):
        prefer(reviewer, rating.pair, live=False)
    assert review_of(proposal).sample.differences == [-1]
