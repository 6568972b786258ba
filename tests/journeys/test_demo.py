import re

from playwright.sync_api import expect


def test_the_demo_leads_a_newcomer_to_an_open_proposal(installation, browser):
    printed = installation.serve("demo").log.read_text()
    name, password = re.search(r"user: (\S+) +password: (\S+)", printed).groups()

    page = browser.new_page()
    page.goto(re.search(r"Open (\S+)", printed)[1])
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()

    expect(page.get_by_text("Simulated.", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    expect(page.locator("ins").last).to_contain_text("goes to")
