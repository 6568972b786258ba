"""Times another scenario's fetches and rollbacks beside a large `apply`: python benchmarks/large_apply.py [PROBLEMS]

The server and `apply` are real processes. The file is applied for the first time, unchanged, and then with a new prompt
and a quarter of its rows replaced. Last, the page of the proposal that this opens is timed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import in_process
import requests
from processes import running, seconds_until_it_answers, spare_port

from evolution.core.roles import Role
from evolution.models import Proposal
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_token

TARGET_SECONDS = 1


class Neighbour:
    """A team that keeps fetching, promoting and rolling back in a scenario of its own."""

    def __init__(self, url: str) -> None:
        in_process.scenario_with("Answer.", name="live", models=None)
        self.url = f"{url}/api/v1"
        self.tokens = [
            issue_token(user=add_user(name=name, role=Role.REVIEWER), name="benchmark") for name in ("author", "peer")
        ]
        self.waits: dict[str, list[float]] = {}

    def call(self, kind: str, path: str, body: dict[str, Any] | None = None, user: int = 0) -> Any:
        headers = {"Authorization": f"Bearer {self.tokens[user]}"}
        answer = requests.request(
            "POST" if body else "GET", f"{self.url}/{path}", json=body, headers=headers, timeout=60
        )
        assert answer.ok, answer.text
        self.waits.setdefault(kind, []).append(answer.elapsed.total_seconds())
        return answer.json()

    def take_turn(self) -> None:
        self.call("fetch", "scenarios/live/variant")
        change = {"components": {"rules": f"Answer {time.time_ns()}."}, "note": "A benchmark."}
        proposal = self.call("other write", "scenarios/live/proposals", change)
        self.call(
            "other write",
            f"proposals/{proposal['id']}/approve",
            {"deployment": proposal["deployment"], "override": "Unscored."},
            user=1,
        )
        self.call(
            "rollback", "scenarios/live/rollback", {"deployment": proposal["deployment"] + 1, "reason": "Timing."}
        )
        time.sleep(0.2)


def write_files(folder: Path, *, first: int, problems: int) -> Path:
    rows = (
        {"input": f"Ticket {number}: my parcel has not come, and the tracking page is blank.", "expected": "delivery"}
        for number in range(first, first + problems)
    )
    (folder / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "rules.txt").write_text(f"Route the ticket, from number {first}.")
    shutil.copy(Path(__file__).with_name("instant_agent.py"), folder)
    evolution = {"data": "data.jsonl", "runner": {"name": "python", "function": "instant_agent:answer"}}
    file = {"name": "large", "components": {"rules": "rules.txt"}, "evolution": evolution}
    (folder / "scenario.yaml").write_text(json.dumps(file))
    return folder / "scenario.yaml"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=int, nargs="?", default=200_000)
    options = parser.parse_args()
    port, slowest = spare_port(), 0.0
    neighbour = Neighbour(url := f"http://127.0.0.1:{port}")
    serve = (sys.executable, "-m", "gepa_web", "serve", "--port", port)
    with running(*serve, environment={"CELERY_BROKER_URL": ""}), tempfile.TemporaryDirectory() as folder:
        seconds_until_it_answers(f"{url}/healthz")
        neighbour.take_turn()
        for case, first in (("first", 0), ("unchanged", 0), ("changed", options.problems // 4)):
            file = write_files(Path(folder), first=first, problems=options.problems)
            command = [sys.executable, "-m", "gepa_web", "apply", str(file)]
            neighbour.waits, started = {}, time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as apply:
                while apply.poll() is None:
                    neighbour.take_turn()
            assert apply.returncode == 0
            waits = ", ".join(f"{kind} {max(each):.2f} s of {len(each)}" for kind, each in neighbour.waits.items())
            print(f"{case}: took {time.perf_counter() - started:.0f} s; slowest {waits}", flush=True)
            slowest = max(slowest, *map(max, neighbour.waits.values()))
    proposal = Proposal.objects.get(scenario__name="large")
    page = in_process.page_ms(in_process.signed_in(), proposal.get_absolute_url()) / 1000
    print(f"the proposal's page: {page:.2f} s at the 95th percentile")
    slowest = max(slowest, page)
    print(f"The target of {TARGET_SECONDS} s was {'met' if slowest < TARGET_SECONDS else 'missed'}.")
