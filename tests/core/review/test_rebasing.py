import re
from itertools import pairwise

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.review.merging import changed_of, lines_of
from evolution.core.review.rebasing import Side, rebase

TEXTS = st.lists(st.sampled_from(["one ", "two ", "three\n", "\n", "four.", "\r\n", "語"]), max_size=14).map("".join)
RULES = [
    f"- Rule {word}: a ticket on {word} goes to {word}." for word in ["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"]
]
SENTENCE = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel"]
TOPICS = ["invoice", "refund", "receipt", "coupon", "upgrade"]
QUEUES = ["billing", "account", "trust"]
FORMS = ['- "{}" goes to {}.\n', "Q: {}\nA: {}\n", "Q: {}\nA: {}\n\n", "Example:\nQ: {}\nA: {}\n"]
SOME_RULES = st.lists(st.sampled_from(RULES), unique=True, min_size=1)


def merge(base, proposed, live):
    return rebase(Content({"rules": proposed}), made_to=Content({"rules": base}), onto=Content({"rules": live}))


def text_of(merged, side=Side.PROPOSED):
    return merged.settled([side] * len(merged.clashes)).components["rules"]


@given(TEXTS, TEXTS)
def test_a_change_over_nothing_new_or_over_itself_is_that_change(base, changed):
    for proposed, live in ((changed, base), (base, changed), (changed, changed)):
        merged = merge(base, proposed, live)
        assert (text_of(merged), merged.clashes) == (changed, [])


@given(TEXTS, TEXTS, TEXTS)
def test_each_clash_points_at_its_own_lines(base, proposed, live):
    merged = merge(base, proposed, live)
    lines = lines_of(text_of(merged))
    assert ["".join(lines[clash.lines]) for clash in merged.clashes] == [clash.proposed for clash in merged.clashes]


@given(TEXTS, TEXTS, TEXTS)
def test_a_clean_merge_is_the_same_from_either_side(base, one, other):
    first, second = merge(base, one, other), merge(base, other, one)
    if not first.clashes and not second.clashes:
        assert text_of(first) == text_of(second)


@given(st.lists(st.sampled_from(["same", "proposed", "live"]), min_size=8, max_size=8), st.sampled_from(["\n", "\r\n"]))
def test_edits_to_different_lines_are_all_kept_and_clash_only_as_neighbours(editors, newline):
    def text(*sides):
        return newline.join(rule + " Always." * (who in sides) for rule, who in zip(RULES, editors, strict=True))

    merged = merge(text(), text("proposed"), text("live"))
    assert text_of(merged, Side.BOTH) == text("proposed", "live")
    assert bool(merged.clashes) == any(set(pair) == {"proposed", "live"} for pair in pairwise(editors))


def test_a_changed_line_is_not_mistaken_for_a_like_one_added_above():
    base, live = '- "invoice" goes to billing.', '- "invoice" goes to account.'
    proposed = '- "customs" goes to billing.\n- "invoice" goes to trust.'
    merged = merge(base, proposed, live)
    assert (text_of(merged), text_of(merged, Side.LIVE)) == (proposed, live)
    assert not merged.clashes[0].can_keep_both


REFUNDS, INVOICES, MENDED = "Send refunds to billing.", "Send invoices to billing.", "Send refunds to trust."


@pytest.mark.parametrize("form", ["{text}\n\n", "{text}\n---\n", "{number}. {text}\n\n"])
def test_an_edit_to_a_removed_paragraph_is_not_made_to_the_next_one(form):
    def prompt(*texts):
        return "".join(form.format(number=number, text=text) for number, text in enumerate(texts, 1))

    proposed = prompt(INVOICES, "Be brief.")
    merged = merge(prompt(REFUNDS, INVOICES), proposed, prompt(MENDED, INVOICES))
    assert text_of(merged) == proposed
    assert re.findall("Send.*", text_of(merged, Side.LIVE)) == [MENDED, INVOICES]


