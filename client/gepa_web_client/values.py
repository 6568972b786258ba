"""Values in the type that the agent expects."""

import math
import re

from gepa_web_client.deployment import ParameterValue

TRUTHS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)


def variable_name(scenario: str, name: str) -> str:
    """Prefixed, so that a parameter such as `model` or `user` is not set by accident."""
    return re.sub(r"[^A-Z0-9]", "_", f"GEPA_{scenario}_{name}".upper())


def from_text(text: str, like: ParameterValue | None) -> ParameterValue:
    """Raises ValueError, with what the text should have been."""
    match like:
        case str():
            return text
        case bool():
            if (truth := TRUTHS.get(text.strip().lower())) is None:
                raise ValueError("true or false")
            return truth
        case int():
            if not isinstance(number := _number(text), int):
                raise ValueError("a whole number")
            return number
        case float():
            if (number := _number(text)) is None:
                raise ValueError("a number")
            return float(number)
    number = _number(text)
    return {"true": True, "false": False}.get(text.strip().lower(), text) if number is None else number


def in_type_of(value: ParameterValue, like: ParameterValue | None) -> ParameterValue:
    """JSON does not tell 60 from 60.0. A promoted value is otherwise never altered, since reports name it."""
    if type(like) is float and type(value) is int:
        return float(value)
    if type(like) is int and type(value) is float and value.is_integer():
        return int(value)
    return value


def _number(text: str) -> int | float | None:
    try:
        return int(text)
    except ValueError:
        pass
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() else number
