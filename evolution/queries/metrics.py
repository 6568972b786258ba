"""A variant's metrics, as the API and commands give them."""

from pydantic import BaseModel

from evolution.core.metrics import Metric
from evolution.queries.traffic import Traffic


class Interval(BaseModel):
    """95%, with the session as the unit. `n` counts the sessions that reported the metric."""

    low: float | None
    high: float | None
    n: int


class VariantMetrics(BaseModel):
    id: str
    outside: bool
    """Known only from traces, so it cannot be served."""
    sessions: int
    iterations: int
    pass_rate: float | None = None
    avg_latency_ms: float | None = None
    issue_density: float | None = None
    retries: float | None = None
    mean_score: float | None = None
    tokens: float | None = None
    cost: float | None = None
    intervals: dict[Metric, Interval]


def variant_metrics(traffic: Traffic) -> VariantMetrics:
    figures = traffic.estimates
    return VariantMetrics(
        id=traffic.variant,
        outside=traffic.is_outside,
        sessions=traffic.sessions,
        iterations=traffic.iterations,
        intervals={metric: Interval(low=each.low, high=each.high, n=each.n) for metric, each in figures.items()},
        **{metric.value: each.value for metric, each in figures.items()},
    )
