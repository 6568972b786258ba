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
    """How often a round runs."""

    @model_validator(mode="before")
    @classmethod
    def _not_the_old_rounds(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.keys() & {"batch", "daily_calls"}:
            raise ValueError("Write `continuous: {every_days: 7}`, and cap its spending with budget.monthly.")
        return given


class Search(Section):
    strategy: StrategyName = "classic"
    """The search. A new scenario gets `auto`, a Reef recipe `classic`, and an existing one keeps its own."""
    moves: Annotated[list[MoveName], Field(min_length=1)] = list(get_args(MoveName))
    """What an `auto` search may try. It tries `remove` only under `--cheaper`."""
    minibatch_size: Count = 3
    """How many training problems a `classic` step reflects on."""
    seed: int = 0
    """The seed of random choices, and of how `data` is split."""
    skip_perfect_score: bool = True
    """Whether a step ends without reflecting when every problem that it ran is perfect."""
    perfect_score: float = 1.0
    """The best possible score."""
    max_metric_calls: Count = 600
    """The budget of each run. Stored scores are free, and the test split is counted apart."""
    proposer_daily_calls: Count | None = None
    """The calls that each proposer may spend in 24 hours. By default ten times `max_metric_calls`."""
    max_reflection_calls: Annotated[int, Field(ge=0, le=10**9)] = 200
    """A cap on the reflections in each search."""
    components: list[str] = []
    """The names or kinds that a search may rewrite. By default all but the kind `file`."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 16
    """How many calls one run makes at once."""
    test_passes: Annotated[int, Field(ge=1, le=100)] = 1
    """How many times each side runs every test problem. Raise it for a noisy agent."""
    max_chars: Count | None = None
    """A rewrite that is longer than this is not used."""
    reflection_prompt: str | None = None
    """Your prompt file, which asks for a whole text. It has `{text}`, `{examples}`, maybe `{component}`, `{limit}`."""
    max_run_tokens: Annotated[int, Field(ge=1)] | None = None
    """A cap on the tokens of each search."""
    max_cost: Annotated[float, Field(gt=0)] | None = None
    """A cap on the cost of each search. Every model needs a price."""
    max_merges: Annotated[int, Field(ge=0)] = 5
    """A cap on the merges in a `classic` search."""
    use_traffic: bool = True
    """Whether a search may learn from production traces."""
    continuous: Continuous | None = None
    """Diagnoses new traffic on a schedule, and proposes a fix."""
    archive: str = ""
    """A folder in which `NAME.json`, an export without transcripts, is replaced after each step."""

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
    """A scorer, as a name or with options, or a list of scorers."""
    feedback: HookName | None = None
    """Your function of `(task, output, score)` that explains each score to the search."""
    models: Models | None = None
    """The models to call."""
    runner: RunnerSettings = RunnerSettings()
    """How a variant is run, as a name or with options."""
    gepa: Search = Search()
    """The search."""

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
    def has_default_judge(self) -> bool:
        return any(each.uses_judge and not each.rubric for each in self.evaluate.scorers)

    @property
    def can_evaluate(self) -> bool:
        return self.models is not None or not (self.runner.calls_the_task_model or self.evaluate.uses_judge)

    def require_models(self) -> Models:
        if self.models is None:
            raise Invalid("This scenario names no model. Set evolution.models.task in its Settings or its file.")
        return self.models
