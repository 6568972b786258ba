import io

import pytest

from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.scorers import Scoring
from evolution.core.scorers.labels import label
from evolution.formats.scenarios.suggestions import first_prompt, suggest

CHAT = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}'


def suggested(name, text):
    file = io.BytesIO(text.encode())
    file.name = name
    found = suggest(file)
    return found.columns.input, found.columns.expected, found.scorer


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        ("a.csv", "id,text,category\n1,a,x\n2,b,y\n3,c,x\n4,d,y\n", ("text", "category", "label")),
        (
            "a.csv",
            "Our rows\n\nFrage;Antwort\nOne, two, three?;Vier\nFive, six?;Sieben\n",
            ("Frage", "Antwort", "exact"),
        ),
        ("a.csv", "asked,message,day,people\nday,Hi,,2\n", (["asked", "message"], ["day", "people"], "json")),
        ("a.csv", "context,question,answer,note\nc,q,a,n\n", (["context", "question"], "answer", "exact")),
        ("a.csv", "day,people,message\nMonday,2,Hi\n", ("message", "expected", "judge")),
        ("a.csv", "```csv\ntext,answer\na,b\n```\n", ("text", "answer", "exact")),
        ("a.csv", "question;answer\na;1\xa0000,5\n", ("question", "answer", "number")),
        ("a.csv", "question,answer\na,n/a\n" + "b,1\n" * 11, ("question", "answer", "number")),
        ("a.csv", "question,answer\na,1\nb,\nc,\n", ("question", "answer", "judge")),
        ("a.csv", "question\nWhy?\n", ("question", "expected", "judge")),
        ("a.jsonl", '{"question": "q", "answer": "9 * 2 = 18\\n#### 18"}', ("question", "answer", "number")),
        ("a.json", '[{"text": "a", "intents": ["x", "y"]}, {"text": "b"}]', ("text", "intents", "set")),
        ("a.jsonl", '{"input": "a", "ideal": ["x", "y"]}', ("input", "ideal", "exact")),
        ("a.jsonl", CHAT, ("messages", "expected", "exact")),
    ],
)
def test_columns_and_a_scorer_fit_the_file(name, text, wanted):
    assert suggested(name, text) == wanted


def test_a_file_with_no_rows_is_refused():
    with pytest.raises(Invalid, match="needs a header"):
        suggested("a.csv", "text,label\n")


def test_the_prompt_that_all_fine_tuning_lines_share_is_the_first(tmp_path):
    line = '{"system": "Add.", "messages": [{"role": "user", "content": "N+0"}, {"role": "assistant", "content": "N"}]}'
    (path := tmp_path / "chats.jsonl").write_text("\n".join(line.replace("N", number) for number in "123"))
    assert first_prompt("number", suggest(path).examples) == "Add."


def test_a_label_counts_once_however_it_is_written(tmp_path):
    spellings = ["Café", "Café", "Café", "Cafe\u0301", "café.", "U.S.", "U.S.", "U.S."]
    rows = [f"Case {number},{label}" for number, label in enumerate(spellings * 5)]
    (path := tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    found = suggest(path)
    assert "2 labels" in found.why
    assert first_prompt(found.scorer, found.examples).endswith(": Café, U.S..")
    scoring = Scoring(name="label").with_labels(spellings)
    assert {label(Example("", each), "Café", scoring).score for each in spellings[:5]} == {1}
