"""Celery's entrances. A message only wakes a worker, so losing or repeating one does no harm."""

import time
from threading import BoundedSemaphore, Event

from celery import shared_task, signals
from django.conf import settings

from evolution.models import Lease, Run
from evolution.models.runs import ACTIVE
from evolution.workflows.engine.driver import drive
from evolution.workflows.engine.leases import wake_unattended_runs
from evolution.workflows.waking import wake

# After this long a run goes to the back of the queue, so that other runs get their turn.
TURN_SECONDS = 60

shutting_down = Event()
run_slots = BoundedSemaphore(settings.RUNS_PER_WORKER)


@shared_task(name="evolution.drive_run")
def drive_run(run_id: int) -> None:
    run = Run.objects.filter(pk=run_id, status__in=ACTIVE).first()
    # With no slot free, the sweep offers the run again.
    if run is None or not run_slots.acquire(blocking=False):
        return
    turn_ends = time.monotonic() + TURN_SECONDS

    def keep_going(lease: Lease) -> bool:
        if time.monotonic() > turn_ends:
            wake("drive_run", run_id)
            return False
        # Of two holders the newer carries on, so a repeated message does not tie up a second slot.
        return not run.leases.filter(taken_at__gt=lease.taken_at).exists()

    try:
        drive(run, stop=shutting_down, keep_going=keep_going)
    finally:
        run_slots.release()


@shared_task(name="evolution.sweep")
def sweep() -> None:
    wake_unattended_runs()


@signals.worker_ready.connect
def _sweep_on_start(**_: object) -> None:
    wake("sweep")


@signals.worker_shutting_down.connect
def _leave_runs_to_others(**_: object) -> None:
    shutting_down.set()
