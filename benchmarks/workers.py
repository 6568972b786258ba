"""Times one run on one worker and on four, with a slot each: python benchmarks/workers.py

Set DATABASE_URL and CELERY_BROKER_URL to an empty PostgreSQL and a Redis. The model is simulated, and takes 200 ms.
"""

import argparse
import sys
import time
from contextlib import ExitStack

import in_process
from processes import running, simulated_model
from ticket_worlds import World

from evolution.models import SYSTEM, Run
from evolution.workflows.search.runs import start_search

SPLITS = World().splits()


def seconds_with(workers: int, url: str) -> tuple[float, int]:
    command = (sys.executable, "-m", "celery", "--app", "gepa_web", "worker", "--concurrency", 1)
    with ExitStack() as scheduler:
        for _ in range(workers):
            scheduler.enter_context(running(*command))
        time.sleep(15)
        scenario = in_process.scenario_with(
            World.seed_prompt,
            train=SPLITS["train"],
            tasks=SPLITS["val"],
            models={"task": {"url": url, "model": "task"}, "reflection": {"url": url, "model": "reflect"}},
            gepa={"strategy": "classic", "max_metric_calls": 400},
        )
        run = start_search(actor=SYSTEM, scenario=scenario)
        while run.is_active:
            time.sleep(0.2)
            run.refresh_from_db()
    assert run.status == Run.Status.SUCCEEDED, run.cause
    assert run.finished_at is not None
    return (run.finished_at - run.created_at).total_seconds(), run.metric_calls


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with simulated_model(latency=0.2) as url:
        for workers in (1, 4):
            print("{} workers: {:.1f} s for {} calls".format(workers, *seconds_with(workers, url)), flush=True)
