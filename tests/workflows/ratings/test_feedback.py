import pytest

from evolution.core.errors import Stale
from evolution.core.problems import input_key
from evolution.models import Evaluation, Rating, Step
from evolution.queries.ratings.feedback import with_ratings
from evolution.queries.search.seal import seen_keys
from evolution.workflows.engine.strategies import STRATEGIES
from evolution.workflows.ratings.ratings import rate, remove_rating
from evolution.workflows.traffic.erasure import drop_old_texts, erase_session
from tests.support.quiz import problems
from tests.support.scenarios import finish, propose, search

SMALL = {split: problems(name, 3) for split, name in {"train": "train", "tasks": "validation", "test": "test"}.items()}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_raters_words_reach_reflection_but_never_from_a_held_out_problem(apply, quiz, served, rater, strategy):
    scenario = apply(gepa={"strategy": strategy, "max_reflection_calls": 1}, evolution=SMALL).scenario
    finish(propose(scenario, "Be brief.").evidence_run)
    assert Evaluation.objects.filter(problem__in_test=True).exists()
    for evaluation in Evaluation.objects.filter(problem__in_train=False):
        rate(actor=rater, output=evaluation, passed=False, comment="SEALED")
    for question in ("TEST  question 0 on ants", "validation question 1 on bees"):
        rate(actor=rater, output=served(scenario, question), passed=False, expected="SEALED")
    for problem in SMALL["train"]:
        rate(actor=rater, output=served(scenario, problem["input"], output="Hm."), passed=False, comment="Too curt.")
    rate(actor=rater, output=served(scenario, "Are moths bees?", passed=True), passed=False, expected="They are not.")
    search(scenario)
    asked = "\n".join(quiz.reflections)
    assert "A person failed another reply, “Hm.”. They said: “Too curt.”" in asked
    assert "A person failed this reply. They would have answered: “They are not.”" in asked
    assert "SEALED" not in asked
    assert input_key("Are moths bees?") in seen_keys(scenario)


def test_retention_and_erasure_reach_raters_words_and_the_reflections_on_them(apply, served, rater, admin):
    scenario = apply(gepa={"max_reflection_calls": 1}, evolution=SMALL, traces={"keep_days": 1}).scenario
    quoted, other = (served(scenario, question, at="2020-01-01T00:00Z") for question in ("Where is Jo?", "And Al?"))
    rate(actor=rater, output=quoted, passed=False, comment="Jo has moved.")
    search(scenario)
    rate(actor=rater, output=other, passed=False, comment="Al too.", expected="Leeds")
    drop_old_texts(scenario)
    assert list(Rating.objects.values_list("comment", "expected")) == [("Jo has moved.", ""), ("", "")]
    assert Step.objects.filter(request__contains="Jo has").exists()
    erase_session(actor=admin, session=quoted.session, reason="Asked.")
    assert list(Rating.objects.values_list("passed", "comment", "input_key")) == [(False, "", None)] * 2
    assert not Step.objects.filter(request__contains="Jo has").exists()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_objection_is_reflected_on_once_even_if_the_scorer_passes_everything(apply, quiz, served, rater, strategy):
    scenario = apply(gepa={"strategy": strategy}, evolution=SMALL).scenario
    quiz.answer = lambda prompt, question: question.split()[-1]
    search(scenario)
    trace = served(scenario, "Are moths bees?", passed=True)
    for comment in ("Too curt.", "Too curt.", "And rude."):
        rate(actor=rater, output=trace, passed=False, comment=comment)
        search(scenario)
    assert [("Too curt." in each, "And rude." in each) for each in quiz.reflections] == [(True, False), (False, True)]


def test_unread_comments_come_first_also_from_outside_the_searchs_own_problems(apply, served, rater):
    scenario = apply(gepa={"max_reflection_calls": 1}, evolution=SMALL).scenario
    for number in range(12):
        rate(actor=rater, output=served(scenario, f"Question {number}?"), passed=False, comment="No.")
    run = search(scenario)
    late = Evaluation.objects.filter(problem__in_train=True).first()
    rate(actor=rater, output=late, passed=True, comment="Good.")
    run.splits["train"].remove(late.problem_id)
    unread = set(Rating.objects.filter(steps=None))
    assert (len(unread), set(with_ratings(run, run.steps.first(), []).ratings)) == (5, unread)


def test_a_rating_that_reflection_has_read_stays_so_that_an_erasure_can_find_it(apply, served, rater):
    scenario = apply(gepa={"max_reflection_calls": 1}, evolution=SMALL).scenario
    rating = rate(actor=rater, output=served(scenario, "Where is Jo?"), passed=False, comment="Jo has moved.")
    search(scenario)
    with pytest.raises(Stale, match="A search has read"):
        remove_rating(actor=rater, rating=rating)
