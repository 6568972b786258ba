"""How one parameter may change, and what the result is called. Arithmetic is decimal, so 0.2 - 0.05 is 0.15."""

import math
import re
from collections.abc import Container
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import chain, count

from evolution.core.content import Content, ParameterValue
from evolution.core.settings.parameters import Parameter, is_number
from evolution.core.text import digest

Values = dict[str, ParameterValue]

# Repeated scaling would otherwise add digits for ever.
SIGNIFICANT = Context(prec=12, rounding=ROUND_HALF_UP)
LONGEST = 96  # Leaves room within 100 characters for a number that sets it apart.
UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")


@dataclass(frozen=True)
class Space:
    """The declared parameters, and the moves that they allow."""

    parameters: dict[str, Parameter]

    def allows(self, content: Content) -> bool:
        values = content.parameters
        return not any(self.parameters[name].why_invalid(values[name]) for name in self.parameters.keys() & values)

    def stepped(self, content: Content, name: str, steps: int) -> Content | None:
        value, parameter = content.parameters[name], self.parameters[name]
        if not (parameter.step and is_number(value)):
            return None
        return self.moved(
            content, name, _nearest_allowed(parameter, _decimal(value) + steps * _decimal(parameter.step))
        )

    def jumps(self, content: Content, name: str) -> list[Content]:
        """A move for each factor of `scale`, or for each of `choices`."""
        value, parameter = content.parameters[name], self.parameters[name]
        factors = parameter.scale
        scaled = (
            [_nearest_allowed(parameter, _decimal(value) * _decimal(each)) for each in factors]
            if is_number(value)
            else []
        )
        return [moved for target in [*scaled, *parameter.choices] if (moved := self.moved(content, name, target))]

    def moved(self, content: Content, name: str, target: ParameterValue) -> Content | None:
        """Sets a parameter and scales its followers. Returns None if nothing changes, or if a bound would be broken."""
        before = content.parameters
        after = before | {name: target}
        moving = [name, *self.followers(name)]
        for each in filter(after.__contains__, moving):
            value = after[each] if each == name else self._in_proportion(each, before, after)
            held = self._below_leader(each, value, after)
            if held is None or self.parameters[each].why_invalid(held):
                return None
            after[each] = held
        return None if after[name] == before[name] else Content(content.components, after)

    def followers(self, name: str) -> list[str]:
        """Returns the parameters that follow this one, directly or not, each after its own leader."""
        chain = [name]
        for leader in chain:
            chain += [each for each, rule in self.parameters.items() if rule.follows == leader and each not in chain]
        return chain[1:]

    def differ_only_in(self, name: str, one: Content, other: Content) -> bool:
        """Whether moving this parameter is all that it takes to turn one into the other."""
        followers = self.followers(name)
        changed = {each for each in one.parameters | other.parameters if _differs(each, one, other)} - {name}
        if not changed <= set(followers) or one.components != other.components:
            return False
        return all(
            self._scaled_with_leader(each, one, other) or self._scaled_with_leader(each, other, one)
            for each in followers
        )

    def _scaled_with_leader(self, follower: str, start: Content, end: Content) -> bool:
        if follower not in start.parameters or follower not in end.parameters:
            return not _differs(follower, start, end)
        expected, found = self._in_proportion(follower, start.parameters, end.parameters), end.parameters[follower]
        # Rounding builds up over several moves.
        slack = 1 if self.parameters[follower].is_whole else 0
        return is_number(expected) and is_number(found) and math.isclose(expected, found, rel_tol=0.02, abs_tol=slack)

    def _in_proportion(self, follower: str, before: Values, after: Values) -> ParameterValue:
        parameter, value = self.parameters[follower], before[follower]
        old, new = before.get(parameter.follows or ""), after.get(parameter.follows or "")
        if is_number(value) and is_number(old) and is_number(new) and old:
            return _nearest_allowed(parameter, _decimal(value) * _decimal(new) / _decimal(old))
        return value

    def _below_leader(self, name: str, value: ParameterValue, values: Values) -> ParameterValue | None:
        parameter = self.parameters[name]
        leader = values.get(parameter.follows or "")
        if not (is_number(value) and is_number(leader)) or value < leader:
            return value
        below = Decimal(math.ceil(leader) - 1) if parameter.is_whole else Context(prec=3).next_minus(_decimal(leader))
        held = _nearest_allowed(parameter, below)
        return held if held < leader else None


def _differs(name: str, one: Content, other: Content) -> bool:
    return one.parameters.get(name) != other.parameters.get(name)


def _decimal(number: float) -> Decimal:
    return Decimal(str(number))


def _nearest_allowed(parameter: Parameter, number: Decimal) -> float:
    """The nearest value that the parameter can take."""
    if parameter.min is not None:
        number = max(number, _decimal(parameter.min))
    if parameter.max is not None:
        number = min(number, _decimal(parameter.max))
    return int(number.to_integral_value(ROUND_HALF_UP)) if parameter.is_whole else float(SIGNIFICANT.plus(number))


def child_id(parent: str, mark: str, value: ParameterValue, taken: Container[str]) -> str:
    """Builds a child's id from its parent's id and its move. If that is too long, a digest replaces the middle."""
    parent = _safe(parent)
    move = _safe(mark)[:20] + ("" if is_number(value) else "-") + _safe(spelled(value))[-30:]
    name = f"{parent}-{move}"
    if len(name) > LONGEST:
        root = "-".join(parent.split("-")[:2])[:30]
        name = f"{root}-{digest(parent)[:6]}-{move}"
    return next(each for each in chain([name], (f"{name}_{number}" for number in count(2))) if each not in taken)


def change_in_words(before: Content, after: Content) -> str:
    old, new = before.parameters, after.parameters
    changes = [
        f"{name} {spelled(old.get(name, 'unset'))} → {spelled(new.get(name, 'unset'))}"
        for name in new | old
        if old.get(name) != new.get(name)
    ]
    return ", ".join(changes if before.components == after.components else [*changes, "edited text"])


def spelled(value: ParameterValue) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) else f"{Decimal(str(value)).normalize():f}"


def _safe(text: str) -> str:
    return UNSAFE.sub("_", text)
