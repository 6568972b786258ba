import pytest
from pytest_django.asserts import assertContains, assertNotContains

from evolution.core.content import Content
from evolution.core.errors import Forbidden, Invalid, Stale
from evolution.queries.review.discussions import threads_of
from evolution.queries.review.evidence import evidence_for
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.scenarios.lineage import parents_of
from evolution.workflows.review.comments import add_comment, lock_passage, resolve_thread
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.review.revisions import edit_proposal, propose_again, request_changes
from tests.support.markup import marked
from tests.support.quiz import SEED_PROMPT
from tests.support.scenarios import approve, finish, propose, search


def edit(proposal, actor, rules, **parameters):
    return edit_proposal(actor=actor, proposal=proposal, changes=Content({"rules": rules}, parameters), note="Edited.")


def revise(proposal, actor, reason="Also cover bees."):
    run = finish(request_changes(actor=actor, proposal=proposal, reason=reason))
    proposal.refresh_from_db()
    return run, proposal.successors.first()


def test_an_edit_is_a_child_that_is_scored_afresh_and_inherits_no_approval(apply, reviewer, second_reviewer, admin):
    proposal = approve(propose(apply(review={"approvals": 2}).scenario), reviewer)
    edited = edit(proposal, admin, "Know about ants and bees.", temperature=0.5)

    assert (proposal.status, edited.follows, parents_of(edited.variant)) == ("superseded", proposal, [proposal.variant])
    assert evidence_for(finish(edited.evidence_run).proposal)[0].result.better == 2
    assert approve(edited, second_reviewer).is_open
    with pytest.raises(Forbidden):
        approve(edited, admin)


def test_an_edit_leaves_other_proposals_open(scenario, reviewer):
    other = propose(scenario, "Other.")
    edit(propose(scenario), reviewer, "Edited.")
    other.refresh_from_db()
    assert other.is_open


@pytest.mark.parametrize(("rules", "message"), [("Know about ants.", "Nothing"), (SEED_PROMPT, "live variant")])
def test_an_edit_must_change_something(scenario, reviewer, rules, message):
    with pytest.raises(Invalid, match=message):
        edit(propose(scenario), reviewer, rules)


def test_requested_changes_reach_the_model_and_come_back_with_fresh_evidence(scenario, quiz, reviewer):
    proposal, quiz.rewrite = propose(scenario), lambda request: "```\nKnow about ants and bees.\n```"
    add_comment(actor=reviewer, proposal=proposal, text="Which ants?", passage="ants")
    settled = add_comment(actor=reviewer, proposal=proposal, text="Never mind this.")
    resolve_thread(actor=reviewer, proposal=proposal, thread=settled.pk)
    _, revised = revise(proposal, reviewer)

    [request] = quiz.reflections
    assert ["Also cover bees." in request, "“ants”: Which ants?" in request, "Never mind" in request] == [
        True,
        True,
        False,
    ]
    assert (proposal.status, revised.variant.components["rules"]) == ("superseded", "Know about ants and bees.")
    assert finish(revised.evidence_run).proposal.projection["score"]["optimistic"] is False
    assert len(threads_of(revised)) == 2
    assert approve(revised, reviewer).status == "approved"


def test_a_revision_keeps_its_author_from_approving(scenario, quiz, reviewer):
    quiz.rewrite = lambda request: "Know about ants, please."
    _, revised = revise(propose(scenario, actor=reviewer), reviewer)
    with pytest.raises(Forbidden):
        approve(revised, reviewer)


def test_approval_waits_for_a_revision_and_a_failed_one_frees_it(scenario, quiz, reviewer):
    proposal, quiz.rewrite = propose(scenario), lambda request: "I cannot help with that."
    run = request_changes(actor=reviewer, proposal=proposal, reason="Shorter.")
    with pytest.raises(Stale, match="Changes were requested"):
        approve(proposal, reviewer)
    assert "refused" in finish(run).cause
    assert revise(proposal, reviewer)[0].status == "failed"
    assert approve(proposal, reviewer).status == "approved"


def test_with_no_model_a_request_is_only_recorded(apply, reviewer):
    proposal = propose(apply(evolution={"models": None}).scenario)
    assert request_changes(actor=reviewer, proposal=proposal, reason="Shorter.") is None
    assert proposal.decisions.get().reason == "Shorter."


