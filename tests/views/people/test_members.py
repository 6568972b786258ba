import re

import pytest
from django.test import Client
from django.urls import reverse
from django.utils import timezone
from joserfc.jwk import RSAKey
from pytest_django.asserts import assertContains

from evolution.core.errors import Forbidden, NotFound, Stale
from evolution.core.roles import GRANTS, Role
from evolution.core.settings.scenario import Review
from evolution.models import AuditEvent, Token, User
from evolution.queries.people.access import granted_to
from evolution.queries.people.audit import verify_chain
from evolution.workflows.people.accounts import add_user, remove_user, set_role
from evolution.workflows.people.invitations import withdraw_invitation
from evolution.workflows.people.passwords import make_password_link
from evolution.workflows.people.tokens import issue_token, revoke_token
from evolution.workflows.scenarios.apply import set_review_policy
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET, IdentityProvider
from tests.support.markup import links_on, marked
from tests.support.scenarios import approve, propose

PASSWORD = "a long pass phrase"


def secret_on(page):
    return re.search(r'<pre id="secret" class="text">(.*?)</pre>', page.text)[1]


def invitation_link(client, role="reviewer"):
    return secret_on(client.post("/scenarios/quiz/people/invitations/", {"invitee": "a colleague", "role": role}))


def test_an_invitation_makes_one_account_with_its_role(scenario, pages, admin):
    link, guest = invitation_link(pages(admin)), Client()
    assertContains(guest.post(link, {"name": "Admin", "password": PASSWORD}), "is taken", status_code=422)
    assertContains(guest.post(link, {"name": "guest", "password": "short"}), "too short", status_code=422)
    assert guest.post(link, {"name": "guest", "password": PASSWORD}).url == "/scenarios/quiz/"

    assert guest.get("/scenarios/quiz/proposals/new/").status_code == 200
    assert Client().post(link, {"name": "another", "password": PASSWORD}).status_code == 404
    assert scenario.events.first().after == {"role": "reviewer"}


def test_an_invitation_lapses_with_time_withdrawal_or_its_makers_role(scenario, pages, admin):
    maker = add_user(name="maker", role=Role.ADMIN, scenario=scenario)
    links = [invitation_link(pages(user)) for user in (admin, admin, maker)]
    old, withdrawn, _ = scenario.invitations.order_by("id")
    scenario.invitations.filter(pk=old.pk).update(expires_at=timezone.now())
    withdraw_invitation(actor=admin, scenario=scenario, invitation=withdrawn.pk)
    set_role(actor=admin, scenario=scenario, name="maker", role=Role.VIEWER)
    assert [Client().get(link).status_code for link in links] == [404] * 3


def test_accepting_never_lowers_a_role(scenario, pages, admin):
    member = add_user(name="member", role=Role.REVIEWER, scenario=scenario)
    pages(member).post(invitation_link(pages(admin), "viewer"))
    assert member.memberships.get().role == "reviewer"


@pytest.mark.parametrize(("held", "offered"), [("proposer", "rater"), ("rater", "proposer"), ("viewer", "rater")])
def test_accepting_adds_a_role_that_neither_includes_nor_is_included_in_ones_own(scenario, pages, admin, held, offered):
    member = add_user(name="member", role=Role(held), scenario=scenario)
    pages(member).post(invitation_link(pages(admin), offered))
    assert granted_to(member, scenario) == GRANTS[Role(held)] | GRANTS[Role(offered)]

    set_role(actor=admin, scenario=scenario, name="member", role=None, seen={"role": offered})
    assert member.memberships.get().role == held
    for role in (offered, "reviewer"):
        pages(member).post(invitation_link(pages(admin), role))
    assert member.memberships.get().role == "reviewer"


@pytest.mark.parametrize("fate", ["removed", "demoted"])
def test_links_that_ended_with_an_admins_role_do_not_come_back_with_it(scenario, pages, admin, reviewer, fate):
    maker = add_user(name="maker", role=Role.ADMIN)
    links = [invitation_link(pages(maker)), make_password_link(actor=maker, name="reviewer")]
    assert [Client().get(link).status_code for link in links] == [200, 302]
    if fate == "removed":
        remove_user(actor=admin, name="maker", reason="Left.")
    else:
        set_role(actor=admin, scenario=None, name="maker", role=Role.REVIEWER)
    add_user(name="maker", role=Role.ADMIN)
    assert Client().get(links[0]).status_code == 404
    assert Client().get(links[1]).status_code != 302


def test_a_used_invitation_leads_to_signing_in(scenario, pages, admin):
    Client().post(link := invitation_link(pages(admin)), {"name": "guest", "password": PASSWORD})
    assertContains(Client().get(link), f'<a href="{reverse("login")}">', status_code=404)


@pytest.mark.parametrize(("name", "typed"), [("Maria", "maria"), ("émile", "ÉMILE")])
def test_a_name_signs_in_and_is_locked_out_in_any_case(db, name, typed):
    add_user(name=name, role=Role.VIEWER, password=PASSWORD)
    tries = [(typed, PASSWORD), *[(typed, "wrong")] * 5, (name, PASSWORD)]
    pages = [Client().post(reverse("login"), {"username": each, "password": word}) for each, word in tries]
    assert (pages[0].status_code, pages[-1].status_code) == (302, 429)


def test_audit_rows_name_the_role_and_the_token(scenario, pages, admin):
    for role in (Role.RATER, Role.PROPOSER):
        member = add_user(name="member", role=role, scenario=scenario)
    issue_token(user=member, name="laptop")
    rows = [row.partition(": ")[2] for row in marked(pages(admin).get("/scenarios/quiz/audit/"), "event")[:3]]
    assert rows == ["member, “laptop”", "member, from rater to proposer", "member, as rater"]


