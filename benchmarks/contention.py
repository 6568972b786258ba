"""Times an agent's reports while runs keep SQLite's one write lock busy: python benchmarks/contention.py

The runs' agent answers at once, which is the worst case: the lock is almost never free.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import median, quantiles

import in_process
import requests
from processes import running, seconds_until_it_answers, spare_port

from evolution.core.roles import Role
from evolution.models import SYSTEM, Run
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_token
from evolution.workflows.search.runs import start_search

REPORTS, PROBLEMS = 100, 50_000


def start_busy_run() -> Run:
    scenario = in_process.scenario_with(
        "Answer.",
        runner={"name": "python", "function": "instant_agent:answer"},
        train=[{"input": "train", "expected": "a"}],
        tasks=[{"input": f"problem {number}", "expected": "a"} for number in range(PROBLEMS)],
        gepa={"max_metric_calls": 3 * PROBLEMS},
    )
    run = start_search(actor=SYSTEM, scenario=scenario)
    while not run.metric_calls:
        assert run.is_active, run.cause
        time.sleep(0.2)
        run.refresh_from_db()
    return run


def report_ms(url: str, token: str) -> float:
    time.sleep(0.05)
    answer = requests.post(
        f"{url}/api/v1/scenarios/live/traces",
        json={"traces": [{"session": time.time_ns(), "passed": True}]},
        headers={"Authorization": f"Bearer {token}"},
        timeout=60,
    )
    assert answer.json()["accepted"] == 1
    return answer.elapsed.total_seconds() * 1000


def calls_of(runs: list[Run]) -> list[int]:
    return [Run.objects.get(pk=run.pk, status=Run.Status.RUNNING).metric_calls for run in runs]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    in_process.scenario_with("Answer.", name="live")
    token = issue_token(user=add_user(name="agent", role=Role.AGENT), name="benchmark")
    port, runs = spare_port(), list[Run]()
    url, environment = f"http://127.0.0.1:{port}", {"CELERY_BROKER_URL": "", "PYTHONPATH": str(Path(__file__).parent)}
    with running(sys.executable, "-m", "gepa_web", "serve", "--port", port, environment=environment):
        seconds_until_it_answers(f"{url}/healthz")
        for count in range(3):
            if count:
                runs.append(start_busy_run())
            before, started = calls_of(runs), time.perf_counter()
            waits = [report_ms(url, token) for _ in range(REPORTS)]
            seconds = time.perf_counter() - started
            pace = [round((now - then) / seconds) for then, now in zip(before, calls_of(runs), strict=True)]
            print(
                f"{count} runs: median {median(waits):.0f} ms, p95 {quantiles(waits, n=20)[-1]:.0f} ms, "
                f"slowest {max(waits):.0f} ms; each run's calls a second: {pace}",
                flush=True,
            )
