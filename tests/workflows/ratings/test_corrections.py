import pytest

from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Split
from evolution.models import SYSTEM, Trace
from evolution.queries.ratings.draws import Source
from evolution.workflows.ratings.corrections import make_problem
from evolution.workflows.ratings.draws import next_draw, rate_draw, undo_draw
from evolution.workflows.ratings.ratings import rate, remove_rating
from evolution.workflows.scenarios.curation import problems_from_traces
from evolution.workflows.search.measurements import measure_variant
from evolution.workflows.traffic.erasure import erase_session
from tests.support.scenarios import finish, propose, search
from tests.support.traffic import report


def test_a_corrected_trace_becomes_one_problem_that_an_erasure_reaches(scenario, served, rater, admin):
    rating = rate(actor=rater, output=served(scenario, "Where is Jo?"), passed=False, expected="In Leeds.")
    problem = make_problem(actor=admin, rating=rating)
    assert (problem.input, problem.expected, len(problem.splits)) == ("Where is Jo?", "In Leeds.", 1)
    assert make_problem(actor=admin, rating=rating) == problem
    erase_session(actor=admin, session=rating.trace.session, reason="Asked.")
    assert not scenario.problems.filter(expected="In Leeds.").exists()


def test_a_corrected_answer_never_moves_a_test_input_out_of_the_test_split(scenario, served, rater, reviewer):
    trace = served(scenario, "TEST question 1 on bees")
    with pytest.raises(Invalid, match="has this input already"):
        make_problem(actor=reviewer, rating=rate(actor=rater, output=trace, passed=False, expected="wasps"))
    evaluation = finish(propose(scenario).evidence_run).evaluations.filter(problem__in_test=True).first()
    problem = make_problem(actor=reviewer, rating=rate(actor=rater, output=evaluation, passed=False, expected="wasps"))
    assert (problem.splits, problem.corrects) == (["test"], evaluation.problem)
    assert {each.user for each in problem.test_exposures.all()} == {rater, reviewer}


def convert(scenario):
    problems_from_traces(actor=SYSTEM, scenario=scenario, traces=Trace.objects.order_by("id"), split=None)
    return dict(scenario.problems.filter(origin="traffic").values_list("input", "expected"))


def test_an_output_that_a_person_failed_never_becomes_the_expected_answer(scenario, rater):
    asked = {"a": "Failed", "b": "Failed", "c": "Corrected", "d": "Corrected", "e": "Unrated"}
    report(
        scenario, *({"session": key, "input": text, "output": "Rome", "passed": True} for key, text in asked.items())
    )
    rate(actor=rater, output=Trace.objects.get(session__key="a"), passed=False)
    rate(actor=rater, output=Trace.objects.get(session__key="c"), passed=False, expected="Leeds")
    assert convert(scenario) == {"Corrected": "Leeds", "Unrated": "Rome"}


@pytest.mark.parametrize("kind", ["trace", "evaluation"])
def test_reflection_still_reads_the_comment_on_an_answer_that_was_made_a_problem(apply, served, rater, admin, kind):
    scenario = apply(gepa={"max_reflection_calls": 2}).scenario
    if kind == "trace":
        output = served(scenario, "Where is Jo?")
    else:
        run = measure_variant(actor=SYSTEM, variant=scenario.variants.get(), split=Split.TRAIN)
        output = finish(run).evaluations.first()
    make_problem(actor=admin, rating=rate(actor=rater, output=output, passed=False, comment="Too curt.", expected="x"))
    assert search(scenario).steps.filter(request__contains="Too curt.").exists()


def test_an_undo_takes_back_the_problem_and_it_can_be_made_again(scenario, served, reviewer):
    served(scenario, "Where is Jo?")
    for answers in (["In York.", "In Leeds."], ["In Leeds."]):
        draw = next_draw(actor=reviewer, scenario=scenario, source=Source.TRAFFIC)
        for answer in answers:
            make_problem(actor=reviewer, rating=rate_draw(actor=reviewer, draw=draw, passed=False, expected=answer))
        made = scenario.problems.in_use().filter(input="Where is Jo?")
        assert [each.expected for each in made] == ["In Leeds."]
        undo_draw(actor=reviewer, draw=draw)
        assert not made.all()


def test_removing_a_rating_brings_back_the_problem_that_it_corrected(scenario, rater, reviewer):
    evaluations, before = finish(propose(scenario).evidence_run).evaluations, list(scenario.problems.values())
    rating = rate(actor=reviewer, output=evaluations.first(), passed=False, expected="wasps")
    make_problem(actor=reviewer, rating=rating)
    remove_rating(actor=reviewer, rating=rating)
    assert list(scenario.problems.in_use().values()) == before

    rating = rate(actor=rater, output=evaluations.first(), passed=False, expected="wasps")
    make_problem(actor=reviewer, rating=rating)
    with pytest.raises(Stale, match="A reviewer has made"):
        remove_rating(actor=rater, rating=rating)
