from importlib import import_module

from django.apps import apps
from django.db import connection

from evolution.models import Scorecard
from tests.support.scenarios import search


def test_scorecards_are_filled_from_the_evaluations_that_came_before_them(committed, scenario):
    search(scenario)
    kept = {(card.variant_id, bytes(card.packed)) for card in Scorecard.objects.all()}
    Scorecard.objects.all().delete()
    migration = import_module("evolution.migrations.0005_fill_scorecards")
    migration.fill_scorecards(apps, connection.schema_editor())
    assert {(card.variant_id, bytes(card.packed)) for card in Scorecard.objects.all()} == kept != set()
