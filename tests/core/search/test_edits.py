import json
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolution.core.components import ComponentKind
from evolution.core.search.edits import edits_between, edits_of, passages_in, without_edits

TEXTS = st.lists(st.sampled_from(["Be brief.", "Be very brief.", "- a: b", "no", "```", " ", "\n", "\n\n"])).map(
    "".join
)


def changes(old, new, kind=ComponentKind.RULES):
    return [(edit.old.strip(), edit.new.strip()) for edit in edits_between("rules", old, new, kind)]


def every_subset(old, new, kind=ComponentKind.RULES):
    edits = edits_between("rules", old, new, kind)
    subsets = (subset for size in range(len(edits) + 1) for subset in combinations(edits, size))
    return {without_edits(new, subset) for subset in subsets}


@given(TEXTS, TEXTS, st.sampled_from(ComponentKind))
def test_all_the_edits_make_the_new_text_and_each_can_be_left_out(old, new, kind):
    edits = edits_between("rules", old, new, kind)
    assert without_edits(new, edits) == old
    assert all(old.startswith(edit.old, edit.start) and new.startswith(edit.new, edit.place) for edit in edits)
    assert all(without_edits(new, [each for each in edits if each is not edit]) != old for edit in edits)


def test_each_sentence_that_is_added_dropped_or_reworded_is_an_edit():
    old = "Be kind. Reply in one short line. Never guess.\n- a: one\n- b: two"
    new = "Be kind. Reply in one long line. Never guess.\n- b: two\n- c: three\n- d: four"
    assert changes(old, new) == [
        ("Reply in one short line.", "Reply in one long line."),
        ("- a: one", ""),
        ("", "- c: three"),
        ("", "- d: four"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "texts"),
    [
        ("A.", "A.\nB.\nC.", {"A.", "A.\nB.", "A.\nC.", "A.\nB.\nC."}),
        ("C.", "A.\nB.\nC.", {"C.", "A.\nC.", "B.\nC.", "A.\nB.\nC."}),
        ("A.\n", "A.\nB.\nC.", {"A.\n", "A.\nB.", "A.\nC.", "A.\nB.\nC."}),
        ("A.\nB. C.", "A.\nC.", {"A.\nB. C.", "A.\nC."}),
        ("# Rules", "# Rules\n- B. C.", {"# Rules", "# Rules\n- B.", "# Rules\n- C.", "# Rules\n- B. C."}),
        ("# Rules", "B. C.\n# Rules", {"# Rules", "B.\n# Rules", "C.\n# Rules", "B. C.\n# Rules"}),
        ("A.\r\n  1. B. C.", "A.", {"A.", "A.\r\n  1. B.", "A.\r\n  1. C.", "A.\r\n  1. B. C."}),
        ("A.\n- C.", "A.\n- B. C.", {"A.\n- C.", "A.\n- B. C."}),
        ("- B. C.", "- C.", {"- B. C.", "- C."}),
        ("- D.", "- B. C. D.", {"- D.", "- B. D.", "- C. D.", "- B. C. D."}),
        ("A.", "B.\nC.", {"A.", "B.", "A.\nC.", "B.\nC."}),
    ],
)
def test_an_edit_that_is_left_out_takes_its_white_space_along(old, new, texts):
    assert every_subset(old, new) == texts


def test_a_passage_is_a_whole_thought():
    text = "1. Use a tool, e.g. Search, when\nyou must. Then stop.\nlabel: one\nother: two\n```\nA. B.\nC\n```"
    assert [each.text for each in passages_in(text)] == [
        "1. Use a tool, e.g. Search, when\nyou must.",
        "Then stop.",
        "label: one",
        "other: two",
        "```\nA. B.\nC\n```",
    ]


def test_any_subset_of_edits_to_json_still_parses():
    old = json.dumps({"description": "One. Two.", "properties": {"a": {"description": "A"}}})
    reworded = every_subset(old, old.replace("One", "1").replace('"A"', '"B"'), ComponentKind.RESPONSE_SCHEMA)
    reshaped = every_subset(old, '{\n"type": "object"\n}', ComponentKind.RESPONSE_SCHEMA)
    assert [len([json.loads(text) for text in texts]) for texts in (reworded, reshaped)] == [4, 2]


def test_each_example_is_an_edit():
    one, two = (json.dumps({"input": f"Hello. Number {n}.", "output": "x"}) for n in (1, 2))
    assert every_subset("", f"{one}\n{two}\n", ComponentKind.EXAMPLES) >= {f"{one}\n", f"{two}\n"}


def test_a_key_names_the_change_wherever_it_is_made():
    kinds = {"rules": ComponentKind.RULES}
    [early], [late] = (edits_of({"rules": old}, {"rules": f"{old}\nNew."}, kinds) for old in ("A.", "A.\nB."))
    assert early.key == late.key != replace(early, component="other").key
