"""State that a fork must not share."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

State = TypeVar("State")


class PerProcess(Generic[State]):
    """A child makes its own, so it never meets its parent's sockets, queue, or a lock that a lost thread holds.

    It goes by process id, since servers that fork from C, such as uWSGI, do not run Python's fork hooks.
    """

    def __init__(self, make: Callable[[], State]) -> None:
        self._make = make
        self._states: dict[int, State] = {}

    def get(self) -> State:
        process = os.getpid()
        if process not in self._states:
            # setdefault is atomic, so threads that race here agree without a lock.
            self._states.setdefault(process, self._make())
        return self._states[process]
