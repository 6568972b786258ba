"""The demo's stand-in for a model. Its answers depend only on the request.

It routes tickets as `simulated_tickets` describes, and `simulated_replies` plays the parts of the scenario with no
labels. Given tools, it calls the one whose description names the ticket's topic, or else the first.
"""

import json
import random
import re
import time
from collections.abc import Sequence
from typing import Any

from evolution.agents import simulated_tickets as tickets
from evolution.agents.chat import Message, Reply
from evolution.agents.diagnosis_prompts import ONE_MODE
from evolution.agents.session_diagnosis import GROUP, READ
from evolution.agents.simulated_replies import simulated_reply, simulated_rule
from evolution.core.components import ComponentKind
from evolution.core.inputs import words_of
from evolution.core.replies import fenced
from evolution.core.search.diagnosis import AskedEdit
from evolution.core.search.fixes import RUBRICS
from evolution.core.structured import parsed, why_malformed

QUOTED = re.compile(r"^(```+)\n(.*?)\n\1$", re.DOTALL | re.MULTILINE)
PART = re.compile(r'^## The part "(.+?)"', re.MULTILINE)
CASE = re.compile(
    r"^## Case (\d+)\n(?:Variable .*\n)*Input: (.*)\n(?:What it did:\n(?:(?!Reply: ).*\n)*)?"
    r".*\nFeedback \(score 0\): .* is (\w+)\.",
    re.MULTILINE,
)
MISSED_CALL = re.compile(r"^Input: ((?:.*\n)+?)Feedback \(score [^)]*\): (?:Wrong.*should call (\w+))?", re.MULTILINE)
ORDER = re.compile(r"\b[A-Z]-\d+\b")
WISHES = re.compile(r"^A reviewer asks for these changes:\n\n(.+)", re.MULTILINE)
SECONDS_PER_CALL = 0.04


class SimulatedModel:
    def ask(self, messages: list[Message], **options: Any) -> Reply:
        # Slow enough that a run can be watched.
        time.sleep(SECONDS_PER_CALL)
        return reply_to(messages, tools=options.get("tools"))

    def close(self) -> None:
        pass


def reply_to(messages: list[Message], *, tools: list[dict[str, Any]] | None = None) -> Reply:
    prompt, request = "\n".join(map(words_of, messages[:-1])), words_of(messages[-1])
    calls: list[Message] = []
    if tools:
        calls = _call(messages, tools)
        text = "" if calls else "Is there anything else that I can do?"
    elif request.startswith(READ[:40]):
        text = tickets.read_session(request)
    elif request.startswith(GROUP[:40]):
        text = tickets.group_findings(request)
    elif any(rubric in prompt for rubric in RUBRICS.values()):
        text = tickets.judge_fix(prompt, request)
    elif len(messages) == 1 and "```" in request:
        text = _reflect(request)
    else:
        text = simulated_reply(prompt, request) or tickets.route(prompt, request)
    tokens = len(prompt + request + text) // 4 + tickets.THINKING_TOKENS * tickets.thinks_first(prompt)
    read = len(prompt + request) // 4
    message = {"tool_calls": calls} if calls else {}
    return Reply(text, tokens=tokens, input_tokens=read, latency_ms=SECONDS_PER_CALL * 1000, message=message)


def quoted_text(request: str) -> str:
    """Returns the text that a request for reflection asks to have improved."""
    return quoted[2] if (quoted := QUOTED.search(request)) else ""


def rewritten(request: str, edits: Sequence[AskedEdit]) -> str:
    """Gives the whole new text of the component that a request quotes first."""
    replacements = {each.quote: each.text for each in edits if each.quote}
    lines = [replacements.get(line, line) for line in quoted_text(request).splitlines()]
    return fenced("\n".join([*lines, *(each.text for each in edits if not each.quote and each.text not in lines)]))


def _reflect(request: str) -> str:
    texts = (quoted[2] for quoted in QUOTED.finditer(request))
    if tools := next((text for text in texts if text and not why_malformed(text, ComponentKind.TOOLS)), None):
        return _describe_tools(request, parsed(tools))
    wishes = WISHES.search(request)
    if line := f"- {wishes[1]}" if wishes else simulated_rule(request):
        return f"I added a line for what was asked.\n\n{rewritten(request, [AskedEdit(action='add', text=line)])}"
    misses = {int(number): (ticket, queue) for number, ticket, queue in CASE.findall(request)}
    if (part := PART.search(request)) and ONE_MODE[:40] in request:
        return tickets.write_fix(request, quoted_text(request), component=part[1])
    if part:
        return tickets.diagnose(quoted_text(request), misses, component=part[1]).model_dump_json()
    edits = tickets.edits_for(quoted_text(request), misses.values(), random.Random(request))
    return f"The misses follow the ticket's topic.\n\n{rewritten(request, edits)}"


def _call(messages: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    said = " ".join(words_of(each) for each in messages if each["role"] == "user")
    if messages[-1]["role"] != "user" or not (topic := tickets.topic_of(said)):
        return []
    tool = next((each for each in tools if topic in each["function"].get("description", "").lower()), tools[0])
    arguments = {"order": order[0]} if (order := ORDER.search(said)) else {}
    function = {"name": tool["function"]["name"], "arguments": json.dumps(arguments)}
    return [{"id": "call_1", "type": "function", "function": function}]


def _describe_tools(request: str, tools: list[dict[str, Any]]) -> str:
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    for chat, name in MISSED_CALL.findall(request):
        function, topic = functions.get(name), tickets.topic_of(chat)
        if function and topic and topic not in (description := function.get("description", "")):
            function["description"] = f'{description} Use it for "{topic}".'
    return f"I said which topics each tool is for.\n\n{fenced(json.dumps(tools))}"
