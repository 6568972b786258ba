"""The `evolution` block of a scenario: how a variant is run, scored and rewritten."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from evolution.core.errors import Invalid
from evolution.core.scorers import REMOTE, Scoring, Scorings
from evolution.core.settings.base import Count, HookName, Section
from evolution.core.settings.models import Endpoint, Models
from evolution.core.settings.runners import RunnerSettings

StrategyName = Literal["auto", "classic"]
MoveName = Literal["reflect", "examples", "remove", "parameter"]
NEW_STRATEGY: StrategyName = "auto"
BUDGETS_FOR_A_PROPOSER = 10


class Continuous(Section):
    every_days: Annotated[float, Field(ge=1, le=366)] = 7

    @model_validator(mode="before")
    @classmethod
    def _not_the_old_rounds(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.keys() & {"batch", "daily_calls"}:
            raise ValueError("Write `continuous: {every_days: 7}`, and cap its spending with budget.monthly.")
        return given


class Search(Section):
    strategy: StrategyName = "classic"
    """Classic is what a scenario has that was stored with none. A new one gets `NEW_STRATEGY`."""
    moves: Annotated[list[MoveName], Field(min_length=1)] = list(get_args(MoveName))
    """What an auto search may try."""
    minibatch_size: Count = 3
    seed: int = 0
    skip_perfect_score: bool = True
    perfect_score: float = 1.0
    max_metric_calls: Count = 600
    proposer_daily_calls: Count | None = None
    max_reflection_calls: Annotated[int, Field(ge=0, le=10**9)] = 200
    components: list[str] = []
    concurrency: Annotated[int, Field(ge=1, le=256)] = 16
    test_passes: Annotated[int, Field(ge=1, le=100)] = 1
    max_chars: Count | None = None
    reflection_prompt: str | None = None
    max_run_tokens: Annotated[int, Field(ge=1)] | None = None
    max_cost: Annotated[float, Field(gt=0)] | None = None
    max_merges: Annotated[int, Field(ge=0)] = 5
    use_traffic: bool = True
    continuous: Continuous | None = None
    archive: str = ""

    @field_validator("strategy", mode="before")
    @classmethod
    def _not_lean(cls, name: object) -> object:
        if name == "lean":
            raise ValueError("lean was removed, since it often made a prompt worse. Write `strategy: auto`.")
        return name

    @property
    def calls_for_a_proposer(self) -> int:
        return self.proposer_daily_calls or BUDGETS_FOR_A_PROPOSER * self.max_metric_calls


class Evolution(Section):
    evaluate: Scoring | Scorings = Scoring()
    feedback: HookName | None = None
    models: Models | None = None
    runner: RunnerSettings = RunnerSettings()
    gepa: Search = Search()

    @field_validator("evaluate", mode="before")
    @classmethod
    def _one_scorer_or_a_list(cls, given: Any) -> Scoring | Scorings:
        # Left to the union, each mistake would be reported once for each form.
        return (Scorings if isinstance(given, list | Scorings) else Scoring).model_validate(given)

    @model_validator(mode="after")
    def _a_remote_scorer_has_a_process(self) -> Self:
        if self.is_scored_remotely and not self.runner.is_remote:
            raise ValueError("The remote scorer is a function of the remote runner's process. Set runner: remote.")
        return self

    @property
    def is_scored_remotely(self) -> bool:
        return any(each.name == REMOTE for each in self.evaluate.scorers)

    @property
    def may_be_scored_remotely(self) -> bool:
        """Whether a remote process may score with its own function. That cannot replace a scorer that has a `min`."""
        return self.is_scored_remotely or all(each.min is None for each in self.evaluate.scorers)

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        """The models that a search calls, by role."""
        if self.models is None:
            return {}
        task = {"task": self.models.priced(self.models.task)} if self.runner.calls_the_task_model else {}
        judging = {"judge": self.models.for_judging} if self.evaluate.uses_judge else {}
        return task | {"reflection": self.models.for_reflection} | judging

    @property
    def can_evaluate(self) -> bool:
        return self.models is not None or not (self.runner.calls_the_task_model or self.evaluate.uses_judge)

    def require_models(self) -> Models:
        if self.models is None:
            raise Invalid("This scenario names no model. Set evolution.models.task in its Settings or its file.")
        return self.models
