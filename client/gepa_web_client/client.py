"""An agent's connection to one scenario."""

import asyncio
import logging
import os
import time
import uuid
import weakref
from pathlib import Path
from typing import Self, TypeVar

from gepa_web_client.cache import Cache, default_folder
from gepa_web_client.errors import Log
from gepa_web_client.outbox import FLUSH_SECONDS, Counts, Outbox
from gepa_web_client.processes import PerProcess
from gepa_web_client.recorder import Recorder
from gepa_web_client.server import PRODUCTION, Server
from gepa_web_client.termination import emptied_on_sigterm, watch_for_sigterm
from gepa_web_client.variant import Context, Variant
from gepa_web_client.watcher import Status, Watcher
from gepa_web_client.wrapping import wrap

GLANCE_SECONDS = 0.005

SessionKey = str | int | uuid.UUID
OpenAIClient = TypeVar("OpenAIClient")


class Client:
    """Make one for each scenario, and share it between threads, tasks and forks.

    `url`, `token` and `proxy` default to GEPA_URL, GEPA_TOKEN and GEPA_PROXY. `environment` says whose variant to
    serve, and where reports count. `variant` names one to try instead, by default in the environment "staging".
    `wait` bounds the pause for the server's first answer. After `max_age` seconds with no answer, the agent's own
    values serve in place of a variant that may have been rolled back.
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
        max_age: float | None = None,
        proxy: str | None = None,
    ) -> None:
        environment = environment or ("staging" if variant else PRODUCTION)
        server, log = Server(scenario, url=url, token=token, proxy=proxy, environment=environment), Log(scenario)
        # A named variant is the same in every environment.
        key = (server.url, scenario, variant or None, *([] if variant or environment == PRODUCTION else [environment]))
        cache = Cache(Path(cache_dir or default_folder()), key, log)
        self._watcher = Watcher(server, cache, log, variant=variant, wait=wait, max_age=max_age)
        self._outbox = outbox = PerProcess(lambda: emptied_on_sigterm(Outbox(server, log)))
        self._recorder = PerProcess(lambda: emptied_on_sigterm(Recorder(outbox.get(), log)))
        self._context = Context(scenario, environment, self._recorder, log)
        weakref.finalize(self, self._watcher.stop)
        self._watch_for_sigterm()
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

    def wrap(self, openai: OpenAIClient) -> OpenAIClient:
        """Makes an `OpenAI` or `AsyncOpenAI` client report its calls, and returns it. Requests are sent unchanged.

        A call belongs to the variant whose `request` it sends, or else to that of the `with variant:` around it.
        Any other call is a session of its own, and names no variant.
        """
        wrap(openai, self._context)
        return openai

    def score(
        self,
        session: SessionKey,
        *,
        turn: int | None = None,
        iteration: int | None = None,
        passed: bool | None = None,
        score: float | None = None,
        feedback: object = None,
    ) -> None:
        """Queues the outcome of a trace that was reported without one, and returns at once."""
        fields = {"turn": turn, "iteration": iteration, "passed": passed, "score": score, "feedback": feedback}
        self._recorder.get().score(str(session), fields)

    @property
    def status(self) -> Status:
        """How the last refresh went. Reading it starts the refreshing, and never waits."""
        self._watcher.start()
        return self._watcher.status()

    @property
    def counts(self) -> Counts:
        return self._outbox.get().counts

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Sends what has been reported so far. False if some of it is still waiting."""
        self._recorder.get().release()
        return self._outbox.get().flush(timeout)

    async def aflush(self, timeout: float = FLUSH_SECONDS) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    def close(self, timeout: float = FLUSH_SECONDS) -> None:
        """Stops refreshing, flushes, and drops what is left. A process that simply ends need not call it."""
        self._watcher.close()
        self._recorder.get().release_all()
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
        self._context.has_served = True
        # The program may have set a handler since, or this may be a fork.
        self._watch_for_sigterm()
        return Variant(self._context, self._watcher.current(), key)

    def _watch_for_sigterm(self) -> None:
        self._outbox.get()  # It must exist by then, to hear that the process is stopping.
        watch_for_sigterm()
