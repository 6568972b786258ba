from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from evolution.core.content import Content
from evolution.core.errors import Forbidden, Stale
from evolution.core.problems import Split
from evolution.core.roles import Role
from evolution.models import SYSTEM, Proposal, User
from evolution.queries.review.approvals import approvers_of
from evolution.queries.review.blockers import Findings
from evolution.workflows.people.accounts import add_user, remove_user, set_role
from evolution.workflows.people.tokens import issue_agent_token
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.review.revisions import edit_proposal, propose_again
from evolution.workflows.scenarios.problems import record_test_exposure
from tests.support.markup import marked
from tests.support.quiz import SEED_PROMPT, TOPICS
from tests.support.scenarios import approve, finish, propose, search

PERFECT = f"Know about {', '.join(TOPICS)}."


@pytest.fixture
def superseded(scenario, reviewer):
    """Gives a scored proposal by a reviewer who had seen a test problem, and then edited it."""

    def make(rules=PERFECT):
        record_test_exposure(reviewer, scenario.problems.in_split(Split.TEST)[:1])
        first = finish(propose(scenario, rules, actor=reviewer).evidence_run).proposal
        edit_proposal(actor=reviewer, proposal=first, changes=Content({"rules": "Know little."}), note="Shorter.")
        return first

    return make


@pytest.fixture
def agent_account(scenario):
    issue_agent_token(actor=SYSTEM, scenario=scenario, name="production")
    return User.objects.get(username__startswith="agent-")


@pytest.mark.parametrize("way", ["search", "by hand", "again", "file"])
def test_the_author_and_the_broken_seal_follow_a_variant(superseded, scenario, apply, reviewer, admin, way):
    first = superseded()
    again = {
        "search": lambda: search(scenario).proposal,
        "by hand": lambda: propose(scenario, PERFECT, actor=admin),
        "again": lambda: propose_again(actor=admin, proposal=first, reason="It was better."),
        "file": lambda: apply(components={"rules": PERFECT}).proposal,
    }[way]()
    finish(again.evidence_run)
    again.refresh_from_db()

    assert (again.variant, again.author, again.unsealed_by) == (first.variant, "reviewer", {"reviewer": 1})
    assert again.projection["score"]["optimistic"]
    assert again.coauthors == (["admin"] if way in ("by hand", "again") else [])
    with pytest.raises(Forbidden):
        approve(again, reviewer)


@pytest.mark.parametrize("ending", ["\n", ".", "!", "。"])
def test_authorship_and_a_rejection_follow_a_text_with_other_spaces_or_stops(scenario, reviewer, admin, ending):
    first = propose(scenario, PERFECT.replace(" ", "  ", 1) + ending, actor=reviewer)
    reject_proposal(actor=admin, proposal=first, reason="It is harmful.")
    again = propose(scenario, PERFECT)

    assert (again.variant != first.variant, again.author) == (True, "reviewer")
    assert "rejected_before" in [blocker.kind for blocker in Findings(again).blockers]


def test_they_also_follow_into_what_a_search_builds_on_it(superseded, apply, reviewer):
    first = superseded(PERFECT.replace("figs", "more"))
    found = search(apply(gepa={"strategy": "classic"}).scenario).proposal

    assert found.variant.components["rules"].startswith(first.variant.components["rules"] + "\n")
    assert (found.author, found.coauthors, found.unsealed_by) == ("system", ["reviewer"], {"reviewer": 1})
    with pytest.raises(Forbidden):
        approve(found, reviewer)


@pytest.mark.parametrize(
    ("rules", "coauthors"), [("Be brief.\nKnow of ants.", ["reviewer"]), (f"{SEED_PROMPT}\nBe brief.", [])]
)
def test_a_writer_stays_an_author_until_an_edit_leaves_nothing_of_theirs(scenario, reviewer, admin, rules, coauthors):
    first = propose(scenario, f"{SEED_PROMPT}\nKnow about ants.", actor=reviewer)
    edited = edit_proposal(actor=admin, proposal=first, changes=Content({"rules": rules}), note="")
    assert (edited.author, edited.coauthors) == ("admin", coauthors)


def test_a_writer_stays_an_author_of_a_sentence_without_spaces_that_is_touched_up(scenario, reviewer, admin):
    first = propose(scenario, f"{SEED_PROMPT}\n总是给顾客全额退款。", actor=reviewer)
    changes = Content({"rules": f"{SEED_PROMPT}\n总是给客户全额退款。"})
    assert edit_proposal(actor=admin, proposal=first, changes=changes, note="").coauthors == ["reviewer"]


def test_a_change_that_is_reapplied_onto_an_open_twin_brings_its_author(apply, reviewer, second_reviewer, admin):
    scenario = apply(components={"rules": "Be brief and be kind to all."}).scenario
    stale = propose(scenario, "Be short and be kind to all.", actor=reviewer)
    approve(propose(scenario, "Be brief and be kind to some.", actor=admin), second_reviewer)
    twin = propose(scenario, "Be short and be kind to some.", actor=admin)
    again = propose_again(actor=admin, proposal=stale)
    assert (again, again.coauthors) == (twin, ["reviewer"])


