"""The product as a user runs it: real processes, with a data folder and a database of their own."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import psycopg
import requests

from tests.support.forks import run_forked
from tests.support.page_forms import form_with
from tests.support.servers import spare_port

PATIENCE_SECONDS = 300
COUNT_ROWS = """
import json
from django.apps import apps
tables = apps.get_app_config("evolution").get_models(include_auto_created=True)
print(json.dumps({table.__name__: table.objects.count() for table in tables}))
"""


def eventually(check):
    """Returns the first true result of `check`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        asked = time.monotonic()
        if result := check():
            return result
        assert time.monotonic() < deadline, "It never happened."
        # A costly check would otherwise take the processor from what it waits for.
        time.sleep(min(0.05 + 4 * (time.monotonic() - asked), 0.5))


class Installation:
    def __init__(self, folder, database_url):
        self.folder, self.processes = folder, []
        inherited = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
        self.environment = inherited | {
            "GEPA_DATA_DIR": str(folder / "data"),
            "DATABASE_URL": database_url,
            "CELERY_BROKER_URL": "",
        }

    def start(self, *arguments, program="gepa_web"):
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", program, *map(str, arguments)],
                env=self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        self.processes.append(process)
        return process

    def run(self, *arguments):
        done = run_forked([*map(str, arguments)], environment=self.environment, seconds=PATIENCE_SECONDS)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def serve(self, command="serve", *arguments):
        port = spare_port()
        self.url = f"http://127.0.0.1:{port}"
        server = self.start(command, "--port", port, *arguments)
        eventually(lambda: "Ctrl-C" in server.log.read_text() or server.poll() is not None)
        assert server.poll() is None, server.log.read_text()
        return server

    def count_rows(self):
        return json.loads(self.run("shell", "--no-imports", "--command", COUNT_ROWS))

    def add_user(self, name, role):
        """Returns the path at which to set a password, and an API token."""
        lines = self.run("add_user", name, "--role", role).splitlines()
        return urlsplit(lines[1].split()[-1]).path, lines[-1]

    def sign_in(self, name, password):
        """Returns an HTTP session that can open pages."""
        session, url = requests.Session(), f"{self.url}/login/"
        form = form_with("password", session.get(url, timeout=PATIENCE_SECONDS))
        given = form | {"username": name, "password": password}
        assert session.post(url, given, allow_redirects=False, timeout=PATIENCE_SECONDS).is_redirect
        return session

    def call(self, token, path, body=None):
        response = requests.request(
            "GET" if body is None else "POST",
            f"{self.url}/api/v1/{path}",
            json=body,
            headers={"Authorization": f"Bearer {token}"},
            timeout=PATIENCE_SECONDS,
        )
        assert response.ok, response.text
        return response.json()

    def close(self):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def spare_database(copy_of="/template1"):
    """A new database on the PostgreSQL under test. With none, SQLite needs no address."""
    if not (server := os.environ.get("DATABASE_URL")):
        yield ""
        return
    name = f"gepa_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {urlsplit(copy_of).path.lstrip('/')}")
        try:
            yield urlsplit(server)._replace(path=name).geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def serve_model(model):
    """Puts a model behind an OpenAI-compatible address on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = model.ask(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"])
            choice = {"index": 0, "message": {"role": "assistant", "content": reply.text}}
            body = {"choices": [choice], "usage": {"total_tokens": reply.tokens}}
            with suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

    with serve_http(Handler) as url:
        yield f"{url}/v1"


@contextmanager
def serve_http(handler):
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), quiet) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
