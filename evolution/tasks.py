"""Celery tasks. A message only wakes a worker, so losing or repeating one does no harm."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import product
from threading import BoundedSemaphore, Thread
from typing import Any

from celery import shared_task, signals
from django.conf import settings
from django.db import connection

from evolution.models import FormRecord, Scenario
from evolution.workflows.budget import resume_if_funded
from evolution.workflows.engine.leases import break_dead_leases
from evolution.workflows.engine.scheduler import RunScheduler
from evolution.workflows.rollouts.guard import due_rollouts, guard_rollout
from evolution.workflows.rollouts.notices import send_due_notices
from evolution.workflows.scenarios.named_models import update_named_models
from evolution.workflows.search.continuous import advance_loop
from evolution.workflows.traffic.erasure import drop_old_texts
from evolution.workflows.traffic.judging import judge_traffic
from evolution.workflows.traffic.tuning import tune_if_due
from evolution.workflows.transactions import wake

logger = logging.getLogger(__name__)

schedulers: list[RunScheduler] = []
guarding, sending, judging, tuning, trimming = (BoundedSemaphore() for _ in range(5))


@shared_task(name="evolution.join_runs")
def join_runs() -> None:
    for scheduler in schedulers:
        scheduler.woken.set()


@shared_task(name="evolution.sweep")
def sweep() -> None:
    break_dead_leases()


@shared_task(name="evolution.guard")
def guard() -> None:
    with _slot(guarding) as free:
        for rollout in due_rollouts() if free else []:
            with _logging_errors(rollout):
                guard_rollout(rollout)


@shared_task(name="evolution.send_notices")
def send_notices() -> None:
    _in_the_background(sending, send_due_notices)


@shared_task(name="evolution.tune")
def tune() -> None:
    _for_each_scenario(tuning, update_named_models, resume_if_funded, tune_if_due, advance_loop)


@shared_task(name="evolution.judge")
def judge() -> None:
    _for_each_scenario(judging, judge_traffic)


@shared_task(name="evolution.trim")
def trim() -> None:
    _for_each_scenario(trimming, drop_old_texts)
    FormRecord.objects.expired().delete()


def _for_each_scenario(slot: BoundedSemaphore, *jobs: Callable[[Scenario], object]) -> None:
    def work() -> None:
        for scenario, job in product(Scenario.objects.defer("stored_applied"), jobs):
            with _logging_errors(scenario):
                job(scenario)

    _in_the_background(slot, work)


def _in_the_background(slot: BoundedSemaphore, work: Callable[[], None]) -> None:
    """Runs slow work in a separate thread, since this may be the only Celery thread left for the guard."""

    def in_its_slot() -> None:
        with _slot(slot) as free, closing(connection), _logging_errors("A scheduled task"):
            if free:
                work()

    Thread(target=in_its_slot, daemon=True).start()


@contextmanager
def _slot(slots: BoundedSemaphore) -> Iterator[bool]:
    """Takes a slot if one is free, so that a slow periodic task cannot occupy every thread."""
    free = slots.acquire(blocking=False)
    try:
        yield free
    finally:
        if free:
            slots.release()


@contextmanager
def _logging_errors(subject: object) -> Iterator[None]:
    """Logs an error and continues, so that one scenario's failure does not block the others."""
    try:
        yield
    except Exception:
        logger.exception("%s failed with an unexpected error", subject)


@signals.worker_ready.connect
def _start_the_scheduler(sender: Any, **_: object) -> None:
    schedulers.append(RunScheduler(slots=sender.controller.concurrency, most_runs=settings.RUNS_PER_WORKER))
    Thread(target=schedulers[-1].watch, daemon=True).start()
    wake("sweep")
    wake("guard")


@signals.worker_shutting_down.connect
def _leave_runs_to_others(**_: object) -> None:
    for scheduler in schedulers:
        scheduler.stop()
