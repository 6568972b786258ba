"""The demo's stand-ins for the model that reads sessions and groups their mistakes, and for the judges of a fix.

They know only the ticket router, and go by the queue that support moved a ticket to.
"""

import json
import re
from collections import defaultdict

from evolution.agents.simulated_tickets import GUESSES, diagnose, topic_of
from evolution.core.search.fixes import AVOIDS, RUBRICS, SOUND_REPLY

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
STRAY = {
    "name": "Tickets go astray for no clear reason",
    "test": "A ticket of a kind that is usually routed well is not.",
}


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
    return json.dumps({"failure_modes": [_named(cause) | {"findings": found} for cause, found in groups.items()]})


def _named(cause: tuple[str, str] | None) -> dict[str, object]:
    if cause is None:
        return {**STRAY, "fixable": "code"}
    topic, queue = cause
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
