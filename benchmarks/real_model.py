"""Runs one search on real models: python benchmarks/real_model.py SIDE TASK --url URL --budget CALLS

TASK is a folder with seed.txt and train, val and test .jsonl. If some of its labels were made wrong, wrong.json lists
their inputs. The result is scored on the test split by the `label` scorer, and added to --results.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import gepa
from gepa.adapters.default_adapter.default_adapter import EvaluationResult
from openai import OpenAI

from evolution.core.problems import Example
from evolution.core.scorers.base import Grade, ScorerOptions
from evolution.core.scorers.labels import label

TIMEOUT = 7200
TASK_OPTIONS = {"temperature": 0, "max_tokens": 12}

Row = dict[str, str]
Result = dict[str, Any]


@dataclass
class Task:
    folder: Path
    url: str
    model: str
    reflection: dict[str, Any]
    prompt: str
    spent: Counter[str] = field(default_factory=Counter)

    @cached_property
    def labels(self) -> list[str]:
        return sorted({row["expected"] for split in ("train", "val", "test") for row in self.rows(split)})

    @cached_property
    def client(self) -> OpenAI:
        return OpenAI(base_url=self.url, api_key="none", timeout=TIMEOUT)

    def rows(self, split: str) -> list[Row]:
        return [json.loads(line) for line in (self.folder / f"{split}.jsonl").read_text().splitlines()]

    def ask(self, messages: Any, **options: Any) -> str:
        reply = self.client.chat.completions.create(messages=messages, **options)
        assert reply.usage is not None
        self.spent["tokens"] += reply.usage.prompt_tokens + reply.usage.completion_tokens
        return reply.choices[0].message.content or ""

    def answer(self, messages: Any) -> str:
        return self.ask(messages, model=self.model, **TASK_OPTIONS)

    def reflect(self, request: str) -> str:
        self.spent["reflections"] += 1
        return self.ask([{"role": "user", "content": request}], **self.reflection)

    def grade(self, reply: str, expected: str) -> Grade:
        return label(Example("", expected, {}), reply, ScorerOptions(labels=self.labels))

    def test(self, prompt: str, examples: Sequence[Row] = ()) -> Result:
        shots = [turn for each in examples for turn in (("user", each["input"]), ("assistant", each["output"]))]

        def score(row: Row) -> float:
            turns = [("system", prompt), *shots, ("user", row["input"])]
            reply = self.answer([{"role": role, "content": text} for role, text in turns])
            return self.grade(reply, row["expected"]).score

        before, scores = self.spent["tokens"], list(map(score, self.rows("test")))
        tokens = (self.spent["tokens"] - before) // len(scores)
        return {"test": round(fmean(scores), 3), "request_tokens": tokens, "examples": len(examples), "prompt": prompt}


def upstream(task: Task, budget: int) -> Result:
    def judge(row: dict[str, Any], reply: str) -> EvaluationResult:
        grade = task.grade(reply, row["answer"])
        return EvaluationResult(grade.score, grade.feedback)

    train, validation = (
        [{"input": row["input"], "answer": row["expected"], "additional_context": {}} for row in task.rows(split)]
        for split in ("train", "val")
    )
    result = gepa.optimize(
        {"rules": task.prompt},
        train,
        validation,
        task_lm=task.answer,
        reflection_lm=task.reflect,
        evaluator=judge,
        max_metric_calls=budget,
        logger=mock.Mock(),
    )
    return {"calls": result.total_metric_calls, **task.spent} | task.test(result.best_candidate["rules"])


def auto(task: Task, budget: int, *, with_examples: bool = True) -> Result:
    """Runs our search. Like upstream it is given no test split, so its holdout comes out of the same budget."""
    import in_process

    from evolution.models import SYSTEM, Doubt
    from evolution.workflows.scenarios.apply import apply_file

    endpoint = {"url": task.url, "timeout": TIMEOUT}
    evolution = {
        "evaluate": {"name": "label", "labels": task.labels},
        "train": str(task.folder / "train.jsonl"),
        "tasks": str(task.folder / "val.jsonl"),
        "models": {"task": endpoint | TASK_OPTIONS | {"model": task.model}, "reflection": endpoint | task.reflection},
        "gepa": {"strategy": "auto", "max_metric_calls": budget, "concurrency": 1},
    }
    shots = {"shots": "shots.jsonl"} if with_examples else {}
    keys = {"name": "real", "components": {"rules": "rules.txt"} | shots, "kinds": dict.fromkeys(shots, "examples")}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.txt").write_text(task.prompt)
        Path(folder, "shots.jsonl").touch()
        Path(folder, "scenario.yaml").write_text(json.dumps(keys | {"evolution": evolution}))
        run = in_process.search(apply_file(actor=SYSTEM, path=Path(folder, "scenario.yaml")).scenario)
    best = (run.proposal.variant if run.proposal else run.start).components
    doubted = set(Doubt.objects.values_list("problem__input", flat=True))
    wrong = set(json.loads(path.read_text())) if (path := task.folder / "wrong.json").exists() else set()
    wrong &= {row["input"] for row in task.rows("train")}
    return {
        "calls": run.metric_calls,
        "reflections": run.reflection_calls,
        "tokens": run.tokens,
        "labels": {"wrong": len(wrong), "doubted": len(doubted), "both": len(wrong & doubted)},
        "holdout": {"problems": len(run.holdout), "before": run.start_score, "after": run.best_score},
    } | task.test(best["rules"], [json.loads(line) for line in best.get("shots", "").splitlines()])


SIDES = {
    "start": lambda task, budget: task.test(task.prompt),
    "upstream": upstream,
    "auto": auto,
    "auto-text": lambda task, budget: auto(task, budget, with_examples=False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=SIDES)
    parser.add_argument("task", type=Path)
    parser.add_argument("--url", required=True, help="Of both models.")
    parser.add_argument("--model", default="task")
    parser.add_argument("--reflection", type=json.loads, default={"model": "reflect"}, help="Its name and options.")
    parser.add_argument("--budget", type=int, default=150)
    parser.add_argument("--prompt", type=Path, help="In place of seed.txt.")
    parser.add_argument("--results", type=Path, default=Path("real_model.jsonl"))
    given = parser.parse_args()
    prompt = (given.prompt or given.task / "seed.txt").read_text().strip()
    task = Task(given.task.resolve(), given.url, given.model, given.reflection, prompt)
    result = {"side": given.side, "task": str(given.task), "budget": given.budget}
    result |= SIDES[given.side](task, given.budget)
    with given.results.open("a") as results:
        print(json.dumps(result), file=results)
    print(json.dumps(result | {"prompt": "…"}, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
