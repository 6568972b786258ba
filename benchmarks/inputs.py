"""Fetches the benchmarks' public data, and reshapes it into benchmarks/inputs/: python benchmarks/inputs.py NAME...

Each source is pinned to a commit. Its texts and labels are the work of the people whom benchmarks/README.md names.
"""

import argparse
import csv
import io
import json
import random
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import requests

FOLDER = Path(__file__).with_name("inputs")
AGENTRX = "microsoft/AgentRx/f228165bfec60a801fd5fedd9d8ffe0f9de0c69d/data"
BANKING = "PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data"
BBH = "suzgunmirac/BIG-Bench-Hard/9ee07bd481feebf959a6b59d61ea57bdcf30964d/code-davinci-002-outputs"
GEPA = "gepa-ai/gepa/b265bf9ca77fd8e8d82039d9f74911b8780fe1ce/examples/confidence_adapter/outputs"
GSM8K = "openai/grade-school-math/b52325ad96ea38979fdc222e881ff5d105f95295/grade_school_math/data"
OPENQA = "ehsk/OpenQA-eval/34c8cbdb7a6cdeadd4452a50c793fe4ee040bd52/data"
SYSTEMS = [
    *(f"NQ301_text-davinci-003_{name}" for name in ("fewshot-n64", "zeroshot")),
    *(f"NQ_{name}" for name in ("DPR", "EMDR2", "EviGen", "FiD", "FiD-KD", "R2D2")),
    *(f"NQ_{name}_FiD" for name in ("ANCE-plus", "Contriever", "GAR-plus", "Rocketv2")),
]
VERDICTS = {"Yes": 1, "No": 0}
SPLITS = {"train": 120, "val": 80, "test": 150}

Row = dict[str, Any]


def fetch(path: str) -> str:
    response = requests.get(f"https://raw.githubusercontent.com/{path}", timeout=120)
    response.raise_for_status()
    return response.content.decode()


def table(path: str) -> list[Row]:
    text = io.StringIO(fetch(path))
    # In the .tsv files a quotation mark is part of the answer.
    is_tsv = path.endswith(".tsv")
    return list(csv.DictReader(text, delimiter="\t", quoting=csv.QUOTE_NONE) if is_tsv else csv.DictReader(text))


def lines(path: str) -> list[Row]:
    return [json.loads(line) for line in fetch(path).split("\n") if line.strip()]


