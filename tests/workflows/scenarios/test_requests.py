import json
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from evolution.agents import simulated
from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.structured import descriptions_in
from evolution.models import SYSTEM, history
from evolution.queries.search.plans import current_setup
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.rollouts.deployments import roll_back, widen
from evolution.workflows.scenarios.apply import apply_file
from evolution.workflows.search.runs import start_search
from tests.support.markup import marked
from tests.support.scenarios import UNUSED_URL, approve, propose, search

TOOLS = '[{"type": "function", "function": {"name": "find", "description": "Finds."}}]'
OTHER_MODEL = {"models": {"task": {"url": UNUSED_URL, "model": "other", "extra_headers": {"X-Title": "Shop"}}}}


def test_the_tool_chat_example_learns_its_descriptions(db, monkeypatch, pages, reviewer):
    monkeypatch.setenv("MODEL_URL", "simulated:tickets")
    monkeypatch.setenv("MODEL", "simulated")
    monkeypatch.setattr(simulated, "SECONDS_PER_CALL", 0)
    applied = apply_file(actor=SYSTEM, path=Path(__file__).parents[3] / "examples/tool_chat/scenario.yaml")
    run = search(applied.scenario)
    before, after = (descriptions_in(json.loads(each.components["tools"])) for each in (run.start, run.best))
    assert (applied.warnings, before.keys(), before != after) == ([], after.keys(), True)
    request = run.steps.exclude(request="")[0].request
    assert ("Variable shop: Acme" in request, "Input: [user] " in request) == (True, True)
    page = pages(reviewer).get(applied.scenario.problems.filter(in_train=True)[0].get_absolute_url())
    assert b'<li class="turn user">' in page.content


def test_what_is_served_changes_only_by_approval_and_comes_back_with_a_rollback(apply, api, agent, reviewer, pages):
    def served():
        answer = api(agent, "scenarios/quiz/variant").json()
        assert not any(secret in json.dumps(answer) for secret in (UNUSED_URL, "Shop"))
        return [each["request"]["model"] for each in (answer, answer["canary"]) if each]

    def is_flagged():
        return bool(marked(pages(reviewer).get(scenario.get_absolute_url()), "model_waits"))

    scenario = apply().scenario
    assert not is_flagged()
    applied = apply(evolution=OTHER_MODEL)
    scenario = applied.scenario
    assert (served(), is_flagged(), "waits for review" in applied.warnings[0]) == (["quiz"], True, True)
    proposal = applied.proposal
    assert api(agent, f"scenarios/quiz/variant?id={proposal.variant.name}").json()["request"]["model"] == "other"
    approve(proposal, reviewer, traffic=10, override="A test.")
    assert served() == ["quiz", "other"]
    widen(actor=reviewer, scenario=scenario, deployment=2, traffic=100)
    assert (served(), is_flagged()) == (["other"], False)
    roll_back(actor=reviewer, scenario=scenario, deployment=3, reason="Worse.")
    assert (served(), is_flagged()) == (["quiz"], True)


def test_a_hand_edit_that_breaks_tools_is_refused(apply):
    scenario = apply(components={"tools": TOOLS}, kinds={"tools": "tools"}).scenario
    with pytest.raises(Invalid, match="tools is not a valid tools component"):
        propose_change(actor=SYSTEM, scenario=scenario, changes=Content({"tools": TOOLS[:-1]}), note="")


def test_declaring_tools_that_were_rewritten_as_prose_proposes_the_files_own(apply, reviewer):
    applied = apply(components={"rules": TOOLS})
    assert "rules is JSON" in applied.warnings[0]
    approve(propose(applied.scenario, "Use find."), reviewer, override="A test.")
    assert apply(components={"rules": TOOLS}, kinds={"rules": "tools"}).proposal.variant.components["rules"] == TOOLS


@pytest.mark.parametrize(
    ("row", "is_changed"),
    [
        ({"input": "Hi", "id": 1}, False),
        ({"input": {"other": 1}}, False),
        ({"input": {"first name": "A"}}, True),
        ({"input": "Hi", "first name": "A"}, True),
        ({"input": [{"role": "user", "content": "Hi"}]}, True),
    ],
)
def test_an_upgrade_sets_scores_aside_only_where_the_request_changed(apply, row, is_changed):
    keys = {"components": {"rules": "Greet {first name}."}, "evolution": {"train": [row | {"expected": "x"}]}}
    before = current_setup(apply(**keys).scenario)
    migration = import_module("evolution.migrations.0016_request_formats")
    migration.set_old_scores_aside(apps, SimpleNamespace(connection=connection))
    assert (current_setup(apply(**keys).scenario) != before) == is_changed


