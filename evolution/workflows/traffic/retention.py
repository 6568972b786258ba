"""Removes traces' texts once they are old. Their metrics stay."""

from datetime import timedelta

from django.utils import timezone

from evolution.core.audit import AuditAction
from evolution.models import SYSTEM, Scenario, Session, Trace
from evolution.queries.traffic.derived import DERIVED
from evolution.workflows.audit import record_event
from evolution.workflows.traffic.passages import drop_unused_passages
from evolution.workflows.transactions import locked

SESSIONS_AT_ONCE = 2000


def drop_old_texts(scenario: Scenario) -> int:
    """Removes the texts of old traces, and of what was written about them. The links to their problems stay.

    Keeps those that a decision rested on: the traces that a search reflected on, and a rolled-back variant's failures.
    """
    if (days := scenario.settings.traces.keep_days) is None:
        return 0
    cutoff, dropped = timezone.now() - timedelta(days=days), 0
    rolled_back = scenario.rollouts.exclude(rolled_back_by=None)
    old = scenario.sessions.filter(is_trimmed=False, started_at__lt=cutoff).order_by("started_at")
    while batch := list(old.values_list("pk", "started_at")[:SESSIONS_AT_ONCE]):
        ids, old = [pk for pk, _ in batch], old.filter(started_at__gte=batch[-1][1])
        with locked(scenario):
            traces = Trace.objects.filter(session__in=ids, steps=None)
            traces = traces.exclude(passed=False, session__rollout__in=rolled_back)
            counts = {each.name: each.remove_from(each.rows(traces=traces)) for each in DERIVED if each.trace}
            dropped += counts["traces"]
            drop_unused_passages(ids)
            Session.objects.filter(pk__in=ids).update(is_trimmed=True)
    if dropped:
        with locked(scenario):
            record_event(
                SYSTEM,
                AuditAction.TRACES_TRIMMED,
                scenario,
                after={"traces": dropped, "older_than": cutoff.isoformat()},
            )
    return dropped
