"""Formats figures for pages. A missing one is a dash, never a zero."""

import json
from collections.abc import Mapping
from typing import Any

from django import template

from evolution.core import spending
from evolution.core.statistics import Estimate
from evolution.core.text import as_text
from evolution.core.traffic.metrics import Metric
from evolution.models import Scenario, Session

register = template.Library()

MISSING = "–"


@register.filter
def score(value: float | None) -> str:
    return f"{value:.3f}".replace("-", "−") if isinstance(value, int | float) else MISSING


@register.filter
def signed(value: float | None) -> str:
    return f"{value:+.3f}".replace("-", "−") if isinstance(value, int | float) else MISSING


@register.filter
def signed_count(value: int) -> str:
    return f"{value:+,}".replace("-", "−")


@register.filter
def brief(value: float | None) -> str:
    return f"{round(value, 3):g}" if isinstance(value, int | float) else MISSING


@register.filter
def plain(value: object) -> str:
    """Formats a parameter's value as the scenario file and the API write it."""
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
    """Returns a mapping's items. With user-chosen keys, `mapping.items` would find a key named "items" first."""
    return list(mapping.items())


@register.filter
def at(mapping: Mapping[Any, Any], key: object) -> Any:
    return mapping.get(key)


@register.filter
def shown(value: float | None, metric: str) -> str:
    return Metric(metric).shown(value) if isinstance(value, int | float) else MISSING


@register.filter
def heading(metric: Metric, scenario: Scenario) -> str:
    """Names a metric above its figures. A cost is named with its currency, which those do not repeat."""
    return metric.label.capitalize() + (f" ({scenario.settings.currency})" if metric == Metric.COST else "")


@register.filter
def interval(figure: Estimate, metric: str = "") -> str:
    """Formats the interval of a metric, or else of a score."""
    return figure.interval(Metric(metric).shown if metric else score)


@register.filter
def money(amount: float | None, currency: str) -> str:
    return spending.money(amount, currency) if isinstance(amount, int | float) else MISSING


@register.filter
def exact(value: float | None) -> str:
    """Formats a number for a form field, where a thousands separator or rounding would change the value."""
    return f"{value:.12g}" if isinstance(value, int | float) else ""


@register.filter
def session_mean(session: Session, metric: Metric) -> str:
    total, count = session.tally.get(metric, (0, 0))
    return metric.shown(total / count) if count else MISSING
