"""Joins a session's model calls and the agent's own report into one trace.

The server refuses a second trace in the same place, so calls are held for as long as more may be said about them.
"""

import asyncio
import logging
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from multiprocessing.util import Finalize

from gepa_web_client.calls import Call, describe, trace_of
from gepa_web_client.errors import Log
from gepa_web_client.outbox import Outbox

UNTAGGED = "(untagged)"
HOLD_SECONDS = 60.0
SWEEP_SECONDS = 0.25
OUTCOME_FIELDS = ("passed", "score")
STRAY_ADVICE = "A call used no variant's request. If it used a variant's values, make it inside `with variant:`."


class Recording:
    """One variant's place in the recorder. It does not keep its `owner`, the variant, alive."""

    def __init__(self, session: str, stamps: Mapping[str, object], *, owner: object | None) -> None:
        self.session, self.stamps = session, stamps
        self.owner: Callable[[], object | None] = (lambda: None) if owner is None else weakref.ref(owner)
        self.blocks = 0
        self.has_trace = False
        """A call or a report was made since its outermost block began."""
        self.unreported: str | None = None
        """The id of the trace that was last sent for it, until the agent reports on that trace."""


@dataclass(eq=False)
class _Draft:
    """The calls that will make one trace."""

    recording: Recording
    calls: list[Call] = field(default_factory=list)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    error: str | None = None
    is_closed: bool = False

    @property
    def is_idle(self) -> bool:
        return (self.is_closed or not self.recording.blocks) and not any(call.is_running for call in self.calls)

    @property
    def is_due(self) -> bool:
        is_final = self.is_closed or self.recording.owner() is None
        if is_final and all(call.has_ended for call in self.calls):
            return True
        return self.is_idle and time.monotonic() - max(call.active_at for call in self.calls) > HOLD_SECONDS


