import time

import pytest
from pydantic import ValidationError

from evolution.core.errors import Invalid
from evolution.core.traffic.context import tool_results
from evolution.core.traffic.redaction import Clock, Redactor
from evolution.core.traffic.traces import TraceReport, first_error

CONTEXT = {"turn": 2, "variables": {"a": 1}, "transcript": [{"role": "user"}], "user": "u", "tags": ["t"]}


def read(**fields):
    return TraceReport.model_validate({"session": "s", "input": "Hello"} | fields)


def redactor(hook=None):
    return Redactor(["email", "card"], hook, seconds=5, clock=Clock(time.monotonic, time.thread_time))


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


def test_the_context_is_no_part_of_the_digest_unless_it_stands_for_a_text():
    assert read(output="Hi", **CONTEXT).digest == read(output="Hi").digest != read().digest != read(**CONTEXT).digest


@pytest.mark.parametrize("name", ["turn", "variables", "transcript", "tags"])
@pytest.mark.parametrize("value", [nested(5000), 0.5], ids=["deep", "number"])
def test_a_field_of_another_shape_is_refused_by_name(name, value):
    with pytest.raises((ValidationError, RecursionError)) as refusal:
        read(**{name: value})
    assert refusal.type is RecursionError or first_error(refusal.value).startswith(f"{name}: ")


def test_values_are_made_storable():
    report = read(variables='{"n": NaN, "t": "a\\u0000"}', user=7, tags=["a\nb", 3, "3", " "])
    assert (report.variables, report.user, report.tags) == ({"n": None, "t": "a\ufffd"}, "7", ["a b", "3"])


def test_redaction_reaches_numbers_keys_and_arguments_and_keeps_the_form():
    call = {"role": "assistant", "tool_calls": [{"function": {"arguments": '{"to": "\\njo@example.org"}'}}]}
    variables = {"card": 4111111111111111, "seats": 2, "cc": {"jo@example.org": True}}
    report = redactor().redact(read(variables=variables, transcript=[call], user="jo@example.org"))
    assert report.variables == {"card": "[card]", "seats": 2, "cc": {"[email]": True}}
    assert (report.user, report.transcript[0]["role"]) == ("[email]", "assistant")
    assert "example.org" not in str(report.transcript)


def test_a_hook_that_fails_on_the_context_refuses_the_trace():
    def hook(text, seconds):
        if text == "u":
            raise Invalid("It broke.")
        return text

    with pytest.raises(Invalid, match="It broke"):
        redactor(hook).redact(read(**CONTEXT))


def test_tool_results_are_found_by_their_calls():
    calls = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "weather"}}]}
    odd = {"role": "assistant", "tool_calls": "none"}
    assert tool_results([odd, calls, {"role": "tool", "tool_call_id": "1", "content": "Rain"}]) == {"weather": "Rain"}
