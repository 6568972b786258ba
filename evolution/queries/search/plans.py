"""What a run would do, worked out without calling a model."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from evolution.agents.evaluator import describe_setup
from evolution.core.errors import Invalid
from evolution.core.guard.rollouts import ALL_TRAFFIC
from evolution.core.problems import Split
from evolution.core.scorers import REMOTE
from evolution.core.search.fixes import for_a_fix
from evolution.core.search.subsets import Fingerprint, size_for_comparison, size_for_test, stratified_sample
from evolution.core.settings.models import Endpoint, Models
from evolution.core.settings.scenario import Settings
from evolution.models import FailureMode, Run, Scenario, Variant
from evolution.queries.rollouts.deployments import live_variant

BY_A_SEARCH = (Variant.Origin.REFLECTION, Variant.Origin.MERGE, Variant.Origin.TUNING)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    setup: dict[str, Any]
    splits: dict[Split, list[int]]
    live: Variant
    max_calls: int
    sampled_from: dict[Split, Fingerprint] = field(default_factory=dict, kw_only=True)
    """The whole of each split for which `splits` has only a sample."""
    allowed_score_loss: float | None = field(default=None, kw_only=True)
    """The score that a cheaper variant may lose, if one is sought."""
    fixes: FailureMode | None = field(default=None, kw_only=True)
    """The failure mode whose own problems and judges it has, in place of the scenario's."""

    def sampled(self, split: Split, size: int) -> Self:
        """Returns the plan with a fixed, stratified sample in place of a split that has more problems than this."""
        if size >= len(whole := self.splits[split]):
            return self
        problems = self.live.scenario.problems.in_split(split).order_by().values_list("pk", "digest", "expected")
        return replace(
            self,
            splits=self.splits | {split: stratified_sample(problems, size)},
            sampled_from=self.sampled_from | {split: Fingerprint.of(whole)},
        )

    def with_sampled_test(self) -> Self:
        passes = self.settings.evolution.gepa.test_passes
        return self.sampled(
            Split.TEST, size_for_test(len(self.splits[Split.TEST]), calls=self.max_calls, passes=passes)
        )

    def with_strategy(self, strategy: str) -> Self:
        return replace(self, settings=self.settings.with_search(strategy=strategy))

    def with_budget(self, calls: int) -> Self:
        return replace(self, settings=self.settings.with_search(max_metric_calls=calls), max_calls=calls)

    @property
    def sample_notes(self) -> list[str]:
        parts = [
            f"{len(self.splits[split]):,} of the {whole.size:,} {split} problems"
            for split, whole in self.sampled_from.items()
        ]
        note = (
            f"The budget cannot pay for every problem, so scores are on a fixed sample with the same mix of answers: "
            f"{' and '.join(parts)}. Raise max_metric_calls for a larger one."
        )
        return [note] if parts else []

    @property
    def minibatch(self) -> int:
        size = self.settings.evolution.gepa.minibatch_size
        return min(size, len(self.splits[Split.TRAIN]) or size)


def require_whole_data(scenario: Scenario) -> None:
    if scenario.is_half_applied:
        raise Invalid(
            f"The problems of {scenario} are only partly stored. Wait for `gepa-web apply` to end, "
            "or run it again if it was interrupted."
        )


def plan_evaluation(scenario: Scenario, *, seed: int | None = None, model: Endpoint | None = None) -> Plan:
    """Plans an evaluation. `model`, if given, replaces the scenario's task model."""
    splits = {split: list(scenario.problems.in_split(split).values_list("pk", flat=True)) for split in Split}
    settings = _resolved_settings(scenario, seed, model)
    calls = settings.evolution.gepa.max_metric_calls
    return Plan(settings, describe_setup(settings), splits, live_variant(scenario), calls)


def plan_fix(scenario: Scenario, mode: FailureMode, splits: dict[Split, list[int]], *, seed: int | None = None) -> Plan:
    settings = for_a_fix(_resolved_settings(scenario, seed, None))
    calls = settings.evolution.gepa.max_metric_calls
    return Plan(settings, describe_setup(settings), splits, live_variant(scenario), calls, fixes=mode)


