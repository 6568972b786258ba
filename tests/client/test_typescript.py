import json
import os
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from evolution.core.guard.rollouts import is_in_canary
from tests.support.installation import eventually, serve_http
from tests.support.scenarios import write_scenario

pytestmark = [pytest.mark.slow, pytest.mark.once]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
        message = {"role": "assistant", "content": "no" if prompt == "Say no." else "yes"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}], "usage": {"total_tokens": 7}}).encode())


@pytest.fixture
def model_url():
    with serve_http(Model) as url:
        yield url


def test_the_packed_client_follows_a_canary_and_the_guards_rollback(project, installation, model_url, tmp_path):
    shutil.copy(Path(__file__).with_name("agent.mjs"), project)
    keys = {"review": {"self_approval": True}, "evolution": dict.fromkeys(["train", "tasks", "test"])}
    installation.run("apply", write_scenario(tmp_path, url=model_url, settle_seconds=1, **keys))
    _, token = installation.add_user("reviewer", "reviewer")
    installation.serve()
    proposal = installation.call(token, "scenarios/quiz/proposals", {"components": {"rules": "Say no."}})
    installation.call(
        token, f"proposals/{proposal['id']}/approve", {"deployment": 1, "override": "Unscored.", "traffic": 50}
    )
    canary = installation.call(token, "scenarios/quiz/variant")["canary"]

    settings = {
        "GEPA_URL": installation.url,
        "GEPA_TOKEN": token,
        "GEPA_CACHE_DIR": str(tmp_path / "cache"),
        "OPENAI_BASE_URL": model_url,
        "OPENAI_API_KEY": "none",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", "agent.mjs"], cwd=project, env=os.environ | settings, **pipes) as agent:

        def answer(sessions):
            print(json.dumps(sessions), file=agent.stdin, flush=True)
            result = json.loads(agent.stdout.readline())
            assert (result["flushed"], result["dropped"]) == (True, 0)
            return result["served"]

        sessions = [f"会話-{number}" for number in range(120)]
        taken = {each for each in sessions if is_in_canary(each, salt=canary["salt"], traffic=50)}
        assert answer(sessions) == {each: canary["id"] if each in taken else "baseline-v0" for each in sessions}
        metrics = installation.call(token, "scenarios/quiz/metrics")["variants"]
        assert {each["id"]: (each["sessions"], each["pass_rate"]) for each in metrics} == {
            "baseline-v0": (120 - len(taken), 1),
            canary["id"]: (len(taken), 0),
        }

        eventually(lambda: installation.call(token, "scenarios/quiz/variant")["canary"] is None)
        later = (f"later-{number}" for number in range(10**6))
        once_taken = (each for each in later if is_in_canary(each, salt=canary["salt"], traffic=50))
        eventually(lambda: "baseline-v0" in answer([next(once_taken)]).values())
    assert agent.returncode == 0
