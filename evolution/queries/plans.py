"""What a run would do, worked out without calling a model."""

import os
from dataclasses import dataclass, replace
from typing import Any

from evolution.agents.evaluator import describe_setup
from evolution.core.errors import Invalid
from evolution.core.evolution import Endpoint, Models
from evolution.core.examples import Split
from evolution.core.search import FEW_CHILDREN, Budget
from evolution.core.settings import Settings
from evolution.core.text import counted, digest
from evolution.models import Scenario, Variant
from evolution.queries.deployments import live_variant


@dataclass(frozen=True)
class Plan:
    settings: Settings
    setup: dict[str, Any]
    splits: dict[Split, list[int]]
    live: Variant
    budget: Budget

    @property
    def components(self) -> list[str]:
        return self.settings.evolution.gepa.rewritable(self.live.components)

    @property
    def models(self) -> dict[str, Endpoint]:
        models = self.settings.evolution.require_models()
        judging = {"judge": models.for_judging} if "judge" in self.setup else {}
        return {"task": models.task, "reflection": models.for_reflection, **judging}

    @property
    def children(self) -> int:
        return min(self.budget.children, self.settings.evolution.gepa.max_reflection_calls)

    @property
    def warnings(self) -> list[str]:
        keys = {endpoint.api_key_env for endpoint in self.models.values() if endpoint.api_key_env}
        warnings = [f"The environment variable {key} is not set." for key in sorted(keys) if not os.environ.get(key)]
        if self.budget.children < FEW_CHILDREN:
            warnings.append(
                f"This budget can validate {counted(self.budget.children, 'child', 'children')} at most, and a "
                f"search needs {FEW_CHILDREN} or more. Raise max_metric_calls to at least "
                f"{self.budget.calls_for(FEW_CHILDREN):,}, or use a smaller validation split."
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
            **{f"{role.capitalize()} model": f"{end.model} at {end.url}" for role, end in self.models.items()},
            "Scorer": self.settings.evolution.evaluate.name,
            "Components": ", ".join(self.components),
            "Budget": f"{search.max_metric_calls:,} metric calls and {search.max_reflection_calls:,} reflections",
            "Can validate": (
                f"About {counted(self.children, 'child', 'children')}, at {self.budget.per_child:,} calls each, "
                f"after {self.budget.baseline:,} for the live variant"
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
        minibatch=min(search.minibatch_size, len(splits[Split.TRAIN])),
        validation=len(validation),
    )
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
    for split, key in ((Split.TRAIN, "train"), (Split.VALIDATION, "tasks")):
        if not plan.splits[split]:
            raise Invalid(f"{scenario} has no {split} problems. Add evolution.{key} to its file and apply it.")
    return plan


def _resolved_settings(scenario: Scenario, seed: int | None, model: Endpoint | None) -> Settings:
    values = scenario.settings.model_dump()
    evolution = values["evolution"]
    if model:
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
