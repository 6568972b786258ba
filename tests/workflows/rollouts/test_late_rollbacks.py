"""A variant is rolled back after its own rollout has ended."""

from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from evolution.models import Rollout
from evolution.queries.rollouts.deployments import current_deployment, rolled_back_ids
from evolution.queries.rollouts.guard import report_of
from evolution.queries.rollouts.track_record import fate_of
from evolution.queries.search.reflection import rejected_changes
from evolution.workflows.review.revisions import propose_again
from evolution.workflows.rollouts.deployments import roll_back
from tests.support.scenarios import approve, propose
from tests.support.traffic import guard, serve


def roll_back_to(scenario, reviewer, name):
    seen = current_deployment(scenario).number
    roll_back(actor=reviewer, scenario=scenario, deployment=seen, reason="Customers complain.", to=name)


def fates(scenario):
    return [fate_of(each, current_deployment(scenario)) for each in scenario.rollouts.order_by("id")]


@pytest.mark.parametrize("targets", [[None, None], ["baseline-v0"]], ids=["in turn", "at once"])
def test_a_live_variant_that_is_rolled_back_after_a_later_canary_says_so(scenario, variant, reviewer, pages, targets):
    serve(scenario, variant, 40)
    assert guard(scenario).state == "healthy"
    approve(propose(scenario, "Know about bees."), reviewer, traffic=10)
    for name in targets:
        roll_back_to(scenario, reviewer, name)

    rollout = variant.rollouts.get()
    assert (fates(scenario), report_of(rollout).state) == (["rolled back"] * 2, "idle")
    assert variant.pk in rolled_back_ids(scenario)
    assert len(rejected_changes(scenario, "rules")) == 2
    assert f"/proposals/{rollout.proposal_id}/again/" in pages(reviewer).get(rollout.get_absolute_url()).text
    assert propose_again(actor=reviewer, proposal=rollout.proposal, reason="An outage.", mute_minutes=5).is_open


def test_the_migration_finds_the_same_rollbacks(scenario, variant, reviewer):
    approve(propose(scenario, "Know about bees."), reviewer, traffic=10)
    roll_back_to(scenario, reviewer, None)
    assert fates(scenario) == ["live", "rolled back"]
    roll_back_to(scenario, reviewer, None)
    linked = list(Rollout.objects.values_list("rolled_back_by__number", flat=True))
    Rollout.objects.update(rolled_back_by=None)
    migration = import_module("evolution.migrations.0036_rollbacks_of_ended_rollouts")
    migration.link_rollbacks(apps, connection.schema_editor())
    assert list(Rollout.objects.values_list("rolled_back_by__number", flat=True)) == linked == [4, 5]
