"""Replays the spans that real frameworks sent for the recipes. record.py records them."""

import json
import random
import re

import pytest

from evolution.core.traffic.context import tool_results
from evolution.formats.traces.otlp import JSON, read_spans
from evolution.models import SYSTEM, Trace
from evolution.workflows.traffic.spans import record_spans
from tests.frameworks.record import RECORDINGS, SESSION, TICKETS

IN_WORDS = ["Очередь: shipping", "Очередь: billing"]
OUTPUTS = {
    "dspy": [f'{{"reasoning": "Прочесть.", "queue": "{queue}"}}' for queue in ("shipping", "billing")],
    "pydantic_ai": ['{"queue":"shipping"}', '{"queue":"billing"}'],
    "langgraph": IN_WORDS,
    "langsmith": IN_WORDS,
    "vercel": IN_WORDS,
    "vercel_legacy": IN_WORDS,
}


def replay(scenario, sender):
    """Sends each span twice, in no order, over several requests."""
    spans = [json.loads(line) for line in (RECORDINGS / f"{sender}.jsonl").read_text().splitlines()] * 2
    random.Random(0).shuffle(spans)
    for start in range(0, len(spans), 5):
        body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans[start : start + 5]}]}]})
        assert not record_spans(actor=SYSTEM, scenario=scenario, spans=read_spans(body.encode(), JSON)).rejected
    return list(Trace.objects.order_by("turn"))


@pytest.mark.parametrize("sender", OUTPUTS)
def test_a_frameworks_spans_give_its_whole_conversation(apply, sender):
    scenario = apply(traces={"sessions": "conversation"}).scenario
    first, second, crashed = traces = replay(scenario, sender)

    assert scenario.sessions.get().key == SESSION
    assert [(each.turn, each.input) for each in traces] == list(enumerate(TICKETS, 1))
    assert [each.output for each in traces] == [*OUTPUTS[sender], ""]
    assert {(each.variant, each.deployment, each.model) for each in traces} == {(first.variant, 2, "mock")}
    assert first.variant != "baseline-v0"
    assert [each.passed for each in traces] == [None, None, False]
    assert "The request was refused." in crashed.feedback

    if sender == "dspy":
        # Its instrumentation sends no messages and no tokens.
        assert (second.variables, second.tokens) == ({"ticket": TICKETS[1]}, None)
        return
    assert (first.tokens, second.tokens, second.variables) == (220, 220, {})
    assert [each["role"] for each in first.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert [each["content"] for each in second.messages if each["role"] == "user"] == TICKETS[:2]
    assert tool_results(first.messages) == {"look_up_order": "in transit"}


def test_no_recording_describes_a_machine():
    texts = "".join(path.read_text() for path in RECORDINGS.iterdir())
    assert re.findall(r"/tmp/|/home/|/root/|/Users/|site-packages|node_modules|127\.0\.0\.1|Bearer", texts) == []
