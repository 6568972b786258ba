"""What the server does for a browser without JavaScript. The drafts of one with it are in journeys/test_forms.py."""

import pytest
from django.contrib.sessions.models import Session
from pytest_django.asserts import assertContains, assertNotContains, assertTemplateNotUsed

from evolution.core.settings.scenario import Review
from evolution.models import Comment, FormRecord
from evolution.workflows.people.accounts import set_role
from evolution.workflows.scenarios.apply import set_review_policy
from tests.support.page_forms import form_on, tones_of
from tests.support.scenarios import approve, propose

TEXT = '\nWhy "ants" & </textarea><script>bees</script>?'


def sign_in(client, login_page, name):
    fields = form_on(client.get(login_page)) | {"username": name, "password": "a long pass phrase"}
    return client.post("/login/", fields, follow=True)


def send_again(client, address, held):
    """Sends a form that a page holds. Signing in has ended its CSRF token, so that takes two presses."""
    return client.post(address, form_on(client.post(address, form_on(held))))


@pytest.mark.parametrize("end", [lambda _: Session.objects.all().delete(), lambda client: client.cookies.clear()])
def test_a_form_is_held_until_its_author_has_signed_in(end, scenario, reviewer, visitor):
    client, page = visitor(reviewer), propose(scenario).get_absolute_url()
    fields = form_on(client.get(f"{page}?diff=split"), "/comments/") | {"text": TEXT, "passage": "ants"}
    end(client)
    held = client.post(f"{page}comments/", fields)
    assertNotContains(held, "<script>bees", status_code=403)
    assert TEXT in held.context["typed"]
    assert not FormRecord.objects.exists()

    assert sign_in(client, held.context["back"], "reviewer").redirect_chain[-1][0] == f"{page}?diff=split"
    assert not Comment.objects.exists()
    for _ in range(2):
        send_again(client, f"{page}comments/", held)
    assert Comment.objects.get().text == TEXT.strip()


def test_a_script_is_told_that_its_form_was_not_sent(scenario, reviewer, visitor):
    client, page = visitor(reviewer), propose(scenario).get_absolute_url()
    fields = form_on(client.get(page), "/comments/") | {"text": TEXT}
    Session.objects.all().delete()
    answer = client.post(f"{page}comments/", fields, headers={"Gepa-Form": "true"})
    assert (answer["HX-Redirect"], answer["Gepa-Unsent"]) == (f"/login/?next={page}", "true")


def test_one_users_form_is_never_shown_to_another_or_sent_by_them(scenario, reviewer, admin, visitor):
    visitor(admin)
    client, page = visitor(reviewer), propose(scenario).get_absolute_url()
    fields = form_on(client.get(page), "/comments/") | {"text": "private words"}
    Session.objects.all().delete()
    held = client.post(f"{page}comments/", fields)
    assertNotContains(sign_in(client, held.context["back"], "admin"), "private words")
    again = client.post(f"{page}comments/", form_on(held), follow=True)
    assert tones_of(again) == ["warning"]
    assertNotContains(again, "private words")
    assert not Comment.objects.exists()


def test_a_form_with_a_password_is_never_held(reviewer, visitor):
    client, page = visitor(reviewer), "/account/password/"
    fields = form_on(client.get(page)) | {"old_password": "old words", "new_password1": "new words"}
    client.cookies.clear()
    answer = client.post(page, fields, follow=True)
    assertTemplateNotUsed(answer, "unsent.html")
    assertNotContains(answer, "new words")


def test_a_sign_in_form_left_open_still_leads_where_it_did(reviewer, visitor):
    visitor(reviewer)
    client, page = visitor(), "/login/?next=/audit/"
    fields = form_on(client.get(page)) | {"username": "reviewer", "password": "a long pass phrase"}
    client.cookies.clear()
    assert sign_in(client, client.post(page, fields).url, "reviewer").redirect_chain[-1][0] == "/audit/"


@pytest.mark.parametrize("dropped", ["form_stamp", None])
def test_a_form_from_elsewhere_is_refused_and_not_kept(dropped, reviewer, visitor):
    client = visitor(reviewer)
    fields = form_on(client.get("/account/")) | {"name": "x", "csrfmiddlewaretoken": ""}
    fields.pop(dropped, None)
    refused = client.post("/account/", fields, headers={} if dropped else {"Origin": "https://elsewhere.example"})
    assert (refused.status_code, refused.templates[0].name) == (403, "refusal.html")
    assert not FormRecord.objects.exists()


def test_a_held_edit_keeps_the_deployment_that_it_was_made_on(scenario, reviewer, admin, visitor):
    client, page = visitor(reviewer), "/scenarios/quiz/proposals/new/"
    fields = form_on(client.get(page)) | {"component:rules": "Only bees.", "note": "Bees."}
    Session.objects.all().delete()
    held = client.post(page, fields)
    approve(propose(scenario), admin)
    sign_in(client, held.context["back"], "reviewer")
    assertContains(send_again(client, page, held), "Only bees.", status_code=409)


def test_a_stale_policy_form_undoes_nothing_and_shows_what_was_typed(scenario, admin, visitor):
    client, page, address = visitor(admin), "/scenarios/quiz/people/", "/scenarios/quiz/policy/"
    fields = form_on(client.get(page), "/policy/") | {"self_approval": "on", "reason": "Few of us."}
    set_review_policy(actor=admin, scenario=scenario, review=Review(approvals=3), reason="More eyes.")
    refused = client.post(address, fields)
    assert (refused.status_code, refused.context["typed"], refused.context["back"]) == (409, "Few of us.", page)
    scenario.refresh_from_db()
    assert scenario.settings.review == Review(approvals=3)


def test_a_stale_role_form_undoes_nothing(admin, viewer, visitor):
    client = visitor(admin)
    fields = form_on(client.get("/people/"), "/role/") | {"role": "rater"}
    set_role(actor=admin, scenario=None, name=fields["name"], role=None)
    assert client.post("/people/role/", fields).status_code == 409
    assert not viewer.memberships.exists()


def test_signing_out_of_an_ended_session_goes_to_the_sign_in_page(reviewer, visitor):
    client = visitor(reviewer)
    fields = form_on(client.get("/"), "/logout/")
    client.cookies.clear()
    assert client.post("/logout/", fields).url == "/login/?next=/"


def test_an_address_that_only_takes_a_form_says_so(scenario, admin, visitor):
    page = visitor(admin).get("/scenarios/quiz/policy/", headers={"Accept": "text/html"})
    assert (page.status_code, page.templates[0].name, page["Allow"]) == (405, "refusal.html", "POST")
