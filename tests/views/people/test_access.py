"""Password links, and what the People and Access pages say about who can get in."""

import pytest
from django.contrib.auth.tokens import default_token_generator
from django.core.management import CommandError
from django.test import Client
from django.utils.http import urlsafe_base64_encode
from pytest_django.asserts import assertContains

from evolution.core.roles import Role
from evolution.models import AuditEvent, Token
from evolution.workflows.people.accounts import add_user, remove_user, set_role, user_from_sso
from evolution.workflows.people.tokens import issue_agent_token, issue_token
from tests.support.page_forms import posted_to
from tests.views.people.test_members import PASSWORD, invitation_link, secret_on

ACCESS = "/scenarios/quiz/people/"


@pytest.fixture
def cat(scenario):
    return add_user(name="cat", role=Role.REVIEWER, scenario=scenario, password="the old one")


@pytest.fixture
def local(scenario):
    return add_user(name="local", role=Role.ADMIN, scenario=scenario)


def ask_for_link(client, name="cat"):
    return client.post("/people/password/", {"name": name})


def works(link):
    return Client().get(link).status_code == 302


def set_password(link):
    guest = Client()
    return guest.post(guest.get(link).url, {"new_password1": PASSWORD, "new_password2": PASSWORD})


def roles_of(user):
    return list(user.memberships.values_list("scenario__name", "role"))


def test_the_command_makes_a_link_and_no_role_or_token(cat, command, client):
    link = command("password_link", "cat").split()[-1]
    assert client.post("/login/", {"username": "cat", "password": "not this one"}).status_code == 200
    assert set_password(link).url == "/"
    assert client.post("/login/", {"username": "cat", "password": PASSWORD}).url == "/"
    assert (roles_of(cat), cat.tokens.count(), works(link)) == ([("quiz", "reviewer")], 0, False)
    with pytest.raises(CommandError, match="There is no user 'dog'"):
        command("password_link", "dog")


def test_add_user_warns_when_it_widens_an_account(cat, command, capsys):
    command("add_user", "cat", "--role", "reviewer", "--scenario", "quiz")
    assert "every scenario" not in capsys.readouterr().err
    command("add_user", "cat", "--role", "reviewer")
    assert "gepa-web password_link cat" in capsys.readouterr().err


def test_a_new_link_ends_every_earlier_one_even_if_it_is_open(cat, admin, pages, command):
    released = f"/password/{urlsafe_base64_encode(str(cat.pk).encode())}/{default_token_generator.make_token(cat)}/"
    form = (guest := Client()).get(released).url
    first = command("add_user", "cat", "--role", "reviewer", "--scenario", "quiz").splitlines()[1].split()[-1]
    second = command("password_link", "cat").split()[-1]
    third = secret_on(ask_for_link(pages(admin)))

    assert [works(link) for link in (released, first, second, third)] == [False, False, False, True]
    assert not guest.post(form, {"new_password1": PASSWORD, "new_password2": PASSWORD}).context["validlink"]
    event = AuditEvent.objects.first()
    assert (event.actor, event.action, event.subject) == ("admin", "user.password_link_made", "cat")


def test_an_admin_of_one_scenario_gets_no_link_even_for_its_own_member(cat, local, admin, pages):
    pages(local).post(f"{ACCESS}add/", {"name": "admin", "role": "viewer"})
    assert [ask_for_link(pages(local), name).status_code for name in ("cat", "admin")] == [403, 403]


def test_a_link_ends_with_its_makers_role(cat, admin, pages):
    link = secret_on(ask_for_link(pages(add_user(name="leaver", role=Role.ADMIN))))
    set_role(actor=admin, scenario=None, name="leaver", role=Role.VIEWER)
    assert not works(link)


def test_an_admin_gives_no_password_to_a_program_or_round_single_sign_on(scenario, admin, pages):
    issue_agent_token(actor=admin, scenario=scenario, name="production")
    user_from_sso(issuer="issuer", subject="1", name="colleague", role=None)
    assertContains(ask_for_link(pages(admin), Token.objects.get().user.username), "program", status_code=422)
    assertContains(ask_for_link(pages(admin), "colleague"), "single sign-on", status_code=422)
    assertContains(pages(admin).get("/people/"), 'action="/people/password/"', count=1)


def test_links_begin_with_the_public_address(cat, admin, pages, settings):
    settings.PUBLIC_URL = "https://gepa.example.org"
    assert invitation_link(pages(admin)).startswith("https://gepa.example.org/invitations/")
    assert secret_on(ask_for_link(pages(admin))).startswith("https://gepa.example.org/password/")