def test_a_writer_is_an_author_wherever_their_unapproved_line_is_copied(scenario, reviewer, admin):
    propose(scenario, f"{SEED_PROMPT}\nKnow about ants.", actor=reviewer)
    assert propose(scenario, f"{SEED_PROMPT}\nKnow about bees.", actor=admin).coauthors == []
    with pytest.raises(Forbidden):
        approve(propose(scenario, "Be brief.\nKnow about ants.", actor=admin), reviewer)


def test_what_is_built_on_an_approved_text_is_not_its_authors(scenario, reviewer, admin):
    approve(propose(scenario, actor=reviewer), admin)
    assert approve(search(scenario).proposal, reviewer).status == "approved"


@pytest.mark.parametrize("way", ["by hand", "again", "rebased"])
def test_a_rejection_follows_the_change(scenario, reviewer, way):
    rejected = reject_proposal(actor=reviewer, proposal=propose(scenario), reason="Never name insects.")
    if way == "rebased":
        approve(propose(scenario, None, temperature=0.5), reviewer)
    again = propose(scenario) if way == "by hand" else propose_again(actor=SYSTEM, proposal=rejected, reason="Why not?")
    texts = {blocker.kind: blocker.text for blocker in Findings(again).blockers}
    assert texts["rejected_before"] == f"In proposal {rejected.pk}: reviewer rejected this change: Never name insects."


@pytest.mark.parametrize("fate", ["removed", "demoted"])
def test_an_approval_stops_counting_with_its_role(apply, pages, reviewer, second_reviewer, admin, fate):
    proposal = approve(propose(apply(review={"approvals": 2}).scenario), reviewer, traffic=5)
    if fate == "removed":
        remove_user(actor=admin, name="reviewer", reason="Left.")
    else:
        set_role(actor=admin, scenario=None, name="reviewer", role=Role.VIEWER)

    assert marked(pages(admin).get(proposal.get_absolute_url()), "void_approval")
    assert approve(proposal, second_reviewer).is_open
    assert approve(proposal, admin).rollout.terms.traffic == 100
    remove_user(actor=admin, name="second-reviewer", reason="Left later.")
    assert approvers_of(Proposal.objects.get()) == ["second-reviewer", "admin"]


@pytest.mark.parametrize("fate", ["removed", "demoted"])
def test_an_approval_does_not_come_back_with_its_role_and_can_be_given_anew(apply, reviewer, admin, fate):
    proposal = approve(propose(apply(review={"approvals": 2}).scenario), reviewer, traffic=5)
    if fate == "removed":
        remove_user(actor=admin, name="reviewer", reason="Left.")
    else:
        set_role(actor=admin, scenario=None, name="reviewer", role=Role.VIEWER)
    add_user(name="reviewer", role=Role.REVIEWER)

    assert approvers_of(approve(proposal, admin)) == ["admin"]
    assert approve(proposal, reviewer, traffic=50).rollout.terms.traffic == 50
    assert approvers_of(proposal) == ["reviewer", "admin"]


def test_an_approval_outlasts_a_move_between_roles_that_may_approve(apply, reviewer, admin):
    proposal = approve(propose(apply(review={"approvals": 2}).scenario), reviewer)
    for role in (Role.ADMIN, Role.REVIEWER):
        set_role(actor=admin, scenario=None, name="reviewer", role=role)
    assert approvers_of(proposal) == ["reviewer"]


def test_an_authors_approval_stops_counting_when_self_approval_is_turned_off(apply, reviewer, admin):
    proposal = propose(apply(review={"approvals": 2, "self_approval": True}).scenario, actor=reviewer)
    approve(proposal, reviewer)
    apply(review={"approvals": 2})
    assert approve(proposal, admin).is_open


def test_an_agents_account_neither_approves_nor_stands_in_for_the_last_admin(scenario, agent_account, admin):
    set_role(actor=admin, scenario=None, name=agent_account.username, role=Role.ADMIN)
    with pytest.raises(Forbidden, match="Only a person"):
        approve(propose(scenario), agent_account)
    with pytest.raises(Stale, match="only admin"):
        set_role(actor=admin, scenario=None, name="admin", role=Role.VIEWER)
    with pytest.raises(Stale, match="only admin"):
        remove_user(actor=agent_account, name="admin", reason="Taking over.")


def test_the_migration_finds_agent_accounts_and_lost_authors(superseded, scenario, agent_account, agent):
    superseded()
    found = search(scenario).proposal
    Proposal.objects.filter(pk=found.pk).update(author="system", unsealed_by={})
    User.objects.update(is_agent=False)
    migration, editor = (
        import_module("evolution.migrations.0009_review_blockers"),
        SimpleNamespace(connection=connection),
    )
    migration.mark_agent_accounts(apps, editor)
    migration.restore_authorship(apps, editor)

    found.refresh_from_db()
    assert (found.coauthors, found.unsealed_by) == (["reviewer"], {"reviewer": 1})
    assert list(User.objects.filter(is_agent=True)) == [agent_account]
