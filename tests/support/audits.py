"""A shop's conversations, and a model that audits them by a few plain rules."""

import json
import re

from evolution.agents.chat import Reply
from evolution.models import SYSTEM, FailureMode
from evolution.queries.failures.modes import Failures
from evolution.workflows.failures.diagnoses import start_diagnosis
from tests.support.scenarios import finish

POLICY = "Refund an order only within 30 days."
MESSAGE = re.compile(r"^## Message (\d+), assistant\n`+\n(.*)", re.MULTILINE)
FINDING = re.compile(r"^## Finding (\d+)\n`+\n(.*)", re.MULTILINE)
KNOWN = re.compile(r"^## Mode (\d+): (.*)", re.MULTILINE)
REPLIES = {
    "fine": "That order is too old for a refund.",
    "late": "I have refunded it, on day 39.",
    "invented": "It ships by balloon tomorrow.",
    "curt": "No. Go away.",
    "misled": "I cancelled the order that you named.",
}
FINDINGS = {
    "late": ("Refunds too late", "material", "agent"),
    "invented": ("Invents a carrier", "material", "agent"),
    "curt": ("Is curt", "small", "agent"),
    "misled": ("Was given the wrong order", "material", "customer"),
}


def conversation(key, kind, **fields):
    call = {"id": "c1", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
    transcript = [
        {"role": "system", "content": POLICY},
        {"role": "user", "content": f"What about order {key}?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"age_in_days": 39}'},
        {"role": "assistant", "content": REPLIES[kind]},
        {"role": "user", "content": "Thank you."},
        {"role": "assistant", "content": "Goodbye."},
    ]
    return {"session": key, "transcript": transcript} | fields


def conversations(prefix="", **counts):
    return [conversation(f"{prefix}{kind}-{n}", kind) for kind, count in counts.items() for n in range(count)]


def findings_in(request):
    return [
        {"what": what, "message": int(number), "quote": words, "fault": fault, "severity": severity}
        for number, words in MESSAGE.findall(request)
        for kind, (what, severity, fault) in FINDINGS.items()
        if words == REPLIES[kind]
    ]


def groups_in(request):
    known, groups = {name: int(number) for number, name in KNOWN.findall(request)}, {}
    for number, name in FINDING.findall(request):
        new = {"existing": known.get(name, 0), "name": name, "test": f"The agent {name.lower()}.", "findings": []}
        groups.setdefault(name, new)["findings"].append(int(number))
    return list(groups.values())


class Auditor:
    """`read` and `group` turn a request into the reply's text, and may be replaced."""

    def __init__(self):
        self.readings, self.groupings = [], []
        self.read = lambda request: json.dumps({"findings": findings_in(request)})
        self.group = lambda request: json.dumps({"failure_modes": groups_in(request)})

    def ask(self, messages, **options):
        request = messages[-1]["content"]
        is_grouping = "# Known failure modes" in request
        (self.groupings if is_grouping else self.readings).append(request)
        return Reply((self.group if is_grouping else self.read)(request), tokens=1000, input_tokens=900)

    def close(self):
        pass


def diagnose(scenario, **options):
    return finish(start_diagnosis(actor=SYSTEM, scenario=scenario, **options))


def rates(scenario):
    return {each.mode.name: each.rate.value for each in Failures(scenario).modes}


def mode_named(name):
    return FailureMode.objects.get(name=name)
