"""Keeps the live deployment in memory, so that choosing a variant needs no request."""

import logging
import threading
import time
from dataclasses import dataclass, field
from typing import Literal

from gepa_web_client.cache import Cache
from gepa_web_client.deployment import UNKNOWN, Deployment
from gepa_web_client.errors import Log, Refused
from gepa_web_client.processes import PerProcess
from gepa_web_client.server import Fetched, Server

# A rollback must arrive within 10 seconds, even if one request is lost on the way.
POLL_SECONDS = 2.5
FETCH_SECONDS = 4.0
FRESH_SECONDS = 8.0

State = Literal["off", "starting", "live", "unreachable", "refused"]


@dataclass(frozen=True)
class Status:
    """Whether the client would hear of a rollback, for a health check or a metric."""

    state: State
    age: float | None
    """Seconds since the server last confirmed the variant, or None if none is known."""
    expired: bool
    """The variant is older than `max_age`, so the agent's own values serve."""
    error: str | None


@dataclass
class _Polling:
    lock: threading.Lock = field(default_factory=threading.Lock)
    wake: threading.Event = field(default_factory=threading.Event)
    started: bool = False
    failing: bool = False
    wait_until: float | None = None
    announced: Deployment | None = None


class Watcher:
    def __init__(
        self, server: Server, cache: Cache, log: Log, *, variant: str | None, wait: float, max_age: float | None
    ) -> None:
        if max_age is not None and not max_age > 0:
            raise ValueError("max_age should be a number of seconds above 0, or None for no limit.")
        self._server, self._cache, self._log = server, cache, log
        self._variant, self._wait, self._max_age = variant, wait, max_age
        self._polling = PerProcess(_Polling)
        self._deployment, self._cached_at = cache.read() if server.url else (UNKNOWN, None)
        self._failure: tuple[State, str] | None = None
        self._fetched: Fetched | None = None
        self._confirmed_at = 0.0
        self._stopped = not server.url

    def start(self) -> None:
        polling = self._polling.get()
        with polling.lock:
            if not (polling.started or self._stopped):
                self._start(polling)

    def catching_up(self) -> bool:
        """Whether a caller should pause for news: at first, or after an idle fork or a suspension.

        Callers share one deadline, and nobody waits for a server that is known to be failing.
        """
        if self._stopped:
            return False
        self.start()
        polling = self._polling.get()
        with polling.lock:
            # The wall clock, since the monotonic one stands still while a machine sleeps.
            if polling.failing or abs(time.time() - self._confirmed_at) < FRESH_SECONDS:
                return False
            if polling.wait_until is None:
                polling.wait_until = time.monotonic() + self._wait
                polling.wake.set()
            return time.monotonic() < polling.wait_until

    def status(self) -> Status:
        confirmed_at = self._confirmed_at or self._cached_at
        age = None if confirmed_at is None else max(0.0, time.time() - confirmed_at)
        is_fresh = abs(time.time() - self._confirmed_at) < FRESH_SECONDS
        state, error = self._failure or ("live" if is_fresh else "starting", None)
        # While the server answers, the pause between two polls does not count as age.
        expired = state != "live" and age is not None and self._max_age is not None and age > self._max_age
        return Status("off" if self._stopped else state, age, expired, error)

    def current(self) -> Deployment:
        polling, expired = self._polling.get(), self._max_age is not None and self.status().expired
        with polling.lock:
            deployment, announced = UNKNOWN if expired else self._deployment, polling.announced
            polling.announced = deployment
        if expired:
            message = f"{self._deployment.stable.id} was last confirmed over {self._max_age:g} seconds ago"
            self._log.complain(logging.ERROR, "expired", f"{message}, so the agent's own values are used.")
        if deployment is not announced and deployment != announced:
            self._log.say(logging.INFO, f"Using {deployment}.")
        return deployment

    def close(self) -> None:
        self.stop()
        self._polling.get().wake.set()

    def stop(self) -> None:
        """Takes no lock, since the garbage collector may call it from any thread."""
        self._stopped = True

    def _start(self, polling: _Polling) -> None:
        try:
            threading.Thread(target=self._poll, args=[polling], name="gepa-web-watcher", daemon=True).start()
        except RuntimeError as error:
            polling.failing, self._failure = True, ("unreachable", str(error))
            self._log.complain(logging.WARNING, "thread", f"The variant cannot be refreshed ({error}).")
        else:
            polling.started = True

    def _poll(self, polling: _Polling) -> None:
        while not self._stopped:
            try:
                self._refresh()
            except Exception as error:  # Whatever it was, this thread must live to hear of a rollback.
                level = logging.ERROR if isinstance(error, Refused) else logging.WARNING
                self._failure = ("refused" if isinstance(error, Refused) else "unreachable", str(error))
                serving = UNKNOWN if self.status().expired else self._deployment
                self._log.complain(level, f"fetch {level}", f"{error} Carrying on with {serving}.")
                polling.failing = True
            else:
                if polling.failing:
                    self._log.say(logging.INFO, "The server answers again.")
                polling.failing = False
            with polling.lock:
                polling.wait_until = None
                polling.wake.clear()
            if not self._stopped:
                polling.wake.wait(POLL_SECONDS)

    def _refresh(self) -> None:
        fetched = self._server.fetch(self._variant, held=self._fetched, timeout=FETCH_SECONDS)
        if fetched is not self._fetched:
            self._deployment = fetched.deployment
            # Before callers stop waiting, or a short script could end with nothing saved.
            self._cache.write(fetched.body)
        else:
            self._cache.confirm()
        self._fetched, self._failure, self._confirmed_at = fetched, None, time.time()
