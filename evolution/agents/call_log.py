"""What happens inside a run's calls besides their answers: retries, time-outs, adjustments and charges."""

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Lock, get_ident
from typing import ParamSpec, TypeVar

from evolution.core.spending import Charge
from evolution.core.text import counted

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

SLOW_SECONDS = 20


@dataclass
class Incidents:
    retries: int = 0
    timeouts: int = 0
    warnings: list[str] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    adaptations: dict[str, list[str]] = field(default_factory=dict)


class CallLog:
    """Collects reports from the threads that make calls, for the driver to store. It is thread-safe."""

    def __init__(self) -> None:
        self._lock, self._incidents = Lock(), Incidents()
        self._warned: set[str] = set()
        self._started_at: dict[int, float] = {}
        self._failures: dict[int, str] = {}

    def watch(self, call: Callable[Arguments, Answer], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        """Makes a call in this thread, with this log as the `current_log`."""
        token = _current.set(self)
        with self._lock:
            self._started_at[get_ident()] = time.monotonic()
        try:
            return call(*args, **kwargs)
        finally:
            _current.reset(token)
            with self._lock:
                del self._started_at[get_ident()]
                self._failures.pop(get_ident(), None)

    def note_failure(self, description: str, *, will_retry: bool) -> None:
        with self._lock:
            self._failures[get_ident()] = description
            self._incidents.retries += will_retry

    def note_timeout(self) -> None:
        with self._lock:
            self._incidents.timeouts += 1

    def note_charge(self, charge: Charge) -> None:
        with self._lock:
            self._incidents.charges.append(charge)

    def note_adaptations(self, shape: str, names: Sequence[str]) -> None:
        """Reports how a variant's request of this shape was sent. No names means that it was taken as it was."""
        with self._lock:
            self._incidents.adaptations[shape] = list(names)

    def warn(self, warning: str) -> None:
        with self._lock:
            if warning not in self._warned:
                self._warned.add(warning)
                self._incidents.warnings.append(warning)

    def take(self) -> Incidents | None:
        """Returns what was reported since the last time, if anything was."""
        with self._lock:
            taken, self._incidents = self._incidents, Incidents()
        return None if taken == Incidents() else taken

    @property
    def delay(self) -> str:
        """Describes what holds up the calls in flight, if anything does."""
        with self._lock:
            if self._failures:
                return next(iter(self._failures.values()))
            waited = max((time.monotonic() - at for at in self._started_at.values()), default=0)
        # In round figures, so that a terminal is not told the same thing every second.
        seconds = int(waited // SLOW_SECONDS * SLOW_SECONDS)
        return f"A call has had no answer for {counted(seconds, 'second')}." if seconds else ""


_current: ContextVar[CallLog] = ContextVar("call_log")


def current_log() -> CallLog:
    """Returns the log of the call that this thread is making. Outside a run, nobody reads it."""
    return _current.get(None) or CallLog()
