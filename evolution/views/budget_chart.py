"""A search's best validation score, or a lean one's leads added up, against the calls that it had spent."""

from dataclasses import dataclass

from evolution.models import Run, Step
from evolution.views.plotting import Frame, Tick, polyline


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class BudgetChart:
    frame: Frame
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    line: str
    dots: list[Dot]


def budget_chart(run: Run) -> BudgetChart | None:
    steps = run.steps.values_list("calls_before", "validation_score", "lead", "outcome", "child__name", named=True)
    start = 0 if run.is_lean else run.start_score
    if start is None or not steps:
        return None
    spent = [*(step.calls_before for step in steps), run.metric_calls]
    scored = [(spent[0], start, run.start.name)]
    for calls, step in zip(spent[1:], steps, strict=True):
        if step.validation_score is not None:
            scored.append((calls, step.validation_score, step.child__name))
        elif step.lead is not None and step.outcome == Step.Outcome.KEPT:
            scored.append((calls, scored[-1][1] + step.lead, step.child__name))
    frame = Frame(width=760, height=240)
    x, y = frame.across([0, run.max_metric_calls], whole=True), frame.up(score for _, score, _ in scored)
    corners, best = [], start
    for calls, score, _ in [*scored, (run.metric_calls, best, "")]:
        corners += [(calls, best), (calls, best := max(best, score))]
    return BudgetChart(
        frame,
        x.ticks("{:,.0f}".format),
        y.ticks("{:g}".format),
        polyline((x.at(calls), y.at(score)) for calls, score in corners),
        [Dot(x.at(calls), y.at(score), f"{name}: {score:.3f} after {calls:,} calls") for calls, score, name in scored],
    )
