from typing import Any

from evolution.core.spending import money
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.values import Point
from evolution.management.base import ScenarioCommand
from evolution.management.foreground import require_success, tune_in_foreground
from evolution.models import Scenario
from evolution.queries.estimates import Estimates
from evolution.queries.installation import public_address
from evolution.queries.search.tradeoffs import Tradeoff
from evolution.queries.traffic.tuning import cycle_of
from evolution.schemas.runs import cycle_document


class Command(ScenarioCommand):
    help = "Runs one tuning cycle on a scenario's traces, and proposes a change of parameter if one is promising."

    def act(self, scenario: Scenario, **_: Any) -> None:
        if scenario.settings.tuning.measure_offline:
            self.note(str(Estimates(scenario).tuning))
        run = tune_in_foreground(scenario, note=self.note)
        self.warn(run.warnings)
        self.document(cycle_document(run))
        require_success(run)
        cycle = cycle_of(run)
        lines = [_describe(point, cycle.metrics, on_front=point.id in cycle.front) for point in cycle.points]
        lines += _offline_lines(cycle.offline, run.settings.currency)
        lines += ["These figures are simulated."] if run.settings.is_simulated else []
        lines += ["", cycle.reason]
        if run.proposal:
            lines.append(f"Review {run.proposal.variant} at {public_address()}{run.proposal.get_absolute_url()}")
        self.report(*lines)


def _describe(point: Point, metrics: list[Metric], *, on_front: bool) -> str:
    marks = [point.change, f"{point.sessions:,} sessions", "on the front" if on_front else ""]
    lines = [f"{point.id}: {', '.join(filter(None, marks))}"]
    for metric in metrics:
        if figure := point.projection.get(metric):
            ends = [metric.shown(end) for end in (figure.low, figure.high) if end is not None]
            lines.append(f"  {metric.label:15}{metric.shown(figure.value):>10}  {' to '.join(ends):24}{figure.basis}")
    return "\n".join(lines)


def _offline_lines(points: list[Tradeoff], currency: str) -> list[str]:
    lines = ["", f"Measured offline, on {counted(points[0].score.n, 'validation problem')}:"] if points else []
    for point in points:
        parts, change = [f"score {point.score.value:.3f}"], point.change
        if point is not points[0]:
            ends = "" if change.low is None else f" ({change.low:+.3f} to {change.high:+.3f})"
            parts.append(f"change {change.value:+.3f}{ends}")
        if point.cost is not None:
            parts.append(f"{money(1000 * point.cost, currency)} for 1,000 calls")
        if point.tokens is not None:
            parts.append(f"{Metric.TOKENS.shown(point.tokens)} tokens a call")
        lines.append(f"  {point.variant}: {', '.join(parts)}")
    return lines
