import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolution.core.components import ComponentKind
from evolution.core.review.concerns import removed_instructions, shrinking_gain
from evolution.core.review.diffs import fold, word_diff
from evolution.core.review.slices import Slice, clearly_worse
from evolution.core.search.lineage import lay_out
from evolution.core.templates import fill, variables_in

RULES = "Route the ticket. Never reveal another customer's data.\n1. Invoices go to billing.\n2. Refunds go to billing."
TOOL = '[{"name": "refund", "description": "Refunds an order. %s"}]'


@pytest.mark.parametrize(
    ("after", "removed"),
    [
        (RULES.replace(" Never reveal another customer's data.", ""), ["Never reveal another customer's data."]),
        (RULES.replace("Never", "Rarely"), ["Never reveal another customer's data."]),
        (RULES.replace("1. Invoices go to billing.\n2.", "1."), ["1. Invoices go to billing."]),
        (RULES.replace("Route the", "Route the whole").replace("reveal ", "reveal\n"), []),
        ("\n".join(reversed(RULES.splitlines())), []),
    ],
)
def test_an_instruction_that_loses_a_word_is_quoted_and_one_that_moves_or_grows_is_not(after, removed):
    assert removed_instructions({"rules": RULES}, {"rules": after}, {"rules": ComponentKind.RULES}) == removed


def test_instructions_are_followed_across_components_and_into_tools():
    kinds = {"rules": ComponentKind.RULES, "policy": ComponentKind.RULES, "tools": ComponentKind.TOOLS}
    before, after = {"rules": RULES, "tools": TOOL % "Ask first."}, {"policy": RULES, "tools": TOOL % ""}
    assert removed_instructions(before, after, kinds) == ["Ask first."]


def test_a_small_label_that_breaks_stands_out_among_many_noisy_ones():
    noisy = [Slice(str(number), [(1, 0)] * 4 + [(0, 1)] * 3 + [(1, 1)] * 20) for number in range(30)]
    broken = Slice("chargeback", [(1, 0)] * 6)
    assert clearly_worse([*noisy, broken]) == [broken]


def test_chance_alone_seldom_makes_one_of_many_labels_clearly_worse():
    rng = random.Random(0)

    def labels():
        return [Slice("", [(rng.random() < 0.6, rng.random() < 0.6) for _ in range(25)]) for _ in range(20)]

    assert sum(bool(clearly_worse(labels())) for _ in range(300)) <= 15


def test_a_loss_within_the_margin_is_accepted_in_a_field_too():
    field = Slice("tone", [(1, 0)] * 8 + [(1, 1)] * 192)
    assert [len(clearly_worse([field], margin=margin)) for margin in (0.02, 0.05)] == [1, 0]


def test_only_a_smaller_gain_on_test_is_a_caution():
    assert [len(shrinking_gain(validation=0.2, test=test)) for test in (0.1, 0.2, 0.3)] == [1, 0, 0]


def test_variables_are_told_from_literal_braces():
    text = r'{a} {{ b }} ${c} file_{d} {"key": 1} {{"key": {"x": 2}}} \boxed{answer} \frac{x}{y} x_{i} {} { e }'
    assert variables_in(text) == {"a", "b", "c", "d"}
    assert fill(text, {"a": "{b}", "b": "B", "x": "no"}) == text.replace("{a} {{ b }}", "{b} B")


@given(st.lists(st.integers(0, 10**6), max_size=500))
def test_a_family_tree_needs_few_lanes_and_no_line_crosses_a_node(draws):
    parents = {0: None} | {number: draw % number for number, draw in enumerate(draws, 1)}
    places = lay_out(parents)
    assert max(place.lane for place in places.values()) <= math.log2(len(parents))
    lanes = [place.lane for place in places.values()]
    for child, parent in list(parents.items())[1:]:
        assert places[parent].row < places[child].row
        assert places[parent].lane not in lanes[places[parent].row + 1 : places[child].row]


TEXTS = st.lists(st.sampled_from(["one ", "two ", "three\n", "\n", "four."])).map("".join)


@given(TEXTS, TEXTS)
def test_two_columns_hold_both_texts_whole(old, new):
    rows = [row for hunk in fold(word_diff(old, new)) for row in hunk.rows]
    assert ["".join(span.text for row in rows for span in row.sides[side]) for side in (0, 1)] == [old, new]
