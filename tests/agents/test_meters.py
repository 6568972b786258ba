"""Every attempt to call a model is charged, whatever becomes of its reply."""

from contextlib import closing, suppress

import pytest

from evolution.agents.call_log import CallLog
from evolution.agents.chat import Outage, Reply
from evolution.agents.connections import connect
from evolution.agents.evaluator import Evaluator
from evolution.agents.meters import MeteredModel
from evolution.agents.runners.episodes import episode_from
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.settings.models import Endpoint
from evolution.core.settings.scenario import Settings
from evolution.core.spending import Role
from tests.agents.fakes import Answer, Scripted, Waits, completion, failure

PRICE = {"input": 2, "output": 10}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 10}
CONTENT, FRANCE = Content({"rules": "Be brief."}), Example("Capital of France?", "Paris")


def incidents_of_a_call(server, **price):
    endpoint, log = Endpoint(url=f"{server.url}/v1", model="small", retries=1, price=PRICE | price), CallLog()
    with closing(MeteredModel(connect(endpoint, stop=Waits()), Role.AGENT, endpoint)) as model, suppress(Outage):
        log.watch(model.ask, [{"role": "user", "content": "Hi"}])
    return log.take()


def evaluator_with(models, folder="", **evolution):
    endpoints = {role: {"url": "http://model.invalid/v1", "model": role, "price": PRICE} for role in ("task", "judge")}
    settings = Settings(evolution={"models": endpoints, **evolution}, folder=str(folder))
    return Evaluator(settings, lambda endpoint: models[endpoint.model])


@pytest.mark.parametrize(
    ("cached", "cached_price", "millionths", "is_warned"),
    [(800, 0.5, 900, False), (800, 0, 500, False), (800, None, 2100, True), ("many", 0.5, 2100, False)],
)
def test_cached_input_has_its_own_price(serve, cached, cached_price, millionths, is_warned):
    usage = USAGE | {"prompt_tokens_details": {"cached_tokens": cached}}
    incidents = incidents_of_a_call(serve(completion(usage=usage)), cached_input=cached_price)
    assert [charge.cost for charge in incidents.charges] == [pytest.approx(millionths / 1e6)]
    assert bool(incidents.warnings) == is_warned


@pytest.mark.parametrize(
    "unreadable",
    [
        completion(finish_reason="error", usage=USAGE),
        Answer({"choices": [], "usage": USAGE}),
        Answer({"choices": [{"finish_reason": "stop"}], "usage": USAGE}),
        Answer({"error": {"message": "The provider went away.", "code": 502}, "usage": USAGE}),
    ],
)
def test_a_reply_that_is_billed_and_unreadable_is_charged_beside_its_retry(serve, unreadable):
    charges = incidents_of_a_call(serve(unreadable, completion(usage=USAGE))).charges
    assert [(each.has_failed, each.tokens, each.cost) for each in charges] == [
        (True, 1010, pytest.approx(0.0021)),
        (False, 1010, pytest.approx(0.0021)),
    ]


def test_each_failed_attempt_is_one_call_with_no_cost(serve):
    charges = incidents_of_a_call(serve(failure(503, "Busy."))).charges
    assert [(each.has_failed, each.cost) for each in charges] == [(True, None)] * 2


def test_a_verdict_that_cannot_be_read_is_charged_to_the_judge():
    models = {"task": Scripted(Reply("Paris", cost=1)), "judge": Scripted(Reply("Hard to say.", cost=2))}
    log = CallLog()
    result = log.watch(evaluator_with(models, evaluate={"name": "judge", "rubric": "Right?"}).evaluate, CONTENT, FRANCE)
    assert result.error
    assert [(each.role, each.cost) for each in log.take().charges] == [(Role.AGENT, 1), (Role.JUDGE, 2)]


@pytest.mark.parametrize(("answer", "has_failed"), [({"output": "Paris", "cost": 3}, False), ({"cost": 3}, True)])
def test_an_agent_that_calls_its_own_model_is_charged_what_it_reports(tmp_path, answer, has_failed):
    (tmp_path / "agent.py").write_text(f"def answer(variant, task):\n    return {answer}\n")
    evaluator, log = evaluator_with({}, tmp_path, runner={"name": "python", "function": "agent:answer"}), CallLog()
    log.watch(evaluator.evaluate, CONTENT, FRANCE)
    assert [(each.cost, each.has_failed) for each in log.take().charges] == [(3, has_failed)]


def test_running_asks_no_judge_and_scoring_asks_no_agent():
    task, judge = Scripted("Paris"), Scripted('{"score": 0.5}')
    evaluator = evaluator_with({"task": task, "judge": judge}, evaluate={"name": "judge", "rubric": "Right?"})
    assert (evaluator.run(CONTENT, FRANCE, scratch=None).output, judge.asked) == ("Paris", [])
    result = evaluator.score(FRANCE, episode_from({"output": "Lyon", "tokens": 7}))
    assert (result.score, result.output, result.agent_tokens, len(task.asked)) == (0.5, "Lyon", 7, 1)
