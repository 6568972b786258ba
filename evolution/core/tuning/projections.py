"""Projects the metrics of a candidate with no traffic, each on the strongest basis available."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from evolution.core.content import Content, ParameterValue
from evolution.core.settings.parameters import is_number
from evolution.core.settings.tuning import Factors, Rule
from evolution.core.statistics import Estimate, Z
from evolution.core.text import counted
from evolution.core.traffic.metrics import Metric
from evolution.core.tuning.fits import Fit, fit
from evolution.core.tuning.measurements import bounded
from evolution.core.tuning.moves import Space
from evolution.core.tuning.values import Basis, KnownVariant, Projection, Projections

# Each applies to the parameters whose names contain its key, such as max_steps or maxSteps.
DEFAULT_RULES = {
    "temperature": Rule(lower={Metric.PASS_RATE: 1.05}),
    "steps": Rule(higher={Metric.PASS_RATE: 1.1, Metric.LATENCY: 1.3}),
}
GUESS_MARGIN = 0.25  # Of the value, or of the whole range of a pass rate.
# Their offline change is a fraction, since real inputs may be longer or shorter than the problems.
RELATIVE = (Metric.TOKENS, Metric.COST)
# That fraction carries over only roughly, even where every problem gave the same.
CARRY_OVER = 0.1

Measured = tuple[Content, Projections]


@dataclass(frozen=True)
class Forecast:
    """Projects moves of the parameter `name` away from `parent`."""

    space: Space
    name: str
    rule: Rule
    parent: KnownVariant
    start: Projections
    measured: list[Measured]

    def at(self, value: ParameterValue) -> Projections:
        return {
            metric: self._estimated(metric, value, found)
            if (found := self.fit_for(metric, value))
            else self._provisional(metric, value)
            for metric in self.start
        }

    def fit_for(self, metric: Metric, value: ParameterValue) -> Fit | None:
        if self._is_ordered:
            return self._fits[metric]
        # Choices have no order, so only the two in question say anything.
        return self._fit(metric, lambda each: each in (self._origin, value))

    def distance(self, value: ParameterValue) -> float:
        origin = self._origin
        if not (self._is_ordered and is_number(value) and is_number(origin)):
            return float(value != origin)
        return math.log(value / origin) if self._is_logarithmic else value - origin

    @property
    def _origin(self) -> ParameterValue:
        return self.parent.content.parameters[self.name]

    @cached_property
    def _values(self) -> list[ParameterValue]:
        return [self._origin, *(content.parameters[self.name] for family in self._families for content, _ in family)]

    @cached_property
    def _is_ordered(self) -> bool:
        return all(map(is_number, [*self._values, *self.space.parameters[self.name].choices]))

    @cached_property
    def _is_logarithmic(self) -> bool:
        parameter = self.space.parameters[self.name]
        reachable = [*self._values, *(each.parameters[self.name] for each in self._jumps)]
        return bool(parameter.scale) and not parameter.step and all(float(each) > 0 for each in reachable)

    @property
    def _jumps(self) -> list[Content]:
        return self.space.jumps(self.parent.content, self.name)

    @cached_property
    def _families(self) -> list[list[Measured]]:
        families: list[list[Measured]] = []
        for content, figures in self.measured:
            if self.name not in content.parameters:
                continue
            kin = next((each for each in families if self.space.differ_only_in(self.name, each[0][0], content)), None)
            if kin is None:
                families.append([(content, figures)])
            else:
                kin.append((content, figures))
        return families

    @cached_property
    def _fits(self) -> dict[Metric, Fit | None]:
        return {metric: self._fit(metric, lambda _: True) for metric in self.start}

    def _fit(self, metric: Metric, counts: Callable[[ParameterValue], bool]) -> Fit | None:
        def rows(family: list[Measured]) -> list[tuple[float, Projection]]:
            found = [(content.parameters[self.name], figures.get(metric)) for content, figures in family]
            return [
                (self.distance(value), figure)
                for value, figure in found
                if figure and figure.low is not None and counts(value)
            ]

        return fit([rows(family) for family in self._families])

    def _estimated(self, metric: Metric, value: ParameterValue, found: Fit) -> Projection:
        start, distance = self.start[metric], self.distance(value)
        change, error = found.change(distance)
        # Beyond the values measured, the trend is as likely to stop as to double.
        uncertainty = 0 if found.covers(distance) else abs(change)
        margins = (math.hypot(each, Z * error, uncertainty) for each in start.margins)
        why = (
            f"From {self.parent.id}, along a {'curve' if found.is_curved else 'line'} fitted to "
            f"{len(found.distances)} values of {self.name} ({counted(found.sessions, 'session')})."
        )
        return bounded(metric, start.value + change, margins, n=found.sessions, basis=Basis.ESTIMATED, why=why)

    def _provisional(self, metric: Metric, value: ParameterValue) -> Projection:
        start = self.start[metric]
        direction = "lower" if self.distance(value) < 0 else "higher"
        factor = self._factors(direction).get(metric, 1) if self._is_ordered else 1
        guess = start.value * factor
        uncertainty = max(GUESS_MARGIN * (1 if metric == Metric.PASS_RATE else abs(guess)), abs(guess - start.value))
        margins = (each + uncertainty for each in start.margins)
        rule = "unchanged" if factor == 1 else f"× {factor:g} for a {direction} {self.name}"
        why = f"A rule of thumb: the {metric.label} of {self.parent.id}, {rule}."
        return bounded(metric, guess, margins, n=0, basis=Basis.PROVISIONAL, why=why)

    def _factors(self, direction: str) -> Factors:
        rules = [self.rule, *(rule for word, rule in DEFAULT_RULES.items() if word in self.name.lower())]
        given = (rule.lower if direction == "lower" else rule.higher for rule in rules)
        return next((factors for factors in given if factors is not None), {})


def from_offline(changes: dict[Metric, Estimate], live: Projections) -> Projections:
    """Adds the change seen offline to the live variant's metrics.

    Problems differ from traffic, so only the change carries over.
    """
    return {
        metric: (_scaled if metric in RELATIVE else _shifted)(metric, live[metric], change)
        for metric, change in changes.items()
        if metric in live
    }


def _scaled(metric: Metric, start: Projection, change: Estimate) -> Projection:
    ratio = 1 + change.value
    margins = (
        math.hypot(ratio * ours, start.value * theirs, CARRY_OVER * ratio * start.value)
        for ours, theirs in zip(start.margins, change.margins, strict=True)
    )
    why = f"The live {metric.label}, times the {ratio:.3g} seen offline on {counted(change.n, 'problem')}."
    return bounded(metric, start.value * ratio, margins, n=change.n, basis=Basis.OFFLINE, why=why)


def _shifted(metric: Metric, start: Projection, change: Estimate) -> Projection:
    margins = map(math.hypot, start.margins, change.margins)
    why = f"The live {metric.label}, plus the change seen offline on {counted(change.n, 'problem')}."
    return bounded(metric, start.value + change.value, margins, n=change.n, basis=Basis.OFFLINE, why=why)
