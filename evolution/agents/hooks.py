"""Loads the functions that an operator names in a scenario file as module:function."""

import sys
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from threading import Thread
from typing import Any

from evolution.agents.hook_host import HookError, HookModule, HookName, Output, Task, path_beside, version_of
from evolution.agents.hook_processes import ProcessEnded, call_alone, call_shared
from evolution.agents.imported_files import imported_files, module_files
from evolution.core.errors import Invalid
from evolution.core.patterns import TooSlow
from evolution.core.settings.scenario import Settings
from evolution.core.traffic.redaction import Clock, Redactor

__all__ = ["Hook", "HookError", "Output", "Task", "load_hook", "load_redactor"]

CALL_SECONDS = 600
GLANCE_SECONDS = 1


@dataclass(frozen=True)
class Hook:
    name: HookName
    version: str
    """A digest of its module and what that imports, so that edited code does not reuse the old one's scores."""

    def function(self, *arguments: object, seconds: float = CALL_SECONDS) -> Any:
        """Calls the hook. Raises TooSlow, or a HookError for what it raised."""
        try:
            return call_shared(self.name, arguments, seconds)
        except ProcessEnded:
            # Another call may have crashed or frozen the process, and this one must not take the blame.
            return call_alone(self.name, arguments, seconds)


_loads: dict[HookName, Future[str]] = {}


def load_hook(
    name: str, *, folder: str, arguments: tuple[str, ...], method: str = "__call__", wait_for_import: bool = True
) -> Hook:
    """Loads module:function. As in Reef, it may also name a class or an object that has this `method`.

    A caller that may hold a lock does not wait: a file that is slow to load is taken on trust until it is called.
    """
    module, _, function = name.partition(":")
    path = path_beside(folder, module)
    try:
        source = path.read_bytes() if path.is_file() else None
    except OSError as error:
        raise Invalid(f"{name} cannot be loaded: {type(error).__name__}: {error}") from error
    roots = [*sys.path, folder]
    files = imported_files(module_files(module, roots) if source is None else [path], roots=roots)
    wanted = HookName(
        HookModule(module, folder, source, files if source is None else files[1:]), function, method, arguments
    )
    new: Future[str] = Future()
    if (load := _loads.setdefault(wanted, new)) is new:
        Thread(target=_load, args=[wanted, load], daemon=True).start()
    if source is not None and not wait_for_import and not wait([load], timeout=GLANCE_SECONDS).done:
        return Hook(wanted, wanted.module.version(version_of(source)))
    return Hook(wanted, load.result())


def _load(name: HookName, load: Future[str]) -> None:
    try:
        load.set_result(call_shared(name, None, CALL_SECONDS))
    except Exception as error:
        del _loads[name]
        load.set_exception(error)


def load_redactor(settings: Settings) -> Redactor:
    """Returns a redactor for one batch of reports."""
    traces, hook = settings.traces, None
    if traces.redact_hook:
        hook = partial(_redact, load_hook(traces.redact_hook, folder=settings.folder, arguments=("text",)).name)
    return Redactor(traces.redact, hook, seconds=traces.redact_seconds, clock=Clock(time.monotonic, time.thread_time))


def _redact(name: HookName, text: str, seconds: float) -> object:
    try:
        return call_shared(name, (text,), seconds)
    except ProcessEnded:
        # It froze or crashed, perhaps on another batch's text.
        raise TooSlow from None
    except HookError as error:
        # Its message may quote the very text that it was to hide.
        raise Invalid(f"The redaction hook raised {error.kinds[0]}.") from None
