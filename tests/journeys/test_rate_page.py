"""A rater at the keyboard, and then on a phone."""

import pytest
from playwright.sync_api import expect

from tests.support.scenarios import write_scenario

pytestmark = [pytest.mark.slow, pytest.mark.once]


def test_a_rater_needs_only_keys_and_no_tab_scrolls_sideways_on_a_phone(installation, sign_up, tmp_path):
    installation.run("apply", write_scenario(tmp_path))
    (traces := tmp_path / "traces.csv").write_text("session,input,output\na,Hi,Hello\nb,Bye,So long\n")
    installation.run("import_traces", "quiz", traces)
    installation.serve()
    page = sign_up("expert", "rater")
    page.get_by_role("link", name="Rate quiz").click()

    def press(key, *, then):
        page.wait_for_load_state()
        page.keyboard.press(key)
        expect(page.get_by_text(then)).to_be_visible()

    expect(page.get_by_text("0 of 20")).to_be_visible()
    press("c", then="then a verdict’s key")
    page.keyboard.type("puffs")
    page.keyboard.press("Escape")
    press("p", then="You passed the last one")
    press("u", then="0 of 20")
    press("f", then="You failed the last one")
    press("3", then="Nothing is left")
    ratings = installation.call(page.token, "scenarios/quiz/ratings")["ratings"]
    assert [(each["score"], each["comment"], each["random"]) for each in ratings] == [
        (0, "puffs", True),
        (0.5, "", True),
    ]

    page.set_viewport_size({"width": 375, "height": 700})
    page.goto("/scenarios/quiz/")
    for tab in ("Failures", "Proposals", "Runs", "Traffic", "Data", "Settings", "Overview"):
        page.get_by_role("navigation", name="Scenario").get_by_role("link", name=tab).click()
        expect(page.locator(".tabs [aria-current]")).to_have_text(tab)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, tab
