from collections.abc import Sequence

from evolution.core.errors import Invalid
from evolution.core.passages import find_passage
from evolution.core.text import storable
from evolution.models import LockedPassage, Scenario, Variant


def locked_passages(scenario: Scenario) -> dict[str, list[str]]:
    """By component."""
    passages: dict[str, list[str]] = {}
    for component, text in scenario.locked_passages.values_list("component", "text"):
        passages.setdefault(component, []).append(text)
    return passages


def locked_in(variant: Variant, component: str) -> list[str]:
    passages = LockedPassage.objects.filter(scenario=variant.scenario_id, component=component)
    return [text for text in passages.values_list("text", flat=True) if text in variant.components[component]]


def locate_passage(variants: Sequence[Variant], picked: str, *, component: str = "") -> tuple[str, str]:
    """The component that holds these words, and its own spelling of them."""
    for variant in variants:
        for name, text in variant.components.items():
            if component in ("", name) and (passage := find_passage(text, storable(picked))):
                return name, passage
    names = " or ".join(variant.name for variant in variants)
    raise Invalid(f"That passage is not in {names}. Copy it exactly, and from one side of the diff.")
