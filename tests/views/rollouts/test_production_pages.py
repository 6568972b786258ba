import re

from django.core.files.uploadedfile import SimpleUploadedFile
from pytest_django.asserts import assertContains

from evolution.models import SYSTEM
from evolution.workflows.traffic.tuning import start_cycle
from tests.support.crawling import crawl
from tests.support.scenarios import approve, propose
from tests.support.traffic import guard, report, serve, sessions

MARKUP = "<script>alert(1)</script>"
SESSIONS = "/scenarios/quiz/traffic/sessions/"


def test_every_link_works_and_traces_stay_text(scenario, pages, admin):
    texts = dict.fromkeys(["segment", "model", "input", "output", "feedback"], MARKUP)
    texts |= {"issues": {MARKUP: [MARKUP]}, "phases": {MARKUP: 5}}
    report(scenario, *sessions(60, 0.6, **texts), {"session": MARKUP, "variant": MARKUP} | texts)
    proposal = start_cycle(actor=SYSTEM, scenario=scenario).proposal
    found = crawl(pages(admin))
    assert 'class="mark guessed' in found[proposal.runs.get().get_absolute_url()]

    serve(scenario, approve(proposal, admin, traffic=50).variant, 40, 0.7, **texts)
    serve(scenario, "baseline-v0", 40, 0.6, **texts)
    guard(scenario)
    found |= crawl(pages(admin))
    assert [address for address, text in found.items() if MARKUP in text] == []
    assert found[proposal.rollout.get_absolute_url()].count('-side"><path class="line" d="M') == 2 * 4
    assert 'class="badge as-projected"' in found["/scenarios/quiz/rollouts/"]


def test_a_cost_names_its_currency_wherever_a_rollout_shows_one(apply, pages, admin):
    scenario = apply(guard={"metrics": ["cost"]}).scenario
    report(scenario, *sessions(40, 0.6, cost=0.02))
    proposal = propose(scenario)
    found = [pages(admin).get(proposal.get_absolute_url())]
    serve(scenario, approve(proposal, admin).variant, 40, cost=0.02)
    guard(scenario)
    found += [pages(admin).get(each) for each in (proposal.rollout.get_absolute_url(), "/scenarios/quiz/rollouts/")]
    assert ["Cost ($)" in page.text for page in found] == [True] * 3


def test_sessions_are_filtered(scenario, pages, viewer):
    report(
        scenario,
        {"session": "a-1", "passed": True, "at": "2026-03-01T12:00Z"},
        {"session": "a-2", "passed": False, "at": "2026-03-02T12:00Z", "segment": "long"},
        {"session": "b-1", "variant": "other", "at": "2026-03-03T12:00Z"},
    )

    def listed(query):
        return re.findall(r'/sessions/\d+/">(.*?)<', pages(viewer).get(f"{SESSIONS}?{query}").text)

    assert listed("") == listed("page=x&model=%00") == ["b-1", "a-2", "a-1"]
    assert listed("outcome=failed") == listed("segment=long") == listed("since=2026-03-02&until=2026-03-02") == ["a-2"]
    assert listed("outcome=unscored") == listed("variant=other") == listed("key=b-") == ["b-1"]


def test_a_session_shows_its_phases_and_each_kind_of_issue(scenario, pages, viewer):
    report(scenario, {"session": "a", "phases": {"search": 250}, "issues": {"hard": ["No tail"], "judge": ["Dull"]}})
    page = pages(viewer).get(scenario.sessions.get().get_absolute_url())
    for part in ("search", "250 ms", "Hard issues", "No tail", "Judge issues", "Dull"):
        assertContains(page, part)


def test_an_upload_keeps_good_rows_and_lists_bad_ones(scenario, pages, reviewer):
    def upload(name, content):
        return pages(reviewer).post("/scenarios/quiz/traffic/upload/", {"files": SimpleUploadedFile(name, content)})

    page = upload("log.csv", b"session,passed\na,true\nb,maybe\n")
    assertContains(page, "Stored 1 new trace")
    assertContains(page, "log.csv, line 3")
    assertContains(upload("log.pdf", b"%PDF"), "does not end in", status_code=422)
