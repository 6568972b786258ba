"""What work would cost in money, worked out without calling a model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

from django.db.models import Avg, Count, F, Q, QuerySet, Sum
from django.db.models.functions import Length

from evolution.core.content import Content
from evolution.core.problems import Split, Splits
from evolution.core.search.fixes import for_a_fix
from evolution.core.search.subsets import size_for_comparison, size_for_test
from evolution.core.settings.models import Endpoint, Models
from evolution.core.spending import CHARACTERS_IN_A_TOKEN, CostEstimate, MonthlyBudget, Role
from evolution.core.text import as_text
from evolution.models import LedgerEntry, Proposal, Purpose, Run, Scenario, Session, Variant
from evolution.queries.failures.briefs import session_brief
from evolution.queries.ledger import monthly_budget
from evolution.queries.rollouts.deployments import live_variant

EVALUATIONS_READ, SESSIONS_MEASURED = 100, 20
# Guesses in tokens, for a model that the scenario has not called yet.
REPLY, JUDGES_INSTRUCTIONS, REFLECTIONS_REPLY, READINGS_REPLY = 200, 400, 1500, 800
MOST_CASES_REFLECTED_ON, USUAL_REFLECTIONS = 100, 10
MEAN_COST = Sum("cost") / Sum(F("calls") - F("failed_calls"))


class Rate(NamedTuple):
    """The cost of one call, if it is known."""

    cost: float | None
    is_guess: bool = False


class Estimates:
    """Estimates from a variant's earlier calls at today's prices, or else from the length of its texts.

    The variant is by default the live one, and `model` by default its own. Nothing is read until it is asked for.
    Given the problems of a `fix`, it goes by those and by a fix's judges.
    """

    def __init__(
        self,
        scenario: Scenario,
        variant: Variant | None = None,
        *,
        model: Endpoint | None = None,
        fix: Splits | None = None,
    ) -> None:
        self.scenario, self._variant, self._model, self._fix = scenario, variant, model, fix
        self.settings = for_a_fix(scenario.settings) if fix else scenario.settings
        self.search = self.settings.evolution.gepa

    @classmethod
    def like(cls, run: Run | None, scenario: Scenario, variant: Variant | None = None) -> Self:
        """Estimates work on a run's own problems, if it is a fix."""
        if run is None or run.fixes_id is None:
            return cls(scenario, variant)
        stored = scenario.problems.in_bulk([pk for problems in run.splits.values() for pk in problems])
        return cls(
            scenario, variant, fix={split: [stored[pk].example for pk in run.problems(split)] for split in Split}
        )

    def of(self, calls: int, *, reflections: int = 0) -> CostEstimate:
        """Estimates this many metric calls, each with its judges, and reflections."""
        judges = sum(each.uses_judge for each in self.settings.evolution.evaluate.scorers)
        rates = self._rates(agent=calls, judge=calls * judges, reflection=reflections)
        return self._estimate(calls, reflections, rates)

    def of_search(self, calls: int, *, test_calls: int, reflections: int) -> CostEstimate:
        estimate = self.of(calls + test_calls + self._problems["must_pass"], reflections=reflections)
        cap = self.search.max_cost
        return estimate.model_copy(update={"cost": min(estimate.cost, cap)}) if estimate.cost and cap else estimate

    def of_the_rest(self, run: Run) -> CostEstimate:
        """Estimates the calls that an unfinished run may still make."""
        if run.kind == Run.Kind.SCORE:
            ordered = sum(len(each["variants"]) * len(each["problems"]) * each["samples"] for each in run.job)
            return self.of(ordered - run.metric_calls - run.test_calls)
        if run.kind == Run.Kind.DIAGNOSE:
            return self.of_diagnosis(list(Session.objects.filter(readings__run=run, readings__verdict="")))
        if run.kind != Run.Kind.REFLECT:
            return self.revision if run.kind == Run.Kind.REVISE else self.of(run.calls_left)
        test_calls = 2 * len(run.problems(Split.TEST)) * run.passes(Split.TEST) - run.test_calls
        reflections = min(run.search.max_reflection_calls - run.reflection_calls, USUAL_REFLECTIONS)
        return self.of_search(run.calls_left, test_calls=max(test_calls, 0), reflections=max(reflections, 0))

    def of_diagnosis(self, sessions: Sequence[Session]) -> CostEstimate:
        """Estimates a reading of each session, from earlier readings or else from their length, and one grouping."""
        model, calls = self.settings.evolution.require_models().for_reflection, len(sessions) + bool(sessions)
        earlier = self._answered.filter(purpose=Purpose.DIAGNOSIS, model=model.model).aggregate(mean=MEAN_COST)["mean"]
        rate = Rate(earlier)
        if model.price and not earlier:
            some = sessions[:: len(sessions) // SESSIONS_MEASURED + 1]
            length = fmean([len(session_brief(each, live=self.variant).request()) for each in some] or [0])
            rate = Rate(model.price.of(read=round(length / CHARACTERS_IN_A_TOKEN), written=READINGS_REPLY), True)
        return self._estimate(calls, 0, [(rate, calls)])

    @cached_property
    def budget(self) -> MonthlyBudget | None:
        return monthly_budget(self.scenario)

    @property
    def scoring(self) -> CostEstimate:
        return self.of_scoring(1)

    @property
    def trial(self) -> CostEstimate:
        return self.of(2)

    @property
    def revision(self) -> CostEstimate:
        return self.of(self.scoring.calls, reflections=1)

    @property
    def tuning(self) -> CostEstimate:
        return self.of(self.search.max_metric_calls + self._problems["must_pass"])

    @property
    def judge_search(self) -> CostEstimate:
        calls = self.search.max_metric_calls
        reflections = min(self.search.max_reflection_calls, USUAL_REFLECTIONS)
        return self._estimate(calls, reflections, self._rates(judge=calls, reflection=reflections))

    @cached_property
    def open_proposals(self) -> int:
        return self.scenario.proposals.filter(status=Proposal.Status.OPEN).count()

    @property
    def rescoring(self) -> CostEstimate:
        return self.of_scoring(self.open_proposals)

    def of_scoring(self, proposals: int) -> CostEstimate:
        """Estimates the scoring of this many proposals, which share the live variant's scores."""
        if not (proposals and self.settings.evolution.can_evaluate):
            return self.of(0)
        sizes, budget, passes = self._problems, self.search.max_metric_calls, self.search.test_passes
        compared = sizes["validation"] or (0 if sizes["test"] else sizes["train"])
        each = size_for_comparison(compared, calls=budget)
        each += passes * size_for_test(sizes["test"], calls=budget, passes=passes)
        return self.of((proposals + 1) * each + proposals * sizes["must_pass"])

    def by_model(self, others: Mapping[str, Endpoint]) -> dict[str, "Estimates"]:
        """Returns estimates for the variant's own model, which has no name here, and for each of the others."""
        found = {"": self} if self.settings.evolution.can_evaluate else {}
        for name, model in others.items():
            priced = (self.settings.evolution.models or Models(task=model)).priced(model)
            found[name] = Estimates(self.scenario, self.variant, model=priced)
        return found

    def _rates(self, **calls: int) -> list[tuple[Rate, int]]:
        return [(self._rate(Role(role)), number) for role, number in calls.items() if number]

    def _estimate(self, calls: int, reflections: int, parts: list[tuple[Rate, int]]) -> CostEstimate:
        costs = [rate.cost * number for rate, number in parts if rate.cost is not None]
        return CostEstimate(
            calls=calls,
            reflections=reflections,
            cost=sum(costs) if len(costs) == len(parts) else None,
            currency=self.settings.currency,
            is_guess=any(rate.is_guess for rate, _ in parts),
            budget_left=self.budget.left if self.budget else None,
        )

    def _rate(self, role: Role) -> Rate:
        if role == Role.AGENT:
            return self._agent
        if (models := self.settings.evolution.models) is None:
            return Rate(None)
        model = models.for_judging if role == Role.JUDGE else models.for_reflection
        if model.price is None:
            return Rate(None)
        if mean := self._mean_costs.get((role, model.model)):
            return Rate(mean)
        case = self._input_tokens + REPLY
        if role == Role.JUDGE:
            case += len(as_text(self._fix[Split.TRAIN][0].extra)) // CHARACTERS_IN_A_TOKEN if self._fix else 0
            return Rate(model.price.of(read=JUDGES_INSTRUCTIONS + case, written=REPLY), is_guess=True)
        most_cases = self.search.minibatch_size if self.search.strategy == "classic" else MOST_CASES_REFLECTED_ON
        read = _tokens_in(self.variant.content) + case * min(self._problems["train"], most_cases)
        return Rate(model.price.of(read=read, written=REFLECTIONS_REPLY), is_guess=True)

    @cached_property
    def variant(self) -> Variant:
        return self._variant or live_variant(self.scenario)

    @cached_property
    def _agent(self) -> Rate:
        model = self._model or self.settings.task_model(self.variant.content)
        price = model.price if model else None
        if not self.settings.evolution.runner.calls_the_task_model:
            used = self._used_by(self.variant) or self._used_by(live_variant(self.scenario))
            costs = [cost for cost, *_ in used if cost is not None]
            return Rate(fmean(costs) if costs else None)
        if model is None or price is None:
            return Rate(None)
        used = self._used_by(self.variant)
        if costs := [price.of_call(total, read=read, cached=cached) for _, total, read, cached in used if total]:
            return Rate(fmean(costs))
        read = _tokens_in(self.variant.content) + self._input_tokens
        replies = [total - sent for _, total, sent, _ in self._used_by(live_variant(self.scenario)) if total and sent]
        written = round(fmean(replies)) if replies else REPLY
        return Rate(price.of(read=read, written=min(model.max_tokens or written, written)), is_guess=True)

    def _used_by(self, variant: Variant) -> list[tuple[float | None, int | None, int | None, int | None]]:
        latest = variant.evaluations.exclude(agent_cost=None, agent_tokens=None).order_by("-id")
        return list(
            latest.values_list("agent_cost", "agent_tokens", "input_tokens", "cached_tokens")[:EVALUATIONS_READ]
        )

    @property
    def _answered(self) -> QuerySet[LedgerEntry]:
        priced = LedgerEntry.objects.of(self.scenario).filter(currency=self.settings.currency, unpriced_calls=0)
        return priced.exclude(cost=None).filter(calls__gt=F("failed_calls"))

    @cached_property
    def _mean_costs(self) -> dict[tuple[str, str], float]:
        # A reading of one session says nothing of what a search's reflection costs.
        means = self._answered.exclude(purpose=Purpose.DIAGNOSIS).values_list("role", "model").annotate(mean=MEAN_COST)
        return {(role, model): mean for role, model, mean in means}

    @cached_property
    def _problems(self) -> dict[str, int]:
        flags = {"train": "in_train", "validation": "in_validation", "test": "in_test", "must_pass": "must_pass"}
        counts = {f"of_{name}": Count("pk", filter=Q(**{flag: True})) for name, flag in flags.items()}
        sizes = dict(zip(flags, self.scenario.problems.in_use().aggregate(**counts).values(), strict=True))
        return sizes | {split.value: len(examples) for split, examples in (self._fix or {}).items()}

    @cached_property
    def _input_tokens(self) -> int:
        if self._fix:
            return round(fmean(len(each.input) for each in self._fix[Split.TRAIN]) / CHARACTERS_IN_A_TOKEN)
        some = self.scenario.problems.in_use()[:EVALUATIONS_READ]
        return round((some.aggregate(mean=Avg(Length("input")))["mean"] or 0) / CHARACTERS_IN_A_TOKEN)


def estimate_if_queued(run: Run | None) -> CostEstimate | None:
    """Says what a run may cost before any worker has begun it, as in the answer to the request that started it."""
    if run is None or run.status != Run.Status.QUEUED:
        return None
    return Estimates.like(run, run.scenario, run.best).of_the_rest(run)


def _tokens_in(content: Content) -> int:
    return sum(map(len, content.components.values())) // CHARACTERS_IN_A_TOKEN
