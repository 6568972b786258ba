"""Celery's queue of files, made safe against a crash or a full disk."""

from contextlib import suppress
from typing import Any

from kombu.transport import filesystem


class Channel(filesystem.Channel):
    # Nothing here is broadcast, and kombu's file of bindings would stop every worker if it were ever cut off.
    supports_fanout = False

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        """Passes over a message that is cut off, at which the worker would stop. It would only have woken one."""
        while True:
            with suppress(ValueError):
                return super()._get(queue)


class Transport(filesystem.Transport):
    Channel = Channel
