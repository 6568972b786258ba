"""Waits for a run with a progress bar, and serves its calls meanwhile if the agent is here."""

import sys
import time
from contextlib import suppress

from gepa_web_client.errors import Conflict, Fault, Unavailable, printable
from gepa_web_client.runner import Runner
from gepa_web_client.runs import Run, RunStopped

POLL_SECONDS = 1.0
# Long enough for a server or a worker to restart.
PATIENCE_SECONDS = 120
QUEUED_SECONDS = 15
BAR_WIDTH, LOG_SECONDS = 24, 10


class Progress:
    """Writes to standard error: a bar in a terminal or a notebook, and a line now and then in a log."""

    def __init__(self, *, is_shown: bool = True) -> None:
        self._is_shown, self._is_live = is_shown, sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar, self._shown_at, self._said = "", 0.0, ""

    def note(self, text: str) -> None:
        if self._is_shown and text != self._said:
            self.end_line()
            self._said = text
            print(printable(text), file=sys.stderr, flush=True)

    def show(self, run: Run) -> None:
        if run.is_active and run.summary:
            self.note(run.summary)
        is_due = self._is_live or not run.is_active or time.monotonic() - self._shown_at > LOG_SECONDS
        if not (self._is_shown and is_due and run.budget):
            return
        filled = BAR_WIDTH if run.status == "succeeded" else BAR_WIDTH * run.metric_calls // run.budget
        best = "" if run.best_score is None else f", best {run.best_score:.3f}"
        bar = f"Run {run.id} [{'#' * filled:<{BAR_WIDTH}}] {run.metric_calls:,}/{run.budget:,} calls{best}"
        print(f"\r{bar:<{len(self._bar)}}" if self._is_live else f"{bar}\n", end="", file=sys.stderr, flush=True)
        self._bar, self._shown_at = bar if self._is_live else "", time.monotonic()

    def end_line(self) -> None:
        if self._bar:
            print(file=sys.stderr)
            self._bar = ""


def follow(run: Run, progress: Progress, runner: Runner | None = None, *, timeout: float | None = None) -> Run:
    """Returns the run once it is no longer active. Ctrl-C pauses it."""
    began = fetched_at = asked_at = time.monotonic()
    if estimate := run.document.get("estimate"):
        progress.note(f"Run {run.id}: {estimate['text']}")
    try:
        while run.is_active:
            if timeout is not None and time.monotonic() - began > timeout:
                raise RunStopped(run, f"Run {run.id} is still {run.status} after {timeout:g} seconds: {run.url}")
            if runner:
                runner.step()
            else:
                time.sleep(POLL_SECONDS)
            has_left = runner and runner.active_runs is not None and run.id not in runner.active_runs
            if has_left or time.monotonic() - asked_at >= POLL_SECONDS:
                asked_at = time.monotonic()
                try:
                    run, fetched_at = run.refreshed(), asked_at
                except Unavailable:
                    if asked_at - fetched_at > PATIENCE_SECONDS:
                        raise
                progress.show(run)
                if run.status == "queued" and not run.summary and asked_at - began > QUEUED_SECONDS:
                    progress.note(f"No worker has taken run {run.id} yet. Is `gepa-web serve` running?")
    except KeyboardInterrupt:
        _pause(run, progress)
        raise
    finally:
        progress.end_line()
    return run


def _pause(run: Run, progress: Progress) -> None:
    try:
        with suppress(Conflict):
            run.pause()
            progress.note(f"Run {run.id} is paused. Run this again to resume it.")
    except Fault as fault:
        progress.note(f"Run {run.id} could not be paused. {fault}")


def require_success(run: Run, *, cause: BaseException | None = None) -> Run:
    if run.status == "succeeded":
        return run
    state = {"paused": "is paused", "cancelled": "was cancelled"}.get(run.status, run.status)
    again = " Run this again to resume it." if run.status == "paused" else ""
    raise RunStopped(run, f"Run {run.id} {state}. {run.summary}{again} {run.url}") from cause
