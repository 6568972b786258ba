"""Reports on their way to the server: queued at once, sent in the background, counted if lost."""

import itertools
import logging
import random
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from multiprocessing.util import Finalize, is_exiting
from typing import Literal

from gepa_web_client.encoding import encode
from gepa_web_client.errors import Crashed, Invalid, Log, Refused
from gepa_web_client.server import TIMEOUT_SECONDS, Server

QUEUE_REPORTS = 10_000
QUEUE_BYTES = 64_000_000
REPORT_BYTES = 31_000_000
BATCH_REPORTS = 500
BATCH_BYTES = 4_000_000
GATHER_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 8.0
FLUSH_SECONDS = 5.0
SHUTDOWN_SECONDS = 60.0
SHUTDOWN_FLUSH_SECONDS = 1.0
CRASHES_TO_DROP = 4

Route = Literal["traces", "traces?amend=true", "scores"]


@dataclass(frozen=True)
class Counts:
    """Every report that this process has made is in exactly one of these."""

    sent: int
    waiting: int
    dropped: int


@dataclass(frozen=True)
class _Report:
    number: int
    route: Route
    session: str
    body: bytes
    crashes: set[int] = field(default_factory=set)
    """How many reports had been sent at each of its lone crashes. An outage adds one entry, however long it is."""


