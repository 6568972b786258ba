"""A rollback gets through, whatever uploads and hooks are doing."""

import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from tests.journeys.test_team_setup import answers, start_service
from tests.support.installation import eventually
from tests.support.scenarios import write_scenario
from tests.support.servers import spare_port

pytestmark = pytest.mark.slow

HOOKS = """
import pathlib, re, time

def stall(name):
    pathlib.Path(__file__).with_name(name).touch()
    {stall}

def grade(task, output):
    stall("grading")

def hide(text):
    stall("hiding")
"""
STALLS = {"sleeps": "time.sleep(600)", "holds the GIL": "re.match('(a|aa)+$', 'a' * 100 + '!')"}


@pytest.mark.parametrize(
    ("setup", "stall"), [("serve", "holds the GIL"), ("serve", "sleeps"), ("team", "holds the GIL")]
)
def test_the_guard_rolls_back_beside_stalled_hooks_and_uploads(installation, served_quiz, tmp_path, setup, stall):
    (tmp_path / "hooks.py").write_text(HOOKS.format(stall=STALLS[stall]))
    installation.environment["GEPA_WORKER_SLOTS"] = "2"
    keys = {"review": {"self_approval": True}, "traces": {"redact_hook": "hooks:hide", "redact_seconds": 1}}
    keys["guard"] = {"below_projection": "rollback"}
    installation.run("apply", write_scenario(tmp_path, url=served_quiz.url, evolution={"evaluate": "hooks:grade"}))
    installation.run("apply", write_scenario(tmp_path, name="guarded", evolution={"models": None}, **keys))
    _, token = installation.add_user("reviewer", "reviewer")
    if setup == "serve":
        server = installation.serve()
    else:
        installation.url = f"http://127.0.0.1:{(port := spare_port())}"
        for service in ("web", "worker", "beat"):
            start_service(installation, service, port=port)
        eventually(lambda: answers(installation.url))
    installation.call(token, "scenarios/quiz/runs", {})
    eventually((tmp_path / "grading").exists)
    proposal = installation.call(token, "scenarios/guarded/proposals", {"components": {"rules": "Worse."}})
    installation.call(
        token,
        f"proposals/{proposal['id']}/approve",
        {"deployment": 1, "override": "Unscored.", "floors": {"pass_rate": 0.9}},
    )

    with ExitStack() as uploads:
        for framing in ["Content-Length: 9", "Transfer-Encoding: chunked"] * 150:
            upload = uploads.enter_context(socket.create_connection(("127.0.0.1", urlsplit(installation.url).port)))
            headers = f"Host: localhost\r\nAuthorization: Bearer {token}\r\n{framing}"
            upload.sendall(f"POST /api/v1/scenarios/guarded/traces HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        failures = [
            {"session": number, "variant": proposal["variant"], "passed": False, "input": "private"}
            for number in range(30)
        ]
        receipt = installation.call(token, "scenarios/guarded/traces", {"traces": failures})
        assert (receipt["accepted"], "30 texts could not be stored" in receipt["warnings"][0]) == (30, True)
        eventually(lambda: installation.call(token, "scenarios/guarded/variant")["deployment"] == 3)
    if setup == "serve":
        family = psutil.Process(server.pid).children(recursive=True)
        server.terminate()
        server.wait()
        eventually(lambda: not any(map(is_running, family)))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_downloads_stream_and_only_a_signed_in_user_may_send_a_large_body(installation, sign_up, tmp_path):
    installation.run("apply", write_scenario(tmp_path, evolution={"models": None}))
    installation.serve()
    page = sign_up("admin", "admin")
    page.goto("/scenarios/quiz/audit/")
    export = page.request.get(page.locator("a[href*=csv]").first.evaluate("link => link.href"))
    assert (export.status, "quiz" in export.text()) == (200, True)

    with socket.create_connection(("127.0.0.1", urlsplit(installation.url).port), timeout=60) as stranger:
        headers = f"Host: localhost\r\nContent-Type: multipart/form-data; boundary=a\r\nContent-Length: {2**30}"
        stranger.sendall(f"POST /login/ HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert stranger.recv(12) == b"HTTP/1.1 413"
    # The token comes after the file, so that only a form that is read to its end passes the CSRF check.
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    form = [("file", ("large.txt", b"a" * 33 * 2**20)), ("csrfmiddlewaretoken", (None, cookies["gepa_csrf"]))]
    upload = requests.post(f"{installation.url}/logout/", files=form, cookies=cookies, timeout=60)
    assert (upload.status_code, urlsplit(upload.url).path) == (200, "/login/")
    signed = {"Authorization": f"Bearer {page.token}"}
    url = f"{installation.url}/api/v1/scenarios/quiz/traces"
    assert requests.post(url, iter([b" " * 2**20] * 32 + [b"{}"]), headers=signed, timeout=60).status_code == 413
