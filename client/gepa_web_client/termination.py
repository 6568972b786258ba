"""Sends what is queued on SIGTERM, for which Python runs no exit handlers. The signal then does as it would have."""

import os
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from gepa_web_client.outbox import FLUSH_SECONDS, Outbox
from gepa_web_client.processes import PerProcess
from gepa_web_client.recorder import Recorder

# With the last try at exit, this fits in the ten seconds that Docker allows.
HANDLER_DELAY_SECONDS = 2.0
LOCK_HOLDERS = (Outbox.__module__, Recorder.__module__, "logging")

Holder = TypeVar("Holder", Outbox, Recorder)

_holders = PerProcess(weakref.WeakSet[Outbox | Recorder])


def emptied_on_sigterm(holder: Holder) -> Holder:
    _holders.get().add(holder)
    # Celery's children run no exit handlers either.
    if celery := sys.modules.get("celery.signals"):
        celery.worker_process_shutdown.connect(_finish)
    return holder


def watch_for_sigterm() -> None:
    """Goes before the present handler, unless the signal is ignored or handled in C. Only the main thread can."""
    present = signal.getsignal(signal.SIGTERM)
    if present == signal.SIG_DFL or (callable(present) and not isinstance(present, _Handler)):
        with suppress(ValueError):
            signal.signal(signal.SIGTERM, _Handler(present if callable(present) else None))


@dataclass(frozen=True, eq=False)
class _Handler:
    programs_own: Callable[[int, FrameType | None], Any] | None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A later handler that passes the signal on to this one decides for itself when to stop.
        is_final = self.programs_own is None and signal.getsignal(number) is self
        if is_final:
            signal.signal(number, signal.SIG_DFL)
        work = _finish_and_die if is_final else partial(_send_all, is_final=False)
        thread = threading.Thread(target=work, name="gepa-web-sigterm", daemon=not is_final)
        try:
            thread.start()
        except RuntimeError:  # The interpreter is shutting down, and the last try at exit is under way.
            if is_final:
                signal.raise_signal(number)
        else:
            # The interrupted code must go on if it may hold a lock that sending needs.
            if not any(each.f_globals.get("__name__") in LOCK_HOLDERS for each, _ in traceback.walk_stack(frame)):
                thread.join((FLUSH_SECONDS if is_final else 0) + HANDLER_DELAY_SECONDS)
        if self.programs_own:
            self.programs_own(number, frame)


def _finish_and_die() -> None:
    try:
        _finish()
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


def _finish(**_: object) -> None:
    _send_all(is_final=True)


def _send_all(*, is_final: bool) -> None:
    """Unless `is_final`, the program may go on, so its running calls are left to end and nothing is dropped."""
    deadline = time.monotonic() + (FLUSH_SECONDS if is_final else HANDLER_DELAY_SECONDS)
    holders = list(_holders.get())
    for recorder in (each for each in holders if isinstance(each, Recorder)):
        (recorder.release_all if is_final else recorder.release)()
    for outbox in (each for each in holders if isinstance(each, Outbox)):
        outbox.expect_to_stop()
        if not outbox.flush(max(0, deadline - time.monotonic())) and is_final:
            outbox.discard()
