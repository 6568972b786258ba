import re

import pytest
from playwright.sync_api import expect

from tests.support.scenarios import write_scenario

pytestmark = [pytest.mark.slow, pytest.mark.once]


def test_from_starting_a_run_to_approval_and_rollback(installation, served_quiz, sign_up, tmp_path):
    installation.run("apply", write_scenario(tmp_path, url=served_quiz.url))
    installation.serve()
    page = sign_up("reviewer")

    page.goto("/scenarios/quiz/")
    page.get_by_role("link", name="New run").click()
    page.get_by_label("Answers to score").fill("777")
    expect(page.locator("#plan")).to_contain_text("777")
    page.get_by_role("button", name="Start run").click()
    expect(page.locator("[data-kind=perfect_score] .badge.succeeded")).to_be_visible()
    page.get_by_role("link", name="Review proposal").click()
    expect(page.locator("ins").first).to_contain_text("Know about")
    expect(page.get_by_label("Verdict")).to_contain_text(re.compile(r"\b6\D+0\D+6\b"))  # Better, worse, and in all.

    page.get_by_role("button", name="Approve").click()
    expect(page).to_have_url("/rollouts/1/")
    assert "Know about figs." in installation.call(page.token, "scenarios/quiz/variant")["components"]["rules"]

    page.goto("/scenarios/quiz/")
    page.get_by_label("Reason").fill("It only lists topics.")
    page.get_by_role("button", name="Roll back").click()
    expect(page.get_by_role("status")).to_contain_text("baseline-v0")
    assert installation.call(page.token, "scenarios/quiz/variant")["id"] == "baseline-v0"

    page.goto("/scenarios/quiz/audit/")
    expect(page.get_by_role("row").filter(has_text="rolled back").first).to_contain_text("It only lists topics.")
