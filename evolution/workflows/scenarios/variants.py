"""Stores variants, their evaluations, and the adaptations that their requests needed."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from evolution.core.audit import AuditAction
from evolution.core.content import Content, check_lengths
from evolution.core.errors import Invalid
from evolution.core.quirks import Adaptations
from evolution.core.structured import check_structured, why_malformed, why_refused
from evolution.models import SYSTEM, Evaluation, Lineage, Scenario, Scorecard, Variant
from evolution.queries.scenarios.lineage import descends_from
from evolution.workflows.audit import record_event


def store_variant(
    scenario: Scenario, content: Content, *, origin: Variant.Origin, parent: Variant | None, name: str = ""
) -> Variant:
    """Finds or creates a variant. Needs the scenario's lock.

    Content that is reached again keeps its id. It gains the parent, unless that would make it its own ancestor.
    """
    check_lengths(content)
    # A run's own output is checked against the kinds that the run began with, and must not fail it here.
    if origin not in (Variant.Origin.REFLECTION, Variant.Origin.MERGE):
        check_structured(content.components, scenario.settings.kinds_of(content.components))
    known = scenario.variants.filter(digest=content.digest).first()
    if not known and origin not in (Variant.Origin.REFLECTION, Variant.Origin.MERGE, Variant.Origin.IMPORT):
        _require_sendable(scenario, content, parent)
    variant = known or scenario.variants.create(
        name=name or _next_name(scenario, origin),
        digest=content.digest,
        components=content.components,
        parameters=content.parameters,
        origin=origin,
    )
    if parent and not (known and (known.origin == Variant.Origin.BASELINE or descends_from(parent, known))):
        Lineage.objects.get_or_create(parent=parent, child=variant)
    return variant


def _require_sendable(scenario: Scenario, content: Content, parent: Variant | None) -> None:
    """Refuses a name or a strict schema that OpenAI refuses, unless the parent is in use with the same fault."""
    for name, kind in scenario.settings.kinds_of(content.components).items():
        if cause := why_refused(content.components[name], kind):
            earlier = parent.components.get(name, "") if parent else ""
            if why_malformed(earlier, kind) or why_refused(earlier, kind) != cause:
                raise Invalid(f"OpenAI would refuse every request with {name}. {cause}")


def is_name_taken(scenario: Scenario, name: str) -> bool:
    """Says whether a variant or any trace has this name.

    Traces count, or their metrics would go to a variant that never served.
    """
    return scenario.totals.filter(variant=name).exists() or scenario.variants.filter(name=name).exists()


def _next_name(scenario: Scenario, origin: Variant.Origin) -> str:
    names = (f"{origin}-v{number}" for number in count(scenario.variants.count()))
    return next(name for name in names if not is_name_taken(scenario, name))


def store_adaptations(scenario: Scenario, found: Adaptations) -> None:
    """Keeps how a run had to adapt its requests, so that agents send them so too. Needs the scenario's lock."""
    earlier = scenario.adaptations
    if changed := {shape: names for shape, names in found.items() if names != earlier.get(shape, [])}:
        scenario.adaptations = {shape: names for shape, names in (earlier | changed).items() if names}
        scenario.save(update_fields=["adaptations"])
        before, after = ({"adaptations": [each.get(shape, []) for shape in changed]} for each in (earlier, changed))
        reason = "A run found out how the task model takes its requests, and agents now send them that way."
        record_event(SYSTEM, AuditAction.SCENARIO_UPDATED, scenario, reason=reason, before=before, after=after)


def store_evaluations(evaluations: Sequence[Evaluation]) -> None:
    """Stores evaluations and updates the scorecards, so add them in no other way. Needs the scenario's lock."""
    # An imported file may have one text twice, which is one variant here and keeps its first scores.
    Evaluation.objects.bulk_create(evaluations, batch_size=500, ignore_conflicts=True)
    by_card: dict[tuple[int, int], list[tuple[int, float | None]]] = defaultdict(list)
    for each in evaluations:
        if each.sample == 0:
            by_card[each.setup_id, each.variant_id].append((each.problem_id, each.score))
    for (setup, variant), scores in by_card.items():
        card = next(
            iter(Scorecard.objects.filter(setup=setup, variant=variant)), Scorecard(setup_id=setup, variant_id=variant)
        )
        card.note(scores)
        card.save()
