"""Forms that take several things at once, and account for each."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError
from pytest_django.asserts import assertContains

from evolution.core.errors import Forbidden, Invalid
from evolution.models import Trace
from evolution.workflows.review.comments import add_comment, lock_passage
from tests.support.markup import badges_on
from tests.support.page_forms import tones_of
from tests.support.scenarios import approve, propose


def test_resolve_posts_the_typed_reply(scenario, reviewer, pages):
    proposal = propose(scenario)
    thread = add_comment(actor=reviewer, proposal=proposal, text="Why?")
    address = f"{proposal.get_absolute_url()}comments/{thread.pk}/resolve/"
    pages(reviewer).post(address, {"text": "Fixed."})
    thread.refresh_from_db()
    assert (thread.resolved_by, thread.replies.get().text) == ("reviewer", "Fixed.")
    pages(reviewer).post(address, {"text": " ", "reopen": ""})
    assert thread.replies.count() == 1


@pytest.mark.parametrize("is_edit", [True, False])
def test_a_change_equal_to_an_open_proposal_keeps_its_author_and_note(is_edit, scenario, reviewer, admin, pages):
    twin = propose(scenario, "Only bees.", actor=admin)
    address = f"{propose(scenario).get_absolute_url()}edit/" if is_edit else "/scenarios/quiz/proposals/new/"
    fields = {"component:rules": "Only bees.", "note": "Bees matter most.", "deployment": 1}
    assert pages(reviewer).post(address, fields).url.startswith(twin.get_absolute_url())
    twin.refresh_from_db()
    assert twin.authors == ["admin", "reviewer"]
    assert twin.note == "It should help.\n\nreviewer proposed the same text: Bees matter most."
    assert scenario.events.get(action="proposal.joined").reason == "Bees matter most."
    with pytest.raises(Forbidden):
        approve(twin, reviewer)


def test_a_quote_may_run_over_removed_and_added_words(apply, reviewer, pages):
    proposal = propose(apply(components={"rules": "Be very brief today."}).scenario, "Be very kind today.")
    passage = "very [-brief-]{+kind+} today"
    add_comment(actor=reviewer, proposal=proposal, text="Why?", passage=passage)
    page = pages(reviewer).get(proposal.get_absolute_url())
    assertContains(page, "<del>brief</del><ins>kind</ins><span> today</span></blockquote>")
    assert "outdated" not in badges_on(page)
    assert lock_passage(actor=reviewer, variant=proposal.variant, passage=passage).text == "very kind today"
    with pytest.raises(Invalid):
        add_comment(actor=reviewer, proposal=proposal, text="Why?", passage="very [-rude-]{+kind+}")


FILES = {"a.jsonl": b'{"session": "a"}', "bad.xlsx": b"no workbook", "c.jsonl": b'{"session": "c"}'}


def test_an_upload_with_one_bad_file_stores_and_reports_the_others(scenario, admin, pages):
    files = [SimpleUploadedFile(name, content) for name, content in FILES.items()]
    page = pages(admin).post("/scenarios/quiz/traffic/upload/", {"files": files})
    assertContains(page, "Stored 2 new traces.")
    assertContains(page, "the others were read.</strong> bad.xlsx")


def test_the_command_reads_past_a_bad_file_and_still_fails(scenario, command, tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(CommandError, match=r"bad\.xlsx"):
        command("import_traces", "quiz", *(tmp_path / name for name in FILES))
    assert Trace.objects.count() == 2


def test_rows_with_one_input_and_different_answers_are_both_kept(scenario, reviewer, pages):
    file = SimpleUploadedFile("rows.csv", b"input,expected\nsky?,blue\nsky?,grey\nsea?,green\nsea?,green\n")
    page = pages(reviewer).post("/scenarios/quiz/problems/upload/", {"file": file}, follow=True)
    assert (tones_of(page), scenario.problems.filter(input="sea?").count()) == (["success", "warning"], 1)
    blue, grey = scenario.problems.filter(input="sky?")
    assert blue.splits == grey.splits != []


def test_an_upload_with_blank_answers_takes_no_row_and_says_how_many_to_mend(scenario, reviewer, pages):
    file = SimpleUploadedFile("rows.csv", b"input,expected\nsky?,blue\nsun?,\nsea?,green\nair?,\nink?,red\n")
    page = pages(reviewer).post("/scenarios/quiz/problems/upload/", {"file": file})
    [error] = page.context["form"].non_field_errors()
    assert (error.startswith("rows.csv, line 3"), "1 more row" in error) == (True, True)
    assert not scenario.problems.filter(input="sky?").exists()


def test_the_api_says_truly_why_it_skipped_a_repeated_input(scenario, reviewer, api):
    rows = [{"input": "sky?", "expected": "blue", "split": "test"}, {"input": "sky?", "expected": "grey"}]
    [skipped] = api(reviewer, "scenarios/quiz/problems", {"problems": rows}).json()["skipped"]
    assert skipped == {"index": 1, "reason": "Another problem of this request has this input, and was added."}
