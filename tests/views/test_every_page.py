"""Every page sits under one tab, and none scrolls sideways on a phone, however long the names in it."""

import re
from pathlib import Path

import pytest

from evolution.core.content import Content
from evolution.core.roles import Role
from evolution.models import SYSTEM
from evolution.workflows.people.accounts import add_user
from evolution.workflows.people.tokens import issue_agent_token
from evolution.workflows.review.comments import add_comment, lock_passage
from evolution.workflows.review.proposals import propose_change
from evolution.workflows.review.revisions import request_changes
from evolution.workflows.rollouts.mutes import mute_guard
from evolution.workflows.traffic.tuning import start_cycle
from tests.support.crawling import crawl
from tests.support.quiz import SEED_PROMPT
from tests.support.scenarios import PARAMETERS, approve, finish, search
from tests.support.traffic import guard, report, serve, sessions

pytestmark = pytest.mark.slow

WIDTH, LONG = 375, "w" * 60
STYLES = Path(__file__).parents[2] / "static" / "site.css"
# Lists what sticks out of the page, tables that must be scrolled to be read, and buttons whose word is broken.
OVERFLOWING = """() => {
    document.querySelectorAll("details").forEach(each => each.open = true);
    const width = document.documentElement.clientWidth, name = each => each.outerHTML.slice(0, 90);
    const sticksOut = each => each.getBoundingClientRect().right > width && !each.parentElement.closest(".scroll, svg");
    const tables = [...document.querySelectorAll("table:not(.heat, .buckets)")];
    const found = tables.filter(each => each.getBoundingClientRect().right > width);
    if (document.documentElement.scrollWidth > width)
        found.push(document.body, ...[...document.body.querySelectorAll("*")].filter(sticksOut).slice(0, 3));
    const lines = each => {
        const range = document.createRange();
        range.selectNodeContents(each.firstChild);
        return range.getClientRects().length;
    };
    const isOneWord = each => /^\\w{1,12} ?$/.test(each.firstChild?.data ?? "");
    found.push(...[...document.querySelectorAll("button")].filter(each => isOneWord(each) && lines(each) > 1));
    return found.map(name);
}"""


@pytest.fixture
def every_page(apply, pages):
    user = add_user(name=LONG, role=Role.ADMIN)
    scenario = apply(
        name=LONG,
        components={LONG: SEED_PROMPT},
        parameters=PARAMETERS | {f"p{LONG}": {"value": LONG}},
        gepa={"max_reflection_calls": 1},
        environments=[LONG[:30]],
        description=LONG,
    ).scenario
    texts = dict.fromkeys(["segment", "model", "input", "output", "user"], LONG)
    texts |= {"latency_ms": 12345, "issues": {LONG: [LONG]}, "phases": {LONG: 5}, "tags": [LONG]}
    approve(search(scenario).proposal, user)
    serve(scenario, "reflect-v1", 40, 0.6, **texts)
    tuned = approve(start_cycle(actor=SYSTEM, scenario=scenario).proposal, user, traffic=50, reason=LONG)
    serve(scenario, tuned.variant, 35, 0.7, **texts)
    report(scenario, *sessions(1, variant=LONG * 2), {"session": LONG * 3} | texts)
    guard(scenario)
    proposal = propose_change(actor=user, scenario=scenario, changes=Content({LONG: LONG * 2}), note=LONG * 2)
    finish(proposal.evidence_run)
    add_comment(actor=user, proposal=proposal, text=LONG)
    request_changes(actor=user, proposal=proposal, reason=LONG)
    lock_passage(actor=user, variant=proposal.variant, passage=LONG, reason=LONG)
    issue_agent_token(actor=user, scenario=scenario, name=LONG[:40])
    mute_guard(actor=user, scenario=scenario, minutes=5, reason=LONG)
    return crawl(pages(user), *(each.get_absolute_url() for each in [*scenario.runs.all(), *scenario.proposals.all()]))


def test_each_page_of_a_scenario_marks_one_of_seven_tabs(every_page):
    tabs = {address: re.search(r'<nav class="tabs".*?</nav>', text, re.DOTALL) for address, text in every_page.items()}
    counts = {address: (nav[0].count("<a "), nav[0].count("aria-current")) for address, nav in tabs.items() if nav}
    assert len(counts) > 35
    assert {address: each for address, each in counts.items() if each != (7, 1)} == {}


@pytest.mark.once
def test_no_page_scrolls_sideways_on_a_phone(every_page, browser):
    page = browser.new_page(viewport={"width": WIDTH, "height": 800})
    styles, faults = f"<style>{STYLES.read_text()}</style></head>", {}
    for address, text in every_page.items():
        page.set_content(text.replace("</head>", styles))
        if found := page.evaluate(OVERFLOWING):
            faults[address] = found
    assert len(every_page) > 40
    assert not faults, "\n".join(f"{address}: {found}" for address, found in faults.items())
