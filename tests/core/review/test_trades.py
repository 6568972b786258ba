from dataclasses import replace

import pytest

from evolution.core.review.trades import Claim, Saving, Trade, Volume, problems_needed


def scores(*, same, better=0, worse=0):
    return [(1, 1)] * same + [(0, 1)] * better + [(1, 0)] * worse


def trade(results, allowed_score_loss=0.02, after=0.0005):
    claim = Claim.of(results, allowed_score_loss=allowed_score_loss, basis="test") if results else None
    return Trade(allowed_score_loss, claim, Saving.of("cost", [(0.01, after)] * 5), ("large", "small"))


def test_the_headline_gives_the_worst_case_the_saving_and_the_money():
    shown = replace(trade(scores(same=300)), volume=Volume(calls=1000, days=10, mean_cost=None))

    assert shown.headline == "No worse than −0.01, and 95% cheaper: about $28.50 a month at today's traffic."


def test_money_goes_by_the_cost_that_traffic_reports():
    shown = replace(trade(scores(same=300)), volume=Volume(calls=1000, days=10, mean_cost=0.1))

    assert shown.monthly_saving == pytest.approx(285)


def test_there_is_no_money_without_traffic_or_without_a_price():
    in_tokens = replace(trade(scores(same=300)), saving=Saving.of("tokens", [(100, 60)]), volume=Volume(9, 1, None))

    assert trade(scores(same=300)).headline == "No worse than −0.01, and 95% cheaper."
    assert in_tokens.headline == "No worse than −0.01, and 40% fewer tokens."


@pytest.mark.parametrize(
    "results", [scores(same=20), scores(same=44, better=3, worse=3), [(0.5, 0.5), (0.7, 0.75)] * 10]
)
def test_the_problems_needed_are_about_as_many_as_show_the_margin(results):
    times = problems_needed(results, allowed_score_loss=0.02) / len(results)

    assert Claim.of(results * round(times * 1.15), allowed_score_loss=0.02, basis="test").is_shown
    assert not Claim.of(results * round(times * 0.8), allowed_score_loss=0.02, basis="test").is_shown


def test_too_few_problems_make_no_claim_and_say_how_many_would():
    unshown = trade(scores(same=20))

    assert unshown.headline == "95% cheaper, but not shown to be within 0.02 of the live score."
    assert "About 140 problems would show the margin" in unshown.details[0]


def test_a_loss_beyond_the_margin_promises_no_number_of_problems():
    assert "no number of such problems" in trade(scores(same=90, worse=10)).details[0]


def test_a_variant_that_saves_nothing_earns_no_margin():
    assert (trade(None).margin, trade(None, after=0.02).margin) == (0.02, None)


@pytest.mark.parametrize("costs", [[(1000, 999)] * 50, [(100, 60), (100, 130)] * 5, [(100, 50)]])
def test_a_saving_that_is_negligible_or_could_be_chance_earns_no_margin(costs):
    slight = replace(trade(scores(same=300)), saving=Saving.of("cost", costs))

    assert slight.margin is None
    assert "gets no margin" in " ".join(slight.details)
