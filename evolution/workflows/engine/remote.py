"""Leases over HTTP: a process of the user's takes a run's calls, runs its agent, and reports the episodes.

Where scoring calls nothing, the request that reports an episode scores it, advances the run and hands out its next
calls. Any other episode stays on its call, which a driver then claims and scores.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from threading import Event

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from evolution.agents import connections
from evolution.agents.call_log import CallLog
from evolution.agents.evaluator import Evaluator, Result, describe_setup
from evolution.agents.meters import Meter
from evolution.agents.runners.episodes import Episode
from evolution.agents.runners.remote import Report
from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid, Stale
from evolution.core.roles import Permission
from evolution.core.scorers import REMOTE
from evolution.core.settings.runners import RemoteCode
from evolution.core.spending import Role
from evolution.core.text import shorten, storable, storable_json
from evolution.models import Call, Lease, Run, Scenario, User
from evolution.models.leases import LeaseQuerySet
from evolution.models.runs import ACTIVE
from evolution.queries.people.access import require
from evolution.queries.search.plans import plan_evaluation
from evolution.workflows.audit import record_event
from evolution.workflows.engine import leases
from evolution.workflows.engine.advancing import advance, has_current_setup
from evolution.workflows.search.runs import pause_run, resume_run, stored_setup
from evolution.workflows.transactions import locked

LONGEST_CAUSE = 500

Batch = list[tuple[Call, Report]]


@dataclass(frozen=True)
class Process:
    owner: User
    key: uuid.UUID
    """The process chooses it."""
    code: RemoteCode

    @property
    def id(self) -> uuid.UUID:
        """Depends on the owner, so that nobody can report in another's name."""
        return uuid.uuid5(self.key, str(self.owner.pk))


def declare_code(*, actor: User, scenario: Scenario, code: RemoteCode) -> None:
    """Makes this the code that new runs are scored with. Scores of other code are kept apart."""
    _require_remote(actor, scenario)
    with locked(scenario):
        evolution = scenario.settings.evolution
        if evolution.is_scored_remotely and not code.scorer:
            raise Invalid(f"{scenario} is scored by its remote process. Give that a function to score with.")
        if code.scorer and not evolution.may_be_scored_remotely:
            raise Invalid(f"A scorer of {scenario} has a min, so yours cannot replace it. List remote among them.")
        if code.model_dump() != scenario.remote_code:
            before, scenario.remote_code = scenario.remote_code, code.model_dump()
            scenario.save(update_fields=["remote_code"])
            record_event(actor, AuditAction.REMOTE_CODE_CHANGED, scenario, before=before, after=scenario.remote_code)


def exchange(
    *, process: Process, scenario: Scenario, reports: Sequence[Report], holding: Collection[int], wanted: int
) -> list[Call]:
    """Takes a process's reports, renews its leases, and gives it up to `wanted` more calls.

    Any call that it neither reports nor is `holding` is released. So a request may be lost or repeated.
    """
    _require_remote(process.owner, scenario)
    own = Lease.objects.filter(process=process.id, run__scenario=scenario)
    is_current = process.code.model_dump() == scenario.remote_code
    released = Call.objects.filter(lease__in=own).exclude(pk__in=holding)
    waiting = Call.objects.filter(run__scenario=scenario, run__status__in=ACTIVE, is_remote=True, lease=None)
    calls: list[Call] = []
    # A process with nothing to do asks often, and should not queue for the lock.
    if reports or released.exists() or (wanted and waiting.exists()):
        batches = _by_run(scenario, own, reports)
        results = {run: _score(run, batch) for run, batch in batches.items()}
        with locked(scenario, *batches):
            for run, batch in batches.items():
                _record(process, run, batch, results[run])
            released.update(lease=None)
            runs = list(scenario.runs.filter(pk__in=waiting.values("run")).order_by("id")) if wanted else []
            # Small jobs go first, so that a trial does not wait for a search.
            for run in sorted(runs, key=lambda run: run.kind == Run.Kind.REFLECT):
                if run.settings.remote_code == process.code:
                    calls += _claim(process, run, most=wanted - len(calls))
                elif is_current and not run.leases.remote().exists():
                    _move_to_current_code(process.owner, run)
    needed = own.filter(Q(run__status__in=ACTIVE) | Q(calls__isnull=False))
    if not (wanted or holding):
        own.delete()
    elif (due := needed.filter(expires_at__lt=Now() + leases.LEASE_TIME * 0.9)).exists():
        due.update(expires_at=Now() + leases.LEASE_TIME)
    if wanted and not (is_current or calls or holding or own.filter(run__status__in=ACTIVE).exists()):
        raise Stale(f"Other code has connected to {scenario} since this process did. Start it again to take over.")
    return calls


