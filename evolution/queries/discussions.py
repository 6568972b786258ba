"""What has been said of a proposal, and of those that it follows."""

from collections.abc import Iterable

from django.db.models import Count, QuerySet

from evolution.models import Comment, Proposal, Scenario, Sighting


def series_of(proposal: Proposal) -> list[Proposal]:
    """Oldest first, and ending with this one."""
    series = [proposal]
    while earlier := series[0].follows:
        series.insert(0, earlier)
    return series


def threads_of(proposal: Proposal) -> QuerySet[Comment]:
    return Comment.objects.filter(proposal__in=series_of(proposal), thread=None).prefetch_related("replies")


def sightings_by(scenario: Scenario, names: Iterable[str]) -> dict[str, int]:
    """By user name. Someone who has seen none is absent."""
    seen = Sighting.objects.filter(problem__scenario=scenario, problem__in_test=True, user__username__in=list(names))
    return dict(seen.values_list("user__username").annotate(Count("id")))
