"""The Compose file's own commands, run as plain processes."""

import shlex
from contextlib import suppress
from pathlib import Path
from threading import Event

import pytest
import requests
from ruamel.yaml import YAML

from tests.support.installation import PATIENCE_SECONDS, eventually
from tests.support.scenarios import write_scenario
from tests.support.servers import spare_port

pytestmark = pytest.mark.slow

SERVICES = YAML(typ="safe").load(Path(__file__).parents[2] / "compose.yaml")["services"]


def start_service(installation, name, *more, port=None):
    command = SERVICES[name]["command"].replace("0.0.0.0", "127.0.0.1").replace("8000", str(port))
    program, *arguments = shlex.split(command)
    return installation.start(*arguments, *more, program=program.replace("gepa-web", "gepa_web"))


def answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(f"{url}/healthz", timeout=30).ok


def test_workers_share_a_run_within_a_models_limit_and_the_guard_does_not_wait(
    installation, redis, served_quiz, tmp_path
):
    held, release, in_flight = [], Event(), []
    answer_at_once = served_quiz.ask

    def ask(messages):
        held.append(None)
        in_flight.append(len(held))
        release.wait(PATIENCE_SECONDS)
        reply = answer_at_once(messages)
        held.pop()
        return reply

    served_quiz.ask = ask
    assert start_service(installation, "migrate").wait() == 0
    models = {"task": {"url": served_quiz.url, "model": "quiz", "max_in_flight": 2}}
    installation.run("apply", write_scenario(tmp_path, evolution={"models": models}))
    installation.run(
        "apply",
        write_scenario(
            tmp_path / "guarded", name="guarded", evolution={"models": None}, review={"self_approval": True}
        ),
    )
    _, token = installation.add_user("reviewer", "reviewer")
    installation.url = f"http://127.0.0.1:{(port := spare_port())}"
    start_service(installation, "web", port=port)
    start_service(installation, "beat")
    for _ in range(3):
        start_service(installation, "worker", "--concurrency", 1)
    eventually(lambda: answers(installation.url))

    run = installation.call(token, "scenarios/quiz/runs", {})["id"]
    eventually(lambda: len(held) == 2)
    proposal = installation.call(token, "scenarios/guarded/proposals", {"components": {"rules": "Worse."}})
    installation.call(
        token,
        f"proposals/{proposal['id']}/approve",
        {"deployment": 1, "override": "Unscored.", "floors": {"pass_rate": 0.9}},
    )
    failures = [{"session": number, "variant": proposal["variant"], "passed": False} for number in range(30)]
    installation.call(token, "scenarios/guarded/traces", {"traces": failures})
    eventually(lambda: installation.call(token, "scenarios/guarded/guard")["state"] not in ("collecting", "healthy"))

    release.set()
    eventually(lambda: installation.call(token, f"runs/{run}")["status"] == "succeeded")
    assert max(in_flight) == 2
    assert len(served_quiz.questions) == len(set(served_quiz.questions))
