"""Mutes: periods, such as a provider's outage, that the guard ignores because they say nothing about a variant."""

from datetime import datetime, timedelta

from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.roles import Permission
from evolution.models import Actor, Mute, Proposal, Scenario, Variant
from evolution.queries.people.access import require
from evolution.queries.rollouts.deployments import current_deployment
from evolution.queries.rollouts.mutes import mute_in_force, mutes_in_force
from evolution.workflows.audit import record_event, require_reason
from evolution.workflows.rollouts.checkpoints import recount
from evolution.workflows.transactions import locked

LONGEST_MINUTES = 7 * 24 * 60


def mute_guard(
    *,
    actor: Actor,
    scenario: Scenario,
    minutes: int,
    reason: str,
    minutes_back: int = 0,
    variant: Variant | None = None,
) -> Mute:
    """Mutes the guard, for every rollout or only those of one variant.

    `minutes_back` also excludes the part of an outage before anyone noticed it.
    """
    require(actor, Permission.DECIDE, scenario)
    reason = require_reason(reason)
    if not (0 < minutes <= LONGEST_MINUTES and 0 <= minutes_back <= LONGEST_MINUTES):
        raise Invalid(f"A mute lasts from 1 to {LONGEST_MINUTES:,} minutes, and reaches at most as far back.")
    with locked(scenario):
        now = timezone.now()
        since, until = now - timedelta(minutes=minutes_back), now + timedelta(minutes=minutes)
        return _add_mute(actor, scenario, variant, since=since, until=until, reason=reason)


def mute_for_another_try(*, actor: Actor, earlier: Proposal, again: Proposal, minutes: int, reason: str) -> None:
    """Mutes the guard for a change that is proposed again after an outage.

    The rollout that the outage ended is muted too, or tuning would hold its sessions against the change.
    """
    scenario = again.scenario
    with locked(scenario):
        mute = mute_guard(actor=actor, scenario=scenario, minutes=minutes, reason=reason, variant=again.variant)
        rollout = scenario.rollouts.filter(proposal=earlier).first()
        if rollout and rollout.rolled_back_by:
            until = rollout.rolled_back_by.created_at
            since = max(rollout.started_at, until - timedelta(minutes=LONGEST_MINUTES))
            _add_mute(actor, scenario, rollout.variant, since=since, until=until, reason=mute.reason)


def unmute_guard(*, actor: Actor, scenario: Scenario, mute: int | None = None) -> None:
    """Lifts one mute: the one with this id, or else the one that the guard's report shows."""
    require(actor, Permission.DECIDE, scenario)
    with locked(scenario):
        if mute is None:
            lifted = mute_in_force(scenario, current_deployment(scenario).rollout)
        else:
            lifted = next((each for each in mutes_in_force(scenario) if each.pk == mute), None)
        if lifted is None:
            raise Stale("The guard is not muted." if mute is None else "That mute has ended already.")
        now, scope = timezone.now(), {"variant": lifted.variant.name} if lifted.variant else {}
        scenario.mutes.filter(pk=lifted.pk).update(until=now)
        before, after = {"until": lifted.until.isoformat()}, {"until": now.isoformat()} | scope
        record_event(actor, AuditAction.GUARD_UNMUTED, scenario, before=before, after=after)
        recount(scenario, since=now)


def _add_mute(
    actor: Actor, scenario: Scenario, variant: Variant | None, *, since: datetime, until: datetime, reason: str
) -> Mute:
    mute = scenario.mutes.create(variant=variant, since=since, until=until, actor=actor.username, reason=reason)
    after = {"since": since.isoformat(), "until": until.isoformat()} | ({"variant": variant.name} if variant else {})
    record_event(actor, AuditAction.GUARD_MUTED, scenario, reason=reason, after=after)
    if running := scenario.rollouts.filter(ended_at=None).first():
        if variant in (None, running.variant):
            # The last alarm may have been caused by the outage, so one after the mute is announced again.
            scenario.rollouts.filter(pk=running.pk).update(raised=[])
        recount(scenario, since=since if since >= running.started_at else None)
    return mute