def _require_remote(actor: User, scenario: Scenario) -> None:
    require(actor, Permission.RUN, scenario)
    if not (runner := scenario.settings.evolution.runner).is_remote:
        raise Invalid(f"The server runs {scenario} with the {runner.name} runner. Set evolution.runner to remote.")


def _by_run(scenario: Scenario, own: LeaseQuerySet, reports: Sequence[Report]) -> dict[Run, Batch]:
    by_call, batches = {report.call: report for report in reports}, defaultdict(list)
    for call in Call.objects.filter(lease__in=own, pk__in=by_call).select_related("variant", "problem"):
        batches[call.run_id].append((call, by_call[call.pk]))
    return {run: batches[run.pk] for run in scenario.runs.filter(pk__in=batches)}


def _episode(run: Run, call: Call, report: Report, log: CallLog) -> Episode:
    return log.watch(report.episode, Meter(Role.AGENT, run.settings.task_model(call.variant.content)))


def _score(run: Run, batch: Batch) -> dict[Call, Result]:
    """Scores episodes, unless that takes a worker's keys or files. A pattern can be slow, so it holds no lock."""
    evolution = run.settings.evolution
    has_hooks = evolution.feedback or any(each.is_hook and each.name != REMOTE for each in evolution.evaluate.scorers)
    if has_hooks or evolution.evaluate.uses_judge or evolution.gepa.archive or not has_current_setup(run):
        return {}
    evaluator = Evaluator(run.settings, partial(connections.connect, stop=Event()))
    return {
        call: evaluator.score(call.problem.example, _episode(run, call, report, CallLog()))
        for call, report in batch
        if call.problem and not report.outage
    }


def _record(process: Process, run: Run, batch: Batch, results: dict[Call, Result]) -> None:
    """Stores what was reported of the calls that the process still holds, and charges them."""
    # After a sleep, a failure says more about the laptop than about the agent.
    if (lease := run.leases.remote().filter(process=process.id).first()) is None:
        return
    held, log, outage = set(lease.calls.values_list("pk", flat=True)), CallLog(), ""
    for call, report in (each for each in batch if each[0].pk in held):
        if report.outage:
            outage = report.outage
            continue
        episode = _episode(run, call, report, log)
        if call not in results:
            Call.objects.filter(pk=call.pk).update(episode=storable_json(asdict(episode)), is_remote=False, lease=None)
    if incidents := log.take():
        leases.record_incidents(run, incidents)
    if results:
        leases.record(run, lease, list(results.items()))
    if run.is_finished:
        run.calls.filter(pk__in=[call.pk for call, _ in batch]).delete()
    elif outage and run.is_active:
        pause_run(actor=process.owner, run=run, cause=storable(shorten(outage, LONGEST_CAUSE)))
    elif results:
        # A driver would meet the same error, and pause the run for it. It must not undo the record here.
        with suppress(Exception), transaction.atomic():
            # The first move may only end a step.
            if advance(run):
                advance(run)


def _claim(process: Process, run: Run, *, most: int) -> list[Call]:
    lease, _ = run.leases.update_or_create(process=process.id, defaults={"expires_at": Now() + leases.LEASE_TIME})
    calls = leases.claim(run, lease, most=most)
    if calls and run.status == Run.Status.QUEUED:
        run.status = Run.Status.RUNNING
        run.save(update_fields=["status"])
    if calls and process.owner.username not in run.ran_by:
        run.ran_by = [*run.ran_by, process.owner.username]
        run.save(update_fields=["ran_by"])
        record_event(process.owner, AuditAction.RUN_JOINED, run, after=process.code.model_dump())
    return calls


def _move_to_current_code(actor: User, run: Run) -> None:
    """Takes over a run that waits for other code, which no process offers any more."""
    if run.settings.remote_code.agent and run.kind in (Run.Kind.REFLECT, Run.Kind.TUNE):
        # It has made choices by the old scores, so another takes its place.
        resume_run(actor=actor, run=run, foreground=True)
        return
    now, evolution = plan_evaluation(run.scenario).settings, run.settings.evolution
    # The new code may score, or no longer do so. A run that has judges of its own keeps them.
    if evolution.evaluate.name in (REMOTE, run.scenario.settings.evolution.evaluate.name):
        evolution = evolution.model_copy(update={"evaluate": now.evolution.evaluate})
    settings = run.settings.model_copy(update={"remote_code": now.remote_code, "evolution": evolution})
    run.stored_settings, run.setup = settings.model_dump(), stored_setup(describe_setup(settings))
    run.max_metric_calls += run.metric_calls
    run.save()
    run.calls.filter(step=None).delete()
    # Its drivers leave, and come back with the new scorer.
    run.leases.all().delete()
