"""The `tuning` block of a scenario."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from evolution.core.settings.base import Count, Section
from evolution.core.traffic.metrics import MAIN_METRICS, Metric

Preference = Literal[
    "highest_pass_rate", "highest_score", "fastest", "cheapest", "fewest_tokens", "fewest_issues", "fewest_retries"
]
GOALS: dict[Preference, Metric] = {
    "highest_pass_rate": Metric.PASS_RATE,
    "highest_score": Metric.SCORE,
    "fastest": Metric.LATENCY,
    "cheapest": Metric.COST,
    "fewest_tokens": Metric.TOKENS,
    "fewest_issues": Metric.ISSUE_DENSITY,
    "fewest_retries": Metric.RETRIES,
}

Factors = dict[Metric, Annotated[float, Field(gt=0, le=1000)]]


class Policy(Section):
    prefer: Preference = "highest_pass_rate"
    """What to propose from the Pareto front."""
    min_pass_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    """Until a variant reaches this, the highest pass rate wins."""

    @model_validator(mode="before")
    @classmethod
    def _bare_preference(cls, given: Any) -> Any:
        return {"prefer": given} if isinstance(given, str) else given

    @property
    def goal(self) -> Metric:
        return GOALS[self.prefer]

    @property
    def needs(self) -> list[Metric]:
        """The metrics that the policy needs in order to rank variants."""
        return [self.goal, Metric.PASS_RATE] if self.min_pass_rate else [self.goal]


class Rule(Section):
    """What a lower or a higher value is guessed to multiply each metric by. None keeps the default."""

    lower: Factors | None = None
    """What lowering it is guessed to multiply each metric by, such as `{avg_latency_ms: 0.8}`."""
    higher: Factors | None = None
    """The same for raising it."""


class Tuning(Section):
    max_candidates: Annotated[int, Field(ge=1, le=100)] = 4
    """The most candidates that one cycle makes."""
    min_sessions: Annotated[int, Field(ge=2, le=10**9)] = 30
    """The sessions that a variant needs before it can be called best."""
    every_sessions: Count | None = None
    """Runs a cycle after this many new sessions."""
    measure_offline: bool = False
    """Also scores the candidates on the validation problems."""
    metrics: list[Metric] = []
    """Further metrics for the Pareto front."""
    policy: Policy = Policy()
    steps: Literal["adaptive", "fixed"] = "adaptive"
    """`fixed` always moves by one `step`."""
    rules: dict[str, Rule] = {}
    """Your guesses for each parameter, which are used until there are measurements."""

    @property
    def front_metrics(self) -> list[Metric]:
        return list(dict.fromkeys([*MAIN_METRICS, *self.metrics, self.policy.goal]))
