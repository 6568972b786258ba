import json

from django.core.files.uploadedfile import SimpleUploadedFile
from pytest_django.asserts import assertContains

from evolution.models import Scenario

ROWS = b"asked,message,day,people\n,For two,,two\nday,Monday,Monday,\n,We are 9,,9\n"


def post(client, rows=ROWS, *, headers=None, **changes):
    form = {"name": "made", "prompt": "Use {tone}.", "task": "other", "max_metric_calls": 50}
    form["file"] = SimpleUploadedFile("rows.csv", rows)
    return client.post("/new-scenario/", form | changes, headers=headers, follow=True)


def test_choosing_a_file_suggests_how_to_read_it_and_keeps_only_what_was_typed(pages, reviewer, named_models):
    earlier = {"suggested_for": "old.csv", "input_column": "text", "suggested_input_column": "text"}
    page = post(pages(reviewer), headers={"HX-Request": "true", "HX-Target": "reading"}, scorer="judge", **earlier)
    for text in ('value="asked, message"', 'value="day, people"', '"judge" selected', "For two", "variable {tone}"):
        assertContains(page, text)
    assert not Scenario.objects.exists()


def test_blank_columns_take_the_suggestions_and_the_plan_shows_a_request(pages, reviewer, named_models):
    page = post(pages(reviewer))
    for text in ("The json scorer is suggested", "exactly as it will be sent", "message:", "variable {tone}"):
        assertContains(page, text)
    assert Scenario.objects.get().settings.input_columns == ["asked", "message"]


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
    for headers in ({"HX-Request": "true", "HX-Target": "reading"}, None):
        log = SimpleUploadedFile("log.jsonl", line.encode())
        assertContains(post(pages(reviewer), headers=headers, file=log, prompt=""), "Be brief." if headers else "1 new")
    scenario = Scenario.objects.get()
    assert scenario.variants.get().components == {"rules": "Be brief."}
    assert (scenario.sessions.get().passed, scenario.problems.count()) == (False, 0)
