"""GEPA_DRILL_FAULTS and GEPA_DRILL_SEED choose the drill. With DATABASE_URL it uses PostgreSQL and Redis."""

import json
import os
import random
import time
import uuid
from collections import Counter

import pytest

from evolution.agents.simulated import rewritten
from evolution.core.search.diagnosis import AskedEdit
from tests.journeys.drill import Drill
from tests.journeys.drill_team import BUDGET, CONCURRENCY, SEARCHED
from tests.support.installation import eventually
from tests.support.quiz import answer
from tests.support.servers import PostgreSQL, Redis

pytestmark = pytest.mark.slow

FACTS = """
import json
from evolution.models import *
reviewed, checked = Scenario.objects.get(name="reviewed"), Scenario.objects.get(name="checked")
print(json.dumps({
    "traces": [(int(t.at.timestamp() // 3600), t.segment, t.passed, t.latency_ms) for t in Trace.objects.all()],
    "hourly_sums": list(HourlySums.objects.values_list("hour", "segment", "measure", "sessions", "total")),
    "ratings": list(Rating.objects.values_list("trace__session__key", "passed")),
    "deployments": list(reviewed.deployments.values_list("number", "variant__name", "kind", "reason")),
    "approved": list(Decision.objects.values_list("proposal__variant__name", flat=True)),
    "staged": [event.after["variant"] for event in reviewed.events.filter(action="environment.deployed")],
    "comments": list(Comment.objects.values_list("text", flat=True)),
    "proposed_by_checks": checked.proposals.count(),
    "runs": [
        {
            "scenario": run.scenario.name,
            "status": run.status,
            "calls": run.metric_calls,
            "test_calls": run.test_calls,
            "stored": run.evaluations.count(),
            "steps": run.steps.count(),
        }
        for run in Run.objects.all()
    ],
}))
"""


@pytest.fixture
def servers(installation):
    if not installation.environment["DATABASE_URL"]:
        yield {}
        return
    database, broker = PostgreSQL(), Redis()
    database.start()
    broker.start()
    installation.environment |= {"DATABASE_URL": database.url, "CELERY_BROKER_URL": broker.url}
    yield {"database": database, "broker": broker}
    installation.close()
    broker.stop()
    database.remove()


def slow_answer(prompt, question):
    time.sleep(0.01)
    if question.startswith("checked"):
        return answer(prompt, question)
    # No rewrite may be perfect, even by luck, or later searches would have no work to do.
    if "question 0 " in question:
        return "no"
    return random.Random(prompt + question).choice([question.split()[-1], "no", "no", "no"])


def test_no_fault_loses_doubles_overspends_or_serves_the_unapproved(installation, served_quiz, servers):
    served_quiz.answer = slow_answer
    served_quiz.rewrite = lambda request: rewritten(request, [AskedEdit(action="add", text=f"Try {uuid.uuid4()}.")])
    drill = Drill(installation, served_quiz, seed=int(os.environ.get("GEPA_DRILL_SEED", 0)), **servers)
    drill.run(faults=int(os.environ.get("GEPA_DRILL_FAULTS", 7)))
    team = drill.team

    def settled():
        facts = json.loads(installation.run("shell", "--no-imports", "--command", FACTS))
        return all(run["status"] not in ("queued", "running") for run in facts["runs"]) and facts

    team.wait_for_searches()
    facts = eventually(settled)
    counts = {name: len(facts[name]) for name in ("traces", "ratings", "deployments", "staged", "comments")}
    print(dict(drill.faults), dict(team.statuses), counts, Counter(run["scenario"] for run in facts["runs"]))

    assert_traffic_is_counted_once(team, facts)
    assert_hourly_sums_agree_with_traces(facts)
    assert_production_served_only_the_approved(team, facts)
    assert_staging_served_what_it_was_given(team, facts)
    assert_forms_acted_once(team, facts)
    assert_checks_gave_the_true_verdict(team, facts, served_quiz.questions)
    assert_runs_kept_to_their_budgets(drill, facts, served_quiz.questions)
    assert all(runner.poll() is None for runner in drill.runners)
    assert 500 not in team.statuses
    assert "is whole" in installation.run("verify_audit")


def assert_traffic_is_counted_once(team, facts):
    [metrics] = team.call("scenarios/reviewed/metrics")[1]["variants"]
    assert len(facts["traces"]) == metrics["iterations"] == team.traces
    assert all(passed is not None for _, _, passed, _ in facts["traces"])
    assert team.ratings
    assert sorted(map(tuple, facts["ratings"])) == sorted(team.ratings.items())


def assert_hourly_sums_agree_with_traces(facts):
    sessions, totals = Counter(), Counter()
    for hour, segment, passed, latency in facts["traces"]:
        for measure, value in {"sessions": 1, "reported": passed, "latency": latency, "errors": 0}.items():
            for key in ((hour, segment, measure), (hour, "", measure)):
                sessions[key] += 1
                totals[key] += value
    stored = {tuple(key): (number, total) for *key, number, total in facts["hourly_sums"] if number or total}
    assert stored == {key: (sessions[key], totals[key]) for key in sessions}


def assert_production_served_only_the_approved(team, facts):
    reasons = [reason for *_, reason in facts["deployments"]]
    assert team.approved
    assert {*team.approved, *team.rolled_back} <= set(reasons)
    assert (len(reasons), len(facts["approved"])) == (len(set(reasons)), len(set(facts["approved"])))
    assert team.served <= {(number, variant) for number, variant, *_ in facts["deployments"]}
    assert {variant for _, variant in team.served} <= {"baseline-v0", *facts["approved"]}


def assert_staging_served_what_it_was_given(team, facts):
    assert team.staged
    assert team.served_in_staging == team.staged
    assert sorted(facts["staged"]) == sorted(team.staged)


def assert_forms_acted_once(team, facts):
    assert max(team.comments_answered.values()) > 1
    assert set(team.comments_answered) <= set(facts["comments"])
    assert len(facts["comments"]) == len(set(facts["comments"]))


def assert_checks_gave_the_true_verdict(team, facts, questions):
    assert team.checks
    assert {pk: team.call(f"checks/{pk}")[1]["verdict"] for pk in team.checks} == team.checks
    assert facts["proposed_by_checks"] == 0
    assert not [question for _, question in questions if question.startswith("checked test")]


def assert_runs_kept_to_their_budgets(drill, facts, questions):
    assert {run["status"] for run in facts["runs"]} == {"succeeded"}
    assert all(run["calls"] <= BUDGET and run["calls"] + run["test_calls"] == run["stored"] for run in facts["runs"])
    assert {run["scenario"] for run in facts["runs"] if run["steps"]} == set(SEARCHED)
    interruptions = drill.faults["kill_worker"] + drill.faults["restart_database"]
    for name, asked in Counter(question.split()[0] for _, question in questions).items():
        stored = sum(run["stored"] for run in facts["runs"] if run["scenario"] == name)
        # A remote runner also holds the calls that it has made and not yet reported.
        lost = 2 * drill.faults["kill_runner"] if name == "remote" else interruptions
        assert 0 <= asked - stored <= CONCURRENCY * lost, name
