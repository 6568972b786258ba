"""Measures how soon polling clients hear of a rollback, beside stalled uploads: python benchmarks/clients.py

It starts `gepa-web serve`, or with --team the web command of compose.yaml, on loopback, with the common soft limit of
1,024 open files. The clients are simulated: each keeps a connection, and polls as gepa-web-client does.
DATABASE_URL may name an empty PostgreSQL database.
"""

import argparse
import asyncio
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import requests
from gepa_web_client.watcher import FETCH_SECONDS, POLL_SECONDS
from processes import running, seconds_until_it_answers, spare_port
from ruamel.yaml import YAML

SCENARIO = "/api/v1/scenarios/load"
TARGET_SECONDS = 10
SETTLE_SECONDS = 10
ISSUE_TOKENS = """
from django.db import transaction
from evolution.models import User
from evolution.workflows.people.tokens import issue_token
with transaction.atomic():
    for number in range({count}):
        print(issue_token(user=User.objects.get(), name=str(number)))
"""


@dataclass
class Fleet:
    port: int
    heard: dict[int, list[float]] = field(default_factory=dict)
    """For each deployment, when each client first saw it."""
    waits: list[float] = field(default_factory=list)
    failures: int = 0

    async def poll(self, token: str, *, after: float) -> None:
        await asyncio.sleep(after)
        stream, etag = None, '""'
        while True:
            started = time.monotonic()
            try:
                async with asyncio.timeout(FETCH_SECONDS):
                    reader, writer = stream = stream or await asyncio.open_connection("127.0.0.1", self.port)
                    writer.write(
                        head(f"GET {SCENARIO}/variant", f"Authorization: Bearer {token}", f"If-None-Match: {etag}")
                    )
                    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                    headers = dict(line.lower().split(": ", 1) for line in lines)
                    if " 304 " not in status:
                        document = json.loads(await reader.readexactly(int(headers["content-length"])))
                        self.heard.setdefault(document["deployment"], []).append(time.monotonic())
                        etag = headers["etag"]
                self.waits.append(time.monotonic() - started)
            except (OSError, EOFError, KeyError, ValueError):
                self.failures += 1
                if stream:
                    stream[1].close()
                stream = None
            await asyncio.sleep(POLL_SECONDS)

    async def stall(self, number: int, token: str) -> asyncio.StreamWriter:
        """Begins an upload and never ends it. They take turns at each route, framing, and having a token."""
        path = (f"{SCENARIO}/traces", "/v1/traces", "/login/")[number % 3]
        framing = "Transfer-Encoding: chunked" if number % 2 else "Content-Length: 100000"
        signed = [f"Authorization: Bearer {token}"] if number % 4 < 2 else []
        kind = "application/x-www-form-urlencoded" if path == "/login/" else "application/json"
        _, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(head(f"POST {path}", framing, f"Content-Type: {kind}", "X-Gepa-Scenario: load", *signed))
        writer.write(b"1\r\n{\r\n" if number % 2 else b"{")
        return writer


def head(request: str, *headers: str) -> bytes:
    return "\r\n".join([f"{request} HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]).encode()


def post(port: int, token: str, path: str, body: object) -> dict[str, object]:
    headers = {"Authorization": f"Bearer {token}"}
    response = requests.post(f"http://127.0.0.1:{port}{path}", json=body, headers=headers, timeout=30)
    response.raise_for_status()
    return dict(response.json())


async def measure(port: int, tokens: list[str], *, clients: int, uploads: int) -> bool:
    fleet = Fleet(port)
    stalled = [await fleet.stall(number, tokens[0]) for number in range(uploads)]
    polls = [
        asyncio.create_task(fleet.poll(tokens[number % len(tokens)], after=POLL_SECONDS * number / clients))
        for number in range(clients)
    ]
    await asyncio.sleep(SETTLE_SECONDS)
    asked = time.monotonic()
    await asyncio.to_thread(post, port, tokens[0], f"{SCENARIO}/rollback", {"deployment": 2, "reason": "A drill."})
    print(f"the rollback was answered in {time.monotonic() - asked:.2f} s")
    await asyncio.sleep(asked + TARGET_SECONDS - time.monotonic())
    heard = [at - asked for at in fleet.heard.get(3, []) if at - asked <= TARGET_SECONDS]
    print(f"{len(heard):,} of {clients:,} clients heard of it within {TARGET_SECONDS} s, beside {len(stalled)} uploads")
    if heard:
        print(f"the median heard after {median(heard):.1f} s, and the last after {max(heard):.1f} s")
        print(f"a fetch took {median(fleet.waits) * 1000:.0f} ms at the median, and at most {max(fleet.waits):.2f} s")
    print(f"{fleet.failures:,} fetches failed")
    for poll in polls:
        poll.cancel()
    for writer in stalled:
        writer.close()
    return len(heard) == clients


def prepare(folder: Path, *, tokens: int) -> list[str]:
    (folder / "rules.txt").write_text("Answer the question.")
    (folder / "scenario.yaml").write_text("{name: load, components: {rules: rules.txt}, review: {self_approval: true}}")
    for arguments in (
        ["apply", folder / "scenario.yaml"],
        ["add_user", "reviewer", "--role", "reviewer"],
        ["shell", "--no-imports", "--command", ISSUE_TOKENS.format(count=tokens)],
    ):
        said = subprocess.check_output([sys.executable, "-m", "gepa_web", *arguments], text=True)
    return said.split()


def server_command(port: int, *, team: bool) -> list[str]:
    if not team:
        return ["gepa_web", "serve", "--port", str(port)]
    command = YAML(typ="safe").load(Path(__file__).parents[1] / "compose.yaml")["services"]["web"]["command"]
    return shlex.split(command.replace("0.0.0.0", "127.0.0.1").replace("8000", str(port)))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=2000)
    parser.add_argument("--tokens", type=int, default=2000, help="How many different tokens the clients hold.")
    parser.add_argument("--uploads", type=int, default=100)
    parser.add_argument("--team", action="store_true")
    options, port = parser.parse_args(), spare_port()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GEPA_DATA_DIR"] = folder
        tokens = prepare(Path(folder), tokens=options.tokens)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        with running(sys.executable, "-m", *server_command(port, team=options.team)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (options.clients + options.uploads + 100, hard))
            seconds_until_it_answers(f"http://127.0.0.1:{port}/healthz")
            proposal = post(port, tokens[0], f"{SCENARIO}/proposals", {"components": {"rules": "Answer briefly."}})
            post(
                port,
                tokens[0],
                f"/api/v1/proposals/{proposal['id']}/approve",
                {"deployment": 1, "override": "Unscored."},
            )
            return asyncio.run(measure(port, tokens, clients=options.clients, uploads=options.uploads))


if __name__ == "__main__":
    sys.exit(not main())
