"""A parameter as a scenario declares it: its first value, its bounds, and how tuning may move it."""

from typing import Annotated, Any, Self, TypeGuard

from pydantic import Field, model_validator

from evolution.core.content import ParameterValue
from evolution.core.settings.base import Section

MODEL = "model"
"""The parameter that picks a variant's task model."""


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def names_a_model(parameter: str) -> bool:
    return "model" in parameter.lower()


class Parameter(Section):
    value: ParameterValue
    """The first value. A parameter with only a value is served, and not tuned."""
    min: float | None = None
    """The lowest value."""
    max: float | None = None
    """The highest value."""
    step: Annotated[float, Field(gt=0)] | None = None
    """Tuning moves by this much, or by several steps. Write `1.0`, not `1`, to allow fractions."""
    scale: list[Annotated[float, Field(gt=0)]] = []
    """Tuning multiplies by each of these."""
    follows: str | None = None
    """Another parameter, in proportion to which this one is scaled. It stays below it."""
    choices: list[ParameterValue] = []
    """The values that it may take, in place of `step` or `scale`."""
    short: Annotated[str, Field(pattern=r"^[A-Za-z_]{1,20}$")] | None = None
    """Its abbreviation in variant ids."""

    @model_validator(mode="before")
    @classmethod
    def _bare_value(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"value": given}

    @model_validator(mode="after")
    def _own_value_is_allowed(self) -> Self:
        numeric_rules = (self.min, self.max, self.step, self.scale or None, self.follows)
        if not is_number(self.value) and any(rule is not None for rule in numeric_rules):
            raise ValueError("min, max, step, scale and follows need a value that is a number.")
        if self.choices and (self.step or self.scale):
            raise ValueError("Give either choices, or a step or scale, but not both.")
        if cause := self.why_invalid(self.value):
            raise ValueError(f"Its value {cause}.")
        for choice in filter(is_number, self.choices):
            if cause := self._out_of_bounds(choice):
                raise ValueError(f"The choice {choice} {cause}.")
        return self

    @property
    def is_whole(self) -> bool:
        """Whether the parameter takes only integers. A value of 1 with a step of 0.1 does not count."""
        return isinstance(self.value, int) and all(rule % 1 == 0 for rule in (self.min, self.max, self.step) if rule)

    def why_invalid(self, value: ParameterValue) -> str | None:
        """Why this parameter cannot take the value, if it cannot."""
        if self.choices:
            return None if value in self.choices else f"must be one of {', '.join(map(str, self.choices))}"
        if isinstance(self.value, bool):
            return None if isinstance(value, bool) else "must be true or false"
        if isinstance(self.value, str):
            return None if isinstance(value, str) else "must be text"
        if isinstance(value, bool | str) or not abs(value) < 1e15:
            return "must be a number"
        return self._out_of_bounds(value)

    def _out_of_bounds(self, value: float) -> str | None:
        if self.min is not None and value < self.min:
            return f"must be at least {self.min:g}"
        if self.max is not None and value > self.max:
            return f"must be at most {self.max:g}"
        return None
