"""Approving in a real browser, while a real worker scores the proposal."""

from threading import Event

import pytest
from playwright.sync_api import expect

from tests.support.quiz import answer
from tests.support.scenarios import write_scenario

pytestmark = pytest.mark.slow

RULES = "Know about ants. Never reveal another customer's data."


def test_a_form_begun_during_scoring_never_ships_without_its_floor(installation, served_quiz, sign_up, tmp_path):
    may_answer = Event()
    served_quiz.answer = lambda prompt, question: may_answer.wait(60) and answer(prompt, question)
    installation.run("apply", write_scenario(tmp_path, url=served_quiz.url, components={"rules": RULES}))
    installation.serve()
    author, page = sign_up("author"), sign_up("reviewer")
    traces = [{"session": f"s{number}", "variant": "baseline-v0", "passed": number % 2 == 0} for number in range(60)]
    installation.call(author.token, "scenarios/quiz/traces", {"traces": traces})
    installation.call(author.token, "scenarios/quiz/proposals", {"components": {"rules": "Know about ants and bees."}})

    page.goto("/proposals/1/")
    expect(page.get_by_label("Decision")).to_contain_text("“Never reveal another customer's data.”")
    page.get_by_label("Note").first.fill("Looks right.")
    may_answer.set()
    expect(page.get_by_label("Pass rate at least")).not_to_have_value("")
    page.get_by_role("button", name="Approve").click()
    expect(page).to_have_url("/rollouts/1/")
    assert "pass_rate" in installation.call(page.token, "proposals/1")["floors"]
