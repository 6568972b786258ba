"""Compares searches on stand-in models whose true accuracy is known: python benchmarks/search.py [STAND_IN...]

Every figure is simulated. Both sides call a stand-in's functions directly, and count its tokens as it does.
With no argument the stand-in is ticket_worlds.py, which also shows what another must provide.
With --results, each finished run is saved, and is not made again.
"""

import argparse
import importlib
import json
import random
import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest import mock

import gepa
from gepa.adapters.default_adapter.default_adapter import EvaluationResult

TICKETS = Path(__file__).with_name("ticket_worlds.py")
OURS = {"max_metric_calls": 500, "max_reflection_calls": 60}
TUNED = {"cache_evaluation": True, "candidate_selection_strategy": "current_best"}
SIDES: dict[str, dict[str, Any]] = {
    "upstream, 500": {"max_metric_calls": 500},
    "upstream, 2,000": {"max_metric_calls": 2000},
    "upstream tuned, 500": TUNED | {"max_metric_calls": 500},
    "upstream tuned, 2,000": TUNED | {"max_metric_calls": 2000},
    "classic, 500": OURS | {"strategy": "classic"},
    "auto, 500": OURS | {"strategy": "auto"},
}
HARM = 0.02


@cache
def load(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))
    return importlib.import_module(path.stem)


@dataclass(frozen=True)
class Job:
    stand_in: Path
    side: str
    kind: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.side} | {self.kind} | {self.seed}"


