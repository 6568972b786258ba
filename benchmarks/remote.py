"""Times a search whose agent is in the SDK's process, beside upstream's: python benchmarks/remote.py [ROUNDS]

Both sides run the demo's simulated router, which answers in 100 ms, 16 calls at once. Both reflect with its rules.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import gepa
from gepa.core.adapter import EvaluationBatch
from gepa_web_client import connect
from processes import running, seconds_until_it_answers, spare_port

from evolution.agents.simulated import SECONDS_PER_CALL
from evolution.agents.simulated_tickets import edits_for, route

BUDGET, WORKERS, LATENCY = 600, 16, 0.1
DEMO = Path(__file__).parents[1] / "evolution/demo/tickets"
PROMPT = (DEMO / "rules.txt").read_text()
TICKETS = list(csv.DictReader((DEMO / "tickets.csv").read_text().splitlines()))
TRAIN, VALIDATION = (
    [row | {"input": f"{row['input']} ({split} {number})", "split": split} for number, row in enumerate(TICKETS[:100])]
    for split in ("train", "validation")
)


def agent(prompt: str, ticket: str) -> str:
    time.sleep(LATENCY)
    return route(prompt, ticket)


class Adapter:
    def evaluate(self, batch: Any, candidate: Any, capture_traces: bool = False) -> Any:
        with ThreadPoolExecutor(WORKERS) as threads:
            outputs = list(threads.map(partial(agent, candidate["rules"]), (row["input"] for row in batch)))
        scores = [float(output == row["expected"]) for output, row in zip(outputs, batch, strict=True)]
        return EvaluationBatch(outputs, scores, batch if capture_traces else None)

    def make_reflective_dataset(self, candidate: Any, batch: Any, components: Any) -> Any:
        return {"rules": [row for row, score in zip(batch.trajectories, batch.scores, strict=True) if not score]}

    def propose_new_texts(self, candidate: Any, dataset: Any, components: Any) -> Any:
        time.sleep(SECONDS_PER_CALL)
        misses = [(row["input"], row["expected"]) for row in dataset["rules"]]
        edits = edits_for(candidate["rules"], misses, random.Random(str(misses)))
        return {"rules": "\n".join([candidate["rules"], *(each.text for each in edits)])}


def upstream(seed: int) -> tuple[float, int]:
    started = time.perf_counter()
    result = gepa.optimize(
        {"rules": PROMPT}, TRAIN, VALIDATION, adapter=Adapter(), max_metric_calls=BUDGET, logger=mock.Mock(), seed=seed
    )
    return time.perf_counter() - started, result.total_metric_calls or 0


def ours(strategy: str, seed: int) -> tuple[float, int]:
    scenario = connect().create(
        f"timed-{uuid.uuid4().hex}",
        components={"rules": PROMPT},
        problems=TRAIN + VALIDATION,
        evaluate="label",
        models={"reflection": "simulated-reflector"},
        gepa={"strategy": strategy, "concurrency": WORKERS},
    )
    started = time.perf_counter()
    run = scenario.optimize(
        lambda variant, task: agent(variant.components["rules"], task), budget=BUDGET, seed=seed, progress=False
    )
    return time.perf_counter() - started, run.metric_calls


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int, nargs="?", default=5)
    options = parser.parse_args()
    sides = {"upstream": upstream, "ours, auto": partial(ours, "auto"), "ours, classic": partial(ours, "classic")}
    with tempfile.TemporaryDirectory() as folder:
        port, command = spare_port(), [sys.executable, "-m", "gepa_web"]
        os.environ |= {"GEPA_DATA_DIR": folder, "GEPA_MODELS_FILE": str(DEMO.parent / "models.yaml")}
        token = subprocess.check_output([*command, "add_user", "timer", "--role", "admin"], text=True).split()[-1]
        os.environ |= {"GEPA_URL": f"http://127.0.0.1:{port}", "GEPA_TOKEN": token}
        with running(*command, "serve", "--port", port):
            seconds_until_it_answers(f"http://127.0.0.1:{port}/healthz/workers")
            ours("auto", 0)
            # Interleaved, so that a temporary slowdown of the machine affects every side.
            seeds = range(options.rounds)
            rounds = [{name: side(seed) for name, side in sides.items()} for seed in seeds]
    for name in sides:
        each = sorted(1000 * seconds / calls for seconds, calls in (one[name] for one in rounds))
        calls = median(one[name][1] for one in rounds)
        print(f"{name}: {median(each):.1f} ms a call ({each[0]:.1f} to {each[-1]:.1f}), {calls:.0f} calls")
    print(f"Load average: {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores")