@pytest.mark.parametrize("moved", [INVOICES, f"Please: {INVOICES}"])
def test_an_edit_to_a_line_is_not_made_to_one_that_changed_places_with_it(moved):
    text = "{}\nBe brief.\nBe kind.\n{}".format
    merged = merge(text(REFUNDS, INVOICES), text(moved, REFUNDS), text(MENDED, INVOICES))
    assert (text_of(merged), text_of(merged, Side.LIVE)) == (text(moved, REFUNDS), text(MENDED, INVOICES))


@st.composite
def changed_routes(draw, new_topics):
    """Routes, after some were sent elsewhere, removed or added."""
    routes = {topic: draw(st.sampled_from(["billing"] * 4 + QUEUES)) for topic in TOPICS}
    pairs = [pair for pair in routes.items() if draw(st.integers(0, 7))]
    for topic in draw(st.lists(st.sampled_from(new_topics), unique=True)):
        pairs.insert(draw(st.integers(0, len(pairs))), (topic, draw(st.sampled_from(QUEUES))))
    return dict(pairs)


@settings(max_examples=400)
@given(changed_routes(["customs", "tax"]), changed_routes(["login", "fraud"]), st.sampled_from(FORMS))
def test_among_near_identical_lines_no_rule_is_served_that_nobody_wrote(ours, theirs, form):
    base = dict.fromkeys(TOPICS, "billing")

    def prompt(pairs):
        return "Route it.\n" + "".join(form.format(*pair) for pair in pairs)

    merged = merge(*(prompt(each.items()) for each in (base, ours, theirs)))
    # A topic that takes another's very line is a changed word, and may merge with a changed queue.
    assume(form != FORMS[0] or all(each.keys() >= base.keys() for each in (ours, theirs)))
    for side in (Side.PROPOSED, Side.LIVE):
        served = re.findall(re.escape(form).replace(r"\{\}", r"(\w+)"), text := text_of(merged, side))
        assert prompt(served) == text
        assert set(served) <= {*ours.items(), *theirs.items()}
    if not merged.clashes:
        wanted = {topic: changed_of(*(each.get(topic) for each in (base, ours, theirs))) for topic in ours | theirs}
        assert sorted(served) == sorted(pair for pair in wanted.items() if pair[1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_two_additions_at_one_place_are_both_kept_whole(form, place):
    def text(*added):
        return "".join(form.format(topic, "billing") for topic in [*TOPICS[:place], *added, *TOPICS[place:2]])

    merged = merge(text(), text("customs"), text("login"))
    assert (len(merged.clashes), text_of(merged, Side.BOTH)) == (1, text("login", "customs"))


@given(st.integers(0, 7), st.integers(0, 7))
def test_edits_within_a_line_clash_only_if_their_words_meet(one, other):
    def text(**words):
        return " ".join(next((new for new, at in words.items() if at == n), old) for n, old in enumerate(SENTENCE))

    merged = merge(text(), text(mine=one), text(yours=other))
    if abs(one - other) > 1:
        assert (text_of(merged), merged.clashes) == (text(mine=one, yours=other), [])
    else:
        assert (text_of(merged), text_of(merged, Side.LIVE)) == (text(mine=one), text(yours=other))


@given(SOME_RULES, SOME_RULES, st.sampled_from(["", "\n"]), st.sampled_from(["", "\n"]))
def test_lines_added_at_the_end_are_never_joined_or_lost(ours, theirs, end, other_end):
    merged = merge("Route it.", "\n".join(["Route it.", *ours]) + end, "\n".join(["Route it.", *theirs]) + other_end)
    shorter, longer = sorted((ours, theirs), key=len)
    kept = longer if "\n".join(shorter) in "\n".join(longer) else theirs + ours
    assert text_of(merged, Side.BOTH).splitlines() == ["Route it.", *kept]


def test_two_words_put_in_one_place_clash():
    merged = merge("You run an online shop.", "You run an online book shop.", "You run an online toy shop.")
    assert text_of(merged) == "You run an online book shop."
    assert text_of(merged, Side.LIVE) == "You run an online toy shop."
    with pytest.raises(Invalid, match="both sides cannot be kept"):
        text_of(merged, Side.BOTH)


def test_each_side_of_a_clash_is_a_line_that_someone_wrote():
    merged = merge("Answer in English and be brief.", "Answer in French and be brief.", "Answer in Dutch and be kind.")
    assert [text_of(merged), text_of(merged, Side.LIVE)] == [
        "Answer in French and be brief.",
        "Answer in Dutch and be kind.",
    ]


def test_examples_added_in_different_places_keep_the_line_that_they_share():
    merged = merge("One.\nTwo.", "Q: a\nA: yes\nOne.\nTwo.", "One.\nTwo.\nQ: b\nA: yes")
    assert (text_of(merged), merged.clashes) == ("Q: a\nA: yes\nOne.\nTwo.\nQ: b\nA: yes", [])


def test_an_edit_to_the_last_line_can_be_kept_with_lines_added_after_it():
    merged = merge("Answer the question.", "Answer the question politely.", "Answer the question.\nKnow about ants.")
    assert text_of(merged, Side.BOTH) == "Answer the question politely.\nKnow about ants."


def test_a_new_paragraph_merges_with_an_edit_to_the_one_above():
    merged = merge("One.\n\nTwo.", "One.\n\nNew.\n\nTwo.", "First.\n\nTwo.")
    assert (text_of(merged), merged.clashes) == ("First.\n\nNew.\n\nTwo.", [])


def test_moving_a_line_does_not_quietly_undo_its_removal():
    merged = merge("Be rude.\nOne.\nTwo.", "One.\nTwo.\nBe rude.", "One.\nTwo.")
    assert (text_of(merged), text_of(merged, Side.LIVE)) == ("One.\nTwo.\nBe rude.", "One.\nTwo.")


def test_an_edit_to_a_line_that_the_other_removed_clashes():
    merged = merge("One.\nBe brief.\nTwo.", "One.\nTwo.", "One.\nBe very brief.\nTwo.")
    assert (text_of(merged), text_of(merged, Side.LIVE)) == ("One.\nTwo.", "One.\nBe very brief.\nTwo.")


def test_parameters_and_removed_components_clash_as_a_whole():
    base = Content({"tone": "Calm."}, {"temperature": 0.2, "steps": 5})
    live = Content({"tone": "Warm."}, {"temperature": 0.4, "steps": 9})
    merged = rebase(Content({}, {"temperature": 0.7, "steps": 5}), made_to=base, onto=live)

    assert merged.content == Content({}, {"temperature": 0.7, "steps": 9})
    assert [(clash.name, clash.live, clash.proposed) for clash in merged.clashes] == [
        ("tone", "Warm.", None),
        ("temperature", 0.4, 0.7),
    ]
    assert merged.settled([Side.LIVE, Side.LIVE]) == live


@pytest.mark.parametrize(
    ("typed", "kept_live"),
    [
        ("One.\nA book shop..\nTwo.", "One.\nA toy shop.\nTwo."),
        ("Hello.\nOne.\nA book and toy shop.\nTwo.", "Hello.\nOne.\nA toy shop.\nTwo."),
        ("One.\nTwo.", "One.\nA toy shop.\nTwo."),
        ("Something else.", "One.\nA toy shop.\nTwo."),
    ],
)
def test_a_clash_follows_an_edit_to_its_own_lines(typed, kept_live):
    merged = merge(*(f"One.\nA {kind}shop.\nTwo." for kind in ("", "book ", "toy ")))
    edited = merged.edited(Content({"rules": typed}))
    assert (text_of(edited), text_of(edited, Side.LIVE)) == (typed, kept_live)


@pytest.mark.parametrize("typed", ["One.\nA toy shop.\nThree.", "One.\nA book shop.\nA toy shop.\nTwo."])
def test_an_edit_that_takes_the_live_line_settles_the_clash(typed):
    merged = merge(*(f"One.\nA {kind}shop.\nTwo." for kind in ("", "book ", "toy ")))
    assert merged.edited(Content({"rules": typed})).clashes == []


def test_a_rewrite_across_two_clashes_leaves_one_that_can_restore_both():
    merged = merge("In English.\n\nA shop.", "In French.\n\nA book shop.", "In Dutch.\n\nA toy shop.")
    edited = merged.edited(Content({"rules": "Sell books in French."}))
    assert (len(edited.clashes), text_of(edited, Side.LIVE)) == (1, "In Dutch.\n\nA toy shop.")
