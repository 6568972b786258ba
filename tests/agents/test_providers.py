"""Where one provider's ways must not reach another, or be lost."""

from contextlib import closing

import pytest

from evolution.agents.call_log import CallLog
from evolution.agents.connections import connect
from evolution.core.settings.models import Endpoint
from tests.agents.fakes import Waits, completion, failure

QUESTION = [{"role": "user", "content": "Hi"}]


def model_at(url, **settings):
    return closing(connect(Endpoint(url=f"{url}/v1", model="small", retries=0, **settings), stop=Waits()))


@pytest.fixture
def openai_account(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "ours-org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "ours-project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ours-team")


@pytest.mark.parametrize(("named", "sent"), [({}, []), ({"OpenAI-Organization": "OPENAI_ORG_ID"}, ["ours-org"])])
def test_openais_variables_reach_another_provider_only_when_named(serve, openai_account, named, sent):
    server = serve(completion())
    with model_at(server.url, headers_env=named) as model:
        model.ask(QUESTION)
    assert [value for value in server.requests[0].headers.values() if "ours" in value] == sent


def test_openai_itself_still_gets_them(openai_account):
    with model_at("https://api.openai.com") as model:
        headers = model.client.default_headers
    assert (headers["OpenAI-Organization"], headers["OpenAI-Project"]) == ("ours-org", "ours-project")


def test_top_p_is_dropped_only_beside_a_temperature_for_a_model_that_takes_one(serve):
    def claude(request):
        words = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
        return failure(400, words) if {"temperature", "top_p"} <= request.body.keys() else completion()

    server, log = serve(claude), CallLog()
    with model_at(server.url) as model:
        for options in ({"temperature": 0}, {"temperature": 0}, {}):
            log.watch(model.ask, QUESTION, top_p=0.9, **options)
    sent = [sorted(request.body.keys() - {"model", "messages"}) for request in server.requests]
    assert sent == [["temperature", "top_p"], ["temperature"], ["temperature"], ["top_p"]]
    [warning] = log.take().warnings
    assert "top_p was dropped" in warning
