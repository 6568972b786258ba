"""How the demo's simulated model routes a shop's support tickets, and how it edits the rules for that.

It guesses a queue from a ticket's topic, often not the way this shop works, and mostly obeys a line of its prompt that
names the topic and a queue. Told to think step by step, it slips less often, and takes far longer.
"""

import random
import re
from collections.abc import Iterable, Mapping
from statistics import mode

from evolution.core.search.diagnosis import AskedEdit, Diagnosis, FailureMode

GUESSES = {
    "invoice": "billing",
    "tracking": "shipping",
    "crash": "technical",
    "username": "account",
    "chargeback": "billing",
    "customs": "billing",
    "password": "technical",
    "phishing": "technical",
    "gift card": "account",
    "damaged": "billing",
    "newsletter": "technical",
    "promo code": "technical",
}
QUEUES = sorted(set(GUESSES.values()))
QUEUE = re.compile(r"\b(billing|shipping|technical|account|trust)\b")
THINK_FIRST = "Think step by step before you answer."
THINKING_TOKENS = 90
MOST_MODES = 3
# Edits that sound sensible and change nothing, for a search to turn down.
FILLER = ["Read the whole ticket before you decide.", "When in doubt, think about who can fix the cause."]


def topic_of(text: str) -> str | None:
    return next((topic for topic in GUESSES if topic in text.lower()), None)


def thinks_first(prompt: str) -> bool:
    return "step by step" in prompt.lower()


def chance_of_a_slip(prompt: str) -> float:
    return 0.03 if thinks_first(prompt) else 0.06


def usual_queue(prompt: str, topic: str) -> str:
    ruled = [queue for line in prompt.lower().splitlines() if topic in line for queue in QUEUE.findall(line)]
    return str(ruled[-1]) if ruled else GUESSES[topic]


def route(prompt: str, ticket: str) -> str:
    rng, topic = random.Random(prompt + ticket), topic_of(ticket)
    return (
        rng.choice(QUEUES) if topic is None or rng.random() < chance_of_a_slip(prompt) else usual_queue(prompt, topic)
    )


def edits_for(prompt: str, misses: Iterable[tuple[str, str]], rng: random.Random) -> list[AskedEdit]:
    """Writes a rule for most of the misses, each of which is a ticket and the queue that it should have gone to."""
    queues = {topic: queue for ticket, queue in misses if (topic := topic_of(ticket)) and rng.random() < 0.8}
    edits = [edit for topic, queue in queues.items() if (edit := _rule_for(prompt, topic, queue))]
    if (filler := rng.choice(FILLER)) not in prompt and (rng.random() < 0.25 or not edits):
        edits.append(AskedEdit(action="add", text=filler))
    return edits


def diagnose(prompt: str, misses: Mapping[int, tuple[str, str]], *, component: str) -> Diagnosis:
    """Finds a failure mode in each of the topics that are missed most. `misses` are keyed by their cases' numbers."""
    modes = []
    for topic in GUESSES:
        cases = {case: queue for case, (ticket, queue) in misses.items() if topic_of(ticket) == topic}
        queue = mode(cases.values()) if cases else usual_queue(prompt, topic)
        if queue != usual_queue(prompt, topic) and (edit := _rule_for(prompt, topic, queue)):
            name, test = (
                f"{topic.capitalize()} tickets miss the {queue} queue",
                f"Such a ticket is not sent to {queue}.",
            )
            modes.append(FailureMode(name=name, test=test, cases=list(cases), component=component, edits=[edit]))
    return Diagnosis(failure_modes=sorted(modes, key=lambda each: -len(each.cases))[:MOST_MODES])


def _rule_for(prompt: str, topic: str, queue: str) -> AskedEdit | None:
    rule = f'- A ticket that mentions "{topic}" goes to {queue}.'
    old = next((line for line in prompt.splitlines() if f'"{topic}"' in line), "")
    return None if rule in prompt else AskedEdit(action="replace" if old else "add", quote=old, text=rule)
