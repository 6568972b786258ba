"""An agent sends the request that the model took in a run."""

from contextlib import closing

import pytest
from gepa_web_client.deployment import read_deployment
from gepa_web_client.requests import build_request

from evolution.core.problems import Split
from evolution.models import SYSTEM
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.scenarios.apply import apply_file
from evolution.workflows.search.measurements import measure_variant
from tests.agents.fakes import Server, completion, failure
from tests.support.scenarios import approve, finish, propose, write_scenario

PARTS = {
    "rules": "Help.",
    "tools": '[{"type": "function", "function": {"name": "find"}}]',
    "reply": '{"type": "object", "properties": {}}',
}
KINDS = {"tools": "tools", "reply": "response_schema"}


def fussy(request):
    body = request.body
    if "max_tokens" in body:
        return failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if body.get("temperature", 1) != 1:
        return failure(400, "Unsupported value: 'temperature'. Only the default (1) value is supported.")
    if body.get("reasoning_effort") != "none":
        return failure(400, "Function tools with reasoning_effort are not supported in /v1/chat/completions.")
    if not body["response_format"]["json_schema"].get("strict"):
        return failure(400, "response_format.json_schema.strict: Field required")
    if "google" in body:
        return failure(400, 'Invalid JSON payload received. Unknown name "google": Cannot find field.')
    return completion()


@pytest.fixture
def provider():
    with closing(Server(fussy)) as server:
        yield server


@pytest.fixture
def scenario(db, provider, tmp_path):
    task = {"url": f"{provider.url}/v1", "model": "m", "max_tokens": 50, "extra_body": {"google": {}, "top_k": 3}}
    evolution = {"models": {"task": task}, "tasks": [{"input": "Hi", "expected": "Hello"}], "test": []}
    path = write_scenario(tmp_path, components=PARTS, kinds=KINDS, evolution=evolution)
    return apply_file(actor=SYSTEM, path=path).scenario


@pytest.fixture
def served(api, agent):
    def served():
        variant = read_deployment(api(agent, "scenarios/quiz/variant").json()).stable
        request = build_request(variant.request, variant, "Hi", {}, warn=pytest.fail)
        further = request.pop("extra_body", {})
        assert not request.keys() & {"google", "top_k"}
        return request | further

    return served


@pytest.fixture
def tested(provider):
    def tested(variant):
        run = finish(measure_variant(actor=SYSTEM, variant=variant, split=Split.VALIDATION, foreground=True))
        assert [each.score for each in run.evaluations.all()] == [1]
        return provider.requests[-1].body

    return tested


def test_the_baseline_is_served_as_it_was_tested(scenario, served, tested):
    assert served()["temperature"] == 0.2
    assert tested(live_variant(scenario)) == served()
    assert "temperature" not in served()
    assert "no temperature" in scenario.events.get(action="scenario.updated").after["adaptations"][0]


def test_each_variant_has_its_own_adaptations_through_approval_and_rollback(scenario, served, tested, reviewer):
    baseline, proposal = tested(live_variant(scenario)), propose(scenario, temperature=1)
    proposed = tested(proposal.variant)
    approve(proposal, reviewer)
    assert (served(), proposed["temperature"]) == (proposed, 1)
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="Worse.")
    assert served() == baseline


def test_a_run_on_a_laxer_provider_leaves_an_approved_request_alone(scenario, provider, served, tested, reviewer):
    proposal = propose(scenario)
    proposed = tested(proposal.variant)
    approve(proposal, reviewer)
    provider.answers = [completion()]
    assert "max_tokens" in tested(propose(scenario, "Be brief.").variant)
    assert served() == proposed