class Recorder:
    """Belongs to one process. Its thread lives only while it holds calls."""

    def __init__(self, outbox: Outbox, log: Log) -> None:
        self._outbox, self._log = outbox, log
        self._lock = threading.RLock()
        # The garbage collector may end a generator's block under any lock, so blocks have one of their own.
        self._blocks_lock = threading.RLock()
        self._drafts: dict[_Draft, None] = {}
        self._latest: dict[Recording, _Draft] = {}
        self._strays: dict[_Draft, object] = {}
        self._is_sweeping = False

    def enter(self, recording: Recording) -> None:
        with self._blocks_lock:
            recording.has_trace &= recording.blocks > 0
            recording.blocks += 1

    def leave(self, recording: Recording, error: BaseException | None) -> None:
        failure = describe(error) if isinstance(error, Exception) else None
        with self._blocks_lock:
            recording.blocks -= 1
            if recording.blocks:
                return
            if (draft := self._latest.get(recording)) and not draft.is_closed:
                draft.error, draft.is_closed = failure, True
                return
        if failure and not recording.has_trace:
            self._report_crash(recording, failure)

    def add(self, recording: Recording, call: Call) -> None:
        call.detach()
        with self._lock:
            draft = self._latest.get(recording)
            if draft and not recording.blocks and call.user_turns > draft.calls[-1].user_turns:
                draft.is_closed = True  # The conversation has moved on to its next turn.
            if draft is None or draft.is_closed:
                draft = self._latest[recording] = _Draft(recording)
            draft.calls.append(call)
            recording.has_trace = True
            self._drafts[draft] = None
            if not self._is_sweeping:
                self._start()

    def add_stray(self, call: Call, stamps: Mapping[str, object], *, may_be_reported: bool) -> None:
        """Holds a call that has no variant. A report from the same thread or task is taken to cover it."""
        # While this recorder is its owner, it is held for the full time.
        recording = Recording(uuid.uuid4().hex, stamps, owner=self if may_be_reported else None)
        with self._lock:
            self.add(recording, call)
            if may_be_reported:
                self._strays[self._latest[recording]] = _thread_or_task()
                self._log.complain(logging.WARNING, "stray", STRAY_ADVICE)

    def report(self, recording: Recording, fields: Mapping[str, object]) -> None:
        given = {name: value for name, value in fields.items() if value is not None}
        with self._lock:
            recording.has_trace = True
            if draft := self._latest.get(recording):
                # After its block, a report is late whether or not the sweep has come yet.
                self._send(draft, None if draft.is_closed else given)
                if not draft.is_closed:
                    return
            trace_id, recording.unreported = recording.unreported, None
            if self._strays:
                caller = _thread_or_task()
                for stray in [each for each, maker in list(self._strays.items()) if maker is caller]:
                    self._forget(stray)
        if trace_id:
            self._report_late(recording, trace_id, given)
        else:
            self._outbox.put("traces", recording.session, {"at": _now(), **given, **recording.stamps})

    def score(self, session: str, fields: Mapping[str, object]) -> None:
        """Queues a score behind the trace that it may be for."""
        is_numbered = fields.get("turn") is not None or fields.get("iteration") is not None
        self._send_each(lambda draft: draft.recording.session == session and (draft.is_idle or not is_numbered))
        self._outbox.put("scores", session, fields)

    def release(self) -> None:
        """Queues all but the calls that are still running, or whose block is."""
        self._send_each(lambda draft: draft.is_idle)

    def release_all(self) -> None:
        self._send_each(lambda draft: True)

    def _start(self) -> None:
        # Its priority puts it before the outbox's last try.
        at_exit = Finalize(None, self.release_all, exitpriority=1)
        with suppress(RuntimeError):  # With no thread, a flush or the exit sends them.
            threading.Thread(target=self._sweep, args=[at_exit], name="gepa-web-recorder", daemon=True).start()
            self._is_sweeping = True

    def _sweep(self, at_exit: "Finalize[None]") -> None:
        while True:
            time.sleep(SWEEP_SECONDS)
            self._send_each(lambda draft: draft.is_due)
            with self._lock:
                if not self._drafts:
                    self._is_sweeping = False
                    at_exit.cancel()
                    return

    def _send_each(self, is_ready: Callable[[_Draft], bool]) -> None:
        for draft in list(self._drafts):
            with self._lock:
                if draft in self._drafts and is_ready(draft):
                    self._send(draft, None)

    def _send(self, draft: _Draft, given: Mapping[str, object] | None) -> None:
        """Queues a draft, under what the agent has `given` in a report. Needs the lock."""
        recording, last = draft.recording, draft.calls[-1]
        if self._latest.get(recording) is draft:
            recording.unreported = draft.id if given is None else None
        fields: dict[str, object] = {"at": _now(), "trace_id": draft.id}
        try:
            fields |= trace_of(draft.calls)
        except Exception as error:  # The messages are the agent's own objects.
            self._log.complain(logging.WARNING, "call", f"A call's texts cannot be read ({describe(error)}).")
        if failure := draft.error or last.error:
            fields["error"] = failure
        fields |= {**(given or {}), **recording.stamps}
        if given is None and all(call.is_untagged for call in draft.calls):
            fields |= {"variant": UNTAGGED, "deployment": None}
        self._forget(draft)
        self._outbox.put("traces", recording.session, fields)

    def _forget(self, draft: _Draft) -> None:
        self._drafts.pop(draft, None)
        self._strays.pop(draft, None)
        if self._latest.get(draft.recording) is draft:
            del self._latest[draft.recording]

    def _report_crash(self, recording: Recording, failure: str) -> None:
        """Queues the trace of a block that raised before any call, as it may on a prompt that it cannot fill."""
        with self._lock:
            if earlier := self._latest.get(recording):
                self._send(earlier, None)
            recording.unreported = trace_id = uuid.uuid4().hex
            fields = {"at": _now(), "trace_id": trace_id, "error": failure}
            self._outbox.put("traces", recording.session, {**fields, **recording.stamps})

    def _report_late(self, recording: Recording, trace_id: str, given: Mapping[str, object]) -> None:
        """Amends a trace that has gone. Its outcome is sent as a score, so that the guard knows it came late."""
        outcome = {name: given[name] for name in OUTCOME_FIELDS if name in given}
        if others := {name: value for name, value in given.items() if name not in outcome}:
            fields = {**others, **recording.stamps, "trace_id": trace_id}
            self._outbox.put("traces?amend=true", recording.session, fields)
        if outcome:
            self._outbox.put("scores", recording.session, outcome | {"trace_id": trace_id})


def _now() -> str:
    return datetime.now(UTC).isoformat()


def _thread_or_task() -> object:
    with suppress(RuntimeError):
        return asyncio.current_task()
    return threading.current_thread()
