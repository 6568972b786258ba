import json
import logging
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from gepa_web_client import Client, outbox, watcher

TOKEN = "token-for-tests"
PACKAGE = Path(__file__).parents[2] / "client-js"


class FakeServer(ThreadingHTTPServer):
    """The routes that the client uses. `interfere(route, body)` may answer in their place."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.traces, self.scores, self.proposals = [], [], [], []
        self.environments, self.proxied, self.amendments = {}, [], []
        self.variants, self.deployment, self.warnings = {}, 0, []
        self.interfere = lambda route, body: None
        self.answering = threading.Event()
        self.answering.set()
        self.deploy("baseline-v0", promoted=False)

    def deploy(self, id, *, components=None, parameters=None, promoted=True, canary=None):
        self.deployment += 1
        self.live = self.variants[id] = {
            "id": id,
            "components": {"rules": f"Rules of {id}.\n"} if components is None else components,
            "parameters": parameters or {"temperature": 0.7},
            "promoted": promoted,
            "deployment": self.deployment,
            "canary": canary,
        }

    def fail(self, status, answer=None):
        self.interfere = lambda route, body: (status, {"detail": "Not now."} if answer is None else answer)

    def recover(self):
        self.interfere = lambda route, body: None
        self.answering.set()

    def answer(self, route, query, body):
        if route == "variant" and "id" in query:
            found = self.variants.get(query["id"][0])
            return (200, found | {"promoted": True, "canary": None}) if found else (404, {"detail": "No such variant."})
        if route == "variant":
            return 200, self.environments.get(query.get("environment", [""])[0], self.live)
        if route == "proposals":
            return self.propose(body)
        rows = body[route]
        rejected = [{"index": n, "reason": "It has no session."} for n, row in enumerate(rows) if not row["session"]]
        getattr(self, "amendments" if "amend" in query else route).extend(row for row in rows if row["session"])
        accepted = len(rows) - len(rejected)
        return 200, {"accepted": accepted, "duplicates": 0, "rejected": rejected, "warnings": self.warnings}

    def propose(self, body):
        changes, parts = (body, body.get("folder", body)), ("components", "parameters")
        if all(self.live[part] | each[part] == self.live[part] for each in changes for part in parts):
            return 422, {"detail": "Nothing differs.", "code": "no_change"}
        self.proposals.append(body)
        return 200, {"id": len(self.proposals), "status": "open", "variant": "edit-1"}

    def handle_error(self, request, client_address):
        """A client that gave up waiting has hung up."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        scenario, route = address.path.partition("/api/v1/scenarios/")[2].split("/")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if address.netloc:
            server.proxied.append((address.netloc, self.headers["Proxy-Authorization"]))
        server.answering.wait()
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            status, answer = 401, {"detail": "Unauthorized"}
        elif scenario != "tickets":
            status, answer = 404, {"detail": "There is no such scenario."}
        else:
            status, answer = server.interfere(route, body) or server.answer(route, parse_qs(address.query), body)
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        etag = f'"{hash(content)}"'
        if status == 200 and self.headers["If-None-Match"] == etag:
            status, content = 304, b""
        server.requests.append((route, status, body))
        self.send_response(status)
        self.send_header("ETag", etag)
        self.send_header("Location", f"{server.url}/sign-in")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with FakeServer() as server:
        monkeypatch.setenv("GEPA_URL", server.url)
        monkeypatch.setenv("GEPA_TOKEN", TOKEN)
        monkeypatch.setenv("GEPA_CACHE_DIR", os.fspath(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture
def connect(server, monkeypatch, caplog):
    """Makes clients whose clock runs fast, and which are patient with a busy machine."""
    caplog.set_level(logging.INFO, "gepa_web_client")
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(outbox, "GATHER_SECONDS", 0.01)
    monkeypatch.setattr(outbox, "LONGEST_PAUSE_SECONDS", 0.02)
    clients = []

    def connect(scenario="tickets", wait=20, **options):
        clients.append(Client(scenario, wait=wait, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close(timeout=0)
    server.recover()
    for thread in threading.enumerate():
        if thread.name.startswith("gepa-web-"):
            thread.join(1)


@pytest.fixture
def eventually():
    def eventually(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline, "It never came true."
            time.sleep(0.005)

    return eventually


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A user's project, with the packed client installed. It borrows `openai`, so that it needs no network."""
    if not (PACKAGE / "node_modules").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This test needs `npm ci` in client-js.")
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text("{}")
    subprocess.run(["npm", "pack", "--silent", "--pack-destination", folder], cwd=PACKAGE, check=True)
    subprocess.run(["npm", "install", "--offline", "--no-audit", *folder.glob("*.tgz")], cwd=folder, check=True)
    assert [each.name for each in (folder / "node_modules").glob("[!.]*")] == ["gepa-web-client"]
    (folder / "node_modules/openai").symlink_to(PACKAGE / "node_modules/openai")
    return folder
