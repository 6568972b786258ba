"""What a browser does to a form: it clicks twice, goes back, loses its session and loses the server."""

import re
from functools import partial

import pytest
import requests
from playwright.sync_api import expect

from tests.support.page_forms import form_with
from tests.support.scenarios import write_scenario

pytestmark = [pytest.mark.slow, pytest.mark.once]

SELECT = """([first, last]) => {
  const parts = document.querySelector(".diff").children;
  getSelection().setBaseAndExtent(parts[first].firstChild, 0, parts[last].firstChild, parts[last].textContent.length);
}"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def sign_in(page, name):
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill("a long pass phrase")
    button(page, "Sign in").click()


def bad_gateway(route):
    route.fulfill(status=502, content_type="text/html", body="<h1>Bad Gateway</h1>")


def test_forms_act_once_and_lose_nothing(installation, sign_up, browser, tmp_path):
    rules = {"rules": "Always be very brief with people, and never rude."}
    installation.run("apply", write_scenario(tmp_path, components=rules, evolution={"models": None}))
    installation.serve()
    plain, page = sign_up("author", "admin", java_script_enabled=False), sign_up("reviewer")
    change = {"components": {"rules": "Always be brief with people, and never dull."}}
    installation.call(plain.token, "scenarios/quiz/proposals", change)

    without_javascript(plain, browser.new_page(base_url=installation.url, java_script_enabled=False))
    discuss(page)
    approve_through_outages(page)
    watch_the_rollout(page, plain)
    admin = sign_up("admin", "admin")
    manage(admin)
    keep_drafts(admin, plain)


def lose_first_answer(page, address):
    """Sends the page's next POST twice and drops the first answer, as a slow double click does."""

    def twice(route):
        sent = route.request
        requests.post(sent.url, sent.post_data, headers=sent.all_headers(), allow_redirects=False, timeout=60)
        route.continue_()

    page.route(address, twice, times=1)


def without_javascript(page, newcomer):
    page.goto("/account/")
    page.get_by_label("New token").fill("laptop")
    button(page, "Make token").click()
    expect(page.locator("#secret")).to_be_visible()
    page.reload()
    expect(button(page, "Revoke laptop")).to_have_count(1)
    expect(page.locator("#secret")).to_have_count(0)

    page.goto("/scenarios/quiz/people/")
    page.get_by_label("Invite someone new").fill("cat")
    page.get_by_label("Invite someone new").press("Enter")
    newcomer.goto(page.locator("#secret").inner_text())
    newcomer.get_by_label("User name").fill("cat")
    newcomer.get_by_label("Password").fill("a long pass phrase")
    lose_first_answer(newcomer, "**/invitations/*/")
    button(newcomer, "Create account and accept").click()
    expect(button(newcomer, "Sign out")).to_be_visible()

    page.goto("/proposals/1/")
    page.get_by_label("Comment", exact=True).fill("Is it <dull>?")
    page.context.clear_cookies()
    button(page, "Add comment").click()
    expect(page.locator("pre")).to_have_text("Is it <dull>?")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in in a new tab").click()
    sign_in(opened.value, "author")
    expect(opened.value.get_by_label("Comment", exact=True)).to_be_empty()
    button(page, "Send it again").click()
    button(page, "Send it again").dblclick()
    expect(page.locator(".thread")).to_have_count(1)


