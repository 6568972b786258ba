"""A small history with data of every feature, made with the simulated model."""

import json
import os
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from django.apps import apps
from django.conf import global_settings
from django.core.management import call_command
from django.test import Client, override_settings

from evolution.agents import connections
from evolution.core.content import Content
from evolution.core.problems import Split
from evolution.core.roles import Role
from evolution.core.search.diagnosis import DoubtedAnswer
from evolution.core.settings.editable import STRATEGY
from evolution.formats.scenarios.scenario_file import read_scenario_file
from evolution.models import SYSTEM, Run
from evolution.queries.ratings.draws import Source
from evolution.workflows.failures.modes import confirm_mode
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.invitations import invite
from evolution.workflows.people.tokens import issue_token
from evolution.workflows.ratings.draws import next_draw, rate_draw
from evolution.workflows.ratings.imports import record_ratings
from evolution.workflows.ratings.judges import prepare_judge
from evolution.workflows.ratings.pairs import draw_pairs, rate_pair, skip_pair
from evolution.workflows.review.checks import start_check
from evolution.workflows.review.comments import add_comment, lock_passage
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.rollouts.environments import deploy_to_environment
from evolution.workflows.rollouts.guard import guard_rollout
from evolution.workflows.rollouts.mutes import mute_guard
from evolution.workflows.scenarios.apply import apply_scenario
from evolution.workflows.scenarios.archiving import archive_scenario
from evolution.workflows.scenarios.curation import set_must_pass
from evolution.workflows.scenarios.settings import change_settings
from evolution.workflows.search.doubts import record_doubts
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.traffic.judging import judge_traffic
from evolution.workflows.traffic.traces import record_traces
from tests.support.audits import Auditor, conversations, diagnose
from tests.support.scenarios import approve, finish, propose, search

ROOT = Path(__file__).parents[2]
PASSWORD = "a recorded pass phrase"
# A later release may word these better.
PROSE = {"summary", "notes", "warnings"}
# These have rows only for a while. A notice would have the test's server send it.
MAY_BE_EMPTY = {"Call", "FormRecord", "Heartbeat", "Lease", "RateLimiter", "Notice"}
# Django gives every user these, and nothing here uses them.
MAY_BE_EMPTY |= {"User_groups", "User_user_permissions"}


def make_history(database=None):
    """Backs it up to this file. Returns how to sign in, what the API answered, and texts that pages must show."""
    call_command("migrate", verbosity=0)
    reviewer = add_user(name="reviewer", role=Role.REVIEWER)
    with override_settings(PASSWORD_HASHERS=global_settings.PASSWORD_HASHERS):
        admin = add_user(name="admin", role=Role.ADMIN, password=PASSWORD)
    token, routes, pages = issue_token(user=reviewer, name="record"), [], {}
    for story in (_search_and_rollout, _conversations_and_checks, _ratings, _failures, _archived):
        own_routes, own_pages = story(reviewer, admin)
        routes, pages = routes + own_routes, pages | own_pages
    if database:
        call_command("backup", database)
    tables = apps.get_app_config("evolution").get_models(include_auto_created=True)
    rows = {table.__name__: table.objects.count() for table in tables}
    empty = {table for table, count in rows.items() if not count} - MAY_BE_EMPTY
    assert not empty, f"Extend the history, so that these tables have a row: {sorted(empty)}"
    client = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {token}"})
    answers = {route: _answer(client, route) for route in routes}
    return {"token": token, "rows": rows, "api": answers, "password": PASSWORD, "pages": pages}


def _answer(client, route):
    response = client.get(f"/api/v1/{route}")
    assert response.status_code == 200, route
    return json.loads(
        response.getvalue(), object_hook=lambda keys: {key: keys[key] for key in keys if key not in PROSE}
    )


def _apply(path, name, *, every):
    """Applies a scenario that ships, with one problem in `every`, and with no trace of this machine's folders."""
    with patch.dict(os.environ, MODEL_URL="simulated:tickets", MODEL="simulated"):
        file = read_scenario_file(ROOT / path / "scenario.yaml")
    settings = file.settings.model_copy(update={"folder": ""})
    file = replace(file, name=name, settings=settings, unsplit=file.unsplit[::every])
    return apply_scenario(actor=SYSTEM, file=file, source="a record").scenario


def _set_on_a_page(admin, scenario, values):
    change_settings(actor=admin, scenario=scenario, values=values, seen=None, reason="Set on a page.")


def _report(scenario, traces):
    assert record_traces(actor=SYSTEM, scenario=scenario, reports=traces).accepted == len(traces)


def _search_and_rollout(reviewer, admin):
    """The test of a record builds on this: it approves proposal 2 against deployment 3, and searches again."""
    scenario = _apply("evolution/demo/tickets", "kept", every=3)
    wrong = {"output": "billing", "expected": "trust", "passed": False}
    _report(scenario, [{"session": n, "input": f"Chargeback {n}."} | wrong for n in range(3)])
    run = search(scenario)
    assert run.settings.evolution.gepa.strategy == "auto"
    doubted = scenario.problems.in_split(Split.TRAIN).first()
    record_doubts(run.steps.first(), [DoubtedAnswer(case=doubted.pk, answer="other", reason="It is unlike its kind.")])
    proposal = run.proposal
    add_comment(actor=reviewer, proposal=proposal, text="Is this the shop's rule?", passage="goes to")
    lock_passage(actor=reviewer, variant=proposal.variant, passage="The queues are")
    set_must_pass(actor=reviewer, problem=scenario.problems.first(), must_pass=True)
    approve(proposal, reviewer, traffic=50, override="It is not yet scored.")
    _report(scenario, [{"session": "new", "variant": proposal.variant.name, "passed": True}])
    guard_rollout(proposal.rollout)
    mute_guard(actor=reviewer, scenario=scenario, minutes=1, reason="The provider is down.")
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="Only trying it.")
    finish(propose(scenario, "Chargeback tickets go to trust.", actor=admin).evidence_run)
    invite(actor=admin, scenario=scenario, invitee="a colleague", role=Role.VIEWER)
    routes = [*(f"scenarios/kept/{part}" for part in ("variant", "metrics", "audit")), "proposals/1", "proposals/2"]
    # These pages read the state that the search stored with each step.
    pages = {f"runs/{run.pk}/": [proposal.variant.name]} | {
        f"runs/{run.pk}/steps/{step.number}/": [step.parent.name] for step in run.steps.all()[:3]
    }
    return [*routes, f"runs/{run.pk}"], pages | {proposal.rollout.get_absolute_url()[1:]: ["The provider is down."]}


