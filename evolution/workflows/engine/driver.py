"""The loop that a command or a worker runs: record what came back, advance, claim calls, make them in threads."""

import logging
import random
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from threading import Event
from typing import Any, Protocol

from django.db import InterfaceError, OperationalError, transaction

from evolution.agents import connections
from evolution.agents.call_log import CallLog
from evolution.agents.chat import Interrupted, Model, Outage
from evolution.agents.evaluator import Evaluator
from evolution.agents.meters import MeteredModel
from evolution.agents.reflection import Reflector
from evolution.agents.runners.episodes import Episode
from evolution.agents.triage import MOST_PROBES, Triage
from evolution.core.content import Content
from evolution.core.errors import Invalid, Refusal, Stale
from evolution.core.problems import Example, Split
from evolution.core.settings.models import TASK, Endpoint
from evolution.core.settings.parameters import MODEL
from evolution.core.spending import Role
from evolution.formats.scenarios.archives import keep_copy
from evolution.models import SYSTEM, Call, Lease, Run, Variant
from evolution.queries.scenarios.exports import archive_copy_path, archive_of
from evolution.queries.search.reflection import rewrite_target
from evolution.workflows.engine import leases
from evolution.workflows.engine.advancing import advance, has_current_setup
from evolution.workflows.failures.diagnoses import prepare_call
from evolution.workflows.search.runs import pause_run
from evolution.workflows.transactions import locked

logger = logging.getLogger(__name__)

TICK_SECONDS, IDLE_TICK_SECONDS = 0.25, 0.03
# Answers that come this close together are recorded in one transaction.
GATHERING_SECONDS = 0.008
CHECK_SECONDS = 1
LONGEST_IDLE_SECONDS = 30
CODE_CHANGED = "The scorer's or agent's code has changed since this run began. Resuming starts a new run."
FAULT = "The run hit an unexpected error, which the server's log describes: {}."


class Slots(Protocol):
    """A worker's threads for calls, which all its runs share."""

    threads: Executor

    def share(self) -> int:
        """Returns how many calls one run may hold now."""


def drive(
    run: Run, *, stop: Event | None = None, keep_going: Callable[[], bool] = lambda: True, slots: Slots | None = None
) -> None:
    """Executes a run until it ends or pauses, or this process should leave it to others.

    `keep_going` is asked at least every tick. Once it says no, or `stop` is set, no more calls are claimed
    and those in flight are recorded. `stop` also gives up the calls that wait to be tried again.
    With no `slots` it has threads of its own, and workers keep out.
    """
    leases.break_dead_leases()
    with leases.hold_lease(run, foreground=slots is None) as lease, ExitStack() as resources:
        try:
            _Driver(run, lease, resources, slots).loop(stop or Event(), keep_going)
        except (OperationalError, InterfaceError):
            # The database is down, so nothing can be recorded. A worker will find the run again.
            raise
        except Refusal as refusal:
            _pause(run, str(refusal))
        except Exception as error:
            logger.exception("%s failed with an unexpected error", run)
            _pause(run, FAULT.format(type(error).__name__))


