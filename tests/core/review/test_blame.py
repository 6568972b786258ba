import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolution.core.components import ComponentKind
from evolution.core.content import Content
from evolution.core.review.blame import blame, wrote
from evolution.core.review.edit_lists import list_edits

KINDS = {"rules": ComponentKind.RULES, "more": ComponentKind.RULES, "tools": ComponentKind.TOOLS}


def blames(versions, parents=None):
    contents = dict(enumerate(Content(each if isinstance(each, dict) else {"rules": each}) for each in versions))
    return blame(contents, parents or {number: [number - 1] for number in contents if number}, KINDS)


def writers(versions, parents=None):
    """Gives the versions after the first that wrote each edit between the first and the last."""
    found = blames(versions, parents)
    first, last = found[0], found[len(versions) - 1]
    edits = list_edits(first.content, last.content, KINDS).edits
    return [[version for version in last.writers(edit, base=first) if version] for edit in edits]


def blamed(*versions):
    """Gives each block's text, with the versions that wrote it."""
    blocks = blames(versions)[len(versions) - 1].blocks
    return [("\n".join(text for _, text in block.lines), list(block.written)) for block in blocks]


def test_each_sentence_of_a_line_has_its_own_history():
    assert blamed("Be brief.", "Be brief. Cite sources.") == [("Be brief.", [0]), ("Cite sources.", [1])]


def test_lines_without_full_stops_are_told_apart():
    assert blamed("be brief", "be brief\nuse json") == [("be brief", [0]), ("use json", [1])]


def test_a_moved_line_keeps_its_history_even_in_another_component():
    versions = ["Be brief.", "Be brief.\nCite sources.", "  Cite sources.\nBe brief."]
    assert blamed(*versions) == [("  Cite sources.", [1]), ("Be brief.", [0])]
    assert blamed(*versions, {"rules": "Be brief.", "more": "Cite sources."})[1] == ("Cite sources.", [1])


def test_wrapping_is_not_writing():
    after = "Be kind. Answer in the\nlanguage of the question."
    assert blamed("Answer in the language\nof the question.", after) == [("Be kind.", [1]), (after[9:], [0])]


def test_a_reworded_line_has_both_writers_and_a_replaced_one_only_the_last():
    assert blamed("Never refund over $50.", "Never refund over $90.") == [("Never refund over $90.", [0, 1])]
    assert blamed("Do not give refunds to anyone.", "give refunds to anyone.")[0][1] == [0, 1]
    assert blamed("Never refund over $50.", "Greet people.") == [("Greet people.", [1])]


def test_a_line_that_comes_back_or_is_copied_belongs_to_whoever_did_that():
    assert blamed("Be brief.", "", "Be brief.") == [("Be brief.", [2])]
    assert sorted(written for _, written in blamed("Be brief.", "Be brief.\nBe brief.")) == [[0], [1]]


def test_json_is_blamed_by_line():
    before, after = {"tools": '[\n  "find"\n]'}, {"tools": '[\n  "find",\n  "send"\n]'}
    assert blamed(before, after) == [('[\n  "find",', [0]), ('  "send"', [1]), ("]", [0])]


SENTENCES = st.sampled_from(["Be brief.", "Cite sources.", "Cite your sources.", "- use json", "```\na\n```", "Ask."])
TEXTS = st.lists(st.tuples(SENTENCES, st.sampled_from([" ", "\n", "\n\n", "\r\n  "])).map("".join)).map("".join)


@given(st.lists(TEXTS, min_size=1, max_size=3))
def test_every_word_is_shown_once_on_its_own_line(versions):
    shown = [line for block in blames(versions)[len(versions) - 1].blocks for line in block.lines]
    lines = enumerate(versions[-1].split("\n"), 1)
    assert [(n, word) for n, text in shown for word in text.split()] == [
        (n, w) for n, text in lines for w in text.split()
    ]


def test_a_span_leads_to_the_edit_that_wrote_it():
    before, after = "Drop this long sentence. Keep.  Stay.", "Keep.\n\n\nStay. Cite sources. Ask."
    listing = list_edits(Content({"rules": before}), Content({"rules": after}), KINDS)
    *_, cite, ask = blames([after])[0].histories
    for piece in (cite, ask):
        assert [edit.new.strip() for edit in listing.edits if wrote(edit, piece)] == [piece.words]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["A.", "A. Be kind.", "A. Be kind. Ask first."], [[1], [2]]),
        (["A. Be kind.", "A. Be very kind.", "A. Be always very kind."], [[1, 2]]),
        (["A. Be kind.", "A.", "Ask first. A."], [[2], [1]]),
        (["A.", "A. Be kind.", "A.", "A. Be kind."], [[3]]),
        (["A. B. C.", "A. B. C. D.", "B. C. A."], [[], []]),
    ],
)
def test_an_edit_is_traced_to_the_variants_that_made_it(texts, expected):
    assert writers(texts) == expected


def test_a_merge_of_two_parents_wrote_nothing_of_theirs():
    texts = ["One.\nTwo.\nThree.", "New.\nOne.\nTwo.\nThree.", "One.\nTwo.", "New.\nOne.\nTwo."]
    assert writers(texts, {1: [0], 2: [0], 3: [1, 2]}) == [[1], [2]]


def test_each_description_on_one_line_of_json_has_its_own_writer():
    def tools(*descriptions):
        return {"tools": json.dumps([{"name": f"t{n}", "description": each} for n, each in enumerate(descriptions)])}

    assert writers([tools("A, b.", "C."), tools("A, d.", "C."), tools("A, d.", "E.")]) == [[1], [2]]
