"""Keeps the live deployment in memory, so that choosing a variant needs no request."""

import logging
import threading
import time
from dataclasses import dataclass, field

from gepa_web_client.cache import Cache
from gepa_web_client.deployment import UNKNOWN, Deployment
from gepa_web_client.errors import Refused
from gepa_web_client.log import Log
from gepa_web_client.processes import PerProcess
from gepa_web_client.server import Fetched, Server

# A rollback must arrive within 10 seconds, even if one request is lost on the way.
POLL_SECONDS = 2.5
FETCH_SECONDS = 4.0
FRESH_SECONDS = 8.0


@dataclass
class _Polling:
    lock: threading.Lock = field(default_factory=threading.Lock)
    wake: threading.Event = field(default_factory=threading.Event)
    started: bool = False
    failing: bool = False
    wait_until: float | None = None
    announced: Deployment | None = None


class Watcher:
    def __init__(self, server: Server, cache: Cache, log: Log, *, variant: str | None, wait: float) -> None:
        self._server, self._cache, self._log = server, cache, log
        self._variant, self._wait = variant, wait
        self._polling = PerProcess(_Polling)
        self._deployment = cache.read() if server.url else UNKNOWN
        self._fetched: Fetched | None = None
        self._confirmed_at = 0.0
        self._stopped = not server.url

    def catching_up(self) -> bool:
        """Whether a caller should pause for news: at first, or after an idle fork or a suspension.

        Callers share one deadline, and nobody waits for a server that is known to be failing.
        """
        if self._stopped:
            return False
        polling = self._polling.get()
        with polling.lock:
            if not polling.started:
                self._start(polling)
            # The wall clock, since the monotonic one stands still while a machine sleeps.
            if polling.failing or abs(time.time() - self._confirmed_at) < FRESH_SECONDS:
                return False
            if polling.wait_until is None:
                polling.wait_until = time.monotonic() + self._wait
                polling.wake.set()
            return time.monotonic() < polling.wait_until

    def current(self) -> Deployment:
        polling = self._polling.get()
        with polling.lock:
            deployment, announced = self._deployment, polling.announced
            polling.announced = deployment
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
            polling.failing = True
            self._log.complain(logging.WARNING, "thread", f"The variant cannot be refreshed ({error}).")
        else:
            polling.started = True

    def _poll(self, polling: _Polling) -> None:
        while not self._stopped:
            try:
                self._refresh()
            except Exception as error:  # Whatever it was, this thread must live to hear of a rollback.
                level = logging.ERROR if isinstance(error, Refused) else logging.WARNING
                self._log.complain(level, f"fetch {level}", f"{error} Carrying on with {self._deployment}.")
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
        self._fetched, self._confirmed_at = fetched, time.time()