def test_withdrawing_too_late_says_what_became_of_the_invitation(scenario, admin, pages):
    link, _ = invitation_link(pages(admin)), invitation_link(pages(admin))
    accepted, other = (f"{ACCESS}invitations/{each.pk}/withdraw/" for each in scenario.invitations.order_by("id"))
    Client().post(link, {"name": "guest", "password": PASSWORD})

    assertContains(pages(admin).post(accepted), "guest has already accepted", status_code=409)
    assert pages(admin).post(other).status_code == 302
    assert pages(admin).post(other).status_code == 409
    assert not pages(admin).get(ACCESS).context["invitations"]
    assert scenario.events.filter(action="invitation.withdrawn").count() == 1


def test_an_invitation_whose_maker_was_demoted_is_listed_as_dead(scenario, local, admin, pages):
    invitation_link(pages(local))
    assert pages(admin).get(ACCESS).context["invitations"].get().works
    set_role(actor=admin, scenario=scenario, name="local", role=Role.REVIEWER)
    assert not pages(admin).get(ACCESS).context["invitations"].get().works


def test_access_lists_every_token_that_works_there(cat, local, reviewer, outsider, admin, pages):
    for user in (cat, reviewer, outsider):
        issue_token(user=user, name=f"key of {user}")
    page = pages(local).get(ACCESS)
    revoke = {user: f"{ACCESS}tokens/{user.tokens.get().pk}/revoke/" for user in (cat, reviewer)}
    assert {token.user for token in page.context["tokens"]} == {cat, reviewer}
    assert [address in posted_to(page) for address in revoke.values()] == [True, False]

    assert revoke[reviewer] in posted_to(pages(admin).get(ACCESS))
    assert pages(admin).post(revoke[reviewer]).status_code == 302


def test_adding_a_member_again_changes_no_role(cat, viewer, local, pages):
    refused = pages(local).post(f"{ACCESS}add/", {"name": "cat", "role": "viewer"})
    assert refused.status_code == 409
    assert pages(local).post(f"{ACCESS}add/", {"name": "viewer", "role": "rater"}).status_code == 302
    assert (roles_of(cat), ("quiz", "rater") in roles_of(viewer)) == ([("quiz", "reviewer")], True)


def test_people_lists_everyone_with_each_of_their_roles(cat, admin, pages):
    user_from_sso(issuer="issuer", subject="1", name="newcomer", role=None)
    page = pages(admin).get("/people/")
    assertContains(page, f'Reviewer of <a href="{ACCESS}">quiz</a>')
    assertContains(page, "<strong>newcomer</strong>")
    # Saving a row as it stands must not give its user every scenario.
    assertContains(page, '<option value="" selected>', count=2)


def test_a_restored_user_comes_back_with_nothing_that_they_had(cat, admin, pages):
    signed_in, token = pages(cat), issue_token(user=cat, name="old")
    remove_user(actor=admin, name="cat", reason="Left.")
    assertContains(pages(admin).post(f"{ACCESS}add/", {"name": "cat", "role": "viewer"}), "restore", status_code=422)
    assert "/people/restore/" in posted_to(pages(admin).get("/people/"))

    restore = {"name": "cat", "reason": "Came back."}
    assert [pages(admin).post("/people/restore/", restore).status_code for _ in range(2)] == [302, 409]
    assert AuditEvent.objects.get(action="user.restored").reason == "Came back."
    assert (roles_of(cat), signed_in.get("/").status_code) == ([], 302)
    assert (
        Client().get("/api/v1/scenarios/quiz/variant", headers={"Authorization": f"Bearer {token}"}).status_code == 401
    )
    assert set_password(secret_on(ask_for_link(pages(admin)))).url == "/"


@pytest.mark.parametrize("way", ["people", "access", "account", "removal"])
def test_a_token_is_in_the_log_of_each_of_its_scenarios_however_it_ends(way, cat, outsider, admin, pages):
    add_user(name="cat", role=Role.VIEWER, scenario=outsider.memberships.get().scenario)
    issue_token(user=cat, name="laptop")
    revoke = f"tokens/{cat.tokens.get().pk}/revoke/"
    user, address = {
        "people": (admin, f"/people/{revoke}"),
        "access": (admin, ACCESS + revoke),
        "account": (cat, f"/account/{revoke}"),
        "removal": (admin, "/people/remove/"),
    }[way]
    pages(user).post(address, {"name": "cat", "reason": "Left."})
    logged = AuditEvent.objects.filter(action__startswith="token.").values_list("action", "scenario__name")
    assert sorted(logged) == [(f"token.{what}", name) for what in ("issued", "revoked") for name in ("other", "quiz")]
