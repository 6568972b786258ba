"""A scenario's variants as a graph, with a row for each."""

from dataclasses import dataclass

from evolution.core.search.lineage import Place, lay_out
from evolution.core.settings.parameters import MODEL
from evolution.models import Scenario, Setup, Step
from evolution.queries.rollouts.deployments import variant_statuses
from evolution.queries.scenarios.lineage import parent_ids
from evolution.queries.scenarios.scores import SplitScore, best_of, latest_setup, split_scores
from evolution.queries.search.archive import validated_ids

ROW_HEIGHT, LANE_WIDTH = 26, 16


@dataclass(frozen=True)
class Node:
    name: str
    status: str
    model: str | None
    """The model that it runs on, if it names one."""
    score: SplitScore | None
    is_best: bool
    other_parents: list[str]
    x: int
    y: int
    edge: str


@dataclass(frozen=True)
class LineageGraph:
    nodes: list[Node]
    width: int
    height: int
    hidden: int
    setup: Setup | None


def lineage_graph(scenario: Scenario, *, with_dead_ends: bool) -> LineageGraph:
    """Lays out the lineage graph. A dead end was never proposed or fully validated, nor was any descendant."""
    variants = list(scenario.variants.in_lineage().only("name", "scenario", "parameters"))
    names, statuses = {each.pk: each.name for each in variants}, variant_statuses(scenario)
    setup = latest_setup(scenario)
    models = {each.pk: setup.model_of(each) for each in variants if setup and MODEL in each.parameters}
    scores = dict(split_scores(scenario, setup, variants))
    links, best = parent_ids(scenario), best_of(scores, statuses)
    # A parent that is younger than its child reached that content again. Drawn, it would close a cycle.
    first_parents = {pk: next((parent for parent in links[pk] if parent < pk), None) for pk in names}
    shown = set(names) if with_dead_ends else {*statuses, *best, *_ever_validated(scenario, setup, scores)}
    for pk in reversed(names):
        if pk in shown:
            shown.update(parent for parent in links[pk] if parent < pk)
    places = lay_out({pk: parent for pk, parent in first_parents.items() if pk in shown})
    nodes = []
    for pk, place in places.items():
        first, (x, y) = first_parents[pk], _centre(place)
        edge = "M{},{}V{}L{},{}".format(*_centre(places[first]), y - LANE_WIDTH, x, y) if first else ""
        others = [names[other] for other in links[pk] if other != first]
        status, model, score = statuses.get(pk, ""), models.get(pk), scores.get(pk)
        nodes.append(Node(names[pk], status, model, score, pk in best, others, x, y, edge))
    width = max(node.x for node in nodes) + LANE_WIDTH
    return LineageGraph(nodes, width, len(nodes) * ROW_HEIGHT, hidden=len(names) - len(nodes), setup=setup)


def _ever_validated(scenario: Scenario, setup: Setup | None, scores: dict[int, SplitScore]) -> set[int]:
    """Returns the variants that were scored on the validation split, as it is now or as it was then."""
    steps = Step.objects.filter(run__scenario=scenario).exclude(validation_score=None).exclude(child=None)
    whole = {pk for pk, each in scores.items() if not each.is_partial}
    return whole.union(steps.values_list("child", flat=True), validated_ids(scenario, setup.pk) if setup else ())


def _centre(place: Place) -> tuple[int, int]:
    return (place.lane + 1) * LANE_WIDTH, place.row * ROW_HEIGHT + ROW_HEIGHT // 2
