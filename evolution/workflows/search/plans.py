"""What a search would do and what its budget can buy, worked out without calling a model."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

from evolution.core.content import Content
from evolution.core.errors import Invalid
from evolution.core.problems import Example, Split, Splits
from evolution.core.quirks import Adaptations
from evolution.core.requests import request_for, request_warnings
from evolution.core.search.fixes import MISTAKEN_REPLY
from evolution.core.search.sampling import Budget
from evolution.core.search.subsets import size_for_search
from evolution.core.settings.models import Endpoint
from evolution.core.settings.parameters import MODEL
from evolution.core.settings.scenario import Settings
from evolution.core.spending import CostEstimate, money
from evolution.core.text import counted
from evolution.formats.scenarios.conventions import assertion_warnings
from evolution.models import FailureMode, Scenario, Variant
from evolution.queries.estimates import Estimates
from evolution.queries.failures.problems import mode_to_fix, problems_for
from evolution.queries.scenarios.settings import model_warnings
from evolution.queries.search.plans import Plan, plan_evaluation, plan_fix, require_whole_data
from evolution.queries.search.replay import replay_warnings, served_inputs
from evolution.workflows.engine.strategies import strategy_for
from evolution.workflows.engine.strategies.base import Strategy
from evolution.workflows.search.options import SearchOptions

STRATEGY_WITH_GOALS = "auto"


@dataclass(frozen=True)
class SearchPlan(Plan):
    budget: Budget
    source: Variant
    content: Content
    """What the search begins with: the source, perhaps on another model."""
    own_budget: int | None = None
    served: Sequence[Example] = ()
    """The inputs that stand in for a missing training split."""
    replay_warnings: Sequence[str] = ()
    own_problems: Splits | None = None
    """A fix's, which are stored when it is queued. Until then `splits` holds only their places."""

    @property
    def components(self) -> list[str]:
        return self.strategy.components(self.settings, self.content)

    @property
    def strategy(self) -> Strategy[Any]:
        return strategy_for(self.settings.evolution.gepa)

    @property
    def models(self) -> dict[str, Endpoint]:
        task = self.settings.task_model(self.content)
        others = {f"alternative {name}": each for name, each in self.settings.alternatives.items() if each != task}
        return self.settings.evolution.endpoints | ({"task": task} if task else {}) | others

    @property
    def children(self) -> int:
        return min(self.budget.children, self.settings.evolution.gepa.max_reflection_calls)

    @property
    def test_calls(self) -> int:
        return 2 * len(self.splits[Split.TEST]) * self.settings.evolution.gepa.test_passes

    @cached_property
    def estimate(self) -> CostEstimate:
        search, reflections = self.settings.evolution.gepa, self.children
        if self.strategy.makes_whole_passes:
            # A child that loses on its minibatch costs a reflection, and few metric calls.
            reflections = min(self.max_calls // (2 * self.minibatch), search.max_reflection_calls)
        model, own = self.settings.task_model(self.content), self.own_problems
        estimates = Estimates(self.live.scenario, self.source, model=model, fix=own)
        return estimates.of_search(self.max_calls, test_calls=self.test_calls, reflections=reflections)

    @property
    def warnings(self) -> list[str]:
        keys = {endpoint.api_key_env for endpoint in self.models.values() if endpoint.api_key_env}
        warnings = [f"The environment variable {key} is not set." for key in sorted(keys) if not os.environ.get(key)]
        words = self.strategy.wording
        if self.budget.children < words.fewest_steps:
            warnings.append(
                f"This budget pays for {counted(self.budget.children, words.step)} at most, and a search needs "
                f"{words.fewest_steps} or more. Raise max_metric_calls to at least "
                f"{self.budget.calls_for(words.fewest_steps):,}{words.cheaper_by}."
            )
        elif self.children < words.fewest_steps:
            warnings.append(f"max_reflection_calls allows only {counted(self.children, words.step)}.")
        warnings += model_warnings(self.live.scenario)
        return [*warnings, *self._price_warnings(), *self.sample_notes, *self.replay_warnings]

    def _price_warnings(self) -> Iterator[str]:
        settings = self.settings
        used = filter(None, map(settings.task_model, (self.live.content, self.content)))
        unpriced = dict.fromkeys(each.model for each in (*used, *settings.alternatives.values()) if each.price is None)
        if unpriced and settings.evolution.gepa.max_cost and settings.evolution.runner.calls_the_task_model:
            yield (
                f"There is no price for {' or '.join(unpriced)}, so max_cost counts its tokens at the task model's. "
                "Declare it under models.alternatives, with its own."
            )
        elif unpriced and self.allowed_score_loss is not None and settings.alternatives:
            yield f"There is no price for {' or '.join(unpriced)}, so its cost cannot be compared with another model's."

    @cached_property
    def all_warnings(self) -> list[str]:
        """Adds those about the data. Finding them reads every problem, so it is not done under the scenario's lock."""
        return self.warnings + ([] if self.fixes else data_warnings(self.settings, self.source))

    @property
    def goal(self) -> str:
        if self.fixes:
            return f"A fix for “{self.fixes.title}”"
        if self.allowed_score_loss is not None:
            return f"The cheapest variant within {self.allowed_score_loss:g} of the live score"
        is_a_move = self.content.parameters.get(MODEL) != self.live.parameters.get(MODEL)
        is_a_move = is_a_move and self.settings.evolution.gepa.strategy == STRATEGY_WITH_GOALS
        return (
            "The best variant on that model, even if it scores less than the live one"
            if is_a_move
            else "A better score"
        )

    @property
    def first_problem(self) -> Example:
        """Returns a training problem, so that the plan shows nothing which is held back."""
        if unstored := self.own_problems[Split.TRAIN] if self.own_problems else self.served:
            return unstored[0]
        return self.live.scenario.problems.get(pk=self.splits[Split.TRAIN][0]).example

    @property
    def request(self) -> str:
        return shown_request(self.settings, self.content, self.first_problem, self.live.scenario.adaptations)

    @staticmethod
    def _sources(own: Splits) -> str:
        kinds = Counter(MISTAKEN_REPLY in each.extra for examples in own.values() for each in examples)
        return f"{counted(kinds[True], 'session')} cut just before the mistake, and {kinds[False]:,} without it"

    def summary(self) -> dict[str, str]:
        search, sizes = self.settings.evolution.gepa, {split: len(ids) for split, ids in self.splits.items()}
        words = self.strategy.wording
        wholes = {split: f" (a sample of {whole.size:,})" for split, whole in self.sampled_from.items()}
        sealed = (
            f"Up to {self.test_calls:,} more calls, counted apart, if there is something to propose"
            if sizes[Split.TEST]
            else "No test split, so the result is measured on validation problems that the search holds back"
            if self.strategy.held_back(self)
            else "No test split, so a proposal's projection will be optimistic"
        )
        return {
            "Starts from": self.source.name + ("" if self.content == self.source.content else ", on another model"),
            **({} if self.content == self.live.content else {"Compared with": f"{self.live}, which is live"}),
            "Seeks": self.goal,
            "Data": ", ".join(f"{size:,} {split}{wholes.get(split, '')}" for split, size in sizes.items()),
            **({"Made from": self._sources(self.own_problems)} if self.own_problems else {}),
            **({"Trains on": f"{counted(len(self.served), 'input')} from served traffic"} if self.served else {}),
            "Runner": self.settings.evolution.runner.name,
            **{f"{role.capitalize()} model": f"{end.model} at {end.url}" for role, end in self.models.items()},
            "Scorer": self.settings.evolution.evaluate.name,
            "Components": ", ".join(self.components),
            "Budget": f"{search.max_metric_calls:,} metric calls and {search.max_reflection_calls:,} reflections",
            **({"Cap on tokens": f"{search.max_run_tokens:,}"} if search.max_run_tokens else {}),
            **({"Cap on cost": money(search.max_cost, self.settings.currency)} if search.max_cost else {}),
            "Strategy": search.strategy,
            "Pays for": (
                f"Up to {counted(self.children, words.step)} of {self.budget.per_child:,} calls or more"
                + (f", besides {self.budget.baseline:,} for {words.fixed_cost}" if self.budget.baseline else "")
            ),
            "Test": sealed,
            "Cost": str(self.estimate),
        }


def shown_request(
    settings: Settings, content: Content, example: Example, adaptations: Adaptations | None = None
) -> str:
    return json.dumps(request_for(settings, content, example, adaptations), indent=2, ensure_ascii=False)


def data_warnings(settings: Settings, variant: Variant) -> list[str]:
    """Warns of what a variant's requests would leave out, and of answers that would be misread."""
    rows = variant.scenario.problems.in_use().order_by().values_list("input", "expected", "extra")
    examples = [Example(*row) for row in rows]
    return request_warnings(settings, variant.content, examples) + assertion_warnings(
        each.expected for each in examples
    )


def plan_search(scenario: Scenario, *, seed: int | None = None, options: SearchOptions | None = None) -> SearchPlan:
    """Plans a search. Raises Invalid, with what to add, if the scenario cannot be searched."""
    require_whole_data(scenario)
    options = options or SearchOptions()
    if options.fix is None:
        base, own = _within_budget(seeking(plan_evaluation(scenario, seed=seed), options)), None
    else:
        base, own = _for_a_mode(mode_to_fix(scenario, options.fix), seed, options)
    source, content = options.beginning(base.live)
    budget = strategy_for(base.settings.evolution.gepa).budget(base)
    plan = SearchPlan(**vars(base), budget=budget, source=source, content=content, own_budget=options.budget)
    if not plan.components:
        subject = "The live variant" if source == base.live else f"The variant {source}"
        raise Invalid(f"{subject} of {scenario} has no component that a search may rewrite.")
    evolution = plan.settings.evolution
    evolution.require_models()
    if own:
        return replace(plan, own_problems=own)
    if not plan.splits[Split.VALIDATION]:
        raise Invalid(
            f"{scenario} has no validation problems. Add some under Problems, or as evolution.tasks in its file. "
            "With only traffic, diagnose it and fix a failure mode."
        )
    plan = replace(plan, replay_warnings=replay_warnings(scenario, plan.settings))
    if plan.splits[Split.TRAIN]:
        return plan
    if served := served_inputs(scenario, plan.settings) if evolution.gepa.use_traffic else []:
        return replace(plan, served=served)
    fields = "an input" if evolution.evaluate.needs_no_answer else "an input and an expected answer"
    raise Invalid(
        f"{scenario} has no train problems, and no served traffic to learn from. Report production traces with "
        f"{fields}, other than its validation and test problems, or add some under Problems or as evolution.train."
        + "".join(f" {warning}" for warning in plan.replay_warnings)
    )


def _for_a_mode(mode: FailureMode, seed: int | None, options: SearchOptions) -> tuple[Plan, Splits]:
    own = problems_for(mode, calls=options.budget or mode.scenario.settings.evolution.gepa.max_metric_calls)
    places = count(1)
    splits = {split: [next(places) for _ in examples] for split, examples in own.items()}
    return seeking(plan_fix(mode.scenario, mode, splits, seed=seed), options), own


def seeking(plan: Plan, options: SearchOptions) -> Plan:
    """Gives a plan its budget and goal. Only one strategy can seek a saving or move to a model, so those use it."""
    plan = plan.with_budget(options.budget) if options.budget else plan
    if options.allowed_score_loss is None and not options.model:
        return plan
    return replace(plan.with_strategy(STRATEGY_WITH_GOALS), allowed_score_loss=options.allowed_score_loss)


def _within_budget(plan: Plan) -> Plan:
    """Samples the splits, if whole passes over validation would leave the budget too few children."""
    whole = len(plan.splits[Split.VALIDATION])
    size = size_for_search(whole, calls=plan.max_calls, minibatch=plan.minibatch)
    if size == whole:
        return plan.with_sampled_test()
    # A strategy that races its children draws its own few problems from the whole split.
    makes_whole_passes = strategy_for(plan.settings.evolution.gepa).makes_whole_passes
    return (plan.sampled(Split.VALIDATION, size) if makes_whole_passes else plan).with_sampled_test()
