import pytest

from evolution.models import Proposal, User
from tests.support.quiz import SEED_PROMPT
from tests.support.scenarios import approve, finish


@pytest.fixture
def push(api, proposer, apply):
    apply(review={"approvals": 2})

    def push(rules, user=proposer, **labels):
        return api(user, "scenarios/quiz/proposals", {"components": {"rules": rules}, "key": "main"} | labels).json()

    return push


def stored(document):
    return Proposal.objects.get(pk=document["id"])


def test_a_push_supersedes_the_last_without_its_approvals_and_counts_the_test_splits_use(push, reviewer, pages):
    first = push("ants", commit="abc123")
    finish(stored(first).evidence_run)
    approve(stored(first), reviewer)
    push("never scored")
    last = push("bees", commit="def456", title="<b>Bees</b>\nonly")
    assert [each.status for each in Proposal.objects.all()] == ["open", "superseded", "superseded"]
    assert (last["approvals"], last["earlier_tries"], last["title"]) == ([], 1, "<b>Bees</b> only")
    assert stored(last).scenario.events.filter(action="proposal.opened").latest("number").after["commit"] == "def456"
    page = pages(reviewer).get(f"/proposals/{last['id']}/").text
    assert all(words in page for words in ("&lt;b&gt;Bees", "def456", "1 earlier version was scored"))
    assert "&lt;b&gt;Bees" in pages(reviewer).get("/").text


def test_the_same_content_keeps_its_proposal_and_approvals(push, reviewer):
    first = push("ants", commit="abc123", title="Ants")
    approve(stored(first), reviewer)
    push("ants", commit="def456")
    again = push("ants", commit="def456")
    assert (again["id"], again["approvals"], again["title"]) == (first["id"], ["reviewer"], "Ants")
    event = stored(first).scenario.events.get(action="proposal.pushed_again")
    assert (event.before["commit"], event.after["commit"]) == ("abc123", "def456")


def test_taking_the_change_back_closes_its_proposal(push):
    first = push("ants")
    assert push(SEED_PROMPT)["code"] == "no_change"
    assert stored(first).status == "superseded"


def test_a_key_never_closes_or_relabels_what_is_someone_elses(push, reviewer, api):
    theirs = push("ants", user=reviewer, title="Theirs")
    assert push("ants", title="Mine")["title"] == "Theirs"
    mine = push("bees", title="Bees", commit="abc123")
    assert mine["same_key"] == [theirs["id"]]
    edited = api(reviewer, f"proposals/{mine['id']}/edit", {"components": {"rules": "bees cats"}}).json()
    assert (edited["title"], edited["commit"]) == ("Bees", "")
    assert push("dogs")["same_key"] == [edited["id"], theirs["id"]]


def test_a_push_leaves_open_what_a_reviewer_trimmed_and_its_title_says_what_is_left(push, reviewer, api):
    whole = push(f"{SEED_PROMPT}\nKnow ants.\nKnow bees.", title="Teach ants and bees")
    rest = api(reviewer, f"proposals/{whole['id']}/edits/leave-out", {"edits": [whole["edits"][1]["id"]]}).json()
    assert push("dogs")["same_key"] == [rest["id"]]
    assert rest["title"] == "Add “Know ants”"


def test_proposals_with_no_key_stand_side_by_side(push):
    push("ants", key="")
    push("bees", key="")
    assert Proposal.objects.filter(status="open").count() == 2


def test_an_admin_makes_a_proposer_token_but_no_reviewers(scenario, admin, pages):
    make = pages(admin).post
    assert make("/scenarios/quiz/people/tokens/", {"name": "CI", "role": "reviewer"}).status_code == 422
    assert make("/scenarios/quiz/people/tokens/", {"name": "CI", "role": "proposer"}).status_code == 200
    membership = User.objects.get(is_agent=True).memberships.get()
    assert (membership.role, membership.scenario) == ("proposer", scenario)
