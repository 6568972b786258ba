import json

import pytest

from evolution.core.problems import Example
from evolution.models import Problem
from evolution.queries.review.blockers import Findings
from evolution.queries.review.copies import copied_problems
from evolution.workflows.scenarios.problems import store_problem
from tests.support.quiz import problems
from tests.support.scenarios import propose

ARTICLE = "Oil prices rose sharply on Monday after a storm closed several platforms in the gulf."
CHAT = [{"role": "user", "content": "Hi"}, {"role": "user", "content": "Where is\nmy parcel?"}]
ROWS = [
    {"input": ARTICLE, "expected": "Business"},
    {"input": "Sum the first ten cubes.", "expected": "3025"},
    {"input": json.dumps(CHAT), "expected": "Business"},
    {"input": "我的订单还没有送到请帮我查一下", "expected": "Business"},
]


def copies(proposal):
    found = copied_problems(proposal.replaces, proposal.variant)
    return {each.kind: [Problem.objects.get(pk=pk).expected for pk in each.problems] for each in found}


@pytest.mark.parametrize(
    ("added", "found"),
    [
        ("Example: OIL PRICES rose sharply on Monday, after a storm...", {"copies_text": ["Business"]}),
        ("Asked “where is my parcel”, apologise.", {"copies_text": ["Business"]}),
        ("例如我的订单还没有送到。", {"copies_text": ["Business"]}),
        ("If asked about cubes, say 3025.", {"copies_answer": ["3025"]}),
        ("Stories on oil prices are Business.", {}),
        ("Never say 30250.", {}),
    ],
)
def test_copies_are_told_from_rules_and_labels(apply, added, found):
    assert copies(propose(apply(evolution={"train": ROWS}).scenario, added)) == found


def test_what_the_live_text_held_already_is_no_copy(apply):
    scenario = apply(components={"rules": ARTICLE}, evolution={"train": ROWS}).scenario
    assert copies(propose(scenario, f"{ARTICLE} Be brief.")) == {}


def test_the_last_problem_of_a_large_data_set_is_checked(apply):
    scenario = apply(evolution={"train": problems("train", 3100) + ROWS}).scenario
    assert copies(propose(scenario, ARTICLE)) == {"copies_text": ["Business"]}


@pytest.mark.parametrize(
    ("added", "is_copied"),
    [
        ("Example: my card was charged twice and nobody has answered.", True),
        ("Write to Jo.Bloggs@example.com.", True),
        ("A number such as 4111-1111-1111-1111 is a card.", True),
        ("A card that was charged twice goes to billing.", False),
    ],
)
def test_words_from_an_input_that_was_served_block(scenario, added, is_copied):
    said = "My card was charged twice and nobody has answered. It is 4111 1111 1111 1111. jo.bloggs@example.com"
    store_problem(scenario, Example(said), origin=Problem.Origin.TRAFFIC)
    assert ("copies_traffic" in [each.kind for each in Findings(propose(scenario, added)).blockers]) == is_copied


def test_an_identifier_that_was_reported_as_a_number_blocks(scenario):
    store_problem(scenario, Example("Help", extra={"account": {"phone": 4155550123}}), origin=Problem.Origin.TRAFFIC)
    assert "copies_traffic" in Findings(propose(scenario, "Call 415-555-0123.")).blocker_kinds
