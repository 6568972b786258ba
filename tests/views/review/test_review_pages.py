from pytest_django.asserts import assertContains

from evolution.core.problems import Example
from evolution.core.roles import Role
from evolution.formats.scenarios.archives import ArchiveFile, Candidate
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.people.invitations import invite
from evolution.workflows.people.tokens import issue_agent_token
from evolution.workflows.review.comments import add_comment, lock_passage
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.scenarios.curation import correct_problem
from evolution.workflows.search.imports import import_run
from evolution.workflows.search.measurements import try_input
from evolution.workflows.search.runs import start_search
from tests.support.crawling import crawl
from tests.support.markup import figures_on
from tests.support.page_forms import posted_to
from tests.support.quiz import answer, problems, teach_one_topic
from tests.support.scenarios import approve, finish, propose, search

MARKUP = "<script>alert(1)</script>"


def test_pages_need_a_login(scenario, client):
    assert client.get("/scenarios/quiz/").url == "/login/?next=/scenarios/quiz/"
    assert client.get("/healthz").status_code == 200


def test_every_link_works_markup_stays_text_and_simulated_is_said(apply, quiz, pages, reviewer, admin):
    quiz.answer = lambda prompt, question: answer(prompt, question).replace("no idea", MARKUP)
    quiz.rewrite = lambda request: MARKUP + teach_one_topic(request)
    test = [row | {"input": MARKUP + row["input"]} for row in problems("test", 6)]
    scenario = apply(
        components={"rules": MARKUP}, description=MARKUP, simulated=True, evolution={"test": test}
    ).scenario
    first = search(scenario).proposal
    thread = add_comment(actor=reviewer, proposal=first, text=MARKUP, passage=MARKUP).pk
    add_comment(actor=admin, proposal=first, text=MARKUP, thread=thread)
    lock_passage(actor=reviewer, variant=first.variant, passage=MARKUP, reason=MARKUP)
    finish(try_input(actor=reviewer, proposal=first, example=Example(MARKUP, MARKUP)))
    approve(first, reviewer, reason=MARKUP)
    correct_problem(actor=reviewer, problem=scenario.problems.first(), example=Example(MARKUP, MARKUP), reason=MARKUP)
    invite(actor=admin, scenario=scenario, invitee=MARKUP, role=Role.VIEWER)
    issue_agent_token(actor=admin, scenario=scenario, name=MARKUP)
    archive = ArchiveFile(candidates=[Candidate(id=MARKUP, texts={"rules": MARKUP * 2})])
    import_run(actor=admin, scenario=scenario, archive=archive, source=MARKUP)
    reject_proposal(actor=reviewer, proposal=propose(scenario, MARKUP * 3), reason=MARKUP)

    found = crawl(
        pages(admin), *(each.get_absolute_url() for each in [*scenario.runs.all(), *scenario.proposals.all()])
    )
    assert len(found) > 15
    assert [address for address, text in found.items() if MARKUP in text] == []
    of_scenario = [text for text in found.values() if "scenario-header" in text]
    assert len(of_scenario) > 12
    assert all("<strong>Simulated.</strong>" in text for text in of_scenario)


def test_the_proposal_page_shows_the_diff_the_change_and_both_outputs(apply, pages, viewer):
    scenario = apply(components={"rules": "Know about ants."}).scenario
    proposal = propose(scenario, "Know about bees.", temperature=0.5)
    finish(proposal.evidence_run)

    page = pages(viewer).get(proposal.get_absolute_url(), {"split": "test"})
    for part in ("<del>ants</del>", "<ins>bees</ins>", "<ins>0.5</ins>"):
        assertContains(page, part)
    assert ["1", "1"] in figures_on(page, "better_and_worse")
    assertContains(page, "95% interval")
    assert page.text.index("test question 0 on ants") < page.text.index("test question 1 on bees")
    assertContains(page, "no idea")
    assert f"{proposal.get_absolute_url()}approve/" not in posted_to(page)


def test_the_proposal_page_shows_the_reflections_that_led_to_it(scenario, pages, viewer):
    assertContains(pages(viewer).get(search(scenario).proposal.get_absolute_url()), "One more rule should do.", count=6)


def test_an_author_is_told_why_they_cannot_approve(scenario, pages, reviewer):
    page = pages(reviewer).get(propose(scenario, actor=reviewer).get_absolute_url())
    assertContains(page, "someone else must approve it")


def test_a_stale_form_gets_409_and_keeps_what_was_typed(scenario, pages, reviewer):
    late = propose(scenario, "Late.")
    approve(propose(scenario), reviewer)
    page = pages(reviewer).post(f"/proposals/{late.pk}/approve/", {"deployment": 1, "reason": "Looks right."})
    assertContains(page, "Looks right.", status_code=409)


def test_a_viewer_cannot_decide_by_posting_the_form(scenario, pages, viewer):
    assert pages(viewer).post(f"/proposals/{propose(scenario).pk}/approve/", {"deployment": 1}).status_code == 403
    assert live_variant(scenario).name == "baseline-v0"


def test_an_outsider_sees_no_trace_of_a_scenario(scenario, pages, outsider):
    search(scenario)
    assert not any("/scenarios/quiz/" in text for text in crawl(pages(outsider)).values())


def test_an_edit_in_the_browser_keeps_line_ends_and_untouched_values(scenario, pages, reviewer):
    form = {"deployment": 1, "note": "Two lines.", "component:rules": "One.\r\nTwo.", "parameter:max_steps": "80"}
    pages(reviewer).post("/scenarios/quiz/proposals/new/", form)
    variant = scenario.proposals.get().variant
    assert (variant.components, variant.parameters) == ({"rules": "One.\nTwo."}, live_variant(scenario).parameters)


def test_progress_polls_while_a_run_lasts_and_then_reloads(scenario, pages, reviewer):
    run, poll = start_search(actor=reviewer, scenario=scenario), {"HX-Request": "true", "HX-Target": "progress"}
    assertContains(pages(reviewer).get(run.get_absolute_url(), headers=poll), 'hx-trigger="every 1s"')
    assert pages(reviewer).get(finish(run).get_absolute_url(), headers=poll)["HX-Refresh"] == "true"
