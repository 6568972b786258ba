import openai
import pytest
from gepa_web_client import recorder

from evolution.core.dialects import MessageReader
from evolution.core.traffic.exchanges import with_messages_read
from evolution.core.traffic.traces import TraceReport
from tests.client.wrapping.model import FORMAT, Model
from tests.support.installation import serve_http


@pytest.fixture(scope="module")
def model():
    with serve_http(Model) as url, openai.OpenAI(base_url=url, api_key="none", max_retries=0) as plain:
        yield plain


@pytest.fixture
def client(server, connect, monkeypatch):
    monkeypatch.setattr(recorder, "SWEEP_SECONDS", 0.005)
    server.deploy("v1", components={"rules": "Help {company}."})
    server.live["request"] = FORMAT
    return connect()


@pytest.fixture
def wrapped(client, model):
    return client.wrap(model.copy())


@pytest.fixture
def create(wrapped):
    return wrapped.chat.completions.create


@pytest.fixture
def traces(server, client):
    def traces(*names):
        assert client.flush()
        reports = (with_messages_read(TraceReport.model_validate(each), MessageReader()) for each in server.traces)
        return [tuple(getattr(report, name) for name in names) for report in reports]

    return traces
