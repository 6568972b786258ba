from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from evolution.models import SYSTEM, Run, Scorecard
from evolution.workflows.search.runs import start_search
from tests.support.scenarios import finish, search


def test_scorecards_are_filled_from_the_evaluations_that_came_before_them(committed, scenario):
    search(scenario)
    kept = {(card.variant_id, bytes(card.packed)) for card in Scorecard.objects.all()}
    Scorecard.objects.all().delete()
    migration = import_module("evolution.migrations.0005_fill_scorecards")
    migration.fill_scorecards(apps, connection.schema_editor())
    assert {(card.variant_id, bytes(card.packed)) for card in Scorecard.objects.all()} == kept != set()


@pytest.mark.parametrize(
    ("strategy", "state"),
    [
        ("lean", {"incumbent": 0, "tries": [[True, False]], "round": 1}),
        ("auto", {"move": "check", "before": 1, "after": 1, "surveyed": {"3": 0}, "edits": [], "journal": {}}),
    ],
)
def test_a_search_that_an_earlier_release_paused_opens_and_goes_on(committed, apply, pages, viewer, strategy, state):
    scenario = apply(gepa={"strategy": "auto"}).scenario
    run = start_search(actor=SYSTEM, scenario=scenario)
    for number, outcome in enumerate(["lost", ""], 1):
        fields = {"parent": run.start, "minibatch": [], "calls_before": 0, "lead": -1, "parent_sum": 2}
        run.steps.create(number=number, outcome=outcome, stage="race", state=state, **fields)
    Run.objects.update(strategy=strategy)
    for stored in (scenario, run):
        stored.stored_settings["evolution"]["gepa"]["strategy"] = strategy
        type(stored).objects.update(stored_settings=stored.stored_settings)

    migration = import_module("evolution.migrations.0042_one_auto_search")
    migration.replace_lean(apps, connection.schema_editor())
    migration.convert_steps(apps, connection.schema_editor())
    run = finish(Run.objects.get())

    assert (run.scenario.settings.evolution.gepa.strategy, run.proposal is not None) == ("auto", True)
    assert {pages(viewer).get(each.get_absolute_url()).status_code for each in (run, *run.steps.all())} == {200}


def test_continuous_rounds_become_the_weekly_loop(committed, scenario):
    block, old = "evolution.gepa.continuous", {"batch": 30, "daily_calls": 500}
    scenario.stored_settings["evolution"]["gepa"]["continuous"] = old
    scenario.page_settings = {f"{block}.{key}": value for key, value in old.items()}
    scenario.file_keys = list(scenario.page_settings)
    scenario.save()
    import_module("evolution.migrations.0046_fixes_and_the_weekly_loop").make_rounds_weekly(
        apps, connection.schema_editor()
    )
    scenario.refresh_from_db()
    assert scenario.settings.evolution.gepa.continuous.every_days == 7
    assert (scenario.page_settings, scenario.file_keys) == ({f"{block}.every_days": 7}, [f"{block}.every_days"])
