"""What a search has seen never counts as unseen."""

from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from pytest_django.asserts import assertContains, assertNotContains

from evolution.core.errors import Invalid
from evolution.core.problems import Example, Split
from evolution.core.search import race
from evolution.models import SYSTEM, Problem, SearchedInput
from evolution.queries.scenarios.exports import archive_of
from evolution.queries.search.seal import held_back_ids
from evolution.workflows.scenarios.curation import add_problems, correct_problem, retire_problem
from evolution.workflows.search.imports import import_run
from evolution.workflows.search.runs import cancel_run, start_search
from evolution.workflows.traffic.traces import record_traces
from tests.support.quiz import problems
from tests.support.scenarios import finish, propose, search

SHORT = {"max_reflection_calls": 1}
ONE_FILE = {"train": None, "tasks": None, "test": None}


def respelled(rows):
    return [row | {"input": "  " + row["input"].upper()} for row in rows]


def upload(scenario, rows, split=None, **options):
    return add_problems(
        actor=SYSTEM, scenario=scenario, examples=[Example(**row) for row in rows], split=split, **options
    )


def open_to_a_search(scenario):
    cancel_run(actor=SYSTEM, run=start_search(actor=SYSTEM, scenario=scenario))


def sealed_inputs(scenario):
    return set(scenario.problems.in_split(Split.TEST).values_list("input", flat=True))


@pytest.mark.parametrize("spelling", [list, respelled])
def test_no_file_revives_a_retired_corrected_or_erased_problem(scenario, apply, spelling):
    retired, corrected, erased = scenario.problems.in_split(Split.TRAIN)[:3]
    retire_problem(actor=SYSTEM, problem=retired, reason="Out of date.")
    correct_problem(actor=SYSTEM, problem=corrected, example=Example("reworded", "bees"), reason="Unclear.")
    Problem.objects.filter(pk=erased.pk).update(input="", expected="", in_train=False, is_curated=True)

    rows = spelling(problems("train", 12))
    assert upload(scenario, rows) == []
    apply(evolution={"train": rows})
    assert scenario.problems.in_split(Split.TRAIN).count() == 10
    assert [each.input_key for each in upload(scenario, rows, revive=True)].count(erased.input_key) == 0
    assert scenario.problems.in_split(Split.TRAIN).filter(input="").count() == 0


def test_seen_inputs_are_not_dealt_into_the_test_after_leaving_the_file(apply):
    rows = problems("row", 30)
    scenario = apply(evolution=ONE_FILE | {"data": rows}).scenario
    sealed = sealed_inputs(scenario)
    open_to_a_search(scenario)
    apply(evolution=ONE_FILE | {"data": problems("other", 3)})
    apply(evolution=ONE_FILE | {"data": respelled(rows)})
    assert {text.strip().lower() for text in sealed_inputs(scenario)} <= sealed
    assert sealed_inputs(scenario)


def test_a_seen_input_cannot_be_put_into_the_test_by_hand(scenario):
    open_to_a_search(scenario)
    seen = retire_problem(actor=SYSTEM, problem=scenario.problems.in_split(Split.TRAIN).first(), reason="Moved.")
    assert upload(scenario, [{"input": seen.input.upper(), "expected": "x"}], Split.TEST, revive=True) == []
    sealed = scenario.problems.in_split(Split.TEST).first()
    with pytest.raises(Invalid, match="A search has seen"):
        correct_problem(actor=SYSTEM, problem=sealed, example=Example(seen.input.title(), "x"), reason="Typo.")


def test_a_file_that_seals_seen_inputs_gets_no_sealed_figure(apply, pages, viewer):
    earlier = search(apply(gepa=SHORT).scenario).proposal
    applied = apply(evolution={"train": problems("test", 6), "test": respelled(problems("train", 12))})
    assert "12 test problems served in an earlier search" in applied.warnings[0]
    open_to_a_search(applied.scenario)

    proposal = finish(propose(applied.scenario, "Know all about cats.").evidence_run).proposal
    page = pages(viewer).get(proposal.get_absolute_url())
    assertContains(page, "a search has seen 12 of these 12")
    assertNotContains(page, "never shown to the search")
    assert proposal.projection["score"]["optimistic"]
    assertContains(pages(viewer).get(earlier.get_absolute_url()), "never shown to the search")


def test_traffic_that_reflection_read_is_seen(apply):
    scenario, rows = apply(gepa=SHORT).scenario, problems("served", 3)
    reports = [row | {"session": n, "output": "as served", "passed": False} for n, row in enumerate(rows)]
    record_traces(actor=SYSTEM, scenario=scenario, reports=reports)
    search(scenario)
    assert upload(scenario, respelled(rows), Split.TEST) == []
    assert [each.splits for each in upload(scenario, respelled(rows))] == [["train"]] * 3


def test_what_an_imported_search_saw_is_seen_and_its_test_is_not(apply):
    archive = archive_of(search(apply(gepa=SHORT).scenario).scenario)
    rows = {"train": problems("own", 3), "test": [*problems("train", 2), *problems("test", 6)]}
    scenario = apply(name="other", evolution=rows).scenario
    import_run(actor=SYSTEM, scenario=scenario, archive=archive, source="quiz.json")
    assert apply(name="other", evolution=rows).warnings[0].startswith("2 test problems served")


@pytest.fixture
def auto(apply):
    return apply(
        gepa=SHORT | {"strategy": "auto"}, evolution={"tasks": problems("validation", 20), "test": None}
    ).scenario


@pytest.mark.parametrize("retire_held", [True, False])
def test_the_held_back_half_stays_put_when_problems_are_retired(auto, retire_held):
    open_to_a_search(auto)
    held, validation = held_back_ids(auto), auto.problems.in_split(Split.VALIDATION)
    gone = [each for each in validation if (each.pk in held) == retire_held][:6]
    for problem in gone:
        retire_problem(actor=SYSTEM, problem=problem, reason="Out of date.")
    assert (len(held), set(search(auto).holdout)) == (10, held - {each.pk for each in gone})


def test_auto_claims_no_holdout_after_a_classic_search_chose_by_it(auto, apply):
    data = {"tasks": problems("validation", 20), "test": None}
    open_to_a_search(apply(evolution=data).scenario)
    run = search(apply(gepa=SHORT | {"strategy": "auto"}, evolution=data).scenario)
    assert run.proposal.projection["score"]["optimistic"]


def test_the_migration_recalls_what_earlier_searches_saw_and_held_back(auto, monkeypatch):
    # The release shuffled by the ids themselves.
    shuffled = race._shuffled
    monkeypatch.setattr(race, "_shuffled", lambda problems, among: shuffled(problems, among=[1]))
    search(auto)
    auto.runs.update(strategy="lean")

    def state():
        inputs = {(each.key, each.seen_at is None) for each in SearchedInput.objects.all()}
        return inputs, list(Problem.objects.values_list("input_key"))

    recorded, migration = state(), import_module("evolution.migrations.0011_searched_inputs")
    SearchedInput.objects.all().delete()
    Problem.objects.update(input_key=0)
    migration.fill_keys(apps, connection.schema_editor())
    migration.recall_searches(apps, connection.schema_editor())
    assert (state(), len(recorded[0])) == (recorded, 32)