def _conversations_and_checks(reviewer, admin):
    scenario = _apply("examples/tool_chat", "chat", every=3)
    _set_on_a_page(admin, scenario, {"traces.sessions": "conversation", "environments": ["staging"]})
    _set_on_a_page(admin, scenario, {"evolution.gepa.max_chars": 4321})
    turn = {"session": "talk", "variables": {"shop": "Corner Shop"}, "user": "u-7", "tags": ["web"], "cost": 0.01}
    transcript = [{"role": "user", "content": "Where is A-7?"}, {"role": "assistant", "content": "In transit."}]
    transcript.insert(0, {"role": "system", "content": "Be brief. " * 200})
    _report(
        scenario,
        [
            turn | {"turn": 1, "input": "Hello.", "output": "Good morning.", "passed": True},
            turn | {"turn": 2, "transcript": transcript, "error": "The tool timed out.", "final": True},
        ],
    )
    changes = Content({"rules": "You help the customers of {shop}. Be brief."})
    check = start_check(actor=reviewer, scenario=scenario, changes=changes)
    assert finish(check.run).status == Run.Status.SUCCEEDED
    deploy_to_environment(actor=reviewer, scenario=scenario, environment="staging", variant=check.variant.name)
    parts = ("problems", "variants", "traces", "metrics", "environments", "variant", "variant?environment=staging")
    return [f"checks/{check.pk}", *(f"scenarios/chat/{part}" for part in parts)], {
        "scenarios/chat/settings/": ["4321", "staging"],
        f"sessions/{scenario.sessions.get().pk}/": ["Corner Shop", "Good morning.", "In transit."],
    }


def _ratings(reviewer, admin):
    scenario = _apply("evolution/demo/replies", "rated", every=4)
    _set_on_a_page(admin, scenario, {"traces.judge.share": 1, "settle_seconds": 0})
    sessions = {f"s{n}": "Two to four working days." if n % 2 else "Thank you for asking. " * 4 for n in range(12)}
    _report(scenario, [{"session": key, "input": f"When is {key}?", "output": text} for key, text in sessions.items()])
    judge_traffic(scenario)
    simulated = {"random": True, "simulated": True}
    ratings = [{"session": key, "passed": "days" in text} | simulated for key, text in sessions.items()]
    assert not record_ratings(actor=reviewer, scenario=scenario, reports=ratings).rejected
    draw = next_draw(actor=admin, scenario=scenario, source=Source.TRAFFIC)
    rate_draw(actor=admin, draw=draw, score=0.25, comment="It names no carrier.", expected="By post, in three days.")
    search(scenario, options=SearchOptions(budget=60))
    judge = prepare_judge(actor=reviewer, scenario=scenario).scenario
    changes = Content({"prompt": "Be thorough with the shop's customers."})
    proposal = propose_change(actor=admin, scenario=scenario, changes=changes, note="Longer replies.")
    finish(proposal.evidence_run)
    skipped, *pairs = draw_pairs(actor=reviewer, proposal=proposal, count=3)
    skip_pair(actor=reviewer, proposal=proposal, pair=skipped.pk)
    for pair in pairs:
        rate_pair(actor=reviewer, proposal=proposal, pair=pair.pk, a=1, b=0, is_simulated=True)
    routes = [f"scenarios/rated/{part}" for part in ("ratings", "pair-ratings", "agreement", "metrics")]
    return [*routes, f"proposals/{proposal.pk}", f"scenarios/{judge.name}/problems"], {
        "scenarios/rated/ratings/": ["It names no carrier."],
        f"proposals/{proposal.pk}/": ["Longer replies."],
    }


def _failures(reviewer, _admin):
    scenario = _apply("examples/tool_chat", "diagnosed", every=10)
    _report(scenario, conversations(fine=2, late=2, invented=1))
    with patch.object(connections, "connect", lambda endpoint, stop: Auditor()):
        run = diagnose(scenario)
    mode = confirm_mode(actor=reviewer, mode=scenario.failure_modes.first())
    pages = {"scenarios/diagnosed/failures/": [mode.name], mode.get_absolute_url()[1:]: ["on day 39"]}
    return ["scenarios/diagnosed/failure-modes", f"runs/{run.pk}"], pages


def _archived(_reviewer, admin):
    """It also holds the one search by the classic strategy, which takes served traces in place of evaluations."""
    scenario = _apply("evolution/demo/tickets", "put-away", every=10)
    _set_on_a_page(admin, scenario, {STRATEGY: "classic"})
    wrong = {"output": "billing", "expected": "trust", "passed": False}
    _report(scenario, [{"session": n, "input": f"Chargeback {n}."} | wrong for n in range(3)])
    run = search(scenario, options=SearchOptions(budget=30))
    archive_scenario(actor=admin, scenario=scenario, reason="The shop has closed.")
    return ["scenarios/put-away/variant", f"runs/{run.pk}"], {"archived-scenarios/": ["put-away"]}
