"""Who has been shown which test problems."""

from collections.abc import Iterable

from evolution.models import Actor, Problem, Sighting, User


def note_sightings(actor: Actor, shown: Iterable[Problem]) -> None:
    """Call it wherever a problem's text is put before a person."""
    if isinstance(actor, User):
        sightings = [Sighting(user=actor, problem=problem) for problem in shown if problem.in_test]
        Sighting.objects.bulk_create(sightings, ignore_conflicts=True)
