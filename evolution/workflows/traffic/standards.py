"""Keeps stored traffic to today's settings, so that no figure mixes two rubrics, or two meanings of a session.

When the rubric, model or pass mark changes, the earlier verdicts stop being outcomes. They stay stored, and are
outcomes again if that standard returns. Each function needs the scenario's lock.
"""

from collections.abc import Collection

from django.db.models import F, OuterRef, Q, Subquery
from django.utils import timezone

from evolution.core.ratings.judges import traffic_standard
from evolution.core.settings.scenario import Settings
from evolution.core.text import counted
from evolution.core.traffic.metrics import Counting, Metric
from evolution.core.traffic.standards import UNKNOWN, Period, Standards
from evolution.models import Judgement, Scenario, Trace
from evolution.models.bulk import update_rows
from evolution.workflows.rollouts.checkpoints import recount
from evolution.workflows.traffic.sessions import CHUNK_SIZE, SessionBatch

# These mean something else once sessions are counted another way.
BY_SESSION = (Metric.PASS_RATE, Metric.RETRIES, Metric.ERROR_RATE)


def save_and_recount(scenario: Scenario, settings: Settings) -> list[str]:
    """Saves a scenario with new settings, brings its traffic in line, and returns what to tell the operator.

    A worker finishes a change of standard that takes more than one batch.
    """
    earlier = scenario.settings.traces.counting
    _begin_record(scenario)
    scenario.stored_settings = settings.model_dump()
    scenario.save()
    # Sessions are counted again first, since a change of standard edits them as they are counted now.
    notes = _recount_sessions(scenario, earlier=earlier)
    follow_standard(scenario)
    return notes


def _recount_sessions(scenario: Scenario, *, earlier: Counting) -> list[str]:
    counting = scenario.settings.traces.counting
    if counting == earlier or not scenario.sessions.exists():
        return []
    # A session of one trace has the same figures however it is counted.
    keys = list(scenario.sessions.filter(iterations__gt=1).values_list("key", flat=True))
    for start in range(0, len(keys), CHUNK_SIZE):
        batch = SessionBatch(scenario, keys[start : start + CHUNK_SIZE], counted_as=earlier)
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


def follow_standard(scenario: Scenario) -> bool:
    """Brings one batch of outcomes under today's standard. Returns whether they all are now."""
    _begin_record(scenario)
    standard = traffic_standard(scenario.settings)
    if standard in ("", scenario.standards.current):
        return True
    outdated = Q(is_its_outcome=True) & ~Q(standard=standard)
    returning = Q(standard=standard, is_sampled=True, passed__isnull=False, trace__passed=None)
    changes = scenario.judgements.filter(outdated | returning).order_by("-id")
    traces = list(changes.values_list("trace_id", flat=True)[:CHUNK_SIZE])
    use_verdicts(scenario, traces, standard=standard)
    is_done, periods = len(traces) < CHUNK_SIZE, scenario.standards.root
    has_changed = bool(traces) or (periods[-1].changed_outcomes and periods[-1].standard == UNKNOWN)
    if is_done or not (periods[-1].standard == UNKNOWN and periods[-1].changed_outcomes):
        _record(scenario, [*periods, Period(standard if is_done else UNKNOWN, timezone.now(), has_changed)])
    if has_changed:
        recount(scenario, since=None)
    return is_done


def use_verdicts(scenario: Scenario, traces: Collection[int], *, standard: str) -> None:
    """Makes each trace's outcome its verdict under this standard, or none. A reported outcome stays."""
    given = Judgement.objects.filter(trace__in=traces, standard=standard, is_sampled=True).exclude(passed=None)
    verdicts = {each.trace_id: each for each in given.defer("feedback")}
    places = list(Trace.objects.filter(pk__in=traces).values_list("session__key", "turn", "iteration"))
    batch, changed = SessionBatch(scenario, {key for key, _, _ in places}), []
    for key, turn, iteration in places:
        trace = batch.traces(key)[turn, iteration]
        if trace.passed is None or trace.pk in batch.judged:
            verdict = verdicts.get(trace.pk)
            batch.touch(key, is_news=verdict is not None and trace.passed is None)
            trace.passed, trace.score = (verdict.passed, verdict.score) if verdict else (None, None)
            trace.scored_at = batch.now if verdict else None
            changed.append(trace)
    set_aside(traces)
    update_rows(changed, ["passed", "score", "scored_at"])
    outcomes = given.filter(trace__in=[each.pk for each in changed])
    outcomes.update(is_its_outcome=True)
    reason = Subquery(Judgement.objects.filter(trace=OuterRef("pk"), standard=standard).values("feedback")[:1])
    Trace.objects.filter(pk__in=outcomes.values("trace"), feedback="").update(feedback=reason)
    batch.save()


def set_aside(traces: Collection[int]) -> int:
    """Notes that these traces' outcomes are no longer the judge's, and drops its reasons. Returns how many were."""
    outcomes = Judgement.objects.filter(trace__in=traces, is_its_outcome=True)
    Trace.objects.filter(pk__in=outcomes.filter(feedback=F("trace__feedback")).values("trace")).update(feedback="")
    return outcomes.update(is_its_outcome=False)


def overrule_the_judge(trace: Trace) -> None:
    """Takes back a judge's outcome, if the trace has one, since its own has come late."""
    if set_aside([trace.pk]):
        trace.refresh_from_db(fields=["feedback"])
        trace.score = trace.scored_at = None


def _begin_record(scenario: Scenario) -> None:
    if not scenario.traffic_standards:
        _record(scenario, [Period(traffic_standard(scenario.settings) or UNKNOWN)])


def _record(scenario: Scenario, periods: list[Period]) -> None:
    scenario.traffic_standards = Standards(periods).model_dump(mode="json")
    scenario.save(update_fields=["traffic_standards"])
