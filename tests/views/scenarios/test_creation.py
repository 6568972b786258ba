import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from openpyxl import Workbook
from pytest_django.asserts import assertContains

from evolution.models import Scenario
from tests.support.page_forms import form_on

PREVIEW = {"HX-Request": "true", "HX-Target": "reading"}
ROWS = b"asked,message,day,people\n,For two,,two\nday,Monday,Monday,\n,We are 9,,9\n"


def post(client, rows=ROWS, *, headers=None, **changes):
    form = {"name": "made", "prompt": "Use {tone}.", "task": "other", "max_metric_calls": 50}
    form["file"] = SimpleUploadedFile("rows.csv", rows)
    return client.post("/new-scenario/", form | changes, headers=headers, follow=True)


def notes_on(page):
    return " ".join(map(str, page.context["messages"]))


def workbook(**sheets):
    book, saved = Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return SimpleUploadedFile("book.xlsx", saved.getvalue())


def test_choosing_a_file_shows_how_it_would_be_read(pages, reviewer, named_models):
    start = post(pages(reviewer), headers=PREVIEW, scorer="judge").context["start"]
    assert (start.columns.input, start.columns.expected) == (["asked", "message"], ["day", "people"])
    assert (start.settings.evolution.evaluate.name, "For two" in start.request) == ("judge", True)
    assert any("{tone}" in warning for warning in start.warnings)
    assert not Scenario.objects.exists()


def test_what_is_left_blank_is_taken_from_the_file(pages, reviewer, named_models):
    post(pages(reviewer), prompt="")
    scenario = Scenario.objects.get()
    assert (scenario.settings.input_columns, scenario.settings.evolution.evaluate.name) == (
        ["asked", "message"],
        "json",
    )
    assert "day, people" in scenario.variants.get().components["rules"]


@pytest.mark.parametrize(
    ("answer", "odd", "scorer"),
    [(lambda n: "ab"[n % 2], "", "label"), (str, "", "number"), (str, "unsure", "number")],
)
def test_one_odd_answer_is_named_and_does_not_choose_the_scorer(answer, odd, scorer, pages, reviewer, named_models):
    lines = ["text,answer", *(f"Case {n},{odd if n == 15 else answer(n)}" for n in range(241))]
    page = post(pages(reviewer), "\n".join(lines).encode())
    scenario = Scenario.objects.get()
    assert (scenario.settings.evolution.evaluate.name, scenario.problems.count()) == (scorer, 240)
    assert "rows.csv, line 17" in notes_on(page)


@pytest.mark.parametrize(("sheet", "problems"), [("", 5), ("May", 4), ("Gone", 5), ("Other", 3)])
def test_a_workbooks_sheet_is_guessed_and_can_be_chosen(sheet, problems, pages, reviewer, named_models):
    file = workbook(
        Notes=[["Who", "Who"], ["Ann", "Bob"]],
        Staff=[["Name", "Desk"], *([f"Name {n}", n] for n in range(20))],
        May=[["text", "label"], *([f"May {n}", "a"] for n in range(4))],
        June=[["text", "label"], *([f"June {n}", "b"] for n in range(5))],
        Other=[["question", "answer"], *([f"Why {n}?", n] for n in range(3))],
    )
    offered = post(pages(reviewer), headers=PREVIEW, file=file, sheet=sheet).context["form"].sheets
    assert offered == ["Notes", "Staff", "May", "June", "Other"]
    file.seek(0)
    post(pages(reviewer), file=file, sheet=sheet)
    assert Scenario.objects.get().problems.count() == problems


