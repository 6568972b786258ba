"""Generates the candidates one move away from the best variant, and picks those for this cycle."""

from dataclasses import dataclass
from functools import cached_property

from evolution.core.content import Content
from evolution.core.settings.tuning import Rule
from evolution.core.statistics import Z
from evolution.core.tuning.moves import change_in_words, child_id
from evolution.core.tuning.projections import Forecast, from_offline
from evolution.core.tuning.ranking import NEGLIGIBLE, Evidence
from evolution.core.tuning.values import KnownVariant, Point, Projections

REACH = 1.5  # How far a step may go, in widths of the values that were fitted.
MOST_STRIDES = 40  # The most step counts considered in each direction, however small the step.


@dataclass(frozen=True)
class Move:
    name: str
    content: Content
    known: KnownVariant | None
    projection: Projections


def make_candidates(evidence: Evidence, taken: set[str]) -> list[Point]:
    """Returns this cycle's candidates, in the order that the parameters are declared."""
    parent, parameters = evidence.parent, evidence.space.parameters
    axes = [Axis(evidence, name) for name in parameters if name in parent.content.parameters]
    places = [(axis.priority(move), move) for axis in axes for move in axis.moves]
    chosen = [move for _, move in sorted(places, key=lambda place: place[0])[: evidence.tuning.max_candidates]]
    taken = taken | {variant.id for variant in evidence.variants}
    points = []
    for move in (move for _, move in places if move in chosen):
        mark, value = parameters[move.name].short or move.name, move.content.parameters[move.name]
        point = Point(
            id=move.known.id if move.known else child_id(parent.id, mark, value, taken),
            parent=parent.id,
            parameters=move.content.parameters,
            change=change_in_words(parent.content, move.content),
            projection=move.projection,
            sessions=move.known.sessions if move.known else 0,
        )
        taken.add(point.id)
        points.append(point)
    return points


@dataclass(frozen=True)
class Axis:
    """The parent's moves along one parameter."""

    evidence: Evidence
    name: str

    @cached_property
    def moves(self) -> list[Move]:
        contents = [self._stride(-1), self._stride(1), *self.evidence.space.jumps(self._origin, self.name)]
        distinct = {content.parameters[self.name]: content for content in contents if content}
        moves = map(self._move, distinct.values())
        return [move for move in moves if move.known is None or self.evidence.may_serve(move.known)]

    def priority(self, move: Move) -> tuple[int, ...]:
        """Returns a move's sort key. The lowest goes first.

        A move that will not be proposed never displaces one that might be. Then the parameter with the
        fewest values tried leads, and parameters take turns, so that each gets its chance.
        """
        evidence = self.evidence
        tried = [each for each in evidence.variants if each.sessions or each.declined or each.offline]
        values = {each.content.parameters.get(self.name) for each in tried}
        return (*self._deprioritized(move), len(values), self._best_first.index(move))

    def _deprioritized(self, move: Move) -> tuple[bool, bool]:
        settled = move.known is not None and not self.evidence.shortfall(move.known)
        return settled, not self.evidence.ranking.worth_trying(move.projection, self._forecast.start)

    @cached_property
    def _best_first(self) -> list[Move]:
        ranked = sorted(self.moves, key=lambda move: self.evidence.ranking.key(move.projection), reverse=True)
        return sorted(ranked, key=self._deprioritized)

    @property
    def _origin(self) -> Content:
        return self.evidence.parent.content

    @cached_property
    def _forecast(self) -> Forecast:
        evidence, parent = self.evidence, self.evidence.parent
        measured = [(each.content, evidence.measured[each.id]) for each in evidence.variants if evidence.sessions(each)]
        rule = evidence.tuning.rules.get(self.name, Rule())
        return Forecast(evidence.space, self.name, rule, parent, evidence.measured[parent.id], measured)

    def _move(self, content: Content) -> Move:
        known, measured = self.evidence.find(content), self.evidence.measured
        if known and measured[known.id]:
            return Move(self.name, content, known, measured[known.id])
        offline = from_offline(known.offline, measured[self.evidence.live.id]) if known else {}
        return Move(self.name, content, known, self._forecast.at(content.parameters[self.name]) | offline)

    def _stride(self, direction: int) -> Content | None:
        """Moves by one step, or by the number of steps with the best predicted gain."""
        one_step = self.evidence.space.stepped(self._origin, self.name, direction)
        if one_step is None or self.evidence.tuning.steps == "fixed" or self.evidence.best is None:
            return one_step
        gains = [(self._cautious_gain(content), content) for content in self._within_reach(direction)]
        return max((each for each in gains if each[0] > 0), key=lambda each: each[0], default=(0, one_step))[1]

    def _within_reach(self, direction: int) -> list[Content]:
        """Returns the untried values in reach. Each good step widens the measured range, so the next may be longer."""
        evidence, forecast = self.evidence, self._forecast
        found = forecast.fit_for(evidence.ranking.deciding(forecast.start), self._origin.parameters[self.name])
        step = evidence.space.parameters[self.name].step
        if not (found and step):
            return []
        reach = int(round(min(REACH * found.span, self._room(direction)) / step, 6))
        strides = range(1, reach + 1, reach // MOST_STRIDES + 1)
        contents = [evidence.space.stepped(self._origin, self.name, direction * steps) for steps in strides]
        return [each for each in contents if each and not self._is_tried(each)]

    def _room(self, direction: int) -> float:
        """How far a move may go: up to a clearly worse value, or halfway to a bound or a declined value."""
        evidence, parameter = self.evidence, self.evidence.space.parameters[self.name]
        bound = parameter.max if direction > 0 else parameter.min
        limits = [float("inf") if bound is None else abs(self._forecast.distance(bound)) / 2]
        for other in evidence.variants:
            value = other.content.parameters.get(self.name)
            if value is None or not evidence.space.differ_only_in(self.name, self._origin, other.content):
                continue
            distance = direction * self._forecast.distance(value)
            if distance > 0 and other.declined:
                limits.append(distance / 2)
            elif distance > 0 and not evidence.shortfall(other):
                lead = evidence.ranking.lead(self._forecast.start, evidence.measured[other.id])
                if lead.gain > Z * lead.error:
                    limits.append(distance)
        return min(limits)

    def _is_tried(self, content: Content) -> bool:
        known = self.evidence.find(content)
        return known is not None and (known.declined or known.sessions > 0)

    def _cautious_gain(self, content: Content) -> float:
        """The fitted gain, less its standard error and what would be negligible."""
        forecast, ranking, value = self._forecast, self.evidence.ranking, content.parameters[self.name]
        metric = ranking.deciding(forecast.start)
        found = forecast.fit_for(metric, value)
        if found is None or (ranking.qualifies(forecast.start) and not ranking.qualifies(forecast.at(value))):
            return 0
        change, error = found.change(forecast.distance(value))
        return metric.sign * change - error - NEGLIGIBLE * abs(forecast.start[metric].value)
