"""The commands of the manual's GitHub Actions workflow, against a real server and worker."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from gepa_web_client import Client

from tests.support.installation import eventually
from tests.support.scenarios import write_scenario

WORKFLOW = (Path(__file__).parents[2] / "examples/github/prompts.yml").read_text()
STEPS = {step["name"]: step["run"] for step in yaml.safe_load(WORKFLOW)["jobs"]["prompts"]["steps"] if "run" in step}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="This test needs actionlint on PATH.")
def test_the_workflow_passes_actionlint():
    subprocess.run(["actionlint", "-"], input=WORKFLOW, text=True, check=True)


@pytest.mark.slow
@pytest.mark.once
def test_a_change_is_checked_proposed_and_staged(installation, served_quiz, tmp_path):
    keys = {"name": "tickets", "components": {"rules": "ants bees"}, "environments": ["staging"]}
    installation.run("apply", write_scenario(tmp_path / "scenario", url=served_quiz.url, **keys))
    installation.serve()
    (_, token), (_, reviewer) = installation.add_user("ci", "proposer"), installation.add_user("reviewer", "reviewer")
    variables = {"GEPA_URL": installation.url, "GEPA_TOKEN": token, "GITHUB_REF_NAME": "main", "GITHUB_SHA": "abc123"}

    def run(command):
        script = command.replace("gepa-web-client", f"'{sys.executable}' -m gepa_web_client")
        return subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=os.environ | variables).returncode

    assert run("gepa-web-client pull tickets prompts/") == 0
    for rules, status, words in [("ants", 1, "on bees ` gave ` no idea `"), ("ants bees cats", 0, "+0.167")]:
        (tmp_path / "prompts" / "rules").write_text(rules)
        assert run(STEPS["Check"]) == status
        assert words in (tmp_path / "report.md").read_text()
    assert run(STEPS["Propose"]) == 0
    [proposal] = installation.call(token, "scenarios/tickets/proposals")["proposals"]
    assert (proposal["key"], proposal["commit"]) == ("main", "abc123")
    assert proposal["title"] == "Change “ants bees” to “ants bees cats”"

    installation.call(reviewer, "scenarios/tickets/environments/staging/deploy", {"variant": proposal["variant"]})
    client = Client(
        "tickets", url=installation.url, token=reviewer, environment="staging", cache_dir=tmp_path / "cache"
    )
    try:
        eventually(lambda: client.variant("one").id == proposal["variant"])
    finally:
        client.close()
