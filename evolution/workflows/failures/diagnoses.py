"""A diagnosis of traffic: a run that reads sessions one by one, and then groups their mistakes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from django.db.models import Max

from evolution.agents.reflection import Reflector
from evolution.agents.session_diagnosis import Grouped, GroupingBrief, SessionBrief, group_findings, read_session
from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.problems import Split
from evolution.core.roles import Permission
from evolution.core.settings.scenario import Settings
from evolution.core.text import counted, shorten, storable
from evolution.models import SYSTEM, Actor, Call, Occurrence, Reading, Run, Scenario, Trace
from evolution.models.bulk import update_rows
from evolution.models.runs import UNFINISHED
from evolution.queries.failures.briefs import grouping_brief, session_brief
from evolution.queries.failures.plans import DEFAULT_SESSIONS, plan_diagnosis
from evolution.queries.people.access import require
from evolution.queries.rollouts.deployments import live_variant
from evolution.queries.search.replay import held_out_among
from evolution.workflows.audit import record_event
from evolution.workflows.engine.passes import Waiting
from evolution.workflows.failures.modes import follow_fixes, store_groups
from evolution.workflows.search.runs import end_run
from evolution.workflows.traffic.scores import redacted_texts
from evolution.workflows.transactions import locked, wake

# A model that can read none of this many is not paid for the rest.
UNREADABLE_AT_FIRST = 10
LONGEST_REASON = 1_000


@dataclass(frozen=True)
class SessionRead:
    """A reading as it is to be stored."""

    reading: Reading
    occurrences: list[Occurrence]


def unfinished_diagnosis(scenario: Scenario) -> Run | None:
    return scenario.runs.filter(kind=Run.Kind.DIAGNOSE, status__in=UNFINISHED).first()


def start_diagnosis(
    *,
    actor: Actor,
    scenario: Scenario,
    sessions: int = DEFAULT_SESSIONS,
    since: datetime | None = None,
    foreground: bool = False,
) -> Run:
    """Starts a diagnosis of the sessions that began `since`, or of any age. A `foreground` caller drives it itself."""
    require(actor, Permission.RUN, scenario)
    # Choosing may read many rows, so it is done before taking the lock.
    plan = plan_diagnosis(scenario, sessions=sessions, since=since)
    with locked(scenario):
        if earlier := unfinished_diagnosis(scenario):
            raise Stale(f"{scenario} has a diagnosis that is {earlier.status}, {earlier}. Finish or cancel it first.")
        live = live_variant(scenario)
        run = Run(scenario=scenario, kind=Run.Kind.DIAGNOSE, phase=Run.Phase.READING, start=live, best=live)
        run.stored_settings, run.started_by = scenario.settings.model_dump(), actor.username
        run.splits, run.max_metric_calls, run.warnings = {split: [] for split in Split}, 0, plan.warnings
        run.save()
        traces = Trace.objects.filter(session__in=plan.sessions).values_list("session")
        last, drawn = dict(traces.annotate(Max("pk"))), set(plan.drawn)
        Reading.objects.bulk_create(
            Reading(run=run, session=each, trace_id=last[each.pk], is_random=each in drawn) for each in plan.sessions
        )
        record_event(actor, AuditAction.RUN_STARTED, run, after={"kind": run.kind, "sessions": len(plan.sessions)})
        if not foreground:
            wake("join_runs")
    return run


def advance_diagnosis(run: Run) -> None:
    """Queues the next calls, or ends the run. Its `job` holds the occurrences that are still to be grouped."""
    readings = run.readings.all()
    if run.phase == Run.Phase.READING:
        if waiting := list(readings.filter(verdict="").values_list("pk", flat=True)):
            Call.objects.bulk_create(Call(run=run, variant=run.start, reading_id=pk) for pk in waiting)
            raise Waiting
        if readings.exists() and not readings.readable().exists():
            tried = counted(run.reflection_calls, "session")
            cause = f"It tried {tried} and could read none, so it stopped, and says nothing of failures."
            return end_run(SYSTEM, run, Run.Status.FAILED, cause=cause)
        run.phase, run.job = Run.Phase.GROUPING, _to_group(run)
    if run.job:
        run.calls.create(variant=run.start)
        raise Waiting
    # The mistakes of a session that was erased meanwhile could not be grouped.
    read = readings.readable().filter(session__erased_at=None)
    Reading.objects.current().filter(session__in=read.values("session")).update(is_current=False)
    read.update(is_current=True)
    follow_fixes(run.scenario)
    run.end = Run.End.DIAGNOSED
    return end_run(SYSTEM, run, Run.Status.SUCCEEDED)


def _to_group(run: Run) -> list[int]:
    """Lists the run's occurrences, and with them any earlier ones that fitted no mode."""
    loose = Occurrence.objects.filter(reading__session__scenario=run.scenario, mode=None).exclude(description="")
    own = list(loose.filter(reading__run=run).values_list("pk", flat=True))
    earlier = loose.filter(reading__is_current=True).exclude(reading__session__in=run.readings.values("session"))
    return own and own + list(earlier.values_list("pk", flat=True))


