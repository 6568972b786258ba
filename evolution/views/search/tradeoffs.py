"""Plots variants' scores against their cost and their latency."""

from collections.abc import Callable
from dataclasses import dataclass

from evolution.core.traffic.metrics import Metric
from evolution.models import Run
from evolution.queries.rollouts.deployments import variant_statuses
from evolution.queries.search.tradeoffs import Expense, Tradeoff, Tradeoffs
from evolution.views.plotting import Frame, Span, Tick, polyline

# The title of each expense, and how one call's is shown.
EXPENSES: dict[Expense, tuple[str, Callable[[float], str]]] = {
    "cost": ("cost of 1,000 calls ({currency})", lambda cost: Metric.COST.shown(1000 * cost)),
    "tokens": ("tokens a call", Metric.TOKENS.shown),
    "latency_ms": ("latency", Metric.LATENCY.shown),
}


@dataclass(frozen=True)
class Dot:
    number: int
    variant: str
    x: float
    y: Span
    is_on_front: bool
    label_shift: int


@dataclass(frozen=True)
class Chart:
    title: str
    frame: Frame
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    dots: list[Dot]
    front: str
    limit: float | None


@dataclass(frozen=True)
class Row:
    point: Tradeoff
    status: str
    expenses: list[tuple[str, bool]]
    """Each figure, and whether the point is on its front."""

    @property
    def is_proposable(self) -> bool:
        return self.status in ("", "was live", "proposed")

    @property
    def action(self) -> str:
        return "Review" if self.status == "proposed" else "Propose"


@dataclass(frozen=True)
class Display:
    problems: int
    left_out: int
    titles: list[str]
    charts: list[Chart]
    rows: list[Row]


def display_of(run: Run, tradeoffs: Tradeoffs) -> Display | None:
    if len(points := tradeoffs.points) < 2:
        return None
    expenses: list[Expense] = [tradeoffs.expense, "latency_ms"]
    fronts, statuses = {each: tradeoffs.front(each) for each in expenses}, variant_statuses(run.scenario)
    named = run.scenario.variants.filter(name__in=[point.variant for point in points]).values_list("name", "pk")
    status = {name: statuses.get(pk, "") for name, pk in named}
    limit = None if run.within is None else points[0].score.value - run.within
    titles = {each: EXPENSES[each][0].format(currency=run.settings.currency) for each in expenses}
    return Display(
        problems=points[0].score.n,
        left_out=tradeoffs.left_out,
        titles=list(titles.values()),
        charts=[_chart(points, each, fronts[each], limit, title=titles[each]) for each in expenses if fronts[each]],
        rows=[
            Row(point, status[point.variant], [(_shown(point, each), point in fronts[each]) for each in expenses])
            for point in points
        ],
    )


def _shown(point: Tradeoff, expense: Expense) -> str:
    return "Not known" if (value := getattr(point, expense)) is None else EXPENSES[expense][1](value)


def _chart(
    points: list[Tradeoff], expense: Expense, front: list[Tradeoff], limit: float | None, *, title: str
) -> Chart:
    _, show = EXPENSES[expense]
    known = [(number, point) for number, point in enumerate(points, 1) if getattr(point, expense) is not None]
    frame = Frame(height=290, top=26)
    x = frame.across([0, *(getattr(point, expense) for _, point in known)])
    y = frame.up([end for _, point in known for end in _ends(point)] + ([] if limit is None else [limit]))
    dots: list[Dot] = []
    for number, point in known:
        across, up = x.at(getattr(point, expense)), Span(*map(y.at, _ends(point)))
        neighbours = sum(abs(dot.x - across) < 14 and abs(dot.y.at - up.at) < 10 for dot in dots)
        dots.append(Dot(number, point.variant, across, up, point in front, 7 + 28 * neighbours))
    line = polyline((x.at(getattr(point, expense)), y.at(point.score.value)) for point in front)
    level = None if limit is None else y.at(limit)
    return Chart(title, frame, x.ticks(show), y.ticks("{:g}".format), dots, line, level)


def _ends(point: Tradeoff) -> list[float]:
    score = point.score
    return [score.value if end is None else end for end in (score.value, score.low, score.high)]
