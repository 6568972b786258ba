"""The loop that a command or a worker runs: advance, claim calls, make them in threads, record them."""

import logging
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Any

from django.db import InterfaceError, OperationalError

from evolution.agents import connections
from evolution.agents.chat import Interrupted, Model, Outage
from evolution.agents.evaluator import Evaluator, Result, describe_setup
from evolution.agents.reflection import Rewrite, reflect
from evolution.core.errors import Invalid, Refusal, Stale
from evolution.core.evolution import Endpoint
from evolution.core.text import digest, storable
from evolution.formats.archives import keep_copy
from evolution.models import SYSTEM, Call, Lease, Run
from evolution.queries.exports import archive_of
from evolution.queries.lessons import brief_for
from evolution.workflows.engine import leases
from evolution.workflows.engine.advancing import advance
from evolution.workflows.runs import pause_run

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.25


def drive(run: Run, *, stop: Event | None = None, keep_going: Callable[[Lease], bool] = lambda lease: True) -> None:
    """Returns when the run ends or pauses, or this process should leave it to others.

    `keep_going` is asked at least every tick. Once it says no, or `stop` is set, no more calls are claimed
    and those in flight are recorded. `stop` also gives up the calls that wait to be tried again.
    """
    leases.break_dead_leases()
    with leases.hold_lease(run) as lease, ExitStack() as resources:
        try:
            _Driver(run, lease, resources).loop(stop or Event(), keep_going)
        except (OperationalError, InterfaceError):
            # The database is away, so nothing can be noted in it. The sweep will wake the run again.
            raise
        except Refusal as refusal:
            _pause(run, str(refusal))
        except Exception as error:
            logger.exception("%s met a fault", run)
            _pause(run, storable(f"The run met a fault, which the server's log describes: {type(error).__name__}."))


class _Driver:
    def __init__(self, run: Run, lease: Lease, resources: ExitStack) -> None:
        self.run, self.lease, self.resources = run, lease, resources
        self.halted = Event()
        self.in_flight: dict[Future[Any], Call] = {}
        settings = run.settings
        if run.setup is None or digest(describe_setup(settings)) != run.setup.digest:
            raise Invalid(
                "The scorer's or agent's code has changed since this run began. Resuming starts a new run with it."
            )
        self.evaluator = Evaluator(settings, self.connect, self.halted)
        self.steps_copied = 0
        self.threads = resources.enter_context(ThreadPoolExecutor(run.search.concurrency))
        resources.callback(self.halted.set)

    @cached_property
    def reflector(self) -> Model:
        return self.connect(self.run.settings.evolution.require_models().for_reflection)

    def connect(self, endpoint: Endpoint) -> Model:
        return self.resources.enter_context(closing(connections.connect(endpoint, stop=self.halted)))

    def loop(self, stop: Event, keep_going: Callable[[Lease], bool]) -> None:
        claiming = True
        while claiming or self.in_flight:
            claiming = claiming and keep_going(self.lease) and not self.halted.is_set() and not stop.is_set()
            if claiming and not self.in_flight and advance(self.run):
                self.copy_archive()
                self.check(stop)
                continue
            if claiming:
                for call in leases.claim(self.run, self.lease):
                    self.in_flight[self.start(call)] = call
            self.check(stop)
            if self.in_flight:
                self.collect()
            elif claiming and not self.halted.wait(TICK_SECONDS):
                # All that is left is in other hands, which may have died.
                leases.break_dead_leases()

    def copy_archive(self) -> None:
        """After each step, and at the end."""
        if folder := self.run.search.archive:
            ended = self.run.steps.exclude(outcome="").count()
            if ended > self.steps_copied or self.run.is_finished:
                self.steps_copied, scenario = ended, self.run.scenario
                keep_copy(
                    Path(self.run.settings.folder, folder, f"{scenario.name}.json"),
                    archive_of(scenario, transcripts=False),
                )

    def check(self, stop: Event) -> None:
        if not leases.renew(self.lease) or stop.is_set() or not self.run.is_active:
            self.halted.set()

    def start(self, call: Call) -> Future[Result] | Future[Rewrite]:
        """The threads never touch the database."""
        if call.problem:
            return self.threads.submit(self.evaluator.evaluate, call.variant.content, call.problem.example)
        assert call.step is not None
        brief = brief_for(self.run, call.variant, call.step.component)
        return self.threads.submit(reflect, self.reflector, call.step.request, brief)

    def collect(self) -> None:
        done, _ = wait(self.in_flight, timeout=TICK_SECONDS, return_when=FIRST_COMPLETED)
        finished = {future: self.in_flight.pop(future) for future in done}
        if answers := [(call, future.result()) for future, call in finished.items() if not future.exception()]:
            leases.record(self.run, self.lease, answers)
        for future in finished:
            try:
                future.result()
            except Outage as outage:
                self.halted.set()
                _pause(self.run, str(outage))
            except Interrupted:
                pass


def _pause(run: Run, cause: str) -> None:
    with suppress(Stale):
        pause_run(actor=SYSTEM, run=run, cause=cause)
