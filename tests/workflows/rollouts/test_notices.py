import hashlib
import hmac
import json
import socket
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from django.utils import timezone

from evolution.core.content import Content
from evolution.core.traffic.metrics import Metric
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.rollouts.notices import WAITS, retry_failed_notices, send_due_notices
from tests.support.installation import serve_http
from tests.support.markup import figures_in, marked
from tests.support.scenarios import approve, propose
from tests.support.traffic import guard, serve


@pytest.fixture
def receiver():
    state = SimpleNamespace(status=200, requests=[], paths=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            state.requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            state.paths.append(self.path)
            self.send_response(404 if "wrong" in self.path else state.status)
            self.end_headers()

    with serve_http(Handler) as state.url:
        yield state


@pytest.fixture
def mailbox(settings):
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as spare:
        settings.EMAIL_HOST, settings.EMAIL_PORT = spare.getsockname()
    settings.EMAIL_BACKEND, settings.EMAIL_IS_SET_UP = "django.core.mail.backends.smtp.EmailBackend", True
    server = Controller(Mailbox(), hostname=settings.EMAIL_HOST, port=settings.EMAIL_PORT)
    server.start()
    yield server.handler
    server.stop()


def test_a_proposal_an_alarm_and_a_rollback_go_out_signed_and_by_email(apply, reviewer, receiver, mailbox, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "shh")
    notices = {"webhooks": [{"url": receiver.url, "secret_env": "HOOK_SECRET"}], "email": ["team@example.org"]}
    scenario = apply(notices=notices, guard={"below_projection": "rollback"}).scenario
    serve(scenario, approve(propose(scenario), reviewer, floors={Metric.PASS_RATE: 0.8}).variant, 20, 0)
    guard(scenario)
    send_due_notices()
    send_due_notices()

    assert [json.loads(body)["event"] for _, body in receiver.requests] == ["proposal", "alarm", "rollback"]
    for headers, body in receiver.requests:
        signature = hmac.new(b"shh", f"{headers['X-Gepa-Timestamp']}.".encode() + body, hashlib.sha256).hexdigest()
        assert headers["X-Gepa-Signature"] == f"sha256={signature}"
    assert len(mailbox) == 3
    assert mailbox[2]["Subject"] == "[quiz] system rolled manual-v1 back to baseline-v0"
    assert scenario.rollouts.get().get_absolute_url() in mailbox[2].get_content()


def test_a_persons_words_cannot_mention_a_slack_channel(apply, reviewer, receiver):
    scenario = apply(notices={"webhooks": [{"url": receiver.url}]}).scenario
    propose_change(actor=reviewer, scenario=scenario, changes=Content({"rules": "New."}), note="<!channel>")
    send_due_notices()
    assert "&lt;!channel&gt;" in json.loads(receiver.requests[0][1])["text"]


def test_a_failure_is_retried_then_shown_and_can_be_sent_again(apply, reviewer, receiver, pages, monkeypatch):
    monkeypatch.setenv("HOOK_URL", f"{receiver.url}/secret-path")
    scenario = apply(notices={"webhooks": [{"url_env": "HOOK_URL"}]}).scenario
    receiver.status = 503
    propose(scenario)
    for _ in range(9):
        send_due_notices()
        send_due_notices()
        scenario.notices.update(due_at=timezone.now())
    assert len(receiver.requests) == 7
    assert len({headers["X-Gepa-Delivery"] for headers, _ in receiver.requests}) == 1

    client = pages(reviewer)
    assert figures_in(*marked(client.get(scenario.get_absolute_url()), "failed_notices")) == ["1"]
    listed = client.get("/scenarios/quiz/notices/").text
    assert (" 503" in listed, "secret-path" in listed) == (True, False)
    receiver.status = 200
    client.post("/scenarios/quiz/notices/")
    send_due_notices()
    assert scenario.notices.get().status == "sent"


@pytest.fixture
def hooks(apply, receiver):
    """Applies the scenario with a webhook at each of these paths."""
    return lambda *paths, **keys: (
        apply(notices={"webhooks": [{"url": receiver.url + path, **keys} for path in paths]}).scenario
    )


def fail_for_good(scenario):
    propose(scenario)
    scenario.notices.update(attempts=len(WAITS))
    send_due_notices()


@pytest.mark.parametrize(
    ("before", "after", "sent_again"),
    [
        (["/fine", "/wrong"], ["/right", "/fine"], ["/right"]),
        (["/wrong-1", "/wrong-2"], ["/a", "/b", "/c"], ["/a", "/b", "/c"]),
        (["/fine", "/wrong"], ["/fine"], []),
    ],
)
def test_a_failed_notice_goes_to_the_corrected_address_and_nobody_gets_it_twice(
    hooks, receiver, reviewer, before, after, sent_again
):
    fail_for_good(hooks(*before))
    receiver.paths.clear()
    scenario = hooks(*after)
    for _ in range(2):
        retry_failed_notices(actor=reviewer, scenario=scenario)
        send_due_notices()
    assert sorted(receiver.paths) == sent_again
    assert scenario.notices.filter(status="failed", error__contains="no longer has").count() == (not sent_again)


def test_a_notice_that_is_still_waiting_takes_a_corrected_format(hooks, receiver):
    propose(hooks("/relay"))
    hooks("/relay", format="discord")
    send_due_notices()
    assert "content" in json.loads(receiver.requests[0][1])


def test_a_reviewer_dismisses_failed_notices_one_by_one_or_all(hooks, pages, reviewer, viewer):
    fail_for_good(scenario := hooks("/wrong-1", "/wrong-2", "/wrong-3"))
    client, page = pages(reviewer), "/scenarios/quiz/notices/"
    assert pages(viewer).post(page, {"dismiss": "true"}).status_code == 403
    for _ in range(2):
        shown = client.post(page, {"dismiss": "true", "notice": scenario.notices.first().pk}, follow=True)
        assert figures_in(*marked(shown, "failed_notices")) == ["2"]
    assert marked(client.post(page, {"dismiss": "true"}, follow=True), "failed_notices") == []
    assert retry_failed_notices(actor=reviewer, scenario=scenario) == 0
    assert scenario.events.filter(action="notices.dismissed").count() == 2
