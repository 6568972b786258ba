"""An agent's connection to one scenario."""

import asyncio
import logging
import os
import time
import uuid
import weakref
from pathlib import Path
from typing import Self

from gepa_web_client.cache import Cache, default_folder
from gepa_web_client.log import Log
from gepa_web_client.outbox import FLUSH_SECONDS, Counts, Outbox
from gepa_web_client.processes import PerProcess
from gepa_web_client.server import Server
from gepa_web_client.variant import Context, Variant
from gepa_web_client.watcher import Watcher

GLANCE_SECONDS = 0.005

SessionKey = str | int | uuid.UUID


class Client:
    """Make one for each scenario, and share it between threads, tasks and forks.

    `url` and `token` default to GEPA_URL and GEPA_TOKEN. `variant` names one to try instead of the live one;
    its reports then count for the environment "staging". `wait` bounds the pause for the server's first answer.
    """

    def __init__(
        self,
        scenario: str,
        *,
        url: str | None = None,
        token: str | None = None,
        variant: str | None = None,
        environment: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        wait: float = 1.0,
    ) -> None:
        server, log = Server(scenario, url=url, token=token), Log(scenario)
        cache = Cache(Path(cache_dir or default_folder()), (server.url, scenario, variant or None), log)
        self._watcher = Watcher(server, cache, log, variant=variant, wait=wait)
        self._outbox = PerProcess(lambda: Outbox(server, log))
        self._context = Context(scenario, environment or ("staging" if variant else "production"), self._outbox, log)
        weakref.finalize(self, self._watcher.stop)
        if not server.url:
            log.say(logging.WARNING, "GEPA_URL is not set, so the agent's own values are used and nothing is reported.")

    def variant(self, session: SessionKey | None = None) -> Variant:
        """The variant for this session, from memory. With no key, the session is given a new one."""
        while self._watcher.catching_up():
            time.sleep(GLANCE_SECONDS)
        return self._hand_out(session)

    async def avariant(self, session: SessionKey | None = None) -> Variant:
        while self._watcher.catching_up():
            await asyncio.sleep(GLANCE_SECONDS)
        return self._hand_out(session)

    def score(
        self,
        session: SessionKey,
        *,
        iteration: int | None = None,
        passed: bool | None = None,
        score: float | None = None,
        feedback: object = None,
    ) -> None:
        """Queues the outcome of a trace that was reported without one, and returns at once."""
        fields = {"iteration": iteration, "passed": passed, "score": score, "feedback": feedback}
        self._outbox.get().put("scores", str(session), fields)

    @property
    def counts(self) -> Counts:
        return self._outbox.get().counts

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Sends what has been reported so far. False if some of it is still waiting."""
        return self._outbox.get().flush(timeout)

    async def aflush(self, timeout: float = FLUSH_SECONDS) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    def close(self, timeout: float = FLUSH_SECONDS) -> None:
        """Stops refreshing, flushes, and drops what is left. A process that simply ends need not call it."""
        self._watcher.close()
        if not self.flush(timeout):
            self._outbox.get().discard()

    async def aclose(self, timeout: float = FLUSH_SECONDS) -> None:
        await asyncio.to_thread(self.close, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _hand_out(self, session: SessionKey | None) -> Variant:
        key = uuid.uuid4().hex if session is None else str(session)
        return Variant(self._context, self._watcher.current(), key)
