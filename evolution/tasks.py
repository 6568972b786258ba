"""Celery's entrances. A message only wakes a worker, so losing or repeating one does no harm."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import BoundedSemaphore, Event

from celery import shared_task, signals
from django.conf import settings

from evolution.models import Lease, Run, Scenario
from evolution.models.runs import ACTIVE
from evolution.workflows.engine.driver import drive
from evolution.workflows.engine.leases import wake_unattended_runs
from evolution.workflows.guard import check_rollout, due_rollouts
from evolution.workflows.judging import judge_traffic
from evolution.workflows.notices import send_due_notices
from evolution.workflows.rounds import search_if_due
from evolution.workflows.tuning import tune_if_due
from evolution.workflows.waking import wake

logger = logging.getLogger(__name__)

# After this long a run goes to the back of the queue, so that other runs get their turn.
TURN_SECONDS = 60

shutting_down = Event()
run_slots = BoundedSemaphore(settings.RUNS_PER_WORKER)
guarding, sending, judging = BoundedSemaphore(), BoundedSemaphore(), BoundedSemaphore()


@shared_task(name="evolution.drive_run")
def drive_run(run_id: int) -> None:
    run = Run.objects.filter(pk=run_id, status__in=ACTIVE).first()
    if run is None:
        return
    turn_ends = time.monotonic() + TURN_SECONDS

    def keep_going(lease: Lease) -> bool:
        if time.monotonic() > turn_ends:
            wake("drive_run", run_id)
            return False
        # Of two holders the newer carries on, so a repeated message does not tie up a second slot.
        return not run.leases.filter(taken_at__gt=lease.taken_at).exists()

    # With no slot free, the sweep offers the run again.
    with _slot(run_slots) as free:
        if free:
            drive(run, stop=shutting_down, keep_going=keep_going)


@shared_task(name="evolution.sweep")
def sweep() -> None:
    wake_unattended_runs()


@shared_task(name="evolution.guard")
def guard() -> None:
    with _slot(guarding) as free:
        for rollout in due_rollouts() if free else []:
            with _logging_faults(rollout):
                check_rollout(rollout)


@shared_task(name="evolution.send_notices")
def send_notices() -> None:
    with _slot(sending) as free:
        if free:
            send_due_notices()


@shared_task(name="evolution.tune")
def tune() -> None:
    for scenario in Scenario.objects.defer("stored_applied"):
        with _logging_faults(scenario):
            tune_if_due(scenario)
        with _logging_faults(scenario):
            search_if_due(scenario)


@shared_task(name="evolution.judge")
def judge() -> None:
    with _slot(judging) as free:
        for scenario in Scenario.objects.defer("stored_applied") if free else []:
            with _logging_faults(scenario):
                judge_traffic(scenario)


@contextmanager
def _slot(slots: BoundedSemaphore) -> Iterator[bool]:
    """A slow task that the schedule repeats must not take every thread."""
    free = slots.acquire(blocking=False)
    try:
        yield free
    finally:
        if free:
            slots.release()


@contextmanager
def _logging_faults(subject: object) -> Iterator[None]:
    """One scenario's fault must not leave the others unattended."""
    try:
        yield
    except Exception:
        logger.exception("%s met a fault", subject)


@signals.worker_ready.connect
def _sweep_on_start(**_: object) -> None:
    wake("sweep")
    wake("guard")


@signals.worker_shutting_down.connect
def _leave_runs_to_others(**_: object) -> None:
    shutting_down.set()
