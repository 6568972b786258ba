import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.quiz import SEED_PROMPT, problems, quoted_text
from tests.support.scenarios import write_scenario

pytestmark = [pytest.mark.slow, pytest.mark.once]

MAIN_PAGES = [
    *("/", "/scenarios/", "/new-scenario/", "/audit/", "/people/", "/account/", "/runs/1/", "/problems/1/"),
    *("/proposals/1/", "/proposals/2/?diff=split", "/proposals/2/edit/", "/rollouts/1/"),
    *(
        f"/scenarios/quiz/{page}"
        for page in ("", "lineage/", "heat-map/", "compare/", "problems/", "people/", "history/live/", "traffic/")
    ),
]


def serious_findings(page):
    violations = Axe().run(page).response["violations"]
    return [
        (page.url, each["id"], each["nodes"][0]["html"])
        for each in violations
        if each["impact"] in ("serious", "critical")
    ]


def test_two_reviewers_comment_request_a_change_approve_and_audit(installation, served_quiz, sign_up, tmp_path):
    installation.run("apply", write_scenario(tmp_path, url=served_quiz.url, review={"approvals": 2}))
    installation.run("optimize", "quiz")
    (tmp_path / "data/models.yaml").write_text(f"quiz: {{url: '{served_quiz.url}', model: quiz}}")
    installation.serve()
    first, second = sign_up("first"), sign_up("second", "admin")

    first.goto("/proposals/1/")
    first.keyboard.press("j")
    expect(first.locator("ins").first).to_be_focused()
    first.keyboard.press("c")
    first.keyboard.type("Must it list every topic?")
    first.get_by_role("button", name="Add comment").click()
    expect(first.locator("blockquote")).to_contain_text("Know about")
    first.get_by_role("button", name="Approve").click()
    expect(first.get_by_text("1 of 2 approvals")).to_be_visible()

    second.goto("/proposals/1/")
    second.get_by_label("Reply to first").fill("It must, but it should be polite too.")
    second.get_by_role("button", name="Reply").click()
    expect(second.locator(":target")).to_contain_text("polite too")
    findings = serious_findings(second)
    served_quiz.rewrite = lambda request: f"```\n{quoted_text(request)}\nBe polite.\n```"
    second.get_by_text("Request changes").click()
    second.get_by_label("What should change?").fill("Ask for politeness.")
    second.get_by_role("button", name="Send request").click()
    expect(second.locator("ins").first).to_contain_text("Be polite.")
    assert "Must it list every topic?" in served_quiz.reflections[-1]
    expect(second.get_by_label("Verdict")).to_contain_text("→")
    expect(second.get_by_text("0 of 2 approvals")).to_be_visible()
    expect(second.get_by_label("Reason to override")).to_have_count(0)
    second.get_by_role("button", name="Resolve").click()
    second.get_by_role("button", name="Approve").click()
    expect(second.locator("[role=status].success")).to_be_visible()
    assert installation.call(second.token, "proposals/2")["status"] == "open"

    first.reload()
    first.get_by_role("link", name="Go on to proposal 2").click()
    first.get_by_role("button", name="Approve").click()
    expect(first).to_have_url("/rollouts/1/")
    assert installation.call(first.token, "scenarios/quiz/variant")["components"]["rules"].endswith("Be polite.")

    first.goto("/scenarios/quiz/audit/")
    first.get_by_label("Person").select_option("second")
    first.get_by_role("button", name="Filter").click()
    expect(first.get_by_role("row").filter(has_text="changes requested")).to_contain_text("Ask for politeness.")
    with first.expect_download() as download:
        first.get_by_role("link", name="Export CSV").click()
    assert "proposal.approval_added" in download.value.path().read_text()
    assert "is whole" in installation.run("verify_audit")

    for number, address in enumerate(MAIN_PAGES):
        second.emulate_media(color_scheme=("light", "dark")[number % 2])
        assert second.goto(address).ok
        findings += serious_findings(second)
    assert findings == []


def test_a_reviewer_settles_a_clash_and_overrides_old_evidence(installation, served_quiz, sign_up, tmp_path):
    def apply(scorer):
        installation.run("apply", write_scenario(tmp_path, url=served_quiz.url, evolution={"evaluate": scorer}))

    apply("exact")
    installation.serve()
    author, page = sign_up("author"), sign_up("reviewer")
    author.goto("/scenarios/quiz/proposals/new/")
    author.get_by_label("rules").fill(f"{SEED_PROMPT}\nKnow about bees.")
    author.get_by_label("temperature").fill("0.7")
    author.get_by_label("Why this change?").fill("Bees are missed.")
    rival = {"components": {"rules": f"{SEED_PROMPT}\nKnow about ants."}, "parameters": {"temperature": 0.4}}
    installation.call(author.token, "scenarios/quiz/proposals", rival)
    installation.call(page.token, "proposals/1/approve", {"deployment": 1, "override": "Unscored."})
    author.get_by_role("button", name="Open proposal").click()
    expect(author.locator("[data-kind=clashes]")).to_be_visible()
    author.get_by_role("button", name="Open proposal").click()
    expect(author.get_by_role("button", name="Settle")).to_be_visible()

    page.goto("/proposals/2/")
    assert serious_findings(page) == []
    page.get_by_label("Keep live").check()
    page.get_by_role("button", name="Settle").click()
    expect(page.get_by_label("Verdict")).to_contain_text("→")
    expect(page.get_by_label("Reason to override")).to_have_count(0)
    apply("contains")
    page.reload()
    expect(page.get_by_role("button", name="Score it again")).to_be_visible()
    page.get_by_label("Reason to override").fill("The new scorer is only more lenient.")
    page.get_by_role("button", name="Approve").click()
    expect(page).to_have_url("/rollouts/2/")
    served = installation.call(page.token, "scenarios/quiz/variant")
    assert served["components"]["rules"] == f"{SEED_PROMPT}\nKnow about ants.\nKnow about bees."
    assert served["parameters"]["temperature"] == 0.4


def test_from_nothing_to_a_proposal_with_no_terminal(installation, served_quiz, sign_up, tmp_path):
    installation.serve()
    (tmp_path / "data/models.yaml").write_text(f"quiz: {{url: '{served_quiz.url}', model: quiz}}")
    rows = "".join(f"{row['input']},{row['expected']}\n" for row in problems("any", 40))
    page = sign_up("alone")

    page.get_by_role("link", name="Create one here").click()
    page.get_by_label("Name", exact=True).fill("mine")
    page.get_by_label("Prompt", exact=True).fill(SEED_PROMPT)
    page.get_by_label("Data set").set_input_files(
        {"name": "rows.csv", "mimeType": "text/csv", "buffer": f"input,expected\n{rows}".encode()}
    )
    page.get_by_label("Scorer").select_option("exact")
    page.get_by_role("button", name="Create and see the plan").click()
    expect(page.get_by_text("16 train, 12 validation, 12 test")).to_be_visible()
    page.get_by_role("button", name="Start run").click()
    page.get_by_role("link", name="Review proposal").click()
    page.get_by_text("Try an input of your own").click()
    page.get_by_label("Input", exact=True).fill("my own question on ants")
    page.get_by_role("button", name="Run both variants").click()
    page.wait_for_url("**/runs/*/")
    expect(page.get_by_text("no idea")).to_be_visible()
