"""Locking passages, so that no run may alter them."""

from evolution.core.errors import Stale
from evolution.core.roles import Permission
from evolution.core.text import storable
from evolution.models import LockedPassage, Scenario, User, Variant
from evolution.queries.access import require
from evolution.queries.passages import locate_passage
from evolution.workflows.audit import record_event
from evolution.workflows.locking import locked


def lock_passage(
    *, actor: User, variant: Variant, passage: str, component: str = "", reason: str = ""
) -> LockedPassage:
    scenario = variant.scenario
    require(actor, Permission.DECIDE, scenario)
    component, text = locate_passage([variant], passage, component=component)
    with locked(scenario):
        lock, created = scenario.locked_passages.get_or_create(
            component=component, text=text, defaults={"actor": actor.username, "reason": storable(reason).strip()}
        )
        if created:
            record_event(actor, "passage.locked", lock, reason=lock.reason, after={"text": text})
    return lock


def unlock_passage(*, actor: User, scenario: Scenario, lock: int) -> None:
    require(actor, Permission.DECIDE, scenario)
    with locked(scenario):
        if (found := scenario.locked_passages.filter(pk=lock).first()) is None:
            raise Stale("That passage is not locked.")
        record_event(actor, "passage.unlocked", found, before={"text": found.text})
        found.delete()
