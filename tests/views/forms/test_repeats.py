from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.db.models import F
from pytest_django.asserts import assertContains, assertNotContains

from evolution.core.roles import Role
from evolution.models import Comment, FormRecord, Token, Trace, User
from evolution.tasks import trim
from evolution.workflows.people.invitations import invite
from tests.support.page_forms import form_on, tones_of
from tests.support.scenarios import propose


def double_click(client, address, fields):
    """Sends a form twice. As in a browser, the first answer and its cookies are lost."""
    cookies = deepcopy(client.cookies)
    client.post(address, fields)
    client.cookies = cookies
    return client.post(address, fields, follow=True)


def comment_form(client, scenario):
    page = propose(scenario).get_absolute_url()
    return page, f"{page}comments/", form_on(client.get(page), "/comments/") | {"text": "Why ants?"}


def test_a_comment_sent_twice_is_posted_once(scenario, reviewer, visitor):
    client = visitor(reviewer)
    page, address, fields = comment_form(client, scenario)
    assertContains(double_click(client, address, fields), "Why ants?")
    assert tones_of(client.post(address, fields, follow=True)) == ["info"]
    assert Comment.objects.count() == 1

    client.post(address, fields | {"text": "Why not bees?"})
    client.post(address, form_on(client.get(page), "/comments/") | {"text": "Why ants?"})
    assert Comment.objects.count() == 3


def test_requests_that_race_act_once(committed, scenario, reviewer, visitor):
    first = visitor(reviewer)
    _, address, fields = comment_form(first, scenario)

    def send(_):
        client = visitor()
        client.cookies = deepcopy(first.cookies)
        try:
            return client.post(address, fields).url
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        [target] = set(pool.map(send, range(4)))
    assert target.endswith(f"#comment-{Comment.objects.get().pk}")


def test_a_script_that_sends_no_stamp_is_acted_on_each_time(scenario, reviewer, visitor):
    client = visitor(reviewer)
    _, address, fields = comment_form(client, scenario)
    del fields["form_stamp"]
    double_click(client, address, fields)
    assert Comment.objects.count() == 2


def test_a_refused_form_is_judged_again(scenario, reviewer, visitor):
    client = visitor(reviewer)
    _, address, fields = comment_form(client, scenario)
    assert [client.post(address, fields | {"text": " "}).status_code for _ in range(2)] == [422, 422]


def test_a_token_is_made_once_and_not_kept(scenario, reviewer, visitor):
    client = visitor(reviewer)
    fields = form_on(client.get("/account/")) | {"name": "laptop"}
    secret = client.post("/account/", fields).context["secret"]
    assertNotContains(client.post("/account/", fields, follow=True), secret)
    assert Token.objects.count() == 1
    assert secret not in str(list(FormRecord.objects.values()))


def test_a_sign_in_that_is_sent_again_later_signs_nobody_in(reviewer, visitor):
    visitor(reviewer)
    client = visitor()
    fields = form_on(client.get("/login/")) | {"username": "reviewer", "password": "a long pass phrase"}
    cookies = deepcopy(client.cookies)
    assert double_click(client, "/login/", fields).context["user"] == reviewer
    FormRecord.objects.update(created_at=F("created_at") - timedelta(minutes=1))
    client.cookies = cookies
    assert client.post("/login/", fields, follow=True).context["user"].is_anonymous


def test_a_double_click_on_sign_up_signs_in(scenario, admin, visitor):
    link, client = invite(actor=admin, scenario=scenario, invitee="cat", role=Role.VIEWER), visitor()
    fields = form_on(client.get(link)) | {"name": "cat", "password": "a long pass phrase"}
    assert double_click(client, link, fields).context["user"].username == "cat"
    assert User.objects.filter(username="cat").count() == 1


def test_each_wrong_password_counts_towards_the_lockout(reviewer, visitor):
    client = visitor()
    fields = form_on(client.get("/login/")) | {"username": "reviewer", "password": "wrong"}
    assert [client.post("/login/", fields).status_code for _ in range(5)] == [200] * 4 + [429]


def test_another_file_of_the_same_name_is_another_upload(scenario, admin, visitor):
    client, address = visitor(admin), "/scenarios/quiz/traffic/upload/"
    fields = form_on(client.get(address))
    files = [SimpleUploadedFile("a.jsonl", b'{"session": "%d"}' % number) for number in (1, 1, 2)]
    assert [client.post(address, fields | {"files": file}).status_code for file in files] == [200, 302, 200]
    assert Trace.objects.count() == 2


def test_records_are_dropped_after_a_day(reviewer, visitor):
    client = visitor(reviewer)
    client.post("/account/", form_on(client.get("/account/")) | {"name": "laptop"})
    trim()
    assert FormRecord.objects.update(created_at=F("created_at") - timedelta(hours=25)) == 1
    trim()
    assert not FormRecord.objects.exists()