class Outbox:
    """Belongs to one process. Its thread lives only while there is something to send."""

    def __init__(self, server: Server, log: Log) -> None:
        self._server, self._log = server, log
        self._changed = threading.Condition()
        self._hurry = threading.Event()
        self._queue: dict[int, _Report] = {}
        self._numbers = itertools.count()
        self._bytes = self._sent = self._dropped = self._refusals = 0
        self._batch_reports = BATCH_REPORTS
        self._sending = self._abandoned = False
        self._stops_by = 0.0

    @property
    def counts(self) -> Counts:
        with self._changed:
            return Counts(sent=self._sent, waiting=len(self._queue), dropped=self._dropped)

    def put(self, route: Route, session: str, fields: Mapping[str, object]) -> None:
        """Encodes now, so that a retry is identical whatever the agent does with its objects afterwards."""
        try:
            body = encode({"session": session, **fields}, on_nan=self._warn_of_nan)
        except Exception as error:  # Encoding runs the agent's own __str__ and model_dump.
            self._drop("it cannot be written as JSON", f"Session {session!r}: {error}.")
            return
        if len(body) > REPORT_BYTES:
            self._drop("it is too large", f"Session {session!r} has {len(body):,} bytes.")
        elif not self._server.url:
            with self._changed:
                self._dropped += 1
        elif not self._enqueue(route, session, body):
            self._drop("the queue is full")
        elif is_exiting():
            self.finish()
        elif time.monotonic() < self._stops_by and not self.flush(SHUTDOWN_FLUSH_SECONDS):
            self._stops_by = 0.0

    def expect_to_stop(self) -> None:
        """Sends each report as it is made, until one is slow. uvicorn ends its requests and runs no exit handlers."""
        self._stops_by = time.monotonic() + SHUTDOWN_SECONDS

    def flush(self, timeout: float) -> bool:
        """Waits only for reports made before the call, and not for a server that refuses the token."""
        with self._changed:
            mark, refusals = next(self._numbers), self._refusals

            def done() -> bool:
                return min(self._queue, default=mark) >= mark

            if not done():
                self._hurry.set()
                self._changed.wait_for(lambda: done() or self._refusals > refusals, timeout)
            return done()

    def finish(self) -> None:
        """One bounded try at exit. After a failed one, later reports do not hold the exit up again."""
        timeout = 0 if self._abandoned else FLUSH_SECONDS
        if not (self.flush(timeout) if self._sending else self._send_here(timeout)):
            self._abandoned = True
            self.discard()

    def discard(self) -> None:
        with self._changed:
            if count := self._settle(list(self._queue.values()), sent=False):
                self._log.say(logging.WARNING, f"Stopping with reports unsent: {count:,}. {self._total_dropped()}")

    def _warn_of_nan(self, number: str) -> None:
        self._log.complain(logging.WARNING, "NaN", f"A report holds {number}, which is sent as null.")

    def _enqueue(self, route: Route, session: str, body: bytes) -> bool:
        with self._changed:
            if len(self._queue) >= QUEUE_REPORTS or self._bytes + len(body) > QUEUE_BYTES:
                return False
            report = _Report(next(self._numbers), route, session, body)
            self._queue[report.number] = report
            self._bytes += len(body)
            if not self._sending:
                self._start()
            return True

    def _start(self) -> None:
        # Unlike atexit, this also runs in a multiprocessing child, and never in a fork of this process.
        at_exit = Finalize(None, self.finish, exitpriority=0)
        try:
            threading.Thread(target=self._send_all, args=[at_exit], name="gepa-web-outbox", daemon=True).start()
        except RuntimeError as error:
            if not is_exiting():
                self._log.complain(logging.WARNING, "thread", f"Reports cannot be sent for now ({error}).")
        else:
            self._sending = True

    def _send_here(self, timeout: float) -> bool:
        """Python 3.12 starts no thread once the interpreter is shutting down."""
        deadline = time.monotonic() + timeout
        while batch := self._next_batch():
            left = deadline - time.monotonic()
            if left <= 0 or not self._send(batch, left):
                return False
        return True

    def _send_all(self, at_exit: "Finalize[None]") -> None:
        pause = GATHER_SECONDS
        while True:
            # SystemRandom leaves the agent's seeded sequence alone.
            self._hurry.wait(pause * random.SystemRandom().uniform(0.5, 1))
            if self._hurry.is_set():
                self._hurry.clear()
                pause = GATHER_SECONDS
            while batch := self._next_batch():
                if not self._send(batch, TIMEOUT_SECONDS):
                    pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
                    break
                pause = GATHER_SECONDS
            with self._changed:
                if not self._queue:
                    self._sending = False
                    at_exit.cancel()
                    return

    def _next_batch(self) -> list[_Report]:
        """A trace may overtake a score, but a score never overtakes the trace that it is for."""
        batch: list[_Report] = []
        size = 0
        with self._changed:
            for report in self._queue.values():
                if batch and report.route != batch[0].route:
                    if report.route == "scores":
                        continue
                    break
                size += len(report.body)
                if batch and (size > BATCH_BYTES or len(batch) >= self._batch_reports):
                    break
                batch.append(report)
        return batch

    def _send(self, batch: list[_Report], timeout: float) -> bool:
        """False if the server needs a pause."""
        try:
            receipt = self._server.send(batch[0].route, [report.body for report in batch], timeout=timeout)
        except Invalid as fault:
            # Halving finds the one report at fault, or the size that a proxy allows.
            self._batch_reports = max(1, len(batch) // 2)
            if len(batch) == 1 and self._settle(batch, sent=False):
                self._explain_drop("the server rejected it", str(fault))
            return True
        except Exception as error:  # Whatever it was, the reports are kept, so this thread must live.
            self._keep(batch, error)
            return False
        self._batch_reports = min(2 * self._batch_reports, BATCH_REPORTS)
        for warning in receipt.warnings:
            self._log.complain(logging.WARNING, "server's warning", warning)
        with self._changed:
            rejected = len(receipt.rejections)
            self._settle(batch[rejected:], sent=True)
            if self._settle(batch[:rejected], sent=False):
                self._explain_drop("the server rejected it", receipt.rejections[0])
        return True

    def _keep(self, batch: list[_Report], error: Exception) -> None:
        level = logging.ERROR if isinstance(error, Refused) else logging.WARNING
        self._log.complain(level, f"send {level}", f"{error} Reports are kept, and will be sent again.")
        with self._changed:
            if isinstance(error, Refused):
                self._refusals += 1
                self._changed.notify_all()
                return
            self._batch_reports = max(1, len(batch) // 2)
            if isinstance(error, Crashed) and len(batch) == 1:
                self._suspect(batch[0])

    def _suspect(self, suspect: _Report) -> None:
        """Other sessions go first. If they keep getting through while it does not, it is the cause."""
        for report in [report for report in self._queue.values() if report.session == suspect.session]:
            self._queue[report.number] = self._queue.pop(report.number)
        suspect.crashes.add(self._sent)
        if len(suspect.crashes) >= CRASHES_TO_DROP and self._settle([suspect], sent=False):
            self._explain_drop("the server fails on it every time", f"Its session is {suspect.session!r}.")

    def _settle(self, reports: list[_Report], *, sent: bool) -> int:
        """Counts those that are still queued: a batch in flight may have been discarded meanwhile."""
        with self._changed:
            settled = [self._queue.pop(report.number) for report in reports if report.number in self._queue]
            self._bytes -= sum(len(report.body) for report in settled)
            if sent:
                self._sent += len(settled)
            else:
                self._dropped += len(settled)
            self._changed.notify_all()
            return len(settled)

    def _drop(self, cause: str, detail: str = "") -> None:
        with self._changed:
            self._dropped += 1
        self._explain_drop(cause, detail)

    def _explain_drop(self, cause: str, detail: str) -> None:
        sentences = (f"Dropped a report, because {cause}.", detail, self._total_dropped())
        self._log.complain(logging.WARNING, cause, " ".join(filter(None, sentences)))

    def _total_dropped(self) -> str:
        return f"Dropped so far: {self._dropped:,}."
