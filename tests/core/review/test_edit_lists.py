import json
import re
from itertools import combinations

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from evolution.core.components import ComponentKind, split_front_matter
from evolution.core.content import Content
from evolution.core.errors import Stale
from evolution.core.review.edit_lists import MOST_EDITS, list_edits
from evolution.core.structured import check_structured

KINDS = {
    "rules": ComponentKind.RULES,
    "notes": ComponentKind.TEXT,
    "shots": ComponentKind.EXAMPLES,
    "tools": ComponentKind.TOOLS,
    "more_tools": ComponentKind.TOOLS,
    "reply": ComponentKind.RESPONSE_SCHEMA,
    "new_reply": ComponentKind.RESPONSE_SCHEMA,
}


def listed(before, after):
    return list_edits(Content(before), Content(after), KINDS)


def subsets(listing):
    edits = listing.edits
    return [listing.without(each) for size in range(len(edits) + 1) for each in combinations(edits, size)]


def tools(**descriptions):
    return json.dumps(
        [{"type": "function", "function": {"name": k, "description": v}} for k, v in descriptions.items()]
    )


def shots(*inputs):
    return "".join(json.dumps({"input": each, "output": "x"}) + "\n" for each in inputs)


def test_every_kind_of_change_is_an_edit_and_every_subset_is_a_valid_variant():
    before = Content(
        {"rules": "Be brief.", "shots": shots("a"), "tools": tools(find="Old."), "notes": "Gone."}, {"t": 1}
    )
    after = Content(
        {"rules": "Be brief. Be kind.", "shots": shots("a", "b"), "tools": tools(find="New.")}, {"model": "s"}
    )
    listing = list_edits(before, after, KINDS)

    assert [(each.kind, each.name, each.action) for each in listing.edits] == [
        ("text", "rules", "add"),
        ("example", "shots", "add"),
        ("description", "tools", "change"),
        ("component", "notes", "remove"),
        ("parameter", "model", "add"),
        ("parameter", "t", "remove"),
    ]
    found = subsets(listing)
    assert (found[0], found[-1], len({each.digest for each in found})) == (after, before, 64)
    for content in found:
        check_structured(content.components, KINDS)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"tools": tools(a="One.", b="Two.")}, {"tools": tools(b="One.", a="Two.")}),
        ({"tools": tools(a="One."), "more_tools": "[]"}, {"tools": "[]", "more_tools": tools(a="One.")}),
        ({"reply": "{}"}, {"new_reply": "{}"}),
        (
            {"reply": '{"properties": {"a": {}}, "required": ["a"]}'},
            {"reply": '{"properties": {"b": {}}, "required": ["b"]}'},
        ),
    ],
)
def test_changes_that_are_valid_only_together_are_one_edit(before, after):
    listing = listed(before | {"rules": "A."}, after | {"rules": "B."})
    structure, _ = sorted(listing.edits, key=lambda edit: edit.name == "rules")
    assert listing.without([structure]).components == before | {"rules": "B."}


def test_front_matter_is_never_left_half_there():
    head = "---\nname: pay\ndescription: Pays.\n---\n"
    found = subsets(listed({"notes": "Pay it."}, {"notes": f"{head}Pay it. Say so."}))
    assert {split_front_matter(each.components["notes"]) for each in found} == {
        (start, body) for start in ("", head) for body in ("Pay it.", "Pay it. Say so.")
    }


def test_white_space_is_no_edit_of_its_own_unless_nothing_else_changed():
    listing = listed({"rules": "One.\nTwo.\n"}, {"rules": "Zero.\nOne.\nTwo."})
    assert [edit.new.strip() for edit in listing.edits] == ["Zero."]
    assert listing.without(listing.edits) == listing.before
    assert len(listed({"rules": "One.\n"}, {"rules": "One."}).edits) == 1


TEXTS = st.lists(
    st.tuples(st.sampled_from([f"Rule {each}." for each in "ABCDEFG"]), st.sampled_from([" ", "\n", "\n\n"])),
    min_size=1,
    max_size=5,
).map(lambda parts: "".join(map("".join, parts)))


@given(TEXTS, TEXTS)
def test_leaving_an_edit_out_undoes_its_words_and_no_others(old, new):
    listing = listed({"rules": old}, {"rules": new})
    for edit in listing.edits:
        text = listing.without([edit]).components["rules"]
        assert sorted(text.split() + edit.new.split()) == sorted(new.split() + edit.old.split())


@settings(max_examples=200)
@given(st.lists(st.lists(st.sampled_from(["old", "new", "both"]), min_size=1, max_size=3), max_size=4), st.data())
def test_leaving_out_near_identical_sentences_keeps_each_other_one_in_its_own_line(lines, data):
    def text(side):
        rows = [
            [f"Rule {row} part {place} applies." for place, where in enumerate(line) if where in (side, "both")]
            for row, line in enumerate(lines)
        ]
        return "\n".join(["# Rules", *(" ".join(row) for row in rows if row), "# End"])

    listing = listed({"rules": text("old")}, {"rules": text("new")})
    assume(all(edit.action != "change" for edit in listing.edits))
    left_out = [edit for edit in listing.edits if data.draw(st.booleans())]
    first, *rows, last = listing.without(left_out).components["rules"].split("\n")
    assert (first, last) == ("# Rules", "# End")
    assert all(len(set(re.findall(r"Rule (\d)", row))) == 1 for row in rows)


def test_a_sentence_that_is_put_first_in_a_list_item_is_one_edit():
    short, long = {"rules": "Rules:\n- Be kind."}, {"rules": "Rules:\n- Be brief. Be kind."}
    assert [edit.action for edit in listed(short, long).edits + listed(long, short).edits] == ["add", "remove"]


def test_a_component_with_too_many_edits_to_tick_is_taken_whole():
    many = "".join(f"\nRule {number}." for number in range(MOST_EDITS))
    listing = listed({"rules": "A.", "notes": "B."}, {"rules": f"A.{many}", "notes": "B. C."})
    assert [edit.kind for edit in listing.edits] == ["component", "text"]


def test_an_id_from_another_change_is_refused():
    [other] = listed({"rules": "A."}, {"rules": "A. B."}).edits
    with pytest.raises(Stale):
        listed({"rules": "A."}, {"rules": "A. C."}).named([other.id])
