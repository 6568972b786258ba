"""What a run would do, worked out without calling a model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from evolution.agents.evaluator import describe_setup
from evolution.core.errors import Invalid
from evolution.core.evolution import Endpoint, Models
from evolution.core.examples import Example, Split
from evolution.core.lean import PROBES_EACH_WAY, ROUNDS, divide_validation, evidence_pairs
from evolution.core.search import FEW_CHILDREN, Budget
from evolution.core.settings import Settings
from evolution.core.text import counted, digest
from evolution.models import Scenario, Variant
from evolution.queries.deployments import live_variant
from evolution.queries.served import served_inputs


@dataclass(frozen=True)
class Plan:
    settings: Settings
    setup: dict[str, Any]
    splits: dict[Split, list[int]]
    live: Variant
    budget: Budget
    served: Sequence[Example] = ()
    """The inputs that stand in for a missing training split."""

    @property
    def components(self) -> list[str]:
        return self.settings.rewritable(self.live.components)

    @property
    def is_lean(self) -> bool:
        return self.settings.evolution.gepa.strategy == "lean"

    @property
    def models(self) -> dict[str, Endpoint]:
        return self.settings.evolution.endpoints

    @property
    def children(self) -> int:
        return min(self.budget.children, self.settings.evolution.gepa.max_reflection_calls)

    @property
    def warnings(self) -> list[str]:
        keys = {endpoint.api_key_env for endpoint in self.models.values() if endpoint.api_key_env}
        warnings = [f"The environment variable {key} is not set." for key in sorted(keys) if not os.environ.get(key)]
        if self.budget.children < FEW_CHILDREN:
            verb, cure = ("race", "") if self.is_lean else ("validate", ", or use a smaller validation split")
            warnings.append(
                f"This budget can {verb} {counted(self.budget.children, 'child', 'children')} at most, and a "
                f"search needs {FEW_CHILDREN} or more. Raise max_metric_calls to at least "
                f"{self.budget.calls_for(FEW_CHILDREN):,}{cure}."
            )
        elif self.children < FEW_CHILDREN:
            warnings.append(f"max_reflection_calls allows only {counted(self.children, 'child', 'children')}.")
        return warnings

    def summary(self) -> dict[str, str]:
        search, sizes = self.settings.evolution.gepa, {split: len(ids) for split, ids in self.splits.items()}
        sealed = (
            f"Up to {2 * sizes[Split.TEST]:,} more calls, counted apart, if there is something to propose"
            if sizes[Split.TEST]
            else "No test split, so a proposal's projection will be optimistic"
        )
        return {
            "Starts from": self.live.name,
            "Data": ", ".join(f"{size:,} {split}" for split, size in sizes.items()),
            **({"Trains on": f"{counted(len(self.served), 'input')} from served traffic"} if self.served else {}),
            "Runner": self.settings.evolution.runner.name,
            **{f"{role.capitalize()} model": f"{end.model} at {end.url}" for role, end in self.models.items()},
            "Scorer": self.settings.evolution.evaluate.name,
            "Components": ", ".join(self.components),
            "Budget": f"{search.max_metric_calls:,} metric calls and {search.max_reflection_calls:,} reflections",
            **({"Cap on tokens": f"{search.max_run_tokens:,}"} if search.max_run_tokens else {}),
            **({"Cap on cost": f"{search.max_cost:g}"} if search.max_cost else {}),
            "Strategy": search.strategy,
            "Can race" if self.is_lean else "Can validate": (
                f"About {counted(self.children, 'child', 'children')}, at {self.budget.per_child:,} calls each, "
                f"after {self.budget.baseline:,} for the {'evidence' if self.is_lean else 'live variant'}"
            ),
            "Test": sealed,
        }


def plan_evaluation(scenario: Scenario, *, seed: int | None = None, model: Endpoint | None = None) -> Plan:
    """`model` answers in place of the scenario's task model."""
    splits = {split: list(scenario.problems.in_split(split).values_list("pk", flat=True)) for split in Split}
    settings = _resolved_settings(scenario, seed, model)
    setup, live, search = describe_setup(settings), live_variant(scenario), settings.evolution.gepa
    validation = splits[Split.VALIDATION]
    scored = live.evaluations.filter(setup__digest=digest(setup), problem__in_validation=True, error="", sample=0)
    budget = Budget(
        calls=search.max_metric_calls,
        baseline=len(validation) - scored.count(),
        minibatch=min(search.minibatch_size, len(splits[Split.TRAIN]) or search.minibatch_size),
        validation=len(validation),
    )
    if search.strategy == "lean":
        held_back = len(divide_validation(validation, set(splits[Split.TRAIN]))[0])
        pairs = evidence_pairs(budget=budget.calls, held_back=held_back, has_test=bool(splits[Split.TEST]))
        # What a race takes, on average.
        budget = replace(budget, baseline=2 * pairs, validation=ROUNDS * PROBES_EACH_WAY)
    return Plan(settings, setup, splits, live, budget)


def plan_offline_tuning(scenario: Scenario, *, seed: int | None = None) -> Plan:
    """Candidates are chosen by these scores, so the test split stays sealed."""
    plan = plan_evaluation(scenario, seed=seed)
    return replace(plan, splits=plan.splits | {Split.TEST: []})


def plan_search(scenario: Scenario, *, seed: int | None = None) -> Plan:
    """Raises Invalid, with what to add, if the scenario cannot be searched."""
    plan = plan_evaluation(scenario, seed=seed)
    if not plan.components:
        raise Invalid(f"The live variant of {scenario} has no component that a search may rewrite.")
    evolution = plan.settings.evolution
    evolution.require_models()
    if not plan.splits[Split.VALIDATION]:
        raise Invalid(
            f"{scenario} has no validation problems. Add evolution.tasks to its file, or make some from traffic."
        )
    if plan.splits[Split.TRAIN]:
        return plan
    if served := served_inputs(scenario, plan.settings) if evolution.gepa.use_traffic else []:
        return replace(plan, served=served)
    fields = "an input" if evolution.evaluate.needs_no_answer else "an input and an expected answer"
    raise Invalid(
        f"{scenario} has no train problems, and no served traffic to learn from. Report production traces with "
        f"{fields}, other than its validation and test problems, or add evolution.train to its file."
    )


def _resolved_settings(scenario: Scenario, seed: int | None, model: Endpoint | None) -> Settings:
    values = scenario.settings.model_dump()
    evolution = values["evolution"]
    if model:
        if not scenario.settings.evolution.runner.calls_the_task_model:
            raise Invalid("This scenario's agent picks its own model, so it cannot be given another.")
        evolution["gepa"]["max_cost"] = None
        # The judge stays, or two models would be held to two standards.
        own = scenario.settings.evolution.models
        evolution["models"] = Models(task=model, judge=own.for_judging if own else None).model_dump()
    if seed is not None:
        evolution["gepa"]["seed"] = seed
    if evolution["evaluate"]["name"] == "label" and not evolution["evaluate"]["labels"]:
        # Feedback lists the labels to the reflection model, so none may come from the test split.
        open_problems = scenario.problems.in_split(Split.TRAIN) | scenario.problems.in_split(Split.VALIDATION)
        answers = open_problems.exclude(expected="").values_list("expected", flat=True)
        evolution["evaluate"]["labels"] = sorted({answer.strip() for answer in answers})
    return Settings.model_validate(values)