def test_having_opened_test_problems_unseals_a_revision_and_all_that_follow(scenario, quiz, pages, reviewer, admin):
    proposal, quiz.rewrite = finish(propose(scenario).evidence_run).proposal, lambda request: "Know about bees."
    assertNotContains(pages(reviewer).get(proposal.get_absolute_url()), "test question")
    assert not reviewer.test_exposures.exists()
    assertContains(pages(reviewer).get(proposal.get_absolute_url(), {"split": "test"}), "test question 0")
    _, revised = revise(proposal, reviewer)

    assert finish(revised.evidence_run).proposal.projection["score"]["optimistic"]
    assert marked(pages(admin).get(revised.get_absolute_url()), "unsealed")
    assert edit(revised, admin, "Know about cats.").unsealed_by == {"reviewer": 1}


def test_a_reason_for_rejection_reaches_later_reflections(scenario, quiz, reviewer):
    reject_proposal(actor=reviewer, proposal=propose(scenario), reason="Never name insects.")
    search(scenario)
    assert "Never name insects." in quiz.reflections[0]


def test_no_run_alters_a_locked_passage(apply, quiz, reviewer):
    scenario = apply(gepa={"max_reflection_calls": 2}).scenario
    lock_passage(actor=reviewer, variant=live_variant(scenario), passage="Answer  the\r\nquestion")
    quiz.rewrite = lambda request: "Know about ants, bees and cats."
    run = search(scenario)

    assert "word for word:\n```\nAnswer the question\n```" in quiz.reflections[0]
    assert (run.proposal, {step.outcome for step in run.steps.all()}) == (None, {"unusable"})
    assert "locked passage" in revise(propose(scenario, f"{SEED_PROMPT} Now."), reviewer)[0].cause


def test_a_variant_from_before_the_lock_is_not_proposed_if_it_alters_the_passage(apply, reviewer):
    scenario = apply(gepa={"max_reflection_calls": 0}).scenario
    finish(propose(scenario).evidence_run)
    lock_passage(actor=reviewer, variant=live_variant(scenario), passage="question")
    assert search(scenario).best.name == "baseline-v0"


def test_a_stale_change_is_laid_over_the_winner_and_keeps_its_author(scenario, reviewer, second_reviewer):
    loser = propose(scenario, f"{SEED_PROMPT}\nKnow about bees.", actor=reviewer)
    approve(propose(scenario, f"Be brief.\n{SEED_PROMPT}"), reviewer)
    again = propose_again(actor=second_reviewer, proposal=loser)

    assert again.variant.components["rules"] == f"Be brief.\n{SEED_PROMPT}\nKnow about bees."
    with pytest.raises(Forbidden):
        approve(again, reviewer)
    assert approve(again, second_reviewer).status == "approved"


def test_a_comment_must_quote_what_is_there(scenario, reviewer):
    proposal = propose(scenario)
    assert (
        add_comment(actor=reviewer, proposal=proposal, text="Why drop it?", passage="the question").component == "rules"
    )
    with pytest.raises(Invalid, match="not in"):
        add_comment(actor=reviewer, proposal=proposal, text="Hm.", passage="wasps")


@pytest.mark.parametrize("tone", ["Be warm.", "Be curt."])
def test_comments_on_another_component_have_it_revised_too(apply, quiz, reviewer, tone):
    proposal = propose(apply(components={"rules": SEED_PROMPT, "tone": "Be curt."}).scenario)
    quiz.rewrite = lambda request: f"```\n{tone if 'Too cold.' in request else 'Know about bees.'}\n```"
    add_comment(actor=reviewer, proposal=proposal, text="Too cold.", passage="curt")
    _, revised = revise(proposal, reviewer)

    assert revised.variant.components == {"rules": "Know about bees.", "tone": tone}
    assert ("tone was not revised" in revised.note) == (tone == "Be curt.")


def test_a_comment_on_a_component_that_no_run_may_rewrite_still_reaches_the_model(apply, quiz, reviewer):
    proposal = propose(apply(components={"rules": "One.", "tone": "Be curt."}, gepa={"components": ["rules"]}).scenario)
    add_comment(actor=reviewer, proposal=proposal, text="Too cold.", passage="curt")
    revise(proposal, reviewer)
    [request] = quiz.reflections
    assert "(in tone, which you cannot change) Too cold." in request


def test_pages_say_that_a_search_keeps_a_locked_passage_only_once_it_is_live(scenario, pages, reviewer):
    proposal, client = propose(scenario), pages(reviewer)
    address = f"/scenarios/quiz/variants/{proposal.variant}/lock/"
    assertContains(client.post(address, {"passage": "ants"}, follow=True), "only once it is live")
    page = client.post(f"/proposals/{proposal.pk}/reject/", {"reason": "Too narrow."}, follow=True)
    assertContains(page, "later searches will not keep that")
    assert marked(client.get(scenario.get_absolute_url()), "lock_not_live")

    approve(propose(scenario, "Know about ants, please."), reviewer)
    assert not marked(client.get(scenario.get_absolute_url()), "lock_not_live")
