import pytest
from pytest_django.asserts import assertContains

from evolution.core.errors import Forbidden, Stale
from evolution.core.review.rebasing import Side
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.review.revisions import propose_again, settle_clashes
from tests.support.scenarios import approve, propose

SHOP = "You run an online shop.\nBe brief."
BOOKS, TOYS = SHOP.replace("shop", "book shop"), SHOP.replace("shop", "toy shop")
NEW = "/scenarios/quiz/proposals/new/"


@pytest.fixture
def shop(apply):
    return apply(components={"rules": SHOP}).scenario


@pytest.fixture
def clashing(shop, reviewer, admin):
    stale = propose(shop, BOOKS, actor=reviewer, temperature=0.7)
    approve(propose(shop, TOYS, temperature=0.4), admin)
    return propose_again(actor=admin, proposal=stale)


def sent_again(page):
    """Returns what a browser would send from the form on this page."""
    fields = {field.name: field.value() for field in page.context["form"] if field.value() is not None}
    return fields | {"deployment": page.context["deployment"].number, "draft": page.context["draft"]}


def test_a_clash_keeps_the_proposals_side_and_blocks(clashing, api, viewer):
    document = api(viewer, f"proposals/{clashing.pk}").json()
    assert (document["components"]["rules"], document["parameters"]["temperature"]) == (BOOKS, 0.7)
    assert document["blockers"][0]["kind"] == "clash"
    assert [clash["live"] for clash in document["clashes"]] == ["You run an online toy shop.\n", 0.4]


def test_settling_makes_a_new_proposal_by_the_same_author(clashing, shop, pages, reviewer, admin):
    address = f"/proposals/{clashing.pk}/settle/"
    assertContains(pages(admin).get(clashing.get_absolute_url()), 'value="live"', count=2)
    assert pages(admin).post(address, {"keep-0": "live"}).status_code == 422
    assert pages(admin).post(address, {"keep-0": "live", "keep-1": "live"}).status_code == 422
    assert pages(admin).post(address, {"keep-0": "live", "keep-1": "proposed"}).status_code == 302
    assert pages(admin).post(address, {"keep-0": "live", "keep-1": "proposed"}).status_code == 409

    settled = clashing.successors.get()
    assert (settled.variant.components["rules"], settled.variant.parameters["temperature"]) == (TOYS, 0.7)
    assert (settled.clashes, shop.events.get(action="proposal.clashes_settled").actor) == ([], "admin")
    with pytest.raises(Forbidden):
        approve(settled, reviewer)


def test_keeping_the_proposed_side_clears_the_blocker_in_place(clashing, api, admin):
    document = api(admin, f"proposals/{clashing.pk}/settle", {"keep": ["proposed", "proposed"]}).json()
    assert (document["id"], [blocker["kind"] for blocker in document["blockers"]]) == (clashing.pk, ["scoring"])


def test_a_clash_outlasts_an_edit_elsewhere_and_another_rebase(clashing, shop, api, admin):
    change = {"components": {"rules": f"Hello.\n{BOOKS}"}, "parameters": {"temperature": 0.5}}
    edited = shop.proposals.get(pk=api(admin, f"proposals/{clashing.pk}/edit", change).json()["id"])
    approve(propose(shop, None, max_steps=50), admin)
    assert [(clash.name, clash.line) for clash in propose_again(actor=admin, proposal=edited).clashes] == [
        ("rules", 1),
        ("temperature", None),
    ]


def test_a_full_stop_does_not_clear_a_clash(clashing, api, admin):
    edited = api(
        admin, f"proposals/{clashing.pk}/edit", {"components": {"rules": BOOKS.replace("shop.", "shop..")}}
    ).json()
    assert "clash" in [blocker["kind"] for blocker in edited["blockers"]]
    settled = api(admin, f"proposals/{edited['id']}/settle", {"keep": ["live", "proposed"]}).json()
    assert (settled["components"]["rules"], settled["clashes"]) == (TOYS, [])


