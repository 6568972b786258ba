import pytest

from evolution.core.traffic.metrics import Metric
from evolution.queries.review.projections import live_traffic, measured
from evolution.queries.rollouts.mutes import mutes_in_force
from evolution.queries.traffic.tuning import plan_tuning
from evolution.workflows.review.revisions import propose_again
from evolution.workflows.rollouts.deployments import roll_back
from evolution.workflows.rollouts.mutes import mute_guard, unmute_guard
from tests.support.scenarios import approve, propose
from tests.support.traffic import figures, guard, report, serve, sessions

FLOOR = {Metric.PASS_RATE: 0.8}


@pytest.fixture
def again(scenario, reviewer):
    """A change that an outage got rolled back, proposed again with a mute of half an hour."""
    report(scenario, *sessions(100, 0.8))
    first = approve(propose(scenario), reviewer)
    serve(scenario, first.variant, 100, 0)
    roll_back(actor=reviewer, scenario=scenario, deployment=2, reason="It failed.")
    return propose_again(actor=reviewer, proposal=scenario.proposals.get(), reason="An outage.", mute_minutes=30)


def test_a_mute_shows_with_no_rollout_under_way_until_it_is_ended(scenario, again, pages, reviewer):
    words = f"muted the guard for {again.variant} only"
    assert all(words in pages(reviewer).get(each.get_absolute_url()).text for each in (scenario, again))
    unmute_guard(actor=reviewer, scenario=scenario)
    assert words not in pages(reviewer).get(scenario.get_absolute_url()).text


def test_the_mute_of_a_change_that_is_proposed_again_covers_that_change(scenario, again, second_reviewer):
    serve(scenario, approve(again, second_reviewer, floors=FLOOR).variant, 50, 0)
    found = guard(scenario)
    assert (found.state, found.left_out, found.muted_until is None) == ("collecting", {"muted": 50}, False)


def test_it_does_not_cover_an_unrelated_rollout(scenario, again, reviewer):
    other = approve(propose(scenario, "Know about bees."), reviewer, floors=FLOOR).variant
    assert guard(scenario).muted_until is None
    serve(scenario, other, 50, 0)
    assert guard(scenario).state == "idle"


def test_the_outage_that_ended_a_rollout_is_not_held_against_the_change(scenario, again, second_reviewer, later):
    variant = approve(again, second_reviewer).variant
    later(minutes=31)
    serve(scenario, variant, 100, 0.9)
    assert plan_tuning(scenario).best == variant.name


def test_tuning_and_projections_leave_out_muted_sessions_and_say_so(scenario, reviewer, later):
    report(scenario, *sessions(100, 0.8))
    variant = approve(propose(scenario), reviewer).variant
    serve(scenario, variant, 100, 0.9)
    later(minutes=10)
    failures = serve(scenario, variant, 100, 0, iteration=1)
    report(scenario, *(each | {"iteration": 2, "variant": "baseline"} for each in failures[:10]))
    mute_guard(actor=reviewer, scenario=scenario, minutes=10, minutes_back=5, reason="The provider is down.")

    cycle = plan_tuning(scenario)
    assert (cycle.best, [each.pass_rate for each in cycle.variants]) == (variant.name, [0.8, 0.9])
    assert "Left out: 100 sessions that began while the guard was muted." in cycle.warnings
    assert measured(live_traffic(scenario, variant))[Metric.PASS_RATE].value == 0.9
    assert figures(scenario, variant.name)[Metric.PASS_RATE] == 0.45


def test_lifting_one_mute_leaves_the_others(scenario, again, pages, api, reviewer):
    outage = mute_guard(actor=reviewer, scenario=scenario, minutes=10, reason="The provider is down.")
    client, for_the_change = pages(reviewer), mutes_in_force(scenario).get(variant=again.variant)
    assert client.get(scenario.get_absolute_url()).text.count('name="mute"') == 2
    answers = [client.post("/scenarios/quiz/unmute/", {"mute": for_the_change.pk}).status_code for _ in range(2)]
    assert (answers, list(mutes_in_force(scenario))) == ([302, 409], [outage])

    other = mute_guard(actor=reviewer, scenario=scenario, minutes=60, reason="Again.", variant=again.variant)
    approve(propose(scenario, "Know about bees."), reviewer)
    assert api(reviewer, "scenarios/quiz/guard/unmute", {}).json()["muted_until"] is None
    assert list(mutes_in_force(scenario)) == [other]
