"""How the demo's simulated model routes a shop's support tickets, finds the mistakes in that, and edits the rules.

It guesses a queue from a ticket's topic, often not the way this shop works, and mostly obeys a line of its prompt that
names the topic and a queue. Told to think step by step, it slips less often, and takes far longer.
It judges a logged session by the queue that support moved the ticket to.
"""

import json
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import mode
from typing import Any

from evolution.core.search.diagnosis import AskedEdit, Diagnosis, FailureMode
from evolution.core.search.fixes import AVOIDS, RUBRICS, SOUND_REPLY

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
MESSAGE = re.compile(r"^## Message (\d+), (user|assistant)\n`{3,}\n(.*)", re.MULTILINE)
MOVED = re.compile(r"The right queue is (\w+)\.")
FINDING = re.compile(
    r"^## Finding (\d+)\n`{3,}\n(?:A ticket about “(.+?)” went to \w+, and belongs in (\w+))?", re.MULTILINE
)
MODE = re.compile(r"([A-Z][a-z ]+) tickets miss the (\w+) queue")
FAILED_CASE = re.compile(
    rf"^## Case (\d+)\nInput: (.*)\n.*\nFeedback .*(?:{AVOIDS} \(0\)|made the mistake)", re.MULTILINE
)
SHOWN = re.compile(r"^(Input|Reply|Variable '\w+'):\n`{3,}\n(.*)", re.MULTILINE)
STRAY: dict[str, Any] = {
    "name": "Tickets go astray for no clear reason",
    "test": "A ticket of a kind that is usually routed well is not.",
    "fixable": "code",
}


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
            modes.append(FailureMode(**_named(topic, queue), cases=list(cases), component=component, edits=[edit]))
    return Diagnosis(failure_modes=sorted(modes, key=lambda each: -len(each.cases))[:MOST_MODES])


def _rule_for(prompt: str, topic: str, queue: str) -> AskedEdit | None:
    rule = f'- A ticket that mentions "{topic}" goes to {queue}.'
    old = next((line for line in prompt.splitlines() if f'"{topic}"' in line), "")
    return None if rule in prompt else AskedEdit(action="replace" if old else "add", quote=old, text=rule)


def read_session(request: str) -> str:
    said = {role: (int(number), words) for number, role, words in MESSAGE.findall(request)}
    if not ((moved := MOVED.search(request)) and len(said) == 2):
        return json.dumps({"findings": []})
    (number, queue), topic = said["assistant"], topic_of(said["user"][1])
    what = f"A ticket about “{topic}” went to {queue}, and belongs in {moved[1]}."
    finding = {"what": what, "message": number, "quote": queue, "fault": "agent", "severity": "material"}
    return json.dumps({"findings": [finding]})


def group_findings(request: str) -> str:
    groups = defaultdict(list)
    for number, topic, queue in FINDING.findall(request):
        groups[(topic, queue) if GUESSES.get(topic, queue) != queue else None].append(int(number))
    modes = [(_named(*cause) if cause else STRAY) | {"findings": found} for cause, found in groups.items()]
    return json.dumps({"failure_modes": modes})


def _named(topic: str, queue: str) -> dict[str, Any]:
    name = f"{topic.capitalize()} tickets miss the {queue} queue"
    return {"name": name, "test": f"A ticket that mentions “{topic}” is sent to another queue than {queue}."}


def judge_fix(rubric: str, material: str) -> str:
    shown, mode = dict(SHOWN.findall(material)), MODE.search(material)
    reply = shown.get("Reply")
    if RUBRICS[AVOIDS] in rubric:
        fails = mode is not None and mode[1].lower() == topic_of(shown.get("Input", "")) and reply != mode[2]
        feedback = "It misses that queue again." if fails else "It does not make that mistake."
    else:
        fails = reply != shown.get(f"Variable '{SOUND_REPLY}'", reply)
        feedback = "The logged queue was sound, and this is another." if fails else "It is no worse."
    return json.dumps({"feedback": feedback, "score": int(not fails)})


def write_fix(request: str, prompt: str, *, component: str) -> str:
    mode = MODE.search(request)
    misses = {int(number): (ticket, mode[2]) for number, ticket in FAILED_CASE.findall(request)} if mode else {}
    return diagnose(prompt, misses, component=component).model_dump_json()
