"""Comment threads, locked passages, and who has seen test problems."""

from collections.abc import Iterable, Sequence

from django.db.models import Count, QuerySet

from evolution.core.errors import Invalid
from evolution.core.review.diffs import find_passage, new_side, old_side
from evolution.core.text import storable
from evolution.models import Comment, LockedPassage, Proposal, Scenario, TestExposure, Variant
from evolution.queries.rollouts.deployments import live_variant


def series_of(proposal: Proposal) -> list[Proposal]:
    """Lists this proposal and those that it follows, oldest first."""
    series = [proposal]
    while earlier := series[0].follows:
        series.insert(0, earlier)
    return series


def threads_of(proposal: Proposal) -> QuerySet[Comment]:
    return Comment.objects.filter(proposal__in=series_of(proposal), thread=None).prefetch_related("replies")


def test_exposures_of(scenario: Scenario, names: Iterable[str]) -> dict[str, int]:
    """Counts the test problems seen, by user name. Someone who has seen none is absent."""
    seen = TestExposure.objects.filter(
        problem__scenario=scenario, problem__in_test=True, user__username__in=list(names)
    )
    return dict(seen.values_list("user__username").annotate(Count("id")))


def locked_passages(scenario: Scenario) -> dict[str, list[str]]:
    """Returns the locked passages, by component."""
    passages: dict[str, list[str]] = {}
    for component, text in scenario.locked_passages.values_list("component", "text"):
        passages.setdefault(component, []).append(text)
    return passages


def locks_of(scenario: Scenario) -> list[tuple[LockedPassage, bool]]:
    """Lists the locks, each with whether the live variant has its passage. A search starts there, so keeps no other."""
    locks = list(scenario.locked_passages.all())
    live = live_variant(scenario).components if locks else {}
    return [(lock, lock.text in live.get(lock.component, "")) for lock in locks]


def locked_in(variant: Variant, component: str) -> list[str]:
    passages = LockedPassage.objects.filter(scenario=variant.scenario_id, component=component)
    return [text for text in passages.values_list("text", flat=True) if text in variant.components[component]]


def locate_quote(proposal: Proposal, picked: str, *, component: str = "") -> tuple[str, str]:
    """Finds a passage on either side of a proposal's diff, or one that is marked as running over both."""
    picked, before = storable(picked), proposal.replaces.components
    if (old := old_side(picked)) != (new := new_side(picked)):
        for name, text in proposal.variant.components.items():
            if component in ("", name) and find_passage(text, new) and find_passage(before.get(name, ""), old):
                return name, picked.replace("\r\n", "\n").strip()
    return locate_passage([proposal.variant, proposal.replaces], picked, component=component)


def locate_passage(variants: Sequence[Variant], picked: str, *, component: str = "") -> tuple[str, str]:
    """Finds the component that contains these words, and returns it with its exact text for them."""
    for variant in variants:
        for name, text in variant.components.items():
            if component in ("", name) and (passage := find_passage(text, storable(picked))):
                return name, passage
    names = " or ".join(variant.name for variant in variants)
    raise Invalid(f"That passage is not in {names}. Copy it exactly, and from one side of the diff.")
