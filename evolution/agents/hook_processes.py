"""Calls hooks in a child process for each scenario folder, so that a hook can be stopped and can stop nothing else.

In a thread it could keep the GIL, and so freeze the guard, every fetch, and any thread that holds a database lock.
"""

import atexit
import logging
import os
import subprocess
import sys
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from itertools import count
from multiprocessing import Pipe
from multiprocessing.reduction import ForkingPickler
from queue import SimpleQueue
from threading import BoundedSemaphore, Lock, Thread
from typing import Any
from weakref import WeakSet

from evolution.agents.chat import Outage
from evolution.agents.hook_host import HookError, HookModule, HookName
from evolution.agents.imported_files import have_changed
from evolution.agents.process_trees import descendants_of, kill_all
from evolution.core.errors import Invalid
from evolution.core.patterns import TooSlow

LOAD_SECONDS = 60
FROZEN_SECONDS = 10
MOST_IDLE = 8
HOST = (
    "import sys; descriptor, level, *sys.path = sys.argv[1:]; del sys.argv[1:];"
    "from evolution.agents.hook_host import main; main(int(descriptor), int(level))"
)


class ProcessEnded(HookError):
    kinds = ("ProcessEnded",)


class HookProcess:
    def __init__(self, folder: str, *, frozen_seconds: float) -> None:
        self.folder = folder
        self.imports: dict[str, str] = {}
        self.connection, theirs = Pipe()
        with theirs:
            arguments = [str(theirs.fileno()), str(logging.getLogger().level), *sys.path]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", HOST, *arguments], stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
        _started.add(self)
        self.connection.send(frozen_seconds)
        self.numbers, self.lock, self.loading = count(), Lock(), Lock()
        self.waiting: dict[int, Future[Any]] = {}
        self.versions: dict[HookName, str] = {}
        self.users, self.is_retired, self.has_ended = 0, False, False
        # A frozen process reads nothing, so a caller that wrote to it directly could wait past its limit.
        self.outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self.writer = Thread(target=self._write, daemon=True)
        self.writer.start()
        Thread(target=self._read, daemon=True).start()

    def call(self, name: HookName, arguments: tuple[object, ...] | None, seconds: float) -> Any:
        """With no arguments, only loads the hook and returns its version. Loading has a limit of its own."""
        if name not in self.versions:
            with self.loading:
                self.versions[name] = self.versions.get(name) or self._load(name)
        return self.versions[name] if arguments is None else self._ask(name, arguments, seconds)

    def suits(self, module: HookModule) -> bool:
        """Whether it can run a module. A file is imported once, so an edit of one needs another process."""
        is_current = all(self.imports.get(path, content) == content for path, content in module.imports)
        return self.folder == module.folder and is_current and not self.is_retired

    def close(self) -> None:
        descendants = descendants_of(self.process)
        self.process.kill()
        kill_all(descendants)

    def _load(self, name: HookName) -> str:
        if have_changed(name.module.imports):
            self.is_retired = True
            raise Outage(f"The code that {name} imports has changed since this began.")
        try:
            return str(self._ask(name, None, LOAD_SECONDS))
        except (Invalid, TooSlow, HookError) as error:
            self.is_retired = True
            raise error if isinstance(error, Invalid) else Invalid(f"{name} cannot be loaded: {error}") from None

    def _ask(self, name: HookName, arguments: tuple[object, ...] | None, seconds: float) -> Any:
        answer: Future[Any] = Future()
        with self.lock:
            if self.has_ended:
                raise self._ending()
            self.waiting[number := next(self.numbers)] = answer
        self.outbox.put(bytes(ForkingPickler.dumps((number, name, arguments))))
        if not wait([answer], timeout=seconds).done:
            # Its thread cannot be stopped, so the process takes no more calls and ends after those that it has.
            self.is_retired = True
            raise TooSlow(f"{name} did not finish within {seconds:g} seconds.")
        if isinstance(result := answer.result(), BaseException):
            raise result
        return result

    def _write(self) -> None:
        with suppress(OSError):
            while message := self.outbox.get():
                self.connection.send_bytes(message)

    def _read(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, result = self.connection.recv()
                if number is None:
                    logger, level, line = result
                    logging.getLogger(logger).log(level, line)
                else:
                    self.waiting.pop(number).set_result(result)
        self.close()
        self.process.wait()
        with self.lock:
            self.is_retired = self.has_ended = True
        for answer in self.waiting.values():
            answer.set_result(self._ending())
        self.outbox.put(None)
        self.writer.join()
        self.connection.close()

    def _ending(self) -> ProcessEnded:
        return ProcessEnded(f"an error that ended its process (exit code {self.process.returncode})")


_processes: list[HookProcess] = []
_started: WeakSet[HookProcess] = WeakSet()
_lock, _alone = Lock(), BoundedSemaphore(8)
# A fork has none of the threads that talk to them.
os.register_at_fork(after_in_child=_processes.clear)
os.register_at_fork(after_in_child=_started.clear)


def call_shared(name: HookName, arguments: tuple[object, ...] | None, seconds: float) -> Any:
    """Calls a hook in its folder's process, where calls run side by side and share the modules that they import."""
    with _lock:
        process = next((each for each in reversed(_processes) if each.suits(name.module)), None)
        if process is None:
            for idle in [each for each in _processes if not (each.users or each.is_retired)][:-MOST_IDLE]:
                idle.is_retired = True
                idle.close()
            process = HookProcess(name.module.folder, frozen_seconds=FROZEN_SECONDS)
        _processes[:] = [*(each for each in _processes if each is not process and not each.is_retired), process]
        process.imports |= name.module.imports
        process.users += 1
    try:
        return process.call(name, arguments, seconds)
    finally:
        with _lock:
            process.users -= 1
            if process.is_retired and not process.users:
                process.close()


def call_alone(name: HookName, arguments: tuple[object, ...], seconds: float) -> Any:
    with _alone, closing(HookProcess(name.module.folder, frozen_seconds=seconds + FROZEN_SECONDS)) as process:
        return process.call(name, arguments, seconds)


@atexit.register
def _close_all() -> None:
    for process in list(_started):
        process.close()
