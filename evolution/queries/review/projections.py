"""What a proposal promises: its scores, its trade of score for cost, and how it should do in production."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import Min, QuerySet, Sum
from django.utils import timezone

from evolution.core.guard.rollouts import Floors, Terms, floors_within, pessimistic_floors, staged_for
from evolution.core.ratings.judges import overall_pass_mark, traffic_judge
from evolution.core.review.trades import DAYS_IN_A_MONTH, Claim, Saving, Trade, Volume
from evolution.core.settings.scenario import Settings
from evolution.core.statistics import Estimate, paired_change
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric
from evolution.core.traffic.traces import PRODUCTION, UNTAGGED
from evolution.core.tuning.projections import RELATIVE, from_offline
from evolution.core.tuning.values import Basis, Projection, Projections
from evolution.models import Proposal, Scenario, Session, Variant
from evolution.queries.review.evidence import Comparison, Pair, evidence_for, is_unbiased
from evolution.queries.search.costs import saving_between
from evolution.queries.traffic.metrics import Traffic, comparable_model, traffic_of

DAY = timedelta(days=1)


class Outlook:
    """A proposal's evidence, and all that follows from it. Each part is read once."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal, self.scenario = proposal, proposal.scenario

    @cached_property
    def evidence(self) -> list[Comparison]:
        return evidence_for(self.proposal)

    @cached_property
    def trade(self) -> Trade | None:
        """The trade as the problems show it, if it seeks a saving or changes the model, and its scoring has ended."""
        proposal = self.proposal
        run, before, after = proposal.evidence_run, proposal.replaces, proposal.variant
        if run is None or run.setup is None or not run.is_finished or proposal.is_imported:
            return None
        if run.within is None and run.settings.task_model(before.content) == run.settings.task_model(after.content):
            return None
        if not (scored := [each for each in self.evidence if each.result and not each.pending]):
            return None
        claim, fair = None, next((each for each in scored if is_unbiased(proposal, each)), None)
        if fair and run.within is not None:
            claim = Claim.of(
                fair.paired_scores, allowed_score_loss=run.within, basis="held-out" if fair.held_back_of else "test"
            )
        saving = saving_between(run, before, after, [pair.problem for each in scored for pair in each.pairs])
        models = run.setup.model_of(before), run.setup.model_of(after)
        return Trade(run.within, claim, saving, models, currency=run.settings.currency)

    @cached_property
    def trade_at_todays_traffic(self) -> Trade | None:
        """Adds the last month's production traffic. Less than a day of it counts as a whole day's."""
        if not (self.trade and self.proposal.is_open):
            return self.trade
        recent = self._sessions_of(days=DAYS_IN_A_MONTH).aggregate(calls=Sum("iterations"), since=Min("started_at"))
        if not recent["calls"]:
            return self.trade
        live = self.proposal.replaces.name
        traffic = traffic_of(self.scenario, variant=live, with_muted=False).get(live)
        cost = traffic.estimates.get(Metric.COST) if traffic else None
        days = max((timezone.now() - recent["since"]) / DAY, 1)
        return replace(self.trade, volume=Volume(recent["calls"], days, cost.value if cost else None))

    @property
    def margin(self) -> float:
        """The loss of score that its saving excuses."""
        return (self.trade.margin if self.trade else None) or 0

    @cached_property
    def live(self) -> Projections:
        """The figures of the variant that it replaces, in production."""
        return measured(self._traffic)

    @cached_property
    def projection(self) -> Projections:
        """Projects production metrics. While it is open, that is the offline change added to today's live figures."""
        proposal, known = self.proposal, self.proposal.projection
        stored = {metric: Projection(**known[metric]) for metric in Metric if metric in known}
        if stored or not proposal.is_open or "score" not in known or proposal.is_imported:
            return stored
        # A fix's problems were picked for their mistakes, so they say nothing of how traffic will score.
        if proposal.fix_run or not self.live:
            return {}
        pairs = (pair for each in self.evidence if each.split == known["score"]["basis"] for pair in each.pairs)
        changes = offline_changes(pairs, self.scenario.settings, self._traffic)
        return from_offline(changes | cost_changes(self.trade.saving if self.trade else None), self.live)

    @cached_property
    def floors(self) -> Floors:
        """Those that its approval froze, or else those that an approval would set."""
        if hasattr(self.proposal, "rollout"):
            return self.proposal.rollout.terms.floors
        if self.proposal.fix_run:
            # It projects nothing, and is held to doing no worse than now, give or take the guard's margin.
            now = pessimistic_floors(self.live, [Metric.PASS_RATE])
            return floors_within(now, self.scenario.settings.guard.all_margins[Metric.PASS_RATE], live=self.live)
        # A trade is held to the saving that it was approved for.
        saved = [each for each in RELATIVE if each in self.projection and self.projection[each].basis == Basis.OFFLINE]
        floors = pessimistic_floors(self.projection, [*self.scenario.settings.guard.watched, *saved])
        return floors_within(floors, self.margin, live=self.live) if self.margin else floors

    @cached_property
    def weekly_sessions(self) -> int:
        """Counts last week's sessions of the kind that a canary would be judged on."""
        return self._sessions_of(days=7).exclude(variant=UNTAGGED).count() if self.live else 0

    @property
    def suggested_terms(self) -> Terms:
        return replace(staged_for(self.weekly_sessions), floors=self.floors, within=self.margin)

    @cached_property
    def _traffic(self) -> Traffic | None:
        return live_traffic(self.scenario, self.proposal.replaces)

    def _sessions_of(self, *, days: int) -> QuerySet[Session]:
        now = timezone.now()
        return self.scenario.sessions.filter(environment=PRODUCTION, started_at__range=(now - days * DAY, now))


def live_traffic(scenario: Scenario, variant: Variant) -> Traffic | None:
    model = comparable_model(scenario)
    return traffic_of(scenario, model=model, variant=variant.name, with_muted=False, with_crashes=True).get(
        variant.name
    )


def measured(traffic: Traffic | None) -> Projections:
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


def cost_changes(saving: Saving | None) -> dict[Metric, Estimate]:
    return {Metric(saving.unit): saving.change} if saving else {}


def stored_form(projection: Projections) -> dict[str, Any]:
    return {metric.value: asdict(figure) for metric, figure in projection.items()}
