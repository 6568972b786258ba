"""The `guard` block of a scenario: which metrics a rollout is monitored on, and what an alarm does."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from evolution.core.settings.base import Section
from evolution.core.traffic.metrics import MAIN_METRICS, Metric

Action = Literal["alert", "rollback"]
Level = Annotated[float, Field(ge=1e-6, le=0.2)]
Margin = Annotated[float, Field(gt=0, le=10**6)]

# In the metric's own units for a rate or a score, and otherwise a fraction of the control's mean.
DEFAULT_MARGINS = {metric: 0.05 if metric.higher_is_better else 0.25 for metric in Metric} | {Metric.ERROR_RATE: 0.02}


class GuardSettings(Section):
    below_projection: Action = "alert"
    """What happens when a metric is worse than its floor."""
    regressed: Action = "rollback"
    """What happens when the new variant is worse than the one that it replaces."""
    level: Level = 0.05
    """Each test's chance of ever raising a false alarm, over all metrics together."""
    metrics: list[Metric] = []
    """Further metrics to watch."""
    margins: dict[Metric, Margin] = {}
    """How much worse a canary may be and still widen. By default 0.05 of a score or pass rate, 0.02 of error
    rate, and 0.25 of the control's value for the rest."""

    @field_validator("margins")
    @classmethod
    def check_margins_of_rates(cls, margins: dict[Metric, float]) -> dict[Metric, float]:
        for metric, margin in margins.items():
            if metric.is_rate and margin >= 1:
                raise ValueError(f"The {metric.label}'s margin is a fraction: write 0.05 for five points.")
        return margins

    @property
    def all_margins(self) -> dict[Metric, float]:
        return DEFAULT_MARGINS | self.margins

    @property
    def watched(self) -> tuple[Metric, ...]:
        return tuple(dict.fromkeys([*MAIN_METRICS, *self.metrics]))
