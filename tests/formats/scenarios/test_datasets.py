import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolution.core.dialects import MessageReader
from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.scorers import Scoring
from evolution.formats.scenarios.datasets import Columns, Reading, read_examples

CELLS = st.text(st.sampled_from("ab0 7,;\t|\"'\n=é日{"), min_size=1).filter(str.strip)


def read(name, text, **options):
    file = io.BytesIO(text.encode())
    file.name = name
    return read_examples(file, Reading(Columns(), **options))


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t"), st.booleans(), st.booleans())
def test_any_rows_read_alike_however_they_were_saved(rows, delimiter, on_windows, has_title):
    table = io.StringIO()
    above = [["Our examples"], []] if has_title else []
    csv.writer(table, delimiter=delimiter, lineterminator="\n").writerows([*above, ["Input", "Expected "], *rows, []])
    saved = "\ufeff" + table.getvalue().replace("\n", "\r\n") if on_windows else table.getvalue()
    lines = "".join(json.dumps({"input": asked, "expected": answer}) + "\n" for asked, answer in rows)
    assert read("rows.csv", saved) == read("rows.jsonl", lines) == [Example(*row) for row in rows]


def test_answers_with_decimal_commas_are_the_same_numbers():
    examples = read("rows.csv", "input;expected\na;3,5\nb;1,250\nc;1.200,5\nd;7\n", scoring=Scoring(name="number"))
    assert [example.expected for example in examples] == ["3.5", "1.250", "1200.5", "7"]


def test_an_answer_that_could_be_either_is_named():
    with pytest.raises(Invalid, match="line 2: 1,250 can be read in two ways"):
        read("rows.csv", "input;expected\na;1,250\n", scoring=Scoring(name="number"))


@pytest.mark.parametrize("row", ["b,(0.75)", "b,0.75-", "b,#DIV/0!", "Total,12"])
def test_what_a_spreadsheet_adds_is_not_taken_for_an_answer(tmp_path, row):
    (tmp_path / "rows.csv").write_text(f"input,expected\na,12\n{row}\n")
    reading = Reading(Columns(), Scoring(name="number"))
    with pytest.raises(Invalid, match="line 3"):
        read_examples(tmp_path / "rows.csv", reading)


def scored(name, text, scorer="exact", **columns):
    file = io.BytesIO((text if isinstance(text, str) else "\n".join(map(json.dumps, text))).encode())
    file.name = name
    reading = Reading(Columns(**columns), Scoring(name=scorer))
    return read_examples(file, reading), reading.notes


def test_listed_columns_are_objects_whose_cells_stay_text():
    columns = {"input": ["asked", "message"], "expected": ["people", "day"]}
    examples, _ = scored("rows.csv", "id,Asked,message,people,day\n1,,For 007,007,\n", "json", **columns)
    assert examples == [Example('{"asked": "", "message": "For 007"}', '{"people": "007", "day": ""}', {"id": "1"})]


@pytest.mark.parametrize(
    ("columns", "error"),
    [
        ({"input": ["text", "contxt"], "expected": "tags"}, "Did you mean 'context'"),
        ({"input": "text", "expected": "tag"}, "Did you mean 'tags'"),
        ({"input": ["context"], "expected": "tags"}, "line 2: It has no context"),
        ({"input": ["text", "Tags"], "expected": "tags"}, "named twice"),
    ],
)
def test_a_column_that_is_misspelt_empty_or_used_twice_is_refused(columns, error):
    with pytest.raises((Invalid, ValueError), match=error):
        scored("rows.csv", "text,context,tags\nHello,,[]\n", "set", **columns)


