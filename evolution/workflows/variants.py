from itertools import count

from evolution.core.content import Content, check_lengths
from evolution.models import Lineage, Scenario, Variant


def store_variant(
    scenario: Scenario, content: Content, *, origin: Variant.Origin, parent: Variant | None, name: str = ""
) -> Variant:
    """Content that is reached again keeps its id, and gains a parent. Needs the scenario's lock."""
    check_lengths(content)
    variant = scenario.variants.filter(digest=content.digest).first() or scenario.variants.create(
        name=name or _next_name(scenario, origin),
        digest=content.digest,
        components=content.components,
        parameters=content.parameters,
        origin=origin,
    )
    if parent is not None and parent != variant:
        Lineage.objects.get_or_create(parent=parent, child=variant)
    return variant


def is_name_taken(scenario: Scenario, name: str) -> bool:
    """Also by traces, whose metrics would otherwise count for a variant that never served."""
    return scenario.totals.filter(variant=name).exists() or scenario.variants.filter(name=name).exists()


def _next_name(scenario: Scenario, origin: Variant.Origin) -> str:
    names = (f"{origin}-v{number}" for number in count(scenario.variants.count()))
    return next(name for name in names if not is_name_taken(scenario, name))
