"""Single sign-on with a real provider, behind the manual's own nginx configuration and with TLS."""

import json
import os
import re
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.conftest import program_named
from tests.support.installation import eventually
from tests.support.servers import spare_port

pytestmark = [pytest.mark.slow, pytest.mark.once]

ROOT = Path(__file__).parents[2]
PROVIDER = ROOT / "tests/support/oidc"
COLLEAGUE = {"email": "colleague@example.org", "email_verified": True, "groups": ["ml"]}
ACCOUNTS = {"colleague": COLLEAGUE, "stranger": COLLEAGUE | {"email_verified": False}}


@pytest.fixture
def start(tmp_path):
    with ExitStack() as processes:

        def start(*command):
            process = subprocess.Popen(list(map(str, command)), cwd=tmp_path, stdout=subprocess.PIPE, text=True)
            processes.enter_context(process)
            processes.callback(process.terminate)
            return process

        yield start


def start_provider(start, *arguments):
    """Returns its port."""
    if not (PROVIDER / "node_modules").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This test needs `npm install --prefix {PROVIDER}`.")
    process = start(program_named("node"), PROVIDER / "provider.mjs", *arguments)
    return next(int(line.split()[1]) for line in process.stdout if line.startswith("port "))


def start_nginx(start, folder, upstreams):
    """Runs the manual's server block for each port, with nothing changed but the ports."""
    [block] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)
    # Otherwise the test would reach a port that is not its own. With `$host`, a redirect would go to 443.
    assert all(part in block for part in ("listen 443 ", "127.0.0.1:8000;", "Host $http_host;"))
    servers = [
        block.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8000", f":{upstream}")
        for port, upstream in upstreams.items()
    ]
    paths = [f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")]
    lines = ["daemon off; master_process off; pid pid; events {}", "http { access_log off;", *paths, *servers, "}"]
    (folder / "nginx.conf").write_text("\n".join(lines))
    certify = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout gepa.key -out gepa.pem -subj /CN=test"
    )
    assert start(program_named("openssl"), *certify.split(), "-addext", "subjectAltName=IP:127.0.0.1").wait() == 0
    start(program_named("nginx", "/usr/sbin/nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr")


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def test_only_people_with_the_required_claims_sign_in_behind_the_manuals_proxy(installation, browser, start, tmp_path):
    web, front, provider = spare_port(), spare_port(), spare_port()
    # Two sites, as in life, so that the cookies must survive a return from another.
    url, issuer, accounts = f"https://localhost:{front}", f"https://127.0.0.1:{provider}", tmp_path / "accounts.json"
    accounts.write_text(json.dumps(ACCOUNTS))
    installation.environment |= {
        "GEPA_URL": url,
        "GEPA_OIDC_ISSUER": issuer,
        "GEPA_OIDC_CLIENT_ID": "gepa-web",
        "GEPA_OIDC_CLIENT_SECRET": "its-secret",
        "GEPA_OIDC_ROLE": "reviewer",
        "GEPA_OIDC_DOMAINS": "example.com, example.org",
        "GEPA_OIDC_GROUPS": "ml",
        "REQUESTS_CA_BUNDLE": str(tmp_path / "gepa.pem"),
    }
    server = installation.start("--interface", "asginl", "--port", web, "gepa_web.asgi:application", program="granian")
    start_nginx(
        start, tmp_path, {front: web, provider: start_provider(start, issuer, f"{url}/login/sso/callback/", accounts)}
    )
    eventually(lambda: all(map(is_listening, (web, front, provider))))
    page = browser.new_page(base_url=url, ignore_https_errors=True)

    def go_to_the_provider():
        page.context.clear_cookies()
        page.goto("/account/")
        page.get_by_role("link", name="Use single sign-on").click()

    def sign_in(name):
        go_to_the_provider()
        page.locator("[name=login]").fill(name)
        page.locator("[name=password]").fill("any")
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()

    go_to_the_provider()
    page.get_by_role("link", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("did not succeed")
    assert "access_denied: End-User aborted interaction" in server.log.read_text()

    sign_in("stranger")
    expect(page.get_by_role("alert")).to_contain_text("may not use this server")
    assert "marks as verified" in server.log.read_text()

    sign_in("colleague")
    expect(page).to_have_url(f"{url}/account/")
    expect(page.locator("body")).to_contain_text("colleague@example.org")
    assert [each["secure"] for each in page.context.cookies() if each["name"] == "gepa_session"] == [True]
    # A form passes the CSRF check only if the proxy's headers are right.
    page.get_by_role("button", name="Sign out").click()
    expect(page).to_have_url(f"{url}/login/")

    accounts.write_text(json.dumps({"colleague": COLLEAGUE | {"groups": ["sales"]}}))
    sign_in("colleague")
    expect(page.get_by_role("alert")).to_contain_text("may not use this server")
