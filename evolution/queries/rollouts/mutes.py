"""Which mutes are in force, and which sessions they cover."""

from django.db.models import Q, QuerySet
from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.models import AuditEvent, Mute, Rollout, Scenario

MOST_MUTES = 100


def mutes_in_force(scenario: Scenario) -> QuerySet[Mute]:
    return scenario.mutes.filter(until__gt=timezone.now()).select_related("variant")


def mute_in_force(scenario: Scenario, rollout: Rollout | None = None) -> Mute | None:
    """Returns the mute that ends last. Given a rollout, it passes over those that are for another variant."""
    mutes = mutes_in_force(scenario)
    return (mutes.filter(Q(variant=None) | Q(variant=rollout.variant_id)) if rollout else mutes).first()


def mute_events(rollout: Rollout) -> list[AuditEvent]:
    """Lists the events that began or lifted a mute which covers any part of a rollout, whenever that was done."""
    scenario, its_variant = rollout.scenario, Q(variant=None) | Q(variant=rollout.variant_id)
    mutes = scenario.mutes.filter(
        its_variant, until__gt=rollout.started_at, since__lt=rollout.ended_at or timezone.now()
    )
    # An event does not name its mute, but holds the time that it set.
    begun, lifted = {mute.since.isoformat() for mute in mutes}, {mute.until.isoformat() for mute in mutes}
    return [
        event
        for event in scenario.events.filter(action__in=[AuditAction.GUARD_MUTED, AuditAction.GUARD_UNMUTED])
        if (event.after["since"] in begun if "since" in event.after else event.after["until"] in lifted)
        and event.after.get("variant") in (None, rollout.variant.name)
    ]


def muted_sessions(scenario: Scenario) -> Q:
    """Matches the sessions that began during a mute. One for a variant spares the rollouts of every other."""
    muted = Q(pk__in=[])
    for since, until, variant in scenario.mutes.values_list("since", "until", "variant")[:MOST_MUTES]:
        period = Q(started_at__gte=since, started_at__lt=until)
        if variant:
            period &= Q(rollout=None) | Q(rollout__in=scenario.rollouts.filter(variant=variant))
        muted |= period
    return muted
