"""How a proposal's variant is projected to perform in production."""

from collections.abc import Iterable
from typing import Any

from evolution.core.guard.rollouts import Floors, floors_within, pessimistic_floors
from evolution.core.ratings.judges import overall_pass_mark, traffic_judge
from evolution.core.review.trades import Saving
from evolution.core.settings.scenario import Settings
from evolution.core.statistics import Estimate, paired_change
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.projections import RELATIVE, from_offline
from evolution.core.tuning.values import Basis, Projection, Projections
from evolution.models import Proposal, Scenario, Variant
from evolution.queries.review.evidence import Comparison, Pair, evidence_for
from evolution.queries.review.trades import margin_of, trade_of
from evolution.queries.traffic.metrics import Traffic, comparable_model, traffic_of


def measured_live(scenario: Scenario, variant: Variant) -> Projections:
    return _measured(_live_traffic(scenario, variant))


def _live_traffic(scenario: Scenario, variant: Variant) -> Traffic | None:
    model = comparable_model(scenario)
    return traffic_of(scenario, model=model, variant=variant.name, with_muted=False, with_crashes=True).get(
        variant.name
    )


def _measured(traffic: Traffic | None) -> Projections:
    return {
        metric: Projection(**vars(figure), basis=Basis.MEASURED, why=f"Measured on {counted(figure.n, 'session')}.")
        for metric, figure in (traffic.estimates if traffic else {}).items()
    }


def measures_alike(settings: Settings, traffic: Traffic) -> bool:
    """Says whether the problems' scores measure what production's outcomes do, so that a change carries over.

    A problem is one turn, and not a conversation. A judge's verdicts are like no outcomes but that same judge's.
    """
    if settings.traces.counting.has_turns:
        return False
    scorers, judge = settings.evolution.evaluate.scorers, traffic_judge(settings)
    if judge and traffic.pass_rates.judged:
        is_its_scorer = [each.title for each in scorers] == [judge.name] and scorers[0].uses_judge
        return is_its_scorer and overall_pass_mark(settings) == judge.pass_at and not traffic.pass_rates.reported
    return not any(each.uses_judge for each in scorers)


def offline_changes(pairs: Iterable[Pair], settings: Settings, traffic: Traffic | None) -> dict[Metric, Estimate]:
    """Estimates the change in the live traffic's pass rate and score, if the evaluations measure the same thing.

    Latency is left out: offline, it says more about the run's concurrency than about the variant.
    """
    scores, pass_threshold = [pair.scores for pair in pairs if pair.scores], overall_pass_mark(settings)
    if not (scores and traffic and measures_alike(settings, traffic)):
        return {}
    before, after = zip(*scores, strict=True)
    passes = ([float(score >= pass_threshold) for score in side] for side in (before, after))
    return {Metric.PASS_RATE: paired_change(*passes).change, Metric.SCORE: paired_change(before, after).change}


def live_projection(proposal: Proposal, evidence: list[Comparison] | None = None) -> Projections:
    """Projects production metrics. For an open proposal, adds the offline change to the live variant's metrics now."""
    stored = {metric: Projection(**proposal.projection[metric]) for metric in Metric if metric in proposal.projection}
    if stored or not proposal.is_open or "score" not in proposal.projection or proposal.is_imported:
        return stored
    if proposal.fix_run:
        # Its problems were picked for their mistakes, so they say nothing of how traffic will score.
        return {}
    basis, scenario = proposal.projection["score"]["basis"], proposal.scenario
    traffic = _live_traffic(scenario, proposal.replaces)
    if not (live := _measured(traffic)):
        return {}
    evidence = evidence or evidence_for(proposal)
    pairs = (pair for comparison in evidence if comparison.split == basis for pair in comparison.pairs)
    changes = offline_changes(pairs, scenario.settings, traffic)
    trade = trade_of(proposal, evidence)
    return from_offline(changes | cost_changes(trade.saving if trade else None), live)


def cost_changes(saving: Saving | None) -> dict[Metric, Estimate]:
    return {Metric(saving.unit): saving.change} if saving else {}


def stored_form(projection: Projections) -> dict[str, Any]:
    return {metric.value: figure.model_dump(mode="json") for metric, figure in projection.items()}


def floors_of(proposal: Proposal, projection: Projections) -> Floors:
    if hasattr(proposal, "rollout"):
        return proposal.rollout.terms.floors
    run, watched = proposal.evidence_run, proposal.scenario.settings.guard.watched
    # A trade is held to the saving that it was approved for.
    saved = [metric for metric in RELATIVE if metric in projection and projection[metric].basis == Basis.OFFLINE]
    floors = pessimistic_floors(projection, [*watched, *saved])
    if run and run.within and (margin := margin_of(proposal, evidence_for(proposal))):
        return floors_within(floors, margin, live=measured_live(proposal.scenario, proposal.replaces))
    return floors
