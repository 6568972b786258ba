"""The client alone, against a real server, with the agent in the client's process."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from gepa_web_client import RunStopped, connect

from evolution.agents.simulated_tickets import route
from tests.support.audits import POLICY, Auditor, conversations
from tests.support.installation import PATIENCE_SECONDS, eventually, serve_model

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TICKETS = ROOT / "evolution/demo/tickets"
SNIPPET = re.search(r"```python\n(from gepa_web_client import connect.*?)```", (ROOT / "README.md").read_text(), re.S)[
    1
]
OWN_CODE = f"""
import csv, signal, time
# A process that a shell starts in the background ignores Ctrl-C, and so would this one.
signal.signal(signal.SIGINT, signal.default_int_handler)
from evolution.agents.simulated_tickets import route
prompt, rows = open("{TICKETS}/rules.txt").read(), list(csv.DictReader(open("{TICKETS}/tickets.csv")))
def my_agent(prompt, ticket):
    with open("calls.log", "a") as log:
        print(hash((prompt, ticket)), file=log)
    time.sleep(0.1)
    return route(prompt, ticket)
"""


@pytest.fixture
def server(installation, monkeypatch):
    (installation.folder / "data/models.yaml").write_text("large: {url: 'simulated:tickets', model: simulated}")
    installation.serve()
    installation.token = installation.add_user("me", "admin")[1]
    for name, value in {"GEPA_URL": installation.url, "GEPA_TOKEN": installation.token}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    monkeypatch.chdir(installation.folder)
    return installation


def python(*arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_snippet_pauses_at_ctrl_c_and_resumes_with_no_call_made_twice(server):
    (script := Path("cell.py")).write_text(OWN_CODE + SNIPPET)
    (log := Path("calls.log")).touch()
    with subprocess.Popen([sys.executable, script]) as first:
        eventually(lambda: len(log.read_text().split()) > 20 or first.poll() is not None)
        first.send_signal(signal.SIGINT)
    assert [run["status"] for run in server.call(server.token, "scenarios/router/runs")["runs"]] == ["paused"]

    printed = python(script)

    [listed] = server.call(server.token, "scenarios/router/runs")["runs"]
    run, calls = connect().scenario("router").run(listed["id"]), log.read_text().split()
    assert run.best_score > run.start_score
    assert run.proposal.url in printed
    assert (run.document["conclusion"] in printed, printed.count("→")) == (True, 1)
    assert len(calls) == len(set(calls)) == run.metric_calls + run.document["test_calls"]
    assert len(run.results()) == run.metric_calls


def test_only_the_pipelines_router_is_changed(server):
    assert python(ROOT / "examples/pipeline/optimize.py", "large").splitlines()[-1] == "Changed: router"


def test_a_broken_agent_scores_nothing_and_the_mended_one_goes_on_from_the_command_line(server):
    rows = [{"input": f"{topic} {n}", "expected": "shipping"} for topic in ("customs", "tracking") for n in range(20)]
    scenario = connect().create(
        "desk", components={"rules": "Route it."}, problems=rows, evaluate="label", models={"reflection": "large"}
    )
    with pytest.raises(RunStopped) as stopped:
        scenario.optimize(agent=lambda variant, task: route(variant.components["typo"], task), budget=100)
    assert isinstance(stopped.value.__cause__, KeyError)
    assert (stopped.value.run.status, stopped.value.run.results()) == ("paused", [])

    Path("mine.py").write_text(
        f"{OWN_CODE}\ndef run(variant, task): return print(task) or my_agent(variant.components['rules'], task)"
    )
    run = json.loads(
        python("-m", "gepa_web_client", "optimize", "desk", "--agent", "mine:run", "--budget", 150, "--json")
    )
    assert (run["status"], run["max_metric_calls"]) == ("succeeded", 150)


def test_a_diagnosis_from_the_command_line(server):
    with serve_model(Auditor()) as url:
        (server.folder / "data/models.yaml").write_text(f"auditor: {{url: '{url}', model: auditor}}")
        connect().create("shop", components={"rules": POLICY}, problems=[], models={"reflection": "auditor"})
        server.call(server.token, "scenarios/shop/traces", {"traces": conversations(fine=6, late=4)})
        found = json.loads(python("-m", "gepa_web_client", "diagnose", "shop", "--json"))
        printed = repr(connect().scenario("shop").diagnose(progress=False))
    assert [(mode["name"], mode["sessions"]) for mode in found["failure_modes"]] == [("Refunds too late", 4)]
    assert (found["sessions"], found["unread"]) == (10, 0)
    assert ("Refunds too late: 40.0%" in printed, "0 of 0" in printed) == (True, False)