def discuss(page):
    page.goto("/proposals/1/?diff=split")
    page.locator(".before").first.select_text()
    page.keyboard.press("c")
    expect(page.get_by_label("Passage")).to_have_value("Always be very brief with people, and never rude.")

    page.goto("/proposals/1/")
    for ends, quoted in ((0, 2), "Always be very brief with people, and never"), ((2, 4), "never [-rude-]{+dull+}"):
        page.evaluate("document.activeElement.blur()")
        page.evaluate(SELECT, ends)
        page.keyboard.press("c")
        assert quoted in page.get_by_label("Passage").input_value()
    page.keyboard.type("Why dull?")
    page.route("**/comments/", bad_gateway, times=1)
    button(page, "Add comment").click()
    expect(page.locator("#not-sent")).to_contain_text("error 502")
    expect(page.get_by_label("Comment", exact=True)).to_have_value("Why dull?")
    button(page, "Add comment").dblclick()
    expect(page.locator("blockquote del")).to_have_text("rude")
    expect(page.locator(":target")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_label("Comment", exact=True)).to_have_value("Why dull?")
    button(page, "Add comment").click()
    expect(page.locator("[role=status].info")).to_be_visible()
    expect(page.locator(".thread")).to_have_count(2)

    page.get_by_label("Reply to author").fill("It is not.")
    page.context.set_offline(True)
    button(page, "Resolve").first.click()
    expect(page.locator("#not-sent")).to_contain_text("could not be reached")
    page.context.set_offline(False)
    button(page, "Resolve").first.click()
    expect(page.locator(".thread:has(.resolved)")).to_contain_text("It is not.")


def approve_through_outages(page):
    page.get_by_label("Note").fill("Reads well.")
    page.context.set_offline(True)
    button(page, "Approve").click()
    expect(page.locator("#not-sent")).to_contain_text("could not be reached")
    page.context.set_offline(False)
    page.route("**/approve/", bad_gateway, times=1)
    button(page, "Approve").click()
    expect(page.locator("#not-sent")).to_contain_text("error 502")
    page.context.clear_cookies(name="gepa_session")
    button(page, "Approve").click()
    sign_in(page, "reviewer")
    expect(page.get_by_label("Note")).to_have_value("Reads well.")
    button(page, "Approve").click()
    expect(page).to_have_url("/rollouts/1/")


def watch_the_rollout(page, other):
    page.set_viewport_size({"width": 390, "height": 500})
    verdict = page.locator("#verdict .badge:visible")
    page.get_by_text("ignore an outage").click()
    state, reason = verdict.inner_text(), page.get_by_label("Why, such as an outage")
    reason.fill("The provider is")
    page.route("**/rollouts/1/?*", bad_gateway)
    expect(verdict).to_have_text("Unknown")
    expect(page.locator("#cut-off")).to_contain_text("error 502")
    page.unroute("**/rollouts/1/?*")

    # The server asks for the whole page again when the situation is no longer the one that the page names.
    page.route("**/rollouts/1/?*", lambda route: route.continue_(url=f"{route.request.url}-old"), times=1)
    page.evaluate("document.querySelector('h1').id = 'old'")
    reason.scroll_into_view_if_needed()
    scroll = page.evaluate("scrollY")
    expect(page.locator("#old")).to_have_count(0)
    expect(verdict).to_have_text(state)
    expect(page.locator("#cut-off")).to_have_count(0)
    page.keyboard.type(" down")
    expect(reason).to_have_value("The provider is down")
    assert page.evaluate("scrollY") == scroll > 0

    cookies = page.context.cookies()
    page.context.clear_cookies()
    expect(page.locator("#cut-off")).to_contain_text("Your session has ended.")
    page.context.add_cookies(cookies)

    other.goto("/rollouts/1/")
    other.get_by_text("ignore an outage").click()
    other.get_by_label("Why, such as an outage").fill("An outage.")
    button(other, "Mute the guard").click()
    expect(page.locator("form[action$='unmute/']")).to_contain_text("An outage.")
    expect(page.locator(".page-notices")).to_contain_text("The provider is down")


