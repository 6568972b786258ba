"""Times the guard on a real server and worker: python benchmarks/collapse.py [--sessions N]

Set DATABASE_URL to an empty database to time PostgreSQL. The traffic is simulated. Exits with 1 if a target is missed.
"""

import argparse
import random
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event
from typing import Any

import in_process
import requests
from processes import running, seconds_until_it_answers, spare_port

from evolution.core.content import Content
from evolution.core.roles import Role
from evolution.models import SYSTEM
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_token
from evolution.workflows.review.decisions import approve_proposal
from evolution.workflows.review.proposals import propose_change

ROLLBACK_SECONDS, ANSWER_SECONDS, PATIENCE_SECONDS = 10, 1, 60
BATCH, SEGMENTS, PASS_RATE = 5000, 5000, 0.9


class Canary:
    """A new scenario with a canary on half of its traffic, as its agent and its reviewer reach it."""

    def __init__(self, url: str) -> None:
        scenario, self.rng = in_process.scenario_with("Answer."), random.Random(0)
        reviewer = add_user(name=scenario.name, role=Role.ADMIN)
        changes = Content({"rules": "Answer briefly."}, {})
        proposal = propose_change(actor=SYSTEM, scenario=scenario, changes=changes, note="It is shorter.")
        approve_proposal(actor=reviewer, proposal=proposal, deployment=1, override="Unscored.", traffic=50)
        self.variant, self.url = proposal.variant.name, f"{url}/api/v1/scenarios/{scenario.name}"
        self.headers = {"Authorization": f"Bearer {issue_token(user=reviewer, name='benchmark')}"}

    def call(self, path: str, **body: Any) -> Any:
        method = "POST" if body else "GET"
        answer = requests.request(method, f"{self.url}/{path}", json=body or None, headers=self.headers, timeout=120)
        assert answer.ok, answer.text
        return answer.json()

    def trace(self, pass_rate: float = PASS_RATE, **fields: Any) -> dict[str, Any]:
        is_live = self.rng.random() < 0.5
        return {
            "session": uuid.UUID(int=self.rng.getrandbits(128)).hex,
            "variant": self.variant if is_live else "baseline",
            "deployment": 2,
            "passed": self.rng.random() < (pass_rate if is_live else PASS_RATE),
            "latency_ms": self.rng.lognormvariate(7, 0.5),
            "issues": 0,
        } | fields

    def serve(self, sessions: int, pass_rate: float = PASS_RATE) -> None:
        for sent in range(0, sessions, BATCH):
            self.call("traces", traces=[self.trace(pass_rate) for _ in range(min(BATCH, sessions - sent))])

    def seconds_to_roll_back_a_collapse(self) -> float:
        assert self.call("guard")["rollout"], "It was rolled back before it collapsed."
        started = time.perf_counter()
        self.serve(400, pass_rate=0.1)
        while self.call("guard")["rollout"] and time.perf_counter() - started < PATIENCE_SECONDS:
            time.sleep(0.1)
        return time.perf_counter() - started


@contextmanager
def repeating(action: Callable[[], object], *, every: float) -> Iterator[list[float]]:
    """Repeats an action in the background, and lists the seconds that each took."""
    stop, times = Event(), list[float]()

    def repeat() -> None:
        while not (times and stop.wait(every)):
            times.append(seconds_of(action))

    with ThreadPoolExecutor() as threads:
        job = threads.submit(repeat)
        try:
            yield times
        finally:
            stop.set()
            job.result()


def seconds_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def beside_a_retrying_session(canary: Canary) -> float:
    early, iterations = canary.trace(passed=False), count(1)
    with repeating(lambda: canary.call("traces", traces=[early | {"iteration": next(iterations)}]), every=0.5):
        time.sleep(0.5)
        canary.serve(12_000)
        return canary.seconds_to_roll_back_a_collapse()


def beside_late_scores(canary: Canary, sessions: int) -> float:
    early = [canary.trace(passed=None) for _ in range(100)]
    canary.call("traces", traces=early)
    canary.serve(sessions)
    scores = ({"session": each["session"], "passed": True} for each in early)
    with repeating(lambda: canary.call("scores", scores=[next(scores)]), every=5):
        time.sleep(6)
        return canary.seconds_to_roll_back_a_collapse()


def beside_many_segments(canary: Canary) -> tuple[float, float]:
    """Returns the slowest fetch, and the slowest write that needs the lock, of which the last is a rollback."""

    def report_segments() -> None:
        canary.call("traces", traces=[canary.trace(segment=f"customer {number}") for number in range(SEGMENTS)])

    with repeating(report_segments, every=0.5), repeating(lambda: canary.call("variant"), every=0.05) as fetches:
        with repeating(lambda: canary.call("traces", traces=[canary.trace()]), every=0.05) as writes:
            time.sleep(5)
        writes.append(seconds_of(lambda: canary.call("rollback", deployment=2, reason="A drill.")))
    return max(fetches), max(writes)


def is_met(name: str, seconds: float, target: float) -> bool:
    print(f"{name}: {seconds:.2f} s{'' if seconds < target else '  MISSED'}", flush=True)
    return seconds < target


def main() -> int:
    parser = argparse.ArgumentParser(description="Times the guard on a real server and worker.")
    parser.add_argument("--sessions", type=int, default=200_000, help="how many come before the late scores")
    sessions, port = parser.parse_args().sessions, spare_port()
    url = f"http://127.0.0.1:{port}"
    with running(sys.executable, "-m", "gepa_web", "serve", "--port", port, environment={"CELERY_BROKER_URL": ""}):
        seconds_until_it_answers(f"{url}/healthz")
        probe = Canary(url)
        while not probe.call("guard")["worker_alive"]:
            time.sleep(0.2)
        fetch, write = beside_many_segments(probe)
        met = [
            is_met(f"Slowest fetch beside batches of {SEGMENTS:,} segments", fetch, ANSWER_SECONDS),
            is_met("Slowest write or rollback beside them", write, ANSWER_SECONDS),
            is_met("A collapse beside a retrying session", beside_a_retrying_session(Canary(url)), ROLLBACK_SECONDS),
            is_met(
                f"A collapse beside late scores, at {sessions:,}",
                beside_late_scores(Canary(url), sessions),
                ROLLBACK_SECONDS,
            ),
        ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