def test_an_upgrade_freezes_the_format_that_the_scenario_has(committed, apply):
    runner = {"messages": [{"role": "user", "content": "{rules} {input}"}]}
    scenario = apply(evolution={"runner": runner}).scenario
    history.drop_triggers(using="default")
    scenario.deployments.update(stored_request={})
    assert scenario.deployments.get().differences_from(scenario.settings)
    migration = import_module("evolution.migrations.0016_request_formats")
    migration.freeze_formats(apps, SimpleNamespace(connection=connection))
    assert scenario.deployments.get().differences_from(scenario.settings) == []


def strict(**schema):
    whole = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]} | schema
    return json.dumps({"name": "reply", "strict": True, "schema": {"additionalProperties": False} | whole})


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("tools", TOOLS.replace("find", "orders.find"), "at most 64 letters"),
        ("tools", TOOLS.replace("find", "f" * 65), "at most 64 letters"),
        ("tools", TOOLS.replace('"Finds."', '"", "strict": true, "parameters": {"type": "object"}'), "additionalProp"),
        ("response_schema", strict(required=[]), "must list a under"),
        ("response_schema", strict(properties={"a": {"type": ["object", "null"]}}), r"\$.a needs `additionalProp"),
        ("response_schema", strict(properties={"a": {"oneOf": [{"type": "string"}]}}), "cannot use `oneOf`"),
        ("response_schema", strict(type="array"), "at the top"),
    ],
)
def test_a_name_or_strict_schema_that_openai_refuses_is_refused(apply, kind, text, cause):
    with pytest.raises(Invalid, match=cause):
        apply(components={"part": text}, kinds={"part": kind})
    assert apply(components={"part": strict()}, kinds={"part": "response_schema"}).created


def test_a_name_that_is_in_use_already_stays_usable(apply):
    tools = TOOLS.replace("find", "orders.find")
    apply(components={"tools": tools})
    applied = apply(components={"tools": tools.replace("Finds.", "Seeks.")}, kinds={"tools": "tools"})
    assert (applied.proposal is not None, "OpenAI refuses tools" in applied.warnings[0]) == (True, True)


def test_a_credential_in_the_body_is_not_served(apply, api, agent):
    body = {"api_key": "sk-gateway", "max_completion_tokens": 9}
    apply(evolution={"models": {"task": {"url": UNUSED_URL, "model": "quiz", "extra_body": body}}})
    served = api(agent, "scenarios/quiz/variant").json()["request"]
    assert served["options"] == {"extra_body": {"max_completion_tokens": 9}}


@pytest.mark.parametrize(
    ("stored", "generation"),
    [
        ({"output": "", "feedback": "Wrong. The reply was empty. The reply was cut off at max_tokens."}, 1),
        ({"output": "[THINK]Ants?[/THINK]Bees"}, 1),
        ({"output": "I thought so.", "feedback": "Wrong. The reply was cut off at max_tokens."}, 0),
    ],
)
def test_an_upgrade_sets_scores_aside_only_where_one_was_misread(scenario, stored, generation):
    run = start_search(actor=SYSTEM, scenario=scenario)
    run.evaluations.create(variant=run.start, problem=scenario.problems.first(), setup=run.setup, score=0, **stored)
    migration = import_module("evolution.migrations.0037_adaptations_and_misread_scores")
    migration.set_misread_scores_aside(apps, SimpleNamespace(connection=connection))
    scenario.refresh_from_db()
    assert scenario.settings.generation == generation


def test_an_upgrade_sets_aside_the_scores_of_a_request_that_was_adapted(scenario):
    start_search(actor=SYSTEM, scenario=scenario)
    scenario.runs.update(warnings=["The model quiz refused the option temperature, so that was dropped."])
    migration = import_module("evolution.migrations.0037_adaptations_and_misread_scores")
    migration.set_misread_scores_aside(apps, SimpleNamespace(connection=connection))
    scenario.refresh_from_db()
    assert scenario.settings.generation == 1


def tuning_lines(*prompts):
    chats = (
        [{"role": "system", "content": each}, {"role": "user", "content": f"Q{n}"}] for n, each in enumerate(prompts)
    )
    return {"train": [{"messages": [*chat, {"role": "assistant", "content": "A"}]} for chat in chats]}


def openings(scenario):
    return [json.loads(each.input)[0]["content"] for each in scenario.problems.filter(in_train=True).order_by("pk")]


def test_the_first_prompt_is_left_out_of_fine_tuning_lines_since_each_variant_replaces_it(apply):
    lines = tuning_lines("Help.", "The customer is Jo.")
    for prompt in ("Help.\n", "Help more."):
        assert openings(apply(components={"rules": prompt}, evolution=lines).scenario) == ["Q0", "The customer is Jo."]


def test_lines_that_were_stored_with_the_first_prompt_keep_it_and_so_their_splits(apply):
    lines = tuning_lines("Help.")
    apply(components={"rules": "Help."}, evolution=lines | {"runner": {"name": "command", "command": ["true"]}})
    assert openings(apply(components={"rules": "Help."}, evolution=lines).scenario) == ["Help."]
