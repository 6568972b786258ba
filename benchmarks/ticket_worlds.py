"""The stand-in that ships with search.py: the demo's simulated ticket router, in shops with other house rules.

Each world draws which of twelve topics the model guesses wrongly. One sentence fixes a topic and breaks no other, so
this is an easy task. It shows what a search spends and how it copes with wrong labels, and nothing about a real model.
"""

import csv
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from statistics import fmean

from evolution.agents.simulated import quoted_text, rewritten
from evolution.agents.simulated_tickets import (
    GUESSES,
    QUEUES,
    chance_of_a_slip,
    edits_for,
    route,
    topic_of,
    usual_queue,
)

DEMO = files("evolution") / "demo/tickets"
TICKETS = [row["input"] for row in csv.DictReader((DEMO / "tickets.csv").read_text().splitlines())]
SIZES = {"train": 100, "val": 100, "test": 100}
HOUSE_RULES = 8
# A ticket and the feedback on it, as upstream or this product lays them out. A miss's feedback ends with the label.
CASE = re.compile(
    r"^(?:Input: )?(.* Order A-\d+\.)$(?s:(?!## Case|Input: ).)*?Feedback(?: \(score \d\): |\n)(.*)", re.MULTILINE
)


@dataclass(frozen=True)
class World:
    wrong_labels: float = 0
    seed: int = 0

    seed_prompt = (DEMO / "rules.txt").read_text()

    @cached_property
    def queues(self) -> dict[str, str]:
        """The queue that each topic truly belongs in."""
        rng = random.Random(f"rules/{self.seed}")
        return GUESSES | {topic: _other_than(GUESSES[topic], rng) for topic in rng.sample(list(GUESSES), HOUSE_RULES)}

    def splits(self) -> dict[str, list[dict[str, str]]]:
        rng = random.Random(f"tickets/{self.seed}")
        orders = iter(rng.sample(range(10_000, 100_000), sum(SIZES.values())))
        return {name: [self._problem(next(orders), rng) for _ in range(size)] for name, size in SIZES.items()}

    def answer(self, prompt: str, ticket: str, examples: Sequence[tuple[str, str]] = (), model: str = "task") -> str:
        return route(prompt, ticket)

    def reflect(self, request: str, rng: random.Random) -> str:
        misses = [(ticket, said.split()[-1]) for ticket, said in CASE.findall(request) if said.startswith("Wrong")]
        return rewritten(request, edits_for(quoted_text(request), misses, rng))

    def accuracy(self, prompt: str) -> float:
        """Computes the chance that a new ticket goes to its true queue. A slip picks any queue."""
        slip = chance_of_a_slip(prompt)
        known = fmean(usual_queue(prompt, topic) == self.queues[topic] for topic in map(topic_of, TICKETS))
        return (1 - slip) * known + slip / len(QUEUES)

    def _problem(self, order: int, rng: random.Random) -> dict[str, str]:
        ticket = rng.choice(TICKETS)
        queue = self.queues[topic_of(ticket)]
        label = _other_than(queue, rng) if rng.random() < self.wrong_labels else queue
        return {"input": f"{ticket} Order A-{order}.", "expected": label}


def _other_than(queue: str, rng: random.Random) -> str:
    return rng.choice([each for each in QUEUES if each != queue])


KINDS = {"right labels": World(), "a fifth wrong": World(wrong_labels=0.2)}
