import os
import subprocess
import sys
from pathlib import Path

import pytest
from gepa_web_client import Client
from playwright.sync_api import expect

from tests.support.installation import eventually
from tests.support.scenarios import write_scenario

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/support_agent"


def test_the_example_agent_turns_a_guess_into_a_measurement(installation, tmp_path):
    installation.run("apply", EXAMPLE / "scenario.yaml")
    _, token = installation.add_user("reviewer", "reviewer")
    installation.serve()

    def work_then_tune():
        settings = {"GEPA_URL": installation.url, "GEPA_TOKEN": token, "GEPA_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run([sys.executable, EXAMPLE / "agent.py", "100"], env=os.environ | settings, check=True)
        return installation.call(token, "scenarios/support-agent/tune", {})

    first = work_then_tune()
    proposal = installation.call(token, f"proposals/{first['proposal']}/approve", {"deployment": 1, "floors": {}})
    assert proposal["projection"]["pass_rate"]["basis"] == "provisional"

    second = work_then_tune()
    assert {each["id"]: each["sessions"] for each in second["variants"]} == {"baseline-v0": 100, first["proposed"]: 100}
    assert "estimated" in {each["projection"]["pass_rate"]["basis"] for each in second["candidates"]}


def test_a_bad_canary_is_rolled_back_by_the_worker(installation, sign_up, tmp_path):
    installation.run("apply", write_scenario(tmp_path, evolution={"models": None}))
    _, author = installation.add_user("author", "reviewer")
    installation.serve()
    proposal = installation.call(author, "scenarios/quiz/proposals", {"parameters": {"max_steps": 10}})
    page = sign_up("reviewer")
    page.goto(f"/proposals/{proposal['id']}/")
    page.get_by_label("In stages").check()
    page.get_by_label("Shares of sessions").fill("20")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("20%")

    with Client("quiz", url=installation.url, token=author, cache_dir=tmp_path / "cache", wait=30) as client:
        for number in range(500):
            variant = client.variant(f"ticket-{number}")
            variant.report(passed=variant.parameter("max_steps", 80) == 80 and number % 10 > 0)
        expect(page.locator("[data-kind=rolled_back]")).to_contain_text("baseline-v0")
        expect(page.locator("#verdict .badge.regressed")).to_be_visible()
        eventually(lambda: {client.variant(f"next-{number}").id for number in range(100)} == {"baseline-v0"})
