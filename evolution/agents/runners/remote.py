"""The remote runner: a process of the user's runs the agent, and the server only reads what it reports."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from evolution.agents.chat import Outage, RequestFailed
from evolution.agents.meters import Meter
from evolution.agents.runners.episodes import Episode, Runner, abridged, episode_from
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.settings.scenario import Settings


class RemoteRunner(Runner):
    @classmethod
    def version(cls, settings: Settings) -> str:
        return settings.remote_code.agent

    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        raise Outage("This scenario's agent runs in a remote process, so the server cannot run it.")


class Report(BaseModel, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True):
    """What a remote process says of one call."""

    call: int
    answer: Any = None
    """What the agent returned: a text, or an object with an `output`."""
    grade: Any = None
    """What the process's own scorer returned."""
    failure: str = ""
    """How the agent crashed. It scores zero, and an `answer` may give a transcript."""
    error: str = ""
    """Why this problem has no score. A later run tries it again."""
    outage: str = ""
    """Why the agent cannot work at present. Nothing is stored, and the run pauses."""
    latency_ms: Annotated[float, Field(ge=0)] | None = None

    def episode(self, meter: Meter) -> Episode:
        """Reads the episode, and charges its usage to the current log."""
        is_silent = self.answer is None and bool(self.failure or self.error)
        try:
            with meter:
                episode = episode_from("" if is_silent else self.answer)
        except RequestFailed as error:
            return Episode(error=self.error or str(error))
        return replace(
            episode,
            transcript=abridged(episode.transcript),
            failure=self.failure,
            error=self.error,
            grade=self.grade,
            latency_ms=self.latency_ms,
            cost=meter.charge(episode, has_failed=is_silent or bool(self.failure)),
        )
