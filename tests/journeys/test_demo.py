import re

import pytest
from playwright.sync_api import expect

from tests.support.diagnoses import add, diagnosis, mode

pytestmark = [pytest.mark.slow, pytest.mark.once]


def test_the_demo_leads_a_newcomer_from_failures_to_an_open_fix(new_installation, browser):
    printed = new_installation.serve("demo").log.read_text()
    name, password = re.search(r"user: (\S+) +password: (\S+)", printed).groups()

    page = browser.new_page()
    page.goto(re.search(r"Open (\S+)", printed)[1])
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()

    expect(page.get_by_text("Simulated.", exact=True)).to_be_visible()
    expect(page.get_by_text("Closed", exact=True)).to_be_visible()
    page.goto(re.search(r"next change, go to (\S+)", printed)[1])
    expect(page.get_by_label("Verdict")).to_contain_text("that the search never read")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    expect(page.locator("ins").last).to_contain_text("goes to")


def test_the_demo_can_search_on_a_model_of_ones_own(installation, served_quiz):
    served_quiz.answer = lambda prompt, ticket: "trust" if "Know about" in prompt else "no idea"
    served_quiz.rewrite = lambda request: diagnosis(mode("Misses trust", [], add("Know about trust.")))
    printed = installation.serve("demo", "--model-url", served_quiz.url, "--model", "quiz").log.read_text()

    address = re.search(r"Open \S+/(proposals/\d+)", printed)[1]
    proposal = installation.call(re.search(r"gepa_\S+", printed)[0], address)
    assert "Know about trust." in proposal["components"]["rules"]
    assert (proposal["scenario"], proposal["simulated"]) == ("demo-tickets-real", False)
