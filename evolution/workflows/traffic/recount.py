"""Counts stored sessions again when a scenario changes what a session is, so that no figure mixes two meanings."""

from evolution.core.text import counted
from evolution.core.traffic.metrics import Counting, Metric
from evolution.models import Scenario, Trace
from evolution.workflows.rollouts.checkpoints import recount
from evolution.workflows.traffic.sessions import ITEMS_IN_A_TURN, SessionBatch

# These mean something else once sessions are counted another way.
BY_SESSION = (Metric.PASS_RATE, Metric.RETRIES, Metric.ERROR_RATE)


def recount_sessions(scenario: Scenario, *, earlier: Counting) -> list[str]:
    """Brings sessions, totals and the guard in line with the settings, and returns what to tell the operator.

    Needs the scenario's lock, in the transaction that changed the settings.
    """
    counting = scenario.settings.traces.counting
    if counting == earlier or not scenario.sessions.exists():
        return []
    # A session of one trace has the same figures however it is counted.
    keys = list(scenario.sessions.filter(iterations__gt=1).values_list("key", flat=True))
    for start in range(0, len(keys), ITEMS_IN_A_TURN):
        batch = SessionBatch(scenario, keys[start : start + ITEMS_IN_A_TURN], counted_as=earlier)
        for key in batch.entries:
            batch.touch(key, is_news=False)
        if earlier == Counting.ATTEMPTS:
            _make_turns_of_spans(batch)
        batch.save()
    recount(scenario, since=None)
    notes = [
        f"Counted {counted(len(keys), 'stored session')} with several traces again, as {counting.description}. "
        "Pass rates and retries may have moved."
    ]
    if rollout := scenario.rollouts.filter(ended_at=None).first():
        floors = {metric: floor for metric, floor in rollout.terms.floors.items() if metric not in BY_SESSION}
        rollout.stored_terms |= {"floors": floors}
        rollout.save(update_fields=["stored_terms"])
        notes.append("The guard starts its count again, and drops any limit on pass rate, retries or error rate.")
    return notes


def _make_turns_of_spans(batch: SessionBatch) -> None:
    """Turns the iterations that this server numbered, as OpenTelemetry traces came, into turns."""
    traces = Trace.objects.filter(session__in=[entry.session.pk for entry in batch.entries.values()])
    rows = traces.values_list("session", "spans")
    numbered_by_sender = {session for session, spans in rows if not spans or "iteration" in spans["values"]}
    for key, entry in batch.entries.items():
        if entry.session.pk not in numbered_by_sender:
            batch.number_by_time(key)
