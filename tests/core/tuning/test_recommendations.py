from statistics import median

import pytest
from pydantic import ValidationError

from benchmarks.tuning import simulate
from evolution.core.settings.tuning import Tuning
from evolution.core.traffic.metrics import Metric
from tests.core.tuning.builders import BASELINE, EXAMPLE, TEMPERATURE, at, baseline, known, plan, sums

FIXED = {"temperature": {"value": 0.2}}


def is_experiment(cycle):
    return cycle.reason.startswith("An experiment")


def test_with_no_traffic_candidates_are_listed_and_nothing_is_projected():
    cycle = plan(EXAMPLE, baseline(EXAMPLE))
    assert [point.projection for point in cycle.points] == [{}] * 5
    assert (cycle.front, cycle.best, cycle.proposal, cycle.sessions_needed) == ([], None, None, 30)


def test_no_variant_is_called_best_on_under_thirty_sessions():
    early = plan(EXAMPLE, baseline(EXAMPLE, sums(0.6, 29)))
    assert (early.best, early.proposal, early.sessions_needed) == (None, None, 1)
    assert plan(EXAMPLE, baseline(EXAMPLE, sums(0.6, 30))).best == BASELINE


def test_the_fronts_highest_pass_rate_is_proposed_as_an_experiment():
    cycle = plan(EXAMPLE, baseline(EXAMPLE, sums(0.6, avg_latency_ms=1000)))
    assert cycle.metrics == [Metric.PASS_RATE, Metric.LATENCY]
    assert cycle.front == ["baseline-v0-t0.15", "baseline-v0-s120"]
    assert (cycle.proposal, is_experiment(cycle)) == ("baseline-v0-s120", True)
    assert "a rule of thumb, its pass rate would be 66.0%, against 60.0%" in cycle.reason


def test_an_extra_metric_counts_for_the_front_only_when_the_scenario_adds_it():
    variants = at(0.2, sums(0.8, cost=2)), at(0.5, sums(0.6, cost=1))
    assert plan(FIXED, *variants).front == ["t0.2"]
    assert plan(FIXED, *variants, metrics=["cost"]).front == ["t0.5", "t0.2"]


def test_equal_variants_share_the_front_and_the_live_one_stays():
    cycle = plan(FIXED, at(0.2, sums(0.8)), at(0.5, sums(0.8)))
    assert (cycle.front, cycle.best, cycle.proposal) == (["t0.5", "t0.2"], "t0.2", None)


def test_an_unreported_latency_is_not_a_latency_of_zero():
    assert plan(FIXED, at(0.2, sums(0.8)), at(0.5, sums(0.6, avg_latency_ms=900))).front == ["t0.5", "t0.2"]


def test_a_rejected_candidate_gives_way_to_the_next():
    rejected = known("baseline-v0-s120", {"temperature": 0.2, "max_steps": 120, "max_llm_calls": 90}, declined=True)
    assert plan(EXAMPLE, baseline(EXAMPLE, sums(0.6)), rejected).proposal == "baseline-v0-t0.15"


def test_a_rolled_back_variant_is_neither_proposed_nor_built_on_however_well_it_did():
    cycle = plan(TEMPERATURE, at(0.2, sums(0.6)), at(0.25, sums(0.9), declined=True))
    assert (cycle.best, cycle.candidates, cycle.proposal) == ("t0.2", ["t0.2-t0.15"], None)
    assert cycle.point("t0.25").declined


def test_a_variant_outside_todays_bounds_is_not_proposed():
    assert plan({"temperature": {"value": 0.2, "max": 0.4}}, at(0.2, sums(0.6)), at(0.5, sums(0.9))).proposal is None


def test_a_few_lucky_sessions_do_not_outbid_the_rest():
    first = baseline(EXAMPLE, sums(0.6))
    cycle = plan(EXAMPLE, first, known("lucky", first.content.parameters | {"temperature": 0.25}, sums(1, 3)))
    assert (cycle.best, cycle.proposal) == (BASELINE, "baseline-v0-s120")


def test_a_barely_tried_candidate_is_an_experiment_once_nothing_else_is_left():
    cycle = plan(TEMPERATURE, at(0.2, sums(0.6)), at(0.15, sums(0.5)), at(0.25, sums(1, 3)), steps="fixed")
    assert (cycle.proposal, is_experiment(cycle), cycle.sessions_needed) == ("t0.25", True, 27)