@pytest.mark.parametrize("columns", [{}, {"input": "messages"}])
@pytest.mark.parametrize(
    ("last", "answer"),
    [
        ({"content": "blue", "weight": 1}, "blue"),
        ({"content": "blue", "role": "Assistant "}, "blue"),
        ({"content": [{"type": "text", "text": "blue"}]}, "blue"),
        (
            {"tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}]},
            '{"name": "f", "arguments": {"a": 1}}',
        ),
    ],
)
def test_the_last_assistant_turn_is_the_answer_and_nothing_else(columns, last, answer):
    asked = [{"role": role, "content": "Hello"} for role in ("user", "assistant", "user")]
    examples, _ = scored("rows.jsonl", [{"messages": [*asked, {"role": "assistant"} | last]}], **columns)
    assert examples == [Example(json.dumps(asked), answer)]


CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.mark.parametrize(
    ("column", "expected", "turns"), [("messages", "", 1), ("history", "Hello", 1), ("history", "Bye", 2)]
)
def test_the_answer_also_leaves_a_conversation_that_is_one_of_several_columns(column, expected, turns):
    [example], _ = scored("rows.jsonl", [{column: CHAT, "firm": "Acme", "expected": expected}], input=[column, "firm"])
    assert (json.loads(example.input), example.expected) == (
        {column: CHAT[:turns], "firm": "Acme"},
        expected or "Hello",
    )


def test_a_last_turn_that_is_taken_from_another_column_than_messages_is_said_once():
    assert len(scored("rows.jsonl", [{"input": CHAT}] * 2)[1]) == 1
    assert scored("rows.jsonl", [{"messages": CHAT}])[1] == []


def test_ideal_is_the_answer_unless_a_hook_may_be_reading_it():
    rows = [{"input": "Colour?", "ideal": ["blue", "azure"]}]
    assert scored("rows.jsonl", rows)[0] == [Example("Colour?", '["blue", "azure"]')]
    assert scored("rows.jsonl", rows, "hooks:grade")[0] == [Example("Colour?", "", {"ideal": ["blue", "azure"]})]


def test_langfuse_items_lose_their_json_quotes_and_archived_ones_are_left_out():
    table = io.StringIO()
    rows = [['"A?"', '"blue"', "ACTIVE"], ["B?", '{"answer": "red"}', "ACTIVE"], ["C?", '"old"', "ARCHIVED"]]
    csv.writer(table).writerows([["input", "expectedOutput", "status"], *rows])
    examples, notes = scored("rows.csv", table.getvalue())
    assert [(each.input, each.expected) for each in examples] == [("A?", "blue"), ("B?", "red")]
    assert ["archived" in notes[0], "one field" in notes[1]] == [True, True]
    assert [each.expected for each in scored("rows.csv", table.getvalue(), "json")[0]] == [rows[0][1], rows[1][1]]


def test_a_promptfoo_assertion_is_an_answer_only_for_a_scorer_that_checks_the_same():
    table = "input,__expected\na,icontains: norway\nb,is-json\nc,Note: x\nd,12:30\ne,python\n"
    examples, [note] = scored("rows.csv", table, "contains")
    assert ([each.expected for each in examples], note[:14]) == (
        ["norway", "Note: x", "12:30", "python"],
        "Left out 1 row",
    )
    assert len(scored("rows.csv", table, "exact")[0]) == 3


def read_line(row, **options):
    [example] = read("rows.jsonl", json.dumps(row), **options)
    return json.loads(example.input), example.expected, example.extra


ASKED = {"role": "user", "content": "Where?"}
FIND = {"name": "find", "description": "Finds.", "parameters": {"type": "object"}}


@pytest.mark.parametrize(
    "row",
    [
        {
            "system": "Help.",
            "messages": [
                ASKED,
                {"role": "assistant", "content": [{"type": "tool_use", "name": "find", "input": {"id": 7}}]},
            ],
            "tools": [{"name": "find", "description": "Finds.", "input_schema": {"type": "object"}}],
        },
        {
            "instructions": "Help.",
            "input": [ASKED, {"type": "function_call", "call_id": "c", "name": "find", "arguments": '{"id": 7}'}],
            "tools": [{"type": "function"} | FIND],
        },
        {
            "systemInstruction": {"parts": [{"text": "Help."}]},
            "contents": [
                {"role": "user", "parts": [{"text": "Where?"}]},
                {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {"id": 7}}}]},
            ],
            "tools": [{"functionDeclarations": [FIND | {"parameters": {"type": "OBJECT"}}]}],
        },
        {
            "input": {"model": "m", "messages": [{"role": "system", "content": "Help."}, ASKED], "tools": [FIND]},
            "expected": {"role": "assistant", "function_call": {"name": "find", "arguments": '{"id": 7}'}},
        },
    ],
)
def test_each_providers_line_is_the_same_problem(row):
    assert read_line(row) == (
        [{"role": "system", "content": "Help."}, ASKED],
        '{"name": "find", "arguments": {"id": 7}}',
        {"tools": [{"type": "function", "function": FIND}]},
    )


def test_every_parallel_call_is_expected():
    calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in "ab"]
    _, expected, _ = read_line({"messages": [ASKED, {"role": "assistant", "content": calls}]})
    assert [call["name"] for call in json.loads(expected)] == ["a", "b"]


def test_a_field_that_a_template_uses_stays_a_variable():
    reader, history = MessageReader({"messages", "system"}), [{"type": "human", "content": "Where?"}]
    assert read_line({"input": {"messages": history}}, reader=reader)[0] == {"messages": [ASKED]}
    assert read_line({"input": history, "system": "Linux"}, reader=reader) == ([ASKED], "", {"system": "Linux"})


def test_a_part_that_cannot_be_sent_is_named():
    read_line({"input": [ASKED, {"type": "web_search_call"}]}, notes=(notes := []))
    assert "web_search_call" in notes[0]