class _Driver:
    def __init__(self, run: Run, lease: Lease, resources: ExitStack, slots: Slots | None) -> None:
        self.run, self.lease, self.resources, self.slots = run, lease, resources, slots
        self.halted, self.log = Event(), CallLog()
        self.in_flight: dict[Future[Any], Call] = {}
        self.steps_copied, self.checked_at = 0, time.monotonic()
        resources.callback(self.record_last_charges)
        settings = run.settings
        # A diagnosis runs no agent and no scorer.
        if run.kind != Run.Kind.DIAGNOSE:
            if not has_current_setup(run):
                raise Invalid(CODE_CHANGED)
            self.evaluator, self.probes = Evaluator(settings, self.connect, self.halted), _probes(run)
        self.triages: dict[str, Triage] = {}
        self.threads = slots.threads if slots else resources.enter_context(ThreadPoolExecutor(run.search.concurrency))
        resources.callback(self.halted.set)

    @cached_property
    def reflector(self) -> Reflector:
        endpoint = self.run.settings.evolution.require_models().for_reflection
        return Reflector(MeteredModel(self.connect(endpoint), Role.REFLECTION, endpoint))

    def triage_for(self, variant: Variant) -> Triage:
        """Gives each declared model its own triage, since one that answers says nothing of another that is down."""
        settings, control, name = self.run.settings, self.run.start.content, variant.parameters.get(MODEL)
        declared = settings.task_models | settings.alternatives
        model = name if name in declared else TASK
        if model not in self.triages:
            if declared:
                own = settings.model_named(None).model if model == TASK else model
                control = settings.canonical(control.updated(Content(parameters={MODEL: own})))
            self.triages[model] = Triage(self.evaluator, control, self.probes, self.halted)
        return self.triages[model]

    def connect(self, endpoint: Endpoint) -> Model:
        return self.resources.enter_context(closing(connections.connect(endpoint, stop=self.halted)))

    def loop(self, stop: Event, keep_going: Callable[[], bool]) -> None:
        claiming, busy_at = True, time.monotonic()
        while claiming or self.in_flight:
            answers = self.collect()
            claiming = claiming and keep_going() and not self.halted.is_set() and not stop.is_set()
            has_moved = self.take_turn(answers, claiming=claiming)
            # Calls that are being retried could go on spending after a cap was reached.
            is_over_a_cap = bool(self.in_flight) and self.run.is_spent
            if stop.is_set() or not self.run.is_active or is_over_a_cap or not self.holds_lease():
                self.halted.set()
            if has_moved or self.in_flight:
                busy_at = time.monotonic()
            elif claiming:
                # Every remaining call is another process's to make, or waits on a rate limit.
                self.halted.wait(IDLE_TICK_SECONDS)
                claiming = self.slots is None or time.monotonic() - busy_at < LONGEST_IDLE_SECONDS

    def take_turn(self, answers: list[tuple[Call, leases.Answer]], *, claiming: bool) -> bool:
        """Records answers, advances the run and claims calls. Returns whether the run advanced."""
        incidents = self.log.take()
        if not (answers or incidents) and leases.is_all_taken(self.run):
            # Those with answers to record should not queue for the lock behind those with nothing to do.
            self.run.refresh_from_db(fields=["status"])
            return False
        run, room = self.run, (self.slots.share() if self.slots else self.run.search.concurrency) - len(self.in_flight)
        fault, has_moved, calls = None, False, []
        with locked(run.scenario, run):
            if incidents:
                leases.record_incidents(run, incidents)
            if incidents and incidents.retries:
                leases.renew(self.lease, delay=self.log.delay)
            if answers:
                leases.record(run, self.lease, answers)
            try:
                # An error in advancing must not undo the record of calls that were paid for.
                with transaction.atomic():
                    has_moved = claiming and not self.in_flight and advance(run)
                    calls = leases.claim(run, self.lease, most=room) if claiming else []
            except Exception as error:
                fault = error
        if fault:
            raise fault
        self.in_flight |= {self.start(call): call for call in calls}
        if has_moved:
            self.copy_archive()
        return has_moved

    def record_last_charges(self) -> None:
        """Records the cost of the calls that were in flight when an error ended the loop."""
        wait(self.in_flight)
        if incidents := self.log.take():
            with locked(self.run.scenario, self.run):
                leases.record_incidents(self.run, incidents)

    def holds_lease(self) -> bool:
        if time.monotonic() - self.checked_at < CHECK_SECONDS:
            return True
        self.checked_at = time.monotonic()
        is_held = leases.renew(self.lease, delay=self.log.delay)
        if not self.in_flight:
            leases.break_dead_leases()
        return is_held

    def copy_archive(self) -> None:
        """Writes the archive file, if one is configured, after each step and at the end."""
        if path := archive_copy_path(self.run.scenario, self.run.settings):
            ended = self.run.steps.exclude(outcome="").count()
            if ended > self.steps_copied or self.run.is_finished:
                self.steps_copied = ended
                keep_copy(path, archive_of(self.run.scenario, transcripts=False))

    def start(self, call: Call) -> Future[leases.Answer]:
        """Starts calls in threads. The threads never touch the database."""
        if self.run.kind == Run.Kind.DIAGNOSE:
            return self.threads.submit(self.log.watch, prepare_call(self.run, call, self.reflector))
        if call.step is None:
            assert call.problem is not None
            evaluate, reported = (
                self.triage_for(call.variant).evaluate,
                Episode(**call.episode) if call.episode else None,
            )
            return self.threads.submit(self.log.watch, evaluate, call.variant.content, call.problem.example, reported)
        if call.request:
            return self.threads.submit(self.log.watch, self.reflector.summarise, call.request)
        if not call.step.component:
            return self.threads.submit(self.log.watch, self.reflector.diagnose, call.step.request)
        target = rewrite_target(self.run, call.variant, call.step.component)
        return self.threads.submit(self.log.watch, self.reflector.reflect, call.step.request, target)

    def collect(self) -> list[tuple[Call, leases.Answer]]:
        """Collects finished calls, waiting one tick at most.

        One with no result stays leased until the lease is released.
        """
        if not wait(self.in_flight, timeout=TICK_SECONDS, return_when=FIRST_COMPLETED).done:
            return []
        finished = {future: self.in_flight.pop(future) for future in wait(self.in_flight, GATHERING_SECONDS).done}
        for error in filter(None, (future.exception() for future in finished)):
            self.halted.set()
            if isinstance(error, Outage):
                _pause(self.run, str(error))
            elif not isinstance(error, Interrupted):
                logger.error("%s failed with an unexpected error", self.run, exc_info=error)
                _pause(self.run, FAULT.format(type(error).__name__))
        return [(call, future.result()) for future, call in finished.items() if not future.exception()]


def _probes(run: Run) -> list[Example]:
    """Draws the problems that show whether the model is answering. Test problems serve only if there are no others.

    The draw is not seeded, or one that was unlucky would pause the run again at every resume.
    """
    own = list({*run.problems(Split.TRAIN), *run.problems(Split.VALIDATION)})
    problems = run.scenario.problems
    drawn = list(problems.filter(pk__in=random.sample(own, min(len(own), MOST_PROBES))))
    # A trial, or a measurement on the test split, has too few of its own.
    if len(drawn) < MOST_PROBES:
        others = problems.in_use().filter(in_test=False).exclude(pk__in=own)
        drawn += others[: MOST_PROBES - len(drawn)]
    drawn = drawn or list(problems.filter(pk__in=run.problems(Split.TEST)[:MOST_PROBES]))
    return [problem.example for problem in random.sample(drawn, len(drawn))]


def _pause(run: Run, cause: str) -> None:
    with suppress(Stale):
        pause_run(actor=SYSTEM, run=run, cause=cause)
