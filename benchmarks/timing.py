"""Times a classic run and the choice of a parent, beside upstream: python benchmarks/timing.py [ROUNDS]

The model is simulated, and answers over HTTP in 100 ms. Upstream's own workers need the litellm package.
"""

import argparse
import os
import random
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from itertools import count, product
from statistics import median
from typing import Any
from unittest import mock

import gepa
import in_process
import numpy as np
import openai
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter, EvaluationResult
from gepa.core.adapter import EvaluationBatch
from gepa.gepa_utils import select_program_candidate_from_pareto_front
from processes import simulated_model
from ticket_worlds import World

from evolution.agents.chat import Reply
from evolution.core.search.fronts import fronts, pick_parent

BUDGET, WORKERS = 600, 16
SPLITS = World().splits()


def grade(row: dict[str, str], reply: str) -> EvaluationResult:
    is_right = reply == row["expected"]
    return EvaluationResult(float(is_right), f"{'Right' if is_right else 'Wrong'}. The answer is {row['expected']}")


class Threaded(DefaultAdapter):
    """An adapter that calls the openai package from 16 threads. With no LiteLLM, it is faster than upstream's own."""

    def evaluate(self, batch: Any, candidate: Any, capture_traces: bool = False) -> Any:
        one = partial(super().evaluate, candidate=candidate, capture_traces=capture_traces)
        with ThreadPoolExecutor(WORKERS) as threads:
            parts = list(threads.map(one, ([row] for row in batch)))
        traces = [part.trajectories[0] for part in parts] if capture_traces else None
        return EvaluationBatch([part.outputs[0] for part in parts], [part.scores[0] for part in parts], traces)


def with_workers(url: str, _task: Callable[..., str], evaluator: Any) -> DefaultAdapter:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    import_module("litellm").suppress_debug_info = True
    address = {"api_base": url, "api_key": "none"}
    return DefaultAdapter(
        "openai/task", evaluator, max_litellm_workers=WORKERS, litellm_batch_completion_kwargs=address
    )


def upstream(url: str, adapter: Callable[..., DefaultAdapter]) -> tuple[float, int]:
    client = openai.OpenAI(base_url=url, api_key="none")

    def ask(model: str, messages: Any) -> str:
        return client.chat.completions.create(model=model, messages=messages).choices[0].message.content or ""

    started = time.perf_counter()
    result = gepa.optimize(
        {"rules": World.seed_prompt},
        SPLITS["train"],
        SPLITS["val"],
        adapter=adapter(partial(ask, "task"), grade),
        reflection_lm=lambda request: ask("reflect", [{"role": "user", "content": request}]),
        max_metric_calls=BUDGET,
        logger=mock.Mock(),
    )
    return time.perf_counter() - started, result.total_metric_calls or 0


def ours(url: str) -> tuple[float, int]:
    scenario = in_process.scenario_with(
        World.seed_prompt,
        train=SPLITS["train"],
        tasks=SPLITS["val"],
        models={"task": {"url": url, "model": "task"}, "reflection": {"url": url, "model": "reflect"}},
        gepa={"strategy": "classic", "max_metric_calls": BUDGET, "concurrency": WORKERS},
    )
    started = time.perf_counter()
    calls = in_process.search(scenario).metric_calls
    return time.perf_counter() - started, calls


def own_cost() -> tuple[float, int]:
    """Measures our own overhead, with an instant model whose rewrites tend to win."""

    def ask(messages: list[dict[str, str]], **_: Any) -> Reply:
        if len(messages) == 1:
            return Reply(f"Version {next(versions)}")
        version = re.search(r"\d+", messages[0]["content"])
        is_known = version and random.Random(messages[1]["content"]).randrange(10) < int(version[0])
        return Reply(answers[messages[1]["content"]] if is_known else "unknown")

    versions = count(1)
    answers = {row["input"]: row["expected"] for split in SPLITS.values() for row in split}
    with mock.patch("evolution.agents.connections.connect", return_value=mock.Mock(ask=ask)):
        return ours("http://replaced.invalid")


def time_parent_choice() -> None:
    generator = np.random.default_rng(0)
    scores = (generator.random((500, 1000)) < generator.uniform(0.4, 0.7, (500, 1))).astype(float)
    holders = {problem: set(np.flatnonzero(column).tolist()) for problem, column in enumerate(fronts(scores).T)}
    theirs = partial(
        select_program_candidate_from_pareto_front, holders, scores.mean(axis=1).tolist(), random.Random(0)
    )
    own = in_process.p95_ms(partial(pick_parent, scores, random.Random(0)))
    print(f"Picking a parent, 95th percentile: {own:.1f} ms, upstream {in_process.p95_ms(theirs, times=3):,.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int, nargs="?", default=5)
    options = parser.parse_args()
    time_parent_choice()
    with simulated_model(latency=0.1) as url:
        sides = {
            "ours": partial(ours, url),
            "upstream, 16 workers": partial(upstream, url, partial(with_workers, url)),
            "upstream, 16 bare threads": partial(upstream, url, Threaded),
            "upstream, serial": partial(upstream, url, DefaultAdapter),
            "ours, with an instant model": own_cost,
        }
        results: dict[str, list[tuple[float, int]]] = {name: [] for name in sides}
        # Interleaved, so that a temporary slowdown of the machine affects every side.
        for number, name in product(range(options.rounds), sides):
            if number == 0 or "serial" not in name:
                results[name].append(sides[name]())
    for name, runs in results.items():
        seconds, per_call = sorted(each for each, _ in runs), median(each / calls * 1000 for each, calls in runs)
        print(
            f"{name}: {median(seconds):.1f} s ({seconds[0]:.1f} to {seconds[-1]:.1f}), "
            f"{median(calls for _, calls in runs):.0f} calls, {per_call:.1f} ms a call"
        )