class Simulation:
    def __init__(self, job: Job) -> None:
        module = load(job.stand_in)
        kind = module.KINDS[job.kind]
        # A stand-in lists its worlds, or the files that it makes them from.
        self.world = replace(module.World(module.DATA / kind) if isinstance(kind, str) else kind, seed=job.seed)
        self.asked: Counter[str] = Counter()
        self.spent: Counter[str] = Counter()

    def answer(self, messages: list[dict[str, str]]) -> str:
        prompt, *turns, question = (message["content"] for message in messages)
        reply = self.world.answer(prompt, question, list(zip(turns[::2], turns[1::2], strict=True)), "task")
        return self.counted("calls", "\n".join([prompt, *turns, question]), reply)

    def reflect(self, request: str) -> str:
        self.asked[request] += 1
        rng = random.Random(f"{self.world.seed}/{self.asked[request]}/{request}")
        return self.counted("reflections", request, self.world.reflect(request, rng))

    def counted(self, kind: str, request: str, reply: str) -> str:
        self.spent.update({kind: 1, "tokens": len(request) // 4 + len(reply) // 4})
        return reply


def upstream(simulation: Simulation, options: dict[str, Any]) -> dict[str, float]:
    def judge(row: dict[str, str], reply: str) -> EvaluationResult:
        is_right = reply == row["answer"]
        return EvaluationResult(float(is_right), f"{'Right' if is_right else 'Wrong'}. The answer is {row['answer']}")

    splits = simulation.world.splits()
    train, validation = (
        [{"input": row["input"], "answer": row["expected"], "additional_context": {}} for row in splits[name]]
        for name in ("train", "val")
    )
    result = gepa.optimize(
        {"rules": simulation.world.seed_prompt},
        train,
        validation,
        task_lm=simulation.answer,
        reflection_lm=simulation.reflect,
        evaluator=judge,
        seed=simulation.world.seed,
        logger=mock.Mock(),
        **options,
    )
    return {"accuracy": simulation.world.accuracy(result.best_candidate["rules"])}


def searched(simulation: Simulation, options: dict[str, Any]) -> Any:
    import in_process

    from evolution.agents.chat import Reply

    def connect(*_: Any, **__: Any) -> Any:
        def ask(messages: list[dict[str, str]], **_: Any) -> Reply:
            if len(messages) == 1:
                return Reply(simulation.reflect(messages[0]["content"]))
            text, read = (
                simulation.answer(messages),
                sum(len(each["content"]) for each in messages) // 4,
            )
            return Reply(text, tokens=read + len(text) // 4, input_tokens=read)

        return mock.Mock(ask=ask)

    world, splits = simulation.world, simulation.world.splits()
    search = options | {"seed": world.seed}
    scenario = in_process.scenario_with(world.seed_prompt, train=splits["train"], tasks=splits["val"], gepa=search)
    with mock.patch("evolution.agents.connections.connect", connect):
        return in_process.search(scenario)


def ours(simulation: Simulation, options: dict[str, Any]) -> dict[str, float]:
    """Runs our search. Like upstream it has no test split, so a holdout comes out of the same 500 calls."""
    return {"accuracy": simulation.world.accuracy(searched(simulation, options).best.components["rules"])}


def measure(job: Job) -> tuple[str, dict[str, float]]:
    simulation = Simulation(job)
    result = (ours if "strategy" in SIDES[job.side] else upstream)(simulation, SIDES[job.side])
    return job.name, {"start": simulation.world.accuracy(simulation.world.seed_prompt), **result, **simulation.spent}


def run_all(jobs: list[Job], saved: Path | None, processes: int | None) -> dict[str, dict[str, float]]:
    results = dict(map(json.loads, saved.read_text().splitlines())) if saved and saved.exists() else {}
    with get_context("spawn").Pool(processes) as pool:
        for name, result in pool.imap_unordered(measure, [job for job in jobs if job.name not in results]):
            results[name] = result
            if saved:
                with saved.open("a") as file:
                    print(json.dumps([name, result]), file=file)
        pool.close()
        pool.join()
    return results


def with_error(values: list[float]) -> str:
    error = f" ± {stdev(values) / len(values) ** 0.5:.3f}" if len(values) > 1 else ""
    return f"{fmean(values):.3f}{error}"


def print_table(groups: dict[str, dict[str, list[dict[str, float]]]]) -> None:
    """Prints a row for each side, from its runs on each kind."""
    first = next(iter(groups.values()))
    print("\n| search, and its calls |", " | ".join(first), "| mean | harmful | calls | reflections | tokens |")
    starts = [fmean(run["start"] for run in runs) for runs in first.values()]
    print("| the starting prompt |", " | ".join(f"{each:.3f}" for each in [*starts, fmean(starts)]), "| | | | |")
    for side, kinds in groups.items():
        runs = [run for each in kinds.values() for run in each]
        cells = [with_error([run["accuracy"] for run in each]) for each in kinds.values()]
        cells.append(f"{fmean(run['accuracy'] for run in runs):.3f}")
        cells.append(f"{sum(change_in(run) < -HARM for run in runs)} of {len(runs)}")
        cells += [f"{fmean(run.get(name, 0) for run in runs):,.0f}" for name in ("calls", "reflections", "tokens")]
        print(f"| {side} |", " | ".join(cells), "|")


def change_in(run: dict[str, float]) -> float:
    return round(run["accuracy"] - run["start"], 9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stand_ins", type=Path, nargs="*", default=[TICKETS], metavar="STAND_IN")
    parser.add_argument("--worlds", type=int, default=20)
    parser.add_argument("--first-world", type=int, default=20, help="Constants were chosen on worlds 0 to 19.")
    parser.add_argument("--only", nargs="+", default=[""], help="Only the sides whose names begin with one of these.")
    parser.add_argument("--results", type=Path, help="A file to save runs in. Delete it when a search has changed.")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    worlds = range(arguments.first_world, arguments.first_world + arguments.worlds)
    sides = [side for side in SIDES if side.startswith(tuple(arguments.only))]
    for path in map(Path.resolve, arguments.stand_ins):
        kinds = list(load(path).KINDS)
        groups = {side: {kind: [Job(path, side, kind, seed) for seed in worlds] for kind in kinds} for side in sides}
        jobs = [job for each in groups.values() for group in each.values() for job in group]
        results = run_all(jobs, arguments.results, arguments.processes)
        if groups:
            print_table(
                {
                    side: {kind: [results[job.name] for job in group] for kind, group in each.items()}
                    for side, each in groups.items()
                }
            )


if __name__ == "__main__":
    main()
