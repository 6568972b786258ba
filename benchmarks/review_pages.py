"""Times the review pages on real prompts and recorded results: python benchmarks/review_pages.py FOLDER

`python benchmarks/inputs.py prompts` fills benchmarks/inputs. Its recorded answers are played back as a model's.
"""

import argparse
import csv
import json
from pathlib import Path
from typing import Any
from unittest import mock

from in_process import page_ms, scenario_with, signed_in

from evolution.agents.chat import Message, Reply
from evolution.core.content import Content
from evolution.models import SYSTEM, Proposal, Scenario
from evolution.queries.review.evidence import evidence_for
from evolution.workflows.engine.driver import drive
from evolution.workflows.review.proposals import propose_change


class Recording:
    """A model that replays the recorded answers of the run that its prompt names."""

    def __init__(self, rows: list[dict[str, str]]) -> None:
        self.rows = {row["text"]: row for row in rows}

    def ask(self, messages: list[Message], **_: Any) -> Reply:
        return Reply(self.rows[messages[1]["content"]][f"{messages[0]['content']}_predicted"])

    def close(self) -> None:
        pass


def proposed(scenario: Scenario, prompt: str) -> Proposal:
    return propose_change(actor=SYSTEM, scenario=scenario, changes=Content({"rules": prompt}), note="A benchmark.")


def main(folder: Path) -> None:
    client, emotion = signed_in(), scenario_with("Classify the emotion of the text.", name="emotion")
    default, confidence = (
        proposed(emotion, json.loads((folder / f"emotion_{name}.json").read_text())["best_prompt"]).variant
        for name in ("default", "confidence")
    )
    for before, after in (("baseline-v0", default), ("baseline-v0", confidence), (default, confidence)):
        address = f"/scenarios/emotion/compare/?before={before}&after={after}&diff="
        print(
            f"{before} to {after}:",
            *(f"{kind} {page_ms(client, address + kind):.0f} ms" for kind in ("unified", "split")),
        )

    path = (folder / "ag_news_combined.csv").resolve()
    models = {"task": {"url": "http://recording.invalid", "model": "recorded gpt-4.1-mini"}}
    news = scenario_with(
        "baseline",
        name="news",
        tasks=str(path),
        columns={"input": "text"},
        models=models,
        gepa={"max_metric_calls": 4000},
    )
    proposal = proposed(news, "default")
    assert proposal.evidence_run is not None
    with (
        path.open() as file,
        mock.patch("evolution.agents.connections.connect", return_value=Recording(list(csv.DictReader(file)))),
    ):
        drive(proposal.evidence_run)
    print(evidence_for(proposal)[0].result)
    for query in ("", "?show=worse&q=oil"):
        print(f"Proposal{query}: {page_ms(client, proposal.get_absolute_url() + query):.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    main(options.folder)
