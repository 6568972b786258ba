from evolution.core.content import Content
from evolution.models import Lineage, Scenario, Variant


def store_variant(scenario: Scenario, content: Content, *, origin: Variant.Origin, parent: Variant | None) -> Variant:
    """Content that is reached again keeps its id, and gains a parent. Needs the scenario's lock."""
    variant = scenario.variants.filter(digest=content.digest).first() or scenario.variants.create(
        name=f"{origin}-v{scenario.variants.count()}",
        digest=content.digest,
        components=content.components,
        parameters=content.parameters,
        origin=origin,
    )
    if parent is not None and parent != variant:
        Lineage.objects.get_or_create(parent=parent, child=variant)
    return variant