def plan_like(run: Run | None, scenario: Scenario, *, seed: int | None = None) -> Plan:
    """Plans an evaluation under today's settings, with a fix's own problems if this run is one."""
    if run is None or run.fixes is None:
        return plan_evaluation(scenario, seed=seed)
    unerased = {pk for pk, extra in run.fixes.problems.values_list("pk", "extra") if extra}
    splits = {split: [each for each in run.problems(split) if each in unerased] for split in Split}
    return plan_fix(scenario, run.fixes, splits, seed=seed)


def plan_comparison(scenario: Scenario, *, like: Run | None = None) -> Plan:
    """Plans the scoring of a proposal's two variants, on samples if the budget cannot pay for the whole splits."""
    if (plan := plan_like(like, scenario)).fixes:
        return plan if any(plan.splits.values()) else plan_comparison(scenario)
    split = Split.VALIDATION if plan.splits[Split.VALIDATION] or plan.splits[Split.TEST] else Split.TRAIN
    plan = plan.sampled(split, size_for_comparison(len(plan.splits[split]), calls=plan.max_calls))
    return plan.with_sampled_test()


def current_setup(scenario: Scenario, *, like: Run | None = None) -> dict[str, Any]:
    """Describes the setup that `plan_like` would give, without listing the problems."""
    settings = _resolved_settings(scenario, None, None)
    return describe_setup(for_a_fix(settings) if like and like.fixes_id else settings)


def plan_offline_tuning(scenario: Scenario, *, seed: int | None = None) -> Plan:
    """Plans the offline scoring of tuning candidates. The test split is left out, since these scores choose one."""
    plan = plan_evaluation(scenario, seed=seed)
    return replace(plan, splits=plan.splits | {Split.TEST: []})


def _resolved_settings(scenario: Scenario, seed: int | None, model: Endpoint | None) -> Settings:
    values = scenario.settings.model_dump()
    evolution = values["evolution"]
    if model:
        if not scenario.settings.evolution.runner.calls_the_task_model:
            raise Invalid("This scenario's agent picks its own model, so it cannot be given another.")
        # The judge stays, or two models would be held to two standards.
        own = scenario.settings.evolution.models
        models = Models(task=model, judge=own.for_judging if own else None, currency=scenario.settings.currency)
        if scenario.settings.budget.monthly and models.priced(model).price is None:
            raise Invalid(f"{model.model} has no price, so it cannot be held to the monthly budget.")
        evolution["models"], evolution["gepa"]["max_cost"], values["task_models"] = models.model_dump(), None, {}
    if seed is not None:
        evolution["gepa"]["seed"] = seed
    own_evolution = scenario.settings.evolution
    values["remote_code"] = code = scenario.remote_code if own_evolution.runner.is_remote else {}
    if code.get("scorer") and own_evolution.may_be_scored_remotely and not own_evolution.is_scored_remotely:
        evolution["evaluate"] = REMOTE
    elif (scoring := own_evolution.evaluate).lacks_labels:
        # Feedback lists the labels to the reflection model, so none may come from the test split.
        open_problems = scenario.problems.in_split(Split.TRAIN) | scenario.problems.in_split(Split.VALIDATION)
        answers = open_problems.exclude(expected="").order_by().values_list("expected", flat=True).distinct()
        evolution["evaluate"] = scoring.with_labels(answers).model_dump()
    if own_evolution.has_default_judge and scenario.problems.in_use().filter(expected="").exists():
        values["agent_instructions"] = scenario.settings.prose_in(_last_written_by_people(scenario).components)
    return Settings.model_validate(values)


def _last_written_by_people(scenario: Scenario) -> Variant:
    """Finds the latest such variant that went live. A search must not rewrite the standard that it is judged by."""
    live = scenario.deployments.filter(traffic=ALL_TRAFFIC, rollout__rolled_back_by=None).select_related("variant")
    return live.exclude(variant__origin__in=BY_A_SEARCH).latest("number").variant
