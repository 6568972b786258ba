"""Where a variant came from, and what was built on it."""

from collections import defaultdict

from django.db.models import QuerySet

from evolution.core.search.lineage import ancestry
from evolution.models import Lineage, Proposal, Scenario, Step, Variant


def steps_leading_to(variant: Variant, *, since: Variant | None = None) -> list[Step]:
    """Lists the reflections that made a variant, oldest first, back to `since` or to where reflection began."""
    made_by: dict[int | None, tuple[int, int, bool]] = {}
    steps = Step.objects.filter(run__scenario=variant.scenario_id, child__isnull=False)
    if since is None or variant.origin != Variant.Origin.BASELINE:
        # A reflection may return the first text, but did not write it.
        steps = steps.exclude(child__origin=Variant.Origin.BASELINE)
    for pk, parent, child, outcome in steps.values_list("pk", "parent", "child", "outcome"):
        # A text can lose once and be kept later. The step that kept it is the one that mattered.
        if child not in made_by or (outcome == Step.Outcome.KEPT and not made_by[child][2]):
            made_by[child] = pk, parent, outcome == Step.Outcome.KEPT
    trail, current = [], variant.pk
    while current != (since and since.pk) and current in made_by:
        pk, current, _ = made_by.pop(current)
        trail.append(pk)
    found = steps.select_related("parent", "other_parent", "child").defer("request", "new_text").in_bulk(trail)
    return [found[pk] for pk in reversed(trail)]


def parents_of(variant: Variant) -> list[Variant]:
    return [link.parent for link in _links().filter(child=variant).select_related("parent__scenario")]


def children_of(variant: Variant) -> list[Variant]:
    return [link.child for link in _links().filter(parent=variant).select_related("child__scenario")]


def parent_ids(scenario: Scenario) -> defaultdict[int, list[int]]:
    """Maps each child's id to its parents' ids, the first parent first."""
    links: defaultdict[int, list[int]] = defaultdict(list)
    for child, parent in _links().filter(child__scenario=scenario).values_list("child", "parent"):
        links[child].append(parent)
    return links


def descends_from(variant: Variant, ancestor: Variant) -> bool:
    return ancestor.pk in ancestry(parent_ids(variant.scenario), variant.pk)


def _links() -> QuerySet[Lineage]:
    """Leaves out any stored link to the baseline, as `Variant.parents` does."""
    return Lineage.objects.exclude(child__origin=Variant.Origin.BASELINE)


def family_of(seed: Variant) -> set[int]:
    """Returns the ids of a seed and of everything that was built on it."""
    parents, family = parent_ids(seed.scenario), {seed.pk}
    while children := {child for child, own in parents.items() if family.intersection(own)} - family:
        family |= children
    return family


def undeployed_seeds(proposal: Proposal) -> list[int]:
    """Lists the seeds, and their sources, that a proposal's variant was built on and that have never served.

    One may be rejected while the search runs, and its children still carry its change.
    """
    scenario = proposal.scenario
    seeds = scenario.runs.exclude(seed_variant=None).values_list("seed_variant", flat=True)
    if not seeds:
        return []
    parents, served = parent_ids(scenario), set(scenario.deployments.values_list("variant", flat=True))
    ancestors = ancestry(parents, proposal.variant_id, short_of=served)
    return [each for seed in ancestors.intersection(seeds) for each in (seed, *parents[seed]) if each not in served]