def test_reapplying_from_an_old_page_makes_no_twin(clashing, shop, admin):
    stale, settled = clashing.follows, settle_clashes(actor=admin, proposal=clashing, keep=[Side.LIVE, Side.PROPOSED])
    assert propose_again(actor=admin, proposal=stale) == settled
    approve(propose(shop, None, max_steps=50), admin)
    again = propose_again(actor=admin, proposal=stale)
    assert (again.follows, again.clashes) == (settled, [])
    reject_proposal(actor=admin, proposal=again, reason="Too warm.")
    with pytest.raises(Stale):
        propose_again(actor=admin, proposal=stale)


def test_a_push_under_the_same_key_does_not_clear_a_clash(shop, api, proposer, admin):
    def push(rules):
        return api(proposer, "scenarios/quiz/proposals", {"components": {"rules": rules}, "key": "main"}).json()

    stale = shop.proposals.get(pk=push(BOOKS)["id"])
    approve(propose(shop, TOYS), admin)
    propose_again(actor=admin, proposal=stale)
    assert [clash["live"] for clash in push(BOOKS.replace("shop.", "shop.."))["clashes"]] == [
        "You run an online toy shop.\n"
    ]


def test_an_edit_to_the_file_is_merged_with_what_was_approved(shop, apply, admin):
    approve(propose(shop, TOYS), admin)
    proposal = apply(components={"rules": f"{SHOP}\nBe kind."}).proposal
    assert (proposal.variant.components["rules"], proposal.clashes) == (f"{TOYS}\nBe kind.", [])
    assert len(apply(components={"rules": f"{BOOKS}\nBe kind."}).proposal.clashes) == 1


@pytest.mark.parametrize("note", ["Kinder.", ""])
def test_a_form_that_was_overtaken_is_laid_over_the_new_text(shop, pages, reviewer, admin, note):
    form = {"deployment": 1, "note": note, "component:rules": f"{SHOP}\r\nBe kind.", "parameter:temperature": "0.2"}
    approve(propose(shop, TOYS, temperature=0.4), admin)
    page = pages(reviewer).post(NEW, form)
    if not note:
        page = pages(reviewer).post(NEW, sent_again(page) | {"note": "Kinder."})
    assertContains(page, "laid over it", status_code=409)
    pages(reviewer).post(NEW, sent_again(page))

    proposal = shop.proposals.get(status="open")
    assert (proposal.variant.components["rules"], proposal.note) == (f"{TOYS}\nBe kind.", "Kinder.")
    assert proposal.variant.parameters["temperature"] == 0.4


@pytest.mark.parametrize(("typed", "clashes"), [(BOOKS, 1), (f"{BOOKS}.", 1), (f"{TOYS}.", 0)])
def test_a_clash_in_the_form_stays_unless_the_live_line_is_taken(shop, pages, reviewer, admin, typed, clashes):
    approve(propose(shop, TOYS), admin)
    page = pages(reviewer).post(NEW, {"deployment": 1, "note": "Books.", "component:rules": BOOKS})
    assertContains(page, "clashes with what went live", status_code=409)
    pages(reviewer).post(NEW, sent_again(page) | {"component:rules": typed})
    assert len(shop.proposals.get(status="open").clashes) == clashes


def test_a_form_keeps_the_lines_that_both_added_at_the_end(shop, pages, reviewer, admin):
    approve(propose(shop, f"{SHOP}\nBe kind."), admin)
    page = pages(reviewer).post(NEW, {"deployment": 1, "note": "Plain.", "component:rules": f"{SHOP}\nUse no jargon."})
    pages(reviewer).post(NEW, sent_again(page))
    proposal = shop.proposals.get(status="open")
    assert (proposal.variant.components["rules"], proposal.clashes) == (f"{SHOP}\nBe kind.\nUse no jargon.", [])