def write(name: str, text: str) -> None:
    (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    (FOLDER / name).write_text(text, encoding="utf-8")
    print(FOLDER / name)


def write_lines(name: str, rows: Iterable[Row]) -> None:
    write(name, "".join(json.dumps(row) + "\n" for row in rows))


def ratings() -> None:
    """Joins each system's answers to the verdicts on them. An answer that lacks one is left out."""

    def key(question: str, answer: str) -> tuple[str, str]:
        # Answers that differ by a full stop have verdicts of their own.
        return re.sub(r"\W", "", question.casefold()), answer.strip().casefold()

    people, gpt4 = (
        {key(row["Question"], row["Model answer"]): row for row in table(f"{OPENQA}/NQ301_{name}.tsv")}
        for name in ("human", "gpt-4")
    )
    file = io.StringIO()
    rows = csv.writer(file)
    rows.writerow(["system", "question", "references", "answer", "people", "rater_1", "rater_2", "gpt4", "gpt4_reason"])
    for system in SYSTEMS:
        for each in lines(f"{OPENQA}/model_outputs/{system}.jsonl"):
            answer = each["prediction"][0] if isinstance(each["prediction"], list) else each["prediction"]
            rated, judged = (verdicts.get(key(each["question"], answer), {}) for verdicts in (people, gpt4))
            if {rated.get("Acceptable?"), judged.get("Acceptable?")} <= VERDICTS.keys():
                given = (rated["Acceptable?"], rated["annotator1"], rated["annotator2"], judged["Acceptable?"])
                texts = (system, each["question"], json.dumps(each["answer"]), answer)
                rows.writerow([*texts, *map(VERDICTS.get, given), judged["gpt-4"]])
    write("nq_rated.csv", file.getvalue())


def replies() -> None:
    """Writes reasoned replies, each with its expected answer and whether it is right."""
    outputs = json.loads(fetch(f"{BBH}/code-davinci-002-cot/boolean_expressions_few_shot_template_0-255000.json"))
    write_lines(
        "boolean.jsonl",
        (
            {"reply": reply, "expected": target, "right": int(f"the answer is {target}" in reply)}
            for reply, target in ((each["prediction"], each["target"]) for each in outputs["outputs"][:100])
        ),
    )
    solutions = (each["answer"].partition("\n#### ") for each in lines(f"{GSM8K}/test.jsonl")[:200])
    write_lines("gsm8k.jsonl", ({"reply": work, "expected": answer, "right": 1} for work, _, answer in solutions))


def retail() -> None:
    """Writes the last 50 conversations as a log, and the outcomes of all 100."""
    runs = json.loads(fetch(f"{AGENTRX}/tau_retail/tau_dataset_full.json"))
    causes = {
        str(each["trajectory_id"]): {"kind": failure["failure_category"], "cause": failure["step_reason"]}
        for each in json.loads(fetch(f"{AGENTRX}/ground_truth/tau_ground_truth.json"))
        for failure in each["failures"]
        if str(failure["failure_id"]) == str(each["root_cause"]["failure_id"])
    }
    named = {str(run["task_id"]): run for run in sorted(runs, key=lambda run: int(run["task_id"]))}
    log = [{"id": f"retail-{task}", "messages": run["traj"]} for task, run in named.items()]
    write_lines("retail.jsonl", log[-50:])
    write_lines(
        "retail_outcomes.jsonl",
        ({"id": f"retail-{task}", "passed": run["reward"] == 1} | causes.get(task, {}) for task, run in named.items()),
    )


def prompts() -> None:
    """Copies two long evolved prompts, and a run's recorded results."""
    for name in ("emotion_default.json", "emotion_confidence.json"):
        write(name, fetch(f"{GEPA}/optimization/{name}"))
    write("ag_news_combined.csv", fetch(f"{GEPA}/evaluation/ag_news_combined.csv"))


def tasks(groups: dict[str, list[str]] | None = None, seed: int = 0) -> None:
    """Writes folders for real_model.py. Banking77's intents are put in `groups`, or else twelve are drawn."""
    banking = {row["text"].strip(): row["category"] for row in table(f"{BANKING}/test.csv")}
    groups = groups or {intent: [intent] for intent in random.Random(seed).sample(sorted(set(banking.values())), 12)}
    group_of = {intent: group for group, intents in groups.items() for intent in intents}
    grouped = {text: group_of[intent] for text, intent in banking.items() if intent in group_of}
    emotion = {row["text"].strip(): row["expected"] for row in table(f"{GEPA}/evaluation/emotion_combined.csv")}
    write_task("banking", "Label this message to a bank.", grouped, seed)
    write_task("banking-wrong", "Label this message to a bank.", grouped, seed, share_wrong=0.2)
    write_task("emotion", "Name the emotion of this text.", emotion, seed)


def write_task(name: str, job: str, answers: dict[str, str], seed: int, share_wrong: float = 0) -> None:
    rng, labels = random.Random(seed), sorted(set(answers.values()))
    texts, wrong = rng.sample(list(answers), sum(SPLITS.values())), {}
    write(f"{name}/seed.txt", f"{job} Answer with one label alone: {', '.join(labels)}.\n")
    for split, size in SPLITS.items():
        part, texts = texts[:size], texts[size:]
        if split != "test":
            spoiled = part[: round(share_wrong * size)]
            wrong |= {text: rng.choice([each for each in labels if each != answers[text]]) for text in spoiled}
        rng.shuffle(part)
        write_lines(
            f"{name}/{split}.jsonl", ({"input": text, "expected": wrong.get(text, answers[text])} for text in part)
        )
    write(f"{name}/wrong.json", json.dumps(list(wrong)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=["ratings", "replies", "retail", "prompts", "tasks"])
    parser.add_argument("--groups", type=Path, help="For tasks: a JSON object of labels, each with a list of intents.")
    parser.add_argument("--seed", type=int, default=0, help="For tasks: which problems are drawn.")
    given = parser.parse_args()
    for name in given.names:
        if name == "tasks":
            tasks(given.groups and json.loads(given.groups.read_text()), given.seed)
        else:
            {"ratings": ratings, "replies": replies, "retail": retail, "prompts": prompts}[name]()
