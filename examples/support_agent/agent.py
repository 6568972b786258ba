"""An agent that takes its settings from gepa-web and reports how it did. Usage: agent.py SESSIONS

Only `handle` is what a real agent needs. `attempt` is a simulation, and stands for your own code.
"""

import logging
import math
import random
import sys
import uuid
from dataclasses import dataclass

from gepa_web_client import Client

ATTEMPTS = 3


@dataclass
class Answer:
    issues: list[str]
    milliseconds: float


def handle(client: Client, ticket: str) -> None:
    variant = client.variant(ticket)
    for number in range(1, ATTEMPTS + 1):
        answer = attempt(variant.parameter("temperature", 0.2), variant.parameter("max_steps", 80))
        variant.report(
            iteration=number,
            final=number == ATTEMPTS,
            passed=not answer.issues,
            issues=answer.issues,
            latency_ms=answer.milliseconds,
        )
        if not answer.issues:
            return


def attempt(temperature: float, max_steps: int) -> Answer:
    chance = (0.95 - 0.6 * (temperature - 0.4) ** 2) * (1 - math.exp(-max_steps / 60))
    issues = [] if random.random() < chance else ["It did not settle the ticket."]
    return Answer(issues, milliseconds=(4000 + 20 * max_steps) * random.lognormvariate(0, 0.3))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with Client("support-agent") as client:
        for _ in range(int(sys.argv[1])):
            handle(client, f"ticket-{uuid.uuid4().hex[:12]}")
