"""A conversation lies on one side of the seal, since each turn repeats those before it."""

from collections import defaultdict
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from evolution.core.problems import Example, Split
from evolution.models import SYSTEM, Problem, Rating, Step, Trace
from evolution.queries.review.evidence import evidence_for, is_unbiased
from evolution.queries.search.seal import held_back_ids
from evolution.workflows.ratings.corrections import make_problem
from evolution.workflows.ratings.ratings import rate
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.scenarios.curation import correct_problem, problems_from_traces
from tests.support.scenarios import approve, finish, propose, search
from tests.support.traffic import report


@pytest.fixture
def scenario(apply):
    return apply(traces={"sessions": "conversation"}, gepa={"strategy": "auto", "max_reflection_calls": 2}).scenario


def chat(scenario, key, turns=3, **fields):
    said, traces = [], []
    for turn in range(1, turns + 1):
        said += [{"role": "user", "content": f"Question {turn} of {key}"}, {"role": "assistant", "content": "No."}]
        texts = {"input": list(said), "output": "No.", "expected": "ants", "passed": False}
        traces.append({"session": key, "turn": turn} | texts | fields)
    report(scenario, *traces)


def convert(scenario, split=None, **matching):
    traces = Trace.objects.filter(**matching).order_by("id")
    return problems_from_traces(actor=SYSTEM, scenario=scenario, traces=traces, split=split).added


def splits_by_session():
    found = defaultdict(set)
    for problem in Problem.objects.in_use().exclude(source=None):
        found[problem.source.session.key].update(problem.splits)
    return found


def test_a_conversation_goes_to_one_split_also_when_its_turns_are_taken_apart(scenario):
    for number in range(20):
        chat(scenario, f"chat {number}")
    assert [convert(scenario, turn__lt=3), convert(scenario)] == [40, 20]
    assert {tuple(splits) for splits in splits_by_session().values()} == {(split,) for split in Split}


@pytest.mark.parametrize(("first", "second"), [(Split.TRAIN, Split.TEST), (Split.TEST, Split.TRAIN)])
def test_a_person_cannot_divide_a_conversation(scenario, first, second):
    chat(scenario, "a")
    assert [convert(scenario, first, turn=1), convert(scenario, second)] == [1, 0]


def test_reflection_reads_no_other_turn_of_a_test_conversation(scenario, admin):
    chat(scenario, "sealed")
    chat(scenario, "open")
    convert(scenario, Split.TEST, session__key="sealed", turn=1)
    rate(actor=admin, output=Trace.objects.get(session__key="sealed", turn=3), passed=False, comment="Curt.")
    requests = " ".join(search(scenario).steps.values_list("request", flat=True))
    assert ("of open" in requests, "of sealed" in requests) == (True, False)


def test_a_rating_of_a_later_turn_does_not_show_a_test_conversation_unrecorded(scenario, admin, viewer, pages):
    chat(scenario, "sealed")
    chat(scenario, "open")
    convert(scenario, Split.TEST, session__key="sealed", turn=1)
    for trace in Trace.objects.filter(turn=3):
        rate(actor=admin, output=trace, passed=True, is_random=True)
    page = pages(viewer).get("/scenarios/quiz/scorers/?scorer=reported").text
    assert ("of open" in page, "of sealed" in page, viewer.test_exposures.count()) == (True, False, 0)
    pages(viewer).get("/scenarios/quiz/ratings/")
    assert [each.problem.source.session.key for each in viewer.test_exposures.all()] == ["sealed"]


def test_a_conversation_that_reflection_read_a_turn_of_never_enters_the_test_split(scenario):
    chat(scenario, "a", turns=1)
    search(scenario)
    chat(scenario, "a", turns=3)
    assert convert(scenario, Split.TEST) == 0


def test_the_holdout_takes_whole_conversations(scenario):
    scenario.problems.update(in_test=False)
    for number in range(12):
        chat(scenario, f"chat {number}")
    convert(scenario, Split.VALIDATION)
    search(scenario)
    held = Problem.objects.filter(pk__in=held_back_ids(scenario)).exclude(source=None)
    assert 6 <= held.count() == 3 * len({each.source.session_id for each in held}) <= 30


def test_a_figure_on_a_conversation_that_was_divided_is_not_sealed(scenario):
    chat(scenario, "a")
    convert(scenario, Split.TEST)
    proposal = finish(propose(scenario).evidence_run).proposal
    assert is_unbiased(proposal, evidence_for(proposal)[0])
    Problem.objects.filter(source__turn=1).update(in_test=False, in_train=True)
    assert not is_unbiased(proposal, evidence_for(proposal)[0])


def test_reading_any_turn_counts_as_seeing_the_conversations_test_problems(scenario, pages, viewer):
    chat(scenario, "a", turns=25)
    convert(scenario, Split.TEST, turn=1)
    pages(viewer).get(scenario.sessions.get().get_absolute_url(), {"page": 2})
    assert viewer.test_exposures.count() == 1


def test_the_migration_finds_the_links_of_what_was_stored_without_them(scenario, reviewer):
    chat(scenario, "rolled back", turns=1, variant=approve(propose(scenario, "Be rude."), reviewer).variant.name)
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="It fails.")
    for key in ("replayed", "converted", "rated"):
        chat(scenario, key, variant="baseline-v0", passed=False if key == "replayed" else None)
    report(scenario, *({"session": f"yes to {answer}", "input": "yes", "expected": answer} for answer in "ab"))
    convert(scenario, session__key__in=["converted", "yes to b"])
    correct_problem(actor=SYSTEM, problem=Problem.objects.last(), example=Example("Other", "a"), reason="Shorter.")
    rated = Trace.objects.get(session__key="rated", turn=2)
    make_problem(actor=reviewer, rating=rate(actor=reviewer, output=rated, passed=False, expected="bees"))
    search(scenario)

    def links():
        pairs = [(Problem, "source"), (Rating, "problem"), (Step, "sources")]
        return [set(model.objects.exclude(**{link: None}).values_list("pk", link)) for model, link in pairs]

    recorded = links()
    Problem.objects.update(source=None)
    Rating.objects.update(problem=None)
    Step.sources.through.objects.all().delete()
    import_module("evolution.migrations.0035_sources").link_sources(apps, connection.schema_editor())
    assert links() == recorded
    assert all(recorded)
