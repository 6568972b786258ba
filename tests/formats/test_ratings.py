import pytest

from evolution.core.errors import Invalid
from evolution.formats.ratings import read_ratings


def read(tmp_path, text):
    (path := tmp_path / "ratings.csv").write_text(text)
    return list(read_ratings(path))


def test_a_spreadsheets_spellings_are_read_and_its_other_columns_named(tmp_path):
    first, second = read(tmp_path, "Week 3\nSession;Passed;Score;Notes\n007;Yes;0,750;x\nb;;40%;\n")
    assert (first.report.session, first.report.passed, first.report.score) == ("007", True, 0.75)
    assert (second.report.passed, second.report.score, second.unread) == (None, 0.4, {"Notes"})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,,maybe,", "passed: Write true or false"),
        ("a,,,4", "score: Input should be less than or equal to 1"),
        ("a,,,", "Give passed or score"),
        ("a,7,yes,", "Name one output"),
        ("Average,,,0.5", "summary"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(tmp_path, row, cause):
    (bad,) = read(tmp_path, f"session,evaluation,passed,score\n{row}\n")
    assert cause in bad.cause
    assert "2" in bad.place


LANGFUSE = "id,traceId,name,dataType,value,stringValue,comment,source\n"


def test_langfuses_scores_are_ratings_unless_a_model_gave_them(tmp_path):
    rows = ["1,a,ok,BOOLEAN,0,False,Wrong,ANNOTATION", "2,b,ok,NUMERIC,0.5,,,API", "3,c,ok,NUMERIC,1,,,EVAL"]
    first, second, third, fourth = read(tmp_path, LANGFUSE + "\n".join([*rows, "4,d,ok,CATEGORICAL,0,meh,,API"]))
    assert (first.report.trace_id, first.report.passed, first.report.comment) == ("a", False, "Wrong")
    assert (second.report.score, "model" in third.cause, fourth.cause[:6]) == (0.5, True, "value:")


@pytest.mark.parametrize(
    ("row", "cause"), [("2,b,stars,NUMERIC,4,,,API", "`value`"), ("2,b,toxic,NUMERIC,1,,,API", "two names")]
)
def test_langfuses_scores_on_another_scale_or_of_several_names_are_refused_whole(tmp_path, row, cause):
    with pytest.raises(Invalid, match=cause):
        read(tmp_path, f"{LANGFUSE}1,a,stars,NUMERIC,1,,,API\n{row}")
