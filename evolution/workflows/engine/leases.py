"""Hands a run's calls to the processes that make them, and takes their results back."""

import math
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from filelock import FileLock, Timeout

from evolution.agents.call_log import Incidents
from evolution.agents.evaluator import Result
from evolution.agents.reflection import Rewrite
from evolution.agents.session_diagnosis import Grouped
from evolution.core.settings.models import Endpoint
from evolution.core.spending import MonthlyBudget
from evolution.models import Call, Evaluation, Lease, Run
from evolution.models.runs import ACTIVE
from evolution.queries.ledger import affordable_calls, monthly_budget
from evolution.workflows.budget import pause_for_money, record_charges
from evolution.workflows.engine.rate_limits import admit
from evolution.workflows.failures.diagnoses import SessionRead, record_answer
from evolution.workflows.scenarios.variants import store_adaptations, store_evaluations
from evolution.workflows.transactions import locked

Answer = Result | Rewrite | SessionRead | Grouped

LEASE_TIME = timedelta(seconds=20)


@contextmanager
def hold_lease(run: Run, *, foreground: bool = False) -> Iterator[Lease]:
    """Holds a lease for the block. Its file lock ends with the process, so a killed holder is detected at once here."""
    key = uuid.uuid4()
    with FileLock(_lock_path(key)):
        try:
            yield run.leases.create(id=key, is_foreground=foreground, expires_at=Now() + LEASE_TIME)
        finally:
            _release(run, key)


def renew(lease: Lease, *, delay: str = "") -> bool:
    """Extends the lease, or returns False if it was lost. It uses the database's clock, so workers' need not agree."""
    return bool(Lease.objects.filter(pk=lease.pk).update(expires_at=Now() + LEASE_TIME, delay=delay))


def break_dead_leases() -> None:
    expired = set(Lease.objects.filter(expires_at__lt=Now()).values_list("pk", flat=True))
    for lease in Lease.objects.select_related("run__scenario"):
        if lease.pk in expired or _holder_is_dead(lease):
            _release(lease.run, lease.pk)


def runs_to_join() -> QuerySet[Run]:
    """Lists the runs that no process is driving, and those with unclaimed calls that are not a remote process's."""
    leases, calls = Lease.objects.filter(run=OuterRef("pk"), process=None), Call.objects.filter(run=OuterRef("pk"))
    is_undriven = ~Exists(leases) & ~Exists(calls.filter(is_remote=True))
    is_short_of_hands = Exists(calls.filter(lease=None, is_remote=False)) & ~Exists(leases.filter(is_foreground=True))
    return Run.objects.filter(is_undriven | is_short_of_hands, status__in=ACTIVE).order_by("id")


def is_all_taken(run: Run) -> bool:
    """Says whether the run is waiting for calls that are all claimed, or for a remote process to make."""
    counts = run.calls.aggregate(
        ordered=Count("pk"), taken=Count("pk", filter=Q(lease__isnull=False) | Q(is_remote=True))
    )
    return bool(0 < counts["ordered"] == counts["taken"])


def claim(run: Run, lease: Lease, *, most: int) -> list[Call]:
    """Takes waiting calls, up to the run's concurrency across all drivers. Needs the scenario's lock.

    A remote process gets only the calls that run an agent, and keeps to the concurrency by itself.
    """
    if run.is_spent:
        run.calls.filter(lease=None).delete()
    budget = monthly_budget(run.scenario)
    if budget and not budget.left and run.is_active and run.calls.exists():
        pause_for_money(run, budget)
    # Half of all turns find no call waiting, and the query that loads calls is slow to build.
    if not run.is_active or most <= 0 or not run.calls.filter(lease=None).exists():
        return []
    is_remote = lease.process is not None
    taken = [each for each in _calls_of(run.scenario_id, waiting=False) if is_remote or not each.is_remote]
    if is_remote:
        # These are paid for too, though no score shows it yet.
        taken += _calls_of(run.scenario_id, waiting=True, reported=True)
    else:
        most = min(most, run.search.concurrency - sum(each.run_id == run.pk for each in taken))
    room = int(min(_room(run, taken, budget), most))
    # Another run may be paying for the same evaluation at this moment.
    elsewhere = {each.subject for each in taken if each.run_id != run.pk and each.setup_id == run.setup_id}
    unclaimed = run.calls.filter(lease=None, is_remote=is_remote).select_related("variant", "problem", "step")
    waiting = unclaimed[: max(room, 0) + len(elsewhere)]
    calls = [
        call for call in waiting if call.reflects or (call.variant_id, call.problem_id, call.sample) not in elsewhere
    ][: max(room, 0)]
    if not calls or not Lease.objects.filter(pk=lease.pk).exists():
        return []
    by_models: dict[str, list[Call]] = defaultdict(list)
    for call in calls:
        by_models[" ".join(endpoint.key for endpoint in _endpoints_of(run, call))].append(call)
    claimed = []
    for keys, group in by_models.items():
        endpoints = _endpoints_of(run, group[0])
        admitted = group[: admit(str(run.pk), endpoints, len(group))]
        Call.objects.filter(pk__in=[call.pk for call in admitted]).update(lease=lease, models_used=keys)
        claimed += admitted
        # A second set of limiters could be locked out of order, and deadlock with another scenario's claim.
        if any(endpoint.is_limited for endpoint in endpoints):
            break
    return claimed


