"""How figures are written on pages. A missing one is a dash, and never a zero."""

import json
from typing import Any

from django import template

from evolution.core.statistics import Estimate
from evolution.core.text import as_text

register = template.Library()

MISSING = "–"


@register.filter
def score(value: float | None) -> str:
    return f"{value:.3f}".replace("-", "−") if isinstance(value, int | float) else MISSING


@register.filter
def signed(value: float | None) -> str:
    return f"{value:+.3f}".replace("-", "−") if isinstance(value, int | float) else MISSING


@register.filter
def brief(value: float | None) -> str:
    return f"{round(value, 3):g}" if isinstance(value, int | float) else MISSING


@register.filter
def plain(value: object) -> str:
    """A parameter's value, spelt as the scenario file and the API spell it."""
    return MISSING if value is None else as_text(value)


@register.filter
def pretty_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


@register.filter
def action_words(action: str) -> str:
    return action.replace(".", " ").replace("_", " ").capitalize()


@register.inclusion_tag("parts/interval_bar.html")
def interval_bar(change: Estimate) -> dict[str, Any]:
    """Draws a change and its interval against a zero line in the middle."""
    low, high = (change.value if end is None else end for end in (change.low, change.high))
    reach = max(abs(low), abs(high), 1e-9) * 1.1
    return {
        name: f"{50 + 50 * x / reach:.1f}%" for name, x in {"low": low, "high": high, "value": change.value}.items()
    }


@register.filter
def items(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """For keys that users chose: `mapping.items` would find a key named "items" first."""
    return list(mapping.items())