def manage(page):
    page.goto("/people/")
    page.route("**/people/password/", lambda route: route.abort(), times=1)
    button(page, "Make a password link for cat").click()
    expect(page.locator("#not-sent")).to_contain_text("could not be reached")
    button(page, "Make a password link for cat").click()
    link = page.locator("#secret").inner_text()
    page.reload()
    expect(page.locator("#secret")).to_have_count(0)
    assert form_with("new_password1", requests.get(link, timeout=60))

    for form, action, outcome in ("#removed", "Remove", "are removed"), ("#restored", "Restore", "is restored"):
        page.locator(form).select_option("cat")
        page.locator(f"form:has({form}) [name=reason]").fill("They asked.")
        button(page, action).click()
        expect(page.get_by_role("status")).to_contain_text(outcome)
        page.reload()
        expect(page.locator("main .notice")).to_have_count(0)

    page.goto("/scenarios/quiz/people/")
    page.get_by_label("Add an existing user").fill("nobody")
    button(page, "Add").click()
    expect(page.get_by_role("alert")).to_contain_text("nobody")
    page.go_back()
    expect(page.get_by_label("Add an existing user")).to_have_value("nobody")

    page.goto("/scenarios/quiz/settings/")
    page.get_by_label("Environments besides production").fill("staging")
    page.get_by_label("Reason").fill("For trials.")
    button(page, "Save settings").click()
    expect(page.get_by_role("status")).to_be_in_viewport()

    page.goto("/scenarios/quiz/traffic/upload/")
    traces = {"name": "a.jsonl", "mimeType": "text/plain", "buffer": b'{"session": "a"}'}
    page.locator("[type=file]").set_input_files(traces)
    page.route("**/upload/", bad_gateway, times=1)
    button(page, "Upload").click()
    expect(page.locator("#not-sent")).to_contain_text("error 502")
    button(page, "Upload").click()
    expect(page.locator("[role=status].success")).to_contain_text(re.compile(r"\b1\b"))


def keep_drafts(page, other):
    for each in page, other:
        each.goto("/scenarios/quiz/people/")
        each.locator("form[action$='policy/'] [name=reason]").fill("There are few of us.")
    other.locator("[name=approvals]").fill("3")
    other.locator("[name=approvals]").press("Enter")
    expect(other.get_by_role("status")).to_be_visible()
    page.locator("[name=self_approval]").check()
    page.locator("[name=approvals]").press("Enter")
    page.get_by_role("link", name="Go back").click()
    expect(page.locator("[name=self_approval]")).to_be_checked()
    expect(page.locator("[name=approvals]")).to_have_value("3")
    page.locator("[name=approvals]").press("Enter")
    expect(page.locator("[role=status].success")).to_be_visible()

    page.goto("/scenarios/quiz/problems/upload/")
    page.locator("[type=file]").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"input\nHi"})
    page.get_by_label("Column of inputs").fill("no such column")
    button(page, "Add").click()
    expect(page.get_by_role("alert")).to_be_visible()
    assert page.locator("[type=file]").evaluate("field => field.files.length") == 1
    page.context.clear_cookies()
    button(page, "Add").click()
    sign_in(page, "admin")
    expect(page.get_by_label("Column of inputs")).to_have_value("no such column")

    page.goto("/proposals/1/")
    page.get_by_label("Comment", exact=True).fill("Private words.")
    page.context.clear_cookies()
    button(page, "Add comment").click()
    sign_in(page, "reviewer")
    expect(page.get_by_label("Comment", exact=True)).to_be_empty()
    page.wait_for_function("() => !JSON.stringify(sessionStorage).includes('Private')")


def test_a_refresh_does_not_change_what_a_begun_form_acts_on(installation, sign_up, tmp_path):
    installation.run("apply", write_scenario(tmp_path, evolution={"models": None}, review={"self_approval": True}))
    installation.serve()
    page = sign_up("reviewer")
    call = partial(installation.call, page.token)
    for number, rules in enumerate(["Know about ants.", "Know about bees."], 1):
        call("scenarios/quiz/proposals", {"components": {"rules": rules}})
        call(f"proposals/{number}/approve", {"deployment": number, "override": "It has no scores."})
    page.goto("/scenarios/quiz/")
    page.get_by_label("Reason").fill("The bees are")

    good = call("scenarios/quiz/rollback", {"deployment": 3, "reason": "Someone else was quicker."})["variant"]
    expect(page.get_by_role("heading", name=f"{good} is live")).to_be_visible()
    page.keyboard.type(" wrong.")
    button(page, "Roll back").click()

    expect(page.get_by_role("alert")).to_contain_text("deployment 3")
    assert call("scenarios/quiz/variant")["id"] == good