def _room(run: Run, taken: Sequence["_CallRow"], budget: MonthlyBudget | None) -> float:
    """Returns how many more calls the run's caps and the month's budget allow at once."""
    own, made = sum(each.run_id == run.pk for each in taken), run.metric_calls + run.test_calls + run.reflection_calls
    rooms = [affordable_calls(cap - (spent or 0), spent=spent, calls=made) - own for spent, cap in run.caps.values()]
    if budget:
        # Until its first call shows what one costs, a run cannot tell what other runs' calls leave for it.
        rooms.append(affordable_calls(budget.left, spent=run.spent.money, calls=made) - (len(taken) if made else own))
    return min(rooms, default=math.inf)


def _endpoints_of(run: Run, call: Call) -> list[Endpoint]:
    """Lists the models that a call uses: the reflection model, or its variant's own and the judge."""
    roles = run.settings.evolution.endpoints
    agent = None if call.episode else run.settings.task_model(call.variant.content)
    used = [roles.get("reflection")] if call.reflects else [agent, None if call.is_remote else roles.get("judge")]
    return [each for each in used if each]


def record(run: Run, lease: Lease, answers: Sequence[tuple[Call, Answer]]) -> None:
    """Stores the results of calls. Needs the scenario's lock.

    Drops any answer whose call this lease no longer holds, since its new holder records it.
    """
    held = {each.pk for each in _calls_of(run.scenario_id, waiting=False) if each.lease_id == lease.pk}
    evaluations = []
    for call, answer in answers:
        if call.pk not in held:
            continue
        if isinstance(answer, Rewrite):
            _record_reflection(run, call, answer)
            run.reflection_calls += 1
        elif isinstance(answer, SessionRead | Grouped):
            record_answer(run, answer)
            run.reflection_calls += 1
        else:
            subject = {"variant_id": call.variant_id, "problem_id": call.problem_id, "sample": call.sample}
            evaluations.append(Evaluation(run=run, setup_id=run.setup_key, **subject, **vars(answer)))
            run.test_calls, run.metric_calls = run.test_calls + call.sealed, run.metric_calls + (not call.sealed)
    store_evaluations(evaluations)
    # Other runs that wait for these scores now have them.
    scored = {(each.variant_id, each.problem_id, each.sample) for each in evaluations if each.score is not None}
    others = _calls_of(run.scenario_id, waiting=True, but_for=run.pk)
    needless = [each.pk for each in others if each.setup_id == run.setup_id and each.subject in scored]
    Call.objects.filter(pk__in=[*needless, *(call.pk for call, _ in answers if call.pk in held)]).delete()
    run.save(update_fields=["metric_calls", "test_calls", "reflection_calls"])


def _record_reflection(run: Run, call: Call, answer: Rewrite) -> None:
    step = run.steps.filter(call=call)
    if call.request:
        state = step.get().state
        step.update(state=state | {"summaries": state.get("summaries", {}) | {call.problem_id: answer.reply}})
    else:
        step.update(reply=answer.reply, new_text=answer.text, note=answer.defect)


def record_incidents(run: Run, incidents: Incidents) -> None:
    """Stores what calls reported besides their results. Needs the scenario's lock."""
    store_adaptations(run.scenario, incidents.adaptations)
    if incidents.charges:
        record_charges(run.scenario, incidents.charges, purpose=run.spends_on, run=run)
    if incidents.retries or incidents.timeouts or incidents.warnings:
        run.retries, run.timeouts = run.retries + incidents.retries, run.timeouts + incidents.timeouts
        run.warn(*incidents.warnings)
        run.save(update_fields=["retries", "timeouts", "warnings"])


class _CallRow(NamedTuple):
    pk: int
    run_id: int
    setup_id: int
    lease_id: uuid.UUID | None
    is_remote: bool
    subject: tuple[int, int | None, int]


def _calls_of(scenario: int, *, waiting: bool, but_for: int = 0, reported: bool = False) -> list[_CallRow]:
    """Reads the calls of the scenario's other runs, or only those whose `reported` episode is about to be scored.

    It is raw SQL, since every batch of calls waits on it and the ORM takes ten times as long.
    """
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT c.id, c.run_id, r.setup_id, c.lease_id, c.is_remote, c.variant_id, c.problem_id, c.sample "
            "FROM evolution_call c JOIN evolution_run r ON r.id = c.run_id "
            "WHERE r.scenario_id = %s AND r.id <> %s AND (c.lease_id IS NULL) = %s "
            "AND (NOT %s OR (c.episode <> '{}' AND r.status IN ('queued', 'running')))",
            [scenario, but_for, waiting, reported],
        )
        rows = cursor.fetchall()
    return [
        _CallRow(pk, run, setup, lease and uuid.UUID(str(lease)), bool(is_remote), tuple(subject))
        for pk, run, setup, lease, is_remote, *subject in rows
    ]


def _release(run: Run, key: uuid.UUID) -> None:
    with locked(run.scenario, run):
        Lease.objects.filter(pk=key).delete()
        if run.is_finished:
            run.calls.filter(lease=None).delete()
    _lock_path(key).unlink(missing_ok=True)


def _holder_is_dead(lease: Lease) -> bool:
    """Says whether the lease's holder has died. With no lock file here it is elsewhere, and only expiry can tell."""
    path = _lock_path(lease.pk)
    if path.exists():
        with suppress(Timeout), FileLock(path, blocking=False):
            return True
    return False


def _lock_path(key: uuid.UUID) -> Path:
    return Path(settings.DATA_DIR, "locks", f"lease-{key}")
