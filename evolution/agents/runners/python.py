"""The Python runner: calls the team's own function in a child process."""

from collections.abc import Callable
from pathlib import Path
from threading import Event

from evolution.agents.chat import Model, Outage, Overflow, Refused
from evolution.agents.hooks import Hook, HookError, Task, load_hook
from evolution.agents.runners.episodes import Episode, Runner, episode_from, report_overrun
from evolution.agents.transport import RETRIED, Transient
from evolution.core.content import Content
from evolution.core.patterns import TooSlow
from evolution.core.problems import Example
from evolution.core.quirks import Failure, failure_in
from evolution.core.requests import ContentOnModel
from evolution.core.settings.models import Endpoint
from evolution.core.settings.scenario import Settings
from evolution.core.text import shorten

# Matched by name, to know the errors of openai, anthropic, httpx, requests, urllib and DSPy without importing them.
# The client has the same list, so that a function is scored alike wherever it runs.
UNREACHABLE = {
    "APIConnectionError",
    "ConnectionError",
    "LMTimeoutError",
    "LMTransportError",
    "MaxRetryError",
    "Timeout",
    "TimeoutError",
    "TransportError",
    "URLError",
    "gaierror",
}
AUTH_STATUSES = (401, 403)


class PythonRunner(Runner):
    def __init__(self, settings: Settings, connect: Callable[[Endpoint], Model], stop: Event) -> None:
        super().__init__(settings, connect, stop)
        self.function = _load(settings).function

    @classmethod
    def version(cls, settings: Settings) -> str:
        return _load(settings, wait_for_import=False).version

    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        return self.retried(lambda: self._attempt(content, example))

    def _attempt(self, content: Content, example: Example) -> Episode:
        task = Task.of(Example(example.input, extra=example.extra))
        named = self.model_of(content)
        variant = ContentOnModel(content.components, content.parameters, **named) if named else content
        try:
            return episode_from(self.function(variant, task, seconds=self.options.timeout))
        except TooSlow:
            return Episode(failure=report_overrun(self.options.timeout))
        except HookError as error:
            _raise_if_an_outage(error)
            crash = {"role": "error", "content": error.traceback}
            return Episode(transcript=[crash], failure=f"The agent raised {shorten(repr(error), 500)}.")


def _load(settings: Settings, *, wait_for_import: bool = True) -> Hook:
    name = settings.evolution.runner.function or ""
    return load_hook(name, folder=settings.folder, arguments=("variant", "task"), wait_for_import=wait_for_import)


def _raise_if_an_outage(error: BaseException) -> None:
    if isinstance(error, Outage):
        raise error
    if not isinstance(error, HookError):
        return
    status = error.status_code
    failure = failure_in(status, f"[{error.code}] {shorten(str(error), 4000)}") if status else None
    if failure == Failure.REFUSAL:
        raise Refused(f"The agent's model refused with {status}: “{shorten(str(error), 300)}”")
    # Only its name is quoted, since a provider's message may contain an API key.
    cause = f"could not use its model ({error.kinds[0]})"
    if status in AUTH_STATUSES or failure == Failure.NO_QUOTA or error.code == "insufficient_quota":
        raise Outage(f"The agent {cause}. Check its key and quota.")
    if failure in RETRIED:
        raise RETRIED[failure](cause, status=status)
    if failure == Failure.OVERFLOW:
        raise Overflow(f"The agent {cause}, since the request was too large for it.")
    if status is None and UNREACHABLE & set(error.kinds):
        raise Transient(cause)
    if error.cause:
        _raise_if_an_outage(error.cause)
