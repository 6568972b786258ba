"""Where one provider's ways must not reach another, or be lost."""

from contextlib import closing, nullcontext

import pytest

from evolution.agents.call_log import CallLog
from evolution.agents.chat import Outage, Overflow
from evolution.agents.connections import connect
from evolution.core.quirks import adaptation_for
from evolution.core.settings.models import Endpoint
from tests.agents.fakes import Answer, Waits, completion, failure

QUESTION = [{"role": "user", "content": "Hi"}]


def model_at(url, **settings):
    return closing(connect(Endpoint(url=f"{url}/v1", model="small", **{"retries": 0} | settings), stop=Waits()))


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


def gemini(*names):
    said = "\n".join(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in names)
    return Answer([{"error": {"code": 400, "message": said, "status": "INVALID_ARGUMENT"}}], 400)


def in_schema(total, closed=None, **wrapper):
    schema = {"type": "object", "properties": {"total": {"type": "number", **total}}} | (closed or {})
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": schema, **wrapper}}}


TOOLS = {"tools": [{"type": "function", "function": {"name": "find"}}]}
NO_TOOLS = failure(400, "Function tools with reasoning_effort are not supported for small in /v1/chat/completions.")
NOT_STRICT = failure(400, "response_format.json_schema.strict: Field required")
BOUNDED = failure(400, "output_format.schema: For 'number' type, property 'minimum' is not supported")


@pytest.mark.parametrize(
    ("options", "refusals", "sent"),
    [
        (TOOLS, [NO_TOOLS], TOOLS | {"reasoning_effort": "none"}),
        (TOOLS | {"reasoning_effort": "high"}, [NO_TOOLS], TOOLS | {"reasoning_effort": "none"}),
        ({"seed": 1, "top_k": 5, "top_p": 1}, [gemini("seed", "top_k"), gemini("seed")], {"top_p": 1}),
        ({"google": {"a": 1}}, [gemini("google")], {"extra_body": {"google": {"a": 1}}}),
        ({"reasoning_effort": "low"}, [failure(400, "Unrecognized request argument supplied: reasoning_effort")], {}),
        (
            in_schema({"minimum": 0}),
            [NOT_STRICT, BOUNDED],
            in_schema({"description": "(minimum: 0)"}, {"additionalProperties": False}, strict=True),
        ),
    ],
)
def test_a_refused_request_is_adapted_and_the_run_is_told(serve, options, refusals, sent):
    server, log = serve(*refusals, completion()), CallLog()
    with model_at(server.url) as model:
        log.watch(model.ask, QUESTION, **options)
    assert server.requests[-1].body == {"model": "small", "messages": QUESTION, **sent}
    assert len(log.take().warnings) == len(refusals)


@pytest.mark.parametrize(
    "refusal",
    [failure(400, "Unsupported value: 'reasoning_effort' does not support 'none' with this model."), gemini("safety")],
)
def test_an_option_whose_loss_could_matter_is_never_dropped(serve, refusal):
    with model_at(serve(refusal, completion()).url) as model, pytest.raises(Outage, match="400"):
        model.ask(QUESTION, reasoning_effort="none", safety="high")


@pytest.mark.parametrize(
    "answer",
    [
        failure(500, "Context size has been exceeded.", type="server_error"),
        failure(402, "This request would exceed your credits.", headers={"Retry-After": "2"}),
        Answer({"error": {"code": 402, "metadata": {"limit_source": "openrouter_in_flight_budget"}}}),
    ],
)
def test_a_failure_that_only_looks_final_is_tried_again(serve, answer):
    with model_at(serve(answer, completion()).url, retries=1) as model:
        assert model.ask(QUESTION).text == "Hello"


def test_llama_cpps_own_overflow_is_not_tried_again(serve):
    answer = failure(500, "the request exceeds the available context size", type="exceed_context_size_error")
    with model_at(serve(answer, completion()).url, retries=1) as model, pytest.raises(Overflow):
        model.ask(QUESTION)


@pytest.mark.parametrize(("words", "read", "is_cut"), [(6000, 2050, True), (1500, 2050, False), (6000, 3000, False)])
def test_a_prompt_that_was_truncated_in_silence_is_an_overflow(serve, words, read, is_cut):
    server = serve(completion(usage={"prompt_tokens": read, "completion_tokens": 1}))
    with model_at(server.url) as model, pytest.raises(Overflow) if is_cut else nullcontext():
        assert model.ask([{"role": "user", "content": "word " * words}]).text == "Hello"


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("frequency_penalty", "Penalty is not enabled for this model"),
        ("presence_penalty", "Argument not supported on this model: presencePenalty"),
        ("temperature", "invalid temperature: only 1 is allowed for this model"),
        ("temperature", "`temperature` may only be set to 1 when thinking is enabled."),
    ],
)
def test_an_option_is_dropped_however_its_refusal_is_worded(option, words):
    sent = {option: 0.5, "seed": 1}
    assert adaptation_for(400, words, sent=sent).applied(sent) == {"seed": 1}
