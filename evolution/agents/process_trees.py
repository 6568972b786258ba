"""Finds and ends the processes that a child has started. Agents, hooks and `serve` all clean up this way."""

from collections.abc import Iterable
from contextlib import suppress
from subprocess import Popen

import psutil


def descendants_of(child: Popen[bytes] | psutil.Process) -> set[psutil.Process]:
    """Ask while the child lives, since its orphans are given another parent, and its id may be reused."""
    with suppress(psutil.Error):
        if child.poll() is None if isinstance(child, Popen) else child.is_running():
            return set(psutil.Process(child.pid).children(recursive=True))
    return set()


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
