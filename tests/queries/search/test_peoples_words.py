import pytest

from evolution.core.problems import Split
from evolution.core.quotations import WITHHELD, without_quotes
from evolution.queries.search.reflection import readable_words
from evolution.workflows.ratings.ratings import rate
from evolution.workflows.review.comments import add_comment
from evolution.workflows.review.decisions import reject_proposal
from evolution.workflows.review.revisions import request_changes
from evolution.workflows.scenarios.problems import record_test_exposure
from tests.support.quiz import problems
from tests.support.scenarios import finish, propose, search

QUESTION = "Hello, I need help with this: why was my card charged twice in Lisbon?"
SPLITS = {
    "train": [*problems("train", 12), {"input": "Hello, I need help with this: ants", "expected": "ants"}],
    "test": [{"input": QUESTION, "expected": "bees"}, {"input": "Refund overdue", "expected": "cats"}],
}
REMARK = f"Too curt. It fails “{QUESTION.upper()}”"


@pytest.fixture
def sealed(apply):
    return apply(evolution=SPLITS, gepa={"max_reflection_calls": 2}).scenario


def read(quiz):
    text = " ".join(quiz.reflections).lower()
    return {word for word in ("too curt", "lisbon", "portugal") if word in text}


@pytest.mark.parametrize(
    ("written", "readable"),
    [
        ("On “my card  charged twice in\nLisbon”, it guessed.", f"On “{WITHHELD}”, it guessed."),
        ("See refund overdue.", f"See {WITHHELD}."),
        ("See validation question 1 on bees.", f"See {WITHHELD}."),
        ("Drop “Hello, I need help with this”. A card is no refund.", None),
    ],
)
def test_only_words_that_give_a_held_out_problem_away_are_masked(sealed, written, readable):
    assert readable_words(sealed, [written]) == {written: readable or written}


def test_a_quotation_is_masked_whatever_its_capitals_become_in_lower_case():
    question = "İzmir kargom nerede kaldı"
    assert without_quotes([f"See {question}."], of=[question], unless_in=[]) == [f"See {WITHHELD}."]


def test_a_search_reads_a_rejection_without_the_test_question_in_it(sealed, quiz, reviewer):
    reject_proposal(actor=reviewer, proposal=propose(sealed, f"Mind {QUESTION}"), reason=REMARK)
    search(sealed)
    assert read(quiz) == {"too curt"}


def test_a_search_reads_no_reason_from_someone_who_could_retell_a_test_problem(sealed, quiz, reviewer):
    record_test_exposure(reviewer, sealed.problems.in_split(Split.TEST))
    reject_proposal(actor=reviewer, proposal=propose(sealed), reason="It fails the double payment in Portugal.")
    search(sealed)
    assert (read(quiz), "rejected it" in quiz.reflections[0]) == (set(), True)


def test_a_search_reads_a_raters_comment_without_the_test_question_in_it(sealed, quiz, reviewer):
    output = search(sealed).evaluations.filter(problem__in_train=True)[0]
    rate(actor=reviewer, output=output, passed=False, comment=REMARK)
    search(sealed)
    assert read(quiz) == {"too curt"}


def test_a_revision_reads_requests_and_comments_without_the_test_question_in_them(sealed, quiz, reviewer):
    proposal = propose(sealed)
    add_comment(actor=reviewer, proposal=proposal, text=REMARK)
    finish(request_changes(actor=reviewer, proposal=proposal, reason=f"Mend {QUESTION}"))
    assert read(quiz) == {"too curt"}
