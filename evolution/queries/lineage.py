"""Where a variant came from."""

from collections import defaultdict

from evolution.models import Lineage, Scenario, Step, Variant


def steps_leading_to(variant: Variant, *, since: Variant | None = None) -> list[Step]:
    """The reflections that made a variant, oldest first, back to `since` or to where reflection began."""
    made_by: dict[int | None, Step] = {}
    steps = Step.objects.filter(run__scenario=variant.scenario_id, child__isnull=False)
    for step in steps.select_related("parent", "other_parent", "child").defer("request"):
        # A text can lose once and be kept later. The step that kept it is the one that mattered.
        first = made_by.setdefault(step.child_id, step)
        if step.outcome == Step.Outcome.KEPT and first.outcome != Step.Outcome.KEPT:
            made_by[step.child_id] = step
    trail: list[Step] = []
    current = variant
    while current != since and (maker := made_by.pop(current.pk, None)):
        trail.insert(0, maker)
        current = maker.parent
    return trail


def parents_of(variant: Variant) -> list[Variant]:
    return [link.parent for link in Lineage.objects.filter(child=variant).select_related("parent__scenario")]


def children_of(variant: Variant) -> list[Variant]:
    return [link.child for link in Lineage.objects.filter(parent=variant).select_related("child__scenario")]


def parent_ids(scenario: Scenario) -> defaultdict[int, list[int]]:
    """By child, the first parent first."""
    links: defaultdict[int, list[int]] = defaultdict(list)
    for child, parent in Lineage.objects.filter(child__scenario=scenario).values_list("child", "parent"):
        links[child].append(parent)
    return links