def test_an_experiment_is_given_time_before_the_next():
    cycle = plan(TEMPERATURE, at(0.15, sums(0.5, 12)), at(0.2, sums(0.6)))
    assert (cycle.best, cycle.proposal, cycle.sessions_needed) == ("t0.2", None, 18)


@pytest.mark.parametrize(
    ("rate", "proposal", "needed"), [(0.8, "t0.5", None), (0.65, "t0.5", 2100), (0.62, None, 18000)]
)
def test_a_measured_lead_is_proposed_unless_too_close_to_call_and_says_what_would_tell(rate, proposal, needed):
    cycle = plan(FIXED, at(0.2, sums(0.6)), at(0.5, sums(rate)))
    assert (cycle.proposal, is_experiment(cycle), cycle.sessions_needed) == (proposal, False, needed)


def test_a_chance_lead_of_an_older_prompt_does_not_undo_the_live_one():
    cycle = plan(TEMPERATURE, at(0.2, sums(0.6), "new", prompt="Think first."), at(0.2, sums(0.61), "old"))
    assert cycle.proposal == "new-t0.15"


@pytest.mark.parametrize(("floor", "expected"), [(0.5, "t0.9"), (0.75, "t0.5"), (0.85, None), (0.95, None)])
def test_a_policy_can_prefer_the_fastest_above_a_pass_rate(floor, expected):
    variants = [
        at(temperature, sums(rate, avg_latency_ms=latency))
        for temperature, rate, latency in [(0.2, 0.9, 3000), (0.5, 0.8, 2000), (0.9, 0.6, 1000)]
    ]
    assert plan(FIXED, *variants, policy={"prefer": "fastest", "min_pass_rate": floor}).proposal == expected


def test_a_policy_says_when_its_metric_is_not_reported():
    cycle = plan(EXAMPLE, baseline(EXAMPLE, sums(0.6)), policy="cheapest")
    assert cycle.proposal is None
    assert cycle.reason.startswith("The policy needs the cost")


def test_a_choice_of_which_nothing_is_known_is_tried_unless_nothing_can_be_gained():
    declared = {"model": {"value": "a", "choices": ["a", "b"]}}
    assert plan(declared, baseline(declared, sums(0.6))).proposal == "baseline-v0-model-b"
    assert plan(declared, baseline(declared, sums(1))).proposal is None


@pytest.mark.parametrize("rates", [(0.85, 0.85), (0.89, 0.895), (0.9, 0.9), (0.87, 0.9)])
def test_at_the_peak_with_its_neighbours_measured_nothing_is_proposed(rates):
    cycle = plan(TEMPERATURE, at(0.7, sums(0.9)), at(0.65, sums(rates[0])), at(0.75, sums(rates[1])))
    assert cycle.proposal is None


def test_a_neighbour_that_measured_higher_has_its_own_neighbour_tried():
    cycle = plan(TEMPERATURE, at(0.7, sums(0.9)), at(0.65, sums(0.89)), at(0.75, sums(0.905)))
    assert (cycle.best, cycle.proposal) == ("t0.75", "t0.75-t0.8")


def test_adaptive_steps_reach_a_simulated_peak_in_five_cycles_and_fixed_ones_do_not():
    def arrival(steps):
        journeys = [simulate(start=0.2, peak=0.7, tuning=Tuning(steps=steps), seed=seed, cycles=6) for seed in range(9)]
        return median(each.arrival for each in journeys)

    assert arrival("adaptive") <= 5 < arrival("fixed")


@pytest.mark.parametrize(
    "given", [{"policy": "nicest"}, {"max_candidates": 0}, {"metrics": ["joy"]}, {"rules": {"t": {"up": {}}}}]
)
def test_a_mistaken_setting_is_refused(given):
    with pytest.raises(ValidationError):
        Tuning(**given)


@pytest.mark.parametrize(("may_step", "opening"), [(True, "An experiment: "), (False, "The change: ")])
def test_the_reason_names_every_parameter_that_differs_from_the_live_variant(may_step, opening):
    declared = {"model": {"value": "large"}} | (TEMPERATURE if may_step else FIXED)
    live = known("live", {"model": "large", "temperature": 0.2}, sums(0.6))
    best = known("best", {"model": "small", "temperature": 0.5}, sums(0.8), prompt="Be kind.")
    cycle = plan(declared, live, best, steps="fixed", rules={"temperature": {"higher": {"pass_rate": 1.1}}})
    temperature = cycle.point(cycle.proposal).parameters["temperature"]
    assert cycle.reason.startswith(f"{opening}model large → small, temperature 0.2 → {temperature}, edited text.")
