import json
from contextlib import closing
from threading import Event

import pytest

from evolution.agents.chat import Outage
from evolution.agents.openai_model import OpenAIModel
from evolution.agents.runners.chat import MOST_REPLIES, ChatRunner
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.requests import request_for
from evolution.core.settings.models import Endpoint, Models
from evolution.core.settings.scenario import Settings
from evolution.core.traffic.context import tool_results
from tests.agents.fakes import Answer, completion, failure

CONTENT = Content({"rules": "Help.", "tools": '[{"type": "function", "function": {"name": "find"}}]'})
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
CALLING = Answer({"choices": [{"message": {"content": None, "tool_calls": [CALL]}}], "usage": {"total_tokens": 5}})
MADE = [{"name": "find", "arguments": {"order": 7}}]
RECORDED = Example("Where?", extra={"tool_results": {"find": {"at": "Oslo"}}})


def run(server, example, **task):
    settings = Settings(
        kinds={"tools": "tools"}, evolution={"models": {"task": {"url": server.url, "model": "m"} | task}}
    )
    with closing(OpenAIModel(settings.evolution.models.task, stop=Event())) as model:
        episode = ChatRunner(settings, lambda _: model, Event()).run(CONTENT, example, None)
    assert server.requests[0].body == request_for(settings, CONTENT, example)
    return episode


def test_a_tool_call_is_the_output(serve):
    assert json.loads(run(serve(CALLING), Example("Where?")).output) == MADE


def test_a_recorded_result_carries_the_episode_past_the_call(serve):
    episode = run(server := serve(CALLING, completion("In Oslo.", usage={"total_tokens": 7})), RECORDED)
    assert (episode.output, episode.tool_calls, episode.tokens) == ("In Oslo.", [MADE], 12)
    assert server.requests[1].body["messages"][2:] == [
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"at": "Oslo"}'},
    ]


@pytest.mark.parametrize(("orders", "output"), [((7, 8), "In Oslo."), ((8, 9), json.dumps(MADE))])
def test_a_logged_call_is_never_answered_with_the_result_of_another(serve, orders, output):
    transcript = []
    for order in orders:
        call = {"id": f"c{order}", "function": {"name": "find", "arguments": json.dumps({"order": order})}}
        result = {"role": "tool", "tool_call_id": call["id"], "content": f"Order {order} is here."}
        transcript += [{"role": "assistant", "tool_calls": [call]}, result]
    server = serve(CALLING, completion("In Oslo."))

    assert run(server, Example("Where?", extra={"tool_results": tool_results(transcript)})).output == output
    assert [each.body["messages"][-1]["content"] for each in server.requests[1:]] in ([], ["Order 7 is here."])


def test_endless_calling_is_stopped(serve):
    assert "still calling" in run(server := serve(CALLING), RECORDED).remark
    assert len(server.requests) == MOST_REPLIES


def test_further_fields_and_headers_are_sent_and_a_secret_one_is_never_quoted(serve, monkeypatch):
    monkeypatch.setenv("AZURE", "s3cret-value")
    further = {"extra_body": {"top_k": 4}, "extra_query": {"api-version": "1"}, "extra_headers": {"X-Title": "Shop"}}
    run(server := serve(completion()), Example("Hi"), headers_env={"api-key": "AZURE"}, temperature=0, **further)
    [sent] = server.requests
    assert (sent.body["top_k"], sent.path) == (4, "/chat/completions?api-version=1")
    assert [sent.headers.get(name) for name in ("x-title", "api-key", "authorization")] == [
        "Shop",
        "s3cret-value",
        None,
    ]
    with pytest.raises(Outage, match=r"Bad \[key\]"):
        run(serve(failure(401, "Bad s3cret-value")), Example("Hi"), headers_env={"api-key": "AZURE"})


@pytest.mark.parametrize(
    "keys", [{"extra_headers": {"api-key": "k"}}, {"extra_headers": {"A": "b\nC: d"}}, {"extra_body": {"stream": True}}]
)
def test_a_stored_secret_or_a_field_that_would_break_the_call_is_refused(keys):
    with pytest.raises(ValueError, match=next(iter(keys))):
        Endpoint(url="http://model.invalid", model="m", **keys)


def test_reflection_keeps_the_task_models_routing_and_not_its_stop_words():
    task = Endpoint(url="http://model.invalid", model="m", extra_body={"stop": ["\n"], "provider": {"only": ["a"]}})
    assert Models(task=task).for_reflection.extra_body == {"provider": {"only": ["a"]}}


def test_the_assistants_message_goes_back_whole(serve):
    reasoning = {"reasoning_content": "", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}
    message = {"role": "assistant", "content": "", "tool_calls": [CALL], **reasoning}
    run(server := serve(Answer({"choices": [{"message": message | {"audio": None}}]}), completion()), RECORDED)
    assert server.requests[1].body["messages"][2] == message