def test_an_agent_token_is_shown_once_stored_hashed_and_revocable(scenario, pages, admin):
    secret = secret_on(pages(admin).post("/scenarios/quiz/people/tokens/", {"name": "production"}))
    agent, token = Client(headers={"Authorization": f"Bearer {secret}"}), Token.objects.get()
    assert (
        secret
        not in str([vars(token), *AuditEvent.objects.values()]) + pages(admin).get("/scenarios/quiz/people/").text
    )
    assert [agent.get(f"/api/v1/scenarios/quiz/{route}").status_code for route in ("variant", "audit")] == [200, 403]

    pages(admin).post(f"/scenarios/quiz/people/tokens/{token.pk}/revoke/")
    assert agent.get("/api/v1/scenarios/quiz/variant").status_code == 401


def test_an_admin_of_one_scenario_cannot_revoke_a_token_that_reaches_further(scenario, reviewer):
    local = add_user(name="local", role=Role.ADMIN, scenario=scenario)
    issue_token(user=add_user(name="reviewer", role=Role.VIEWER, scenario=scenario), name="own")
    with pytest.raises(NotFound):
        revoke_token(actor=local, token=Token.objects.get().pk, scenario=scenario)


def test_the_last_admin_stays(scenario, admin):
    with pytest.raises(Stale, match="only admin"):
        set_role(actor=admin, scenario=None, name="admin", role=Role.VIEWER)


def test_removing_a_user_ends_their_access_and_keeps_their_history(scenario, pages, api, reviewer, admin):
    proposal, signed_in = approve(propose(scenario), reviewer), pages(reviewer)
    remove_user(actor=admin, name="reviewer", reason="Left the team.")

    assert (signed_in.get("/").status_code, api(reviewer, "scenarios/quiz/variant").status_code) == (302, 401)
    assertContains(pages(admin).get(proposal.get_absolute_url()), "<strong>reviewer</strong> approved")
    assert not verify_chain().fault


def test_an_admins_policy_stands_until_the_files_own_changes(scenario, apply, admin, reviewer):
    set_review_policy(actor=admin, scenario=scenario, review=Review(approvals=2), reason="More eyes.")
    assert apply().scenario.settings.review.approvals == 2
    with pytest.raises(Forbidden):
        apply(actor=reviewer, review={"self_approval": True})
    assert apply(review={"approvals": 3}).scenario.settings.review.approvals == 3


def test_an_approver_can_finish_once_fewer_approvals_are_needed(apply, admin, reviewer):
    proposal = approve(propose(apply(review={"approvals": 2}).scenario), reviewer)
    set_review_policy(actor=admin, scenario=proposal.scenario, review=Review(), reason="One of us is away.")
    assert approve(proposal, reviewer).status == "approved"


def test_wrong_passwords_lock_one_name_out(db, client):
    for name in ("one", "two"):
        add_user(name=name, role=Role.VIEWER, password=PASSWORD)
    tries = [("one", "wrong")] * 5 + [("one", PASSWORD), ("two", PASSWORD)]
    statuses = [client.post("/login/", {"username": name, "password": given}).status_code for name, given in tries]
    assert statuses == [200, 200, 200, 200, 429, 429, 302]


@pytest.fixture
def provider(db, settings):
    with IdentityProvider().serving() as served:
        settings.OIDC_ISSUER, settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = (
            served.issuer,
            CLIENT_ID,
            CLIENT_SECRET,
        )
        yield served


def callback_for(provider, client, wanted="/audit/"):
    return provider.authorize(client.get("/login/sso/", {"next": wanted}).url)


def test_single_sign_on_makes_one_account_and_never_opens_a_namesakes(provider, client, admin):
    assert any(link.startswith(f"{reverse('sso')}?") for link in links_on(client.get("/login/")))
    assert client.get(callback_for(provider, client)).url == "/audit/"
    user = client.get("/").context["user"]
    assert (user.username, user.memberships.count()) == ("admin-2", 0)

    other = Client()
    assert other.get(callback_for(provider, other, "https://elsewhere.invalid/")).url == "/"
    assert other.get("/").context["user"] == user


def test_single_sign_on_gives_the_operators_role_and_refuses_the_removed(provider, client, settings, admin):
    settings.OIDC_ROLE = "viewer"
    client.get(callback_for(provider, client))
    assert User.objects.get(username="admin-2").memberships.get().role == "viewer"
    remove_user(actor=admin, name="admin-2", reason="Left.")
    assertContains(client.get(callback_for(provider, client)), "removed", status_code=403)


def test_a_callback_that_was_denied_or_is_anothers_signs_nobody_in(provider, client):
    assert client.get(callback_for(provider, client) + "&error=access_denied").status_code == 403
    assert Client().get(callback_for(provider, client)).status_code == 403
    assert not User.objects.exists()


@pytest.mark.parametrize(
    "forgery",
    [
        {"aud": "another-app", "azp": CLIENT_ID},
        {"iss": "http://elsewhere.invalid"},
        {"nonce": "old"},
        {"exp": 1000},
        None,
    ],
)
def test_a_token_that_was_not_made_for_this_sign_in_is_refused(provider, client, forgery):
    if forgery:
        provider.claims |= forgery
    else:
        provider.signing_key = RSAKey.generate_key(2048)
    assert client.get(callback_for(provider, client)).status_code == 403
    assert not User.objects.exists()