def prepare_call(run: Run, call: Call, reflector: Reflector) -> Callable[[], SessionRead | Grouped]:
    """Reads what a call needs from the database, and returns the work for a thread."""
    settings = run.scenario.settings
    if call.reading_id is None:
        return partial(_group, reflector, grouping_brief(run, run.job), run.job, settings)
    reading = Reading.objects.select_related("session").get(pk=call.reading_id)
    reading.model = run.settings.evolution.require_models().for_reflection.model
    if held_out_among(run.scenario, [reading.session_id]):
        return partial(_unread, reading, "A held-out problem has since been made from it.")
    # A random reading is blind to ratings, so that they can check it.
    brief = session_brief(reading.session, live=run.start, with_ratings=not reading.is_random)
    return partial(_read, reflector, reading, brief, settings)


def _read(reflector: Reflector, reading: Reading, brief: SessionBrief, settings: Settings) -> SessionRead:
    if not brief.messages:
        return _unread(reading, "It has no messages.")
    try:
        findings = read_session(reflector, brief).worst_first
    except Invalid as defect:
        return _unread(reading, *redacted_texts(settings, [storable(str(defect))]))
    texts = [text for each in findings for text in (shorten(each.what, LONGEST_REASON), each.quote)]
    redacted = dict(zip(texts, redacted_texts(settings, texts), strict=True))
    reading.verdict, occurrences = Reading.Verdict.FINE, []
    for finding in findings:
        what, quote = redacted[shorten(finding.what, LONGEST_REASON)], redacted[finding.quote]
        if finding is findings[0]:
            reading.verdict = Reading.Verdict.MISTAKE if finding.severity == "material" else Reading.Verdict.BREACH
            reading.fault, reading.reason = finding.fault, what
        if finding.is_a_failure:
            said = brief.messages[finding.message - 1]
            place = {"trace_id": said.trace, "message": said.place}
            occurrences.append(Occurrence(reading=reading, fault=finding.fault, description=what, quote=quote, **place))
    return SessionRead(reading, occurrences)


def _unread(reading: Reading, reason: str) -> SessionRead:
    reading.verdict, reading.reason = Reading.Verdict.UNREADABLE, reason
    return SessionRead(reading, [])


def _group(reflector: Reflector, brief: GroupingBrief, waiting: list[int], settings: Settings) -> Grouped:
    grouped = group_findings(reflector, brief) if brief.findings else Grouped([], [])
    for group in grouped.groups:
        group.name, group.test = redacted_texts(settings, [group.name, group.test])
    # Those that may not be shown are done with too.
    return replace(grouped, passed_over=[pk for pk in waiting if pk not in brief.findings])


def record_answer(run: Run, answer: SessionRead | Grouped) -> None:
    """Stores a reading or a grouping. Needs the scenario's lock."""
    if isinstance(answer, SessionRead):
        update_rows([answer.reading], ["model", "verdict", "fault", "reason"])
        Occurrence.objects.bulk_create(answer.occurrences)
        _stop_if_hopeless(run)
    # After an erasure the rest are grouped again, since a name may have come from the erased words.
    elif not run.is_finished and not Occurrence.objects.filter(pk__in=answer.shown, description="").exists():
        store_groups(run, answer.groups)
        run.job = sorted(set(run.job).difference(answer.shown, answer.passed_over))
        run.save(update_fields=["job"])


def _stop_if_hopeless(run: Run) -> None:
    readings = run.readings.all()
    if not readings.readable().exists() and readings.exclude(verdict="").count() >= UNREADABLE_AT_FIRST:
        unasked = readings.filter(verdict="").exclude(pk__in=run.calls.exclude(lease=None).values("reading"))
        unasked.update(verdict=Reading.Verdict.UNREADABLE)
        run.calls.filter(lease=None).delete()