def test_an_upload_starts_from_the_columns_that_made_the_scenario(pages, reviewer, named_models):
    post(client := pages(reviewer))
    address, rows = "/scenarios/made/problems/upload/", [["asked", "message", "day", "people"], ["", "Six", "", 6]]
    fields = form_on(client.get(address))
    assert (fields["input_column"], fields["expected_column"]) == ("asked, message", "day, people")
    assert client.post(address, fields | {"file": workbook(A=rows), "sheet": "B"}).status_code == 422
    client.post(address, fields | {"file": workbook(A=[*rows, ["", "Ten", "", 10]], B=rows), "sheet": "b"})
    assert Scenario.objects.get().problems.count() == 4


def test_adding_and_correcting_have_a_field_for_each_column_and_variable(pages, reviewer, named_models):
    post(client := pages(reviewer))
    given = {"input:message": "Six", "expected:people": "6", "variable:tone": "warm"}
    fields = form_on(client.get("/scenarios/made/problems/new/"))
    assert fields.keys() >= given.keys()
    page = client.post("/scenarios/made/problems/new/", fields | given, follow=True)
    added = page.context["problem"]
    assert (added.input, added.extra) == ('{"asked": "", "message": "Six"}', {"tone": "warm"})
    assert added.expected == '{"day": "", "people": "6"}'

    change = {"variable:tone": "cool", "reason": "Wrong tone."}
    corrected = client.post(added.get_absolute_url(), form_on(page) | change, follow=True).context["problem"]
    assert (corrected.corrects, corrected.extra) == (added, {"tone": "cool"})
    assert (corrected.input, corrected.expected) == (added.input, added.expected)


def test_a_correction_keeps_what_it_does_not_change_as_it_was(apply, admin, pages):
    row = {"input": "Who?", "expected": "Ann", "user": {"plan": "gold"}, "tries": 3, "code": "007", "note": "a\r\nb"}
    problem = apply(evolution={"train": [row]}).scenario.problems.get(input="Who?")
    fields = form_on(pages(admin).get(problem.get_absolute_url()))
    pages(admin).post(problem.get_absolute_url(), fields | {"variable:tries": "4", "reason": "One more."})
    assert problem.corrections.get().extra == problem.extra | {"tries": 4}


def test_an_upload_keeps_a_field_that_the_scenarios_messages_use(apply, admin, pages):
    scenario = apply().scenario
    runner = {"messages": [{"role": "system", "content": "{rules}"}, {"role": "user", "content": "{messages}"}]}
    scenario.stored_settings["evolution"]["runner"] |= runner
    scenario.save()
    line = b'{"input": {"messages": [{"type": "human", "content": "Hi"}]}, "expected": "Ho"}'
    form = {"file": SimpleUploadedFile("chats.jsonl", line), "split": "train"}
    pages(admin).post("/scenarios/quiz/problems/upload/", form)
    assert scenario.problems.get(expected="Ho").input == '{"messages": [{"role": "user", "content": "Hi"}]}'


def test_a_log_needs_no_prompt_columns_or_answers(pages, reviewer, named_models):
    turns = [("system", "Be brief."), ("user", "Where is it?"), ("assistant", "Lost.")]
    line = json.dumps({"id": 1, "thumb": False, "messages": [{"role": r, "content": text} for r, text in turns]})
    for headers in (PREVIEW, None):
        log = SimpleUploadedFile("log.jsonl", line.encode())
        assertContains(post(pages(reviewer), headers=headers, file=log, prompt=""), "Be brief." if headers else "1 new")
    scenario = Scenario.objects.get()
    assert scenario.variants.get().components == {"rules": "Be brief."}
    assert (scenario.sessions.get().passed, scenario.problems.count()) == (False, 0)


def test_a_column_that_the_prompt_names_is_not_guessed_to_be_an_answer(pages, reviewer, named_models):
    rows = "\n".join(["ticket,tone,queue", *(f"Where is parcel {n}?,warm,{'ab'[n % 2]}" for n in range(8))])
    start = post(pages(reviewer), rows.encode(), headers=PREVIEW).context["start"]
    assert (start.columns.answers, start.settings.evolution.evaluate.name) == (["queue"], "label")
    assert "Use warm." in start.request
