"""Executes a run in this process, with a progress bar on standard error."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event

from django.core.management import CommandError
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from evolution.core.errors import Stale
from evolution.core.text import counted
from evolution.management.base import printable
from evolution.models import SYSTEM, Run, Scenario, Step
from evolution.queries.search.story import chapter_of
from evolution.workflows.engine.driver import drive
from evolution.workflows.search.options import SearchOptions
from evolution.workflows.search.outcomes import delay_of, outcome_of
from evolution.workflows.search.runs import pause_run, resume_run, start_search, unfinished_search
from evolution.workflows.traffic.tuning import start_cycle, unfinished_cycle


def search_in_foreground(
    scenario: Scenario, *, seed: int | None, options: SearchOptions | None = None, note: Callable[[str], None]
) -> Run:
    """Runs a search in this process. Resumes the scenario's unfinished search, if it has one."""
    if earlier := unfinished_search(scenario):
        run = resume_run(actor=SYSTEM, run=earlier, foreground=True)
        if run == earlier:
            note(f"Resuming {run}, with its seed {run.search.seed} and {run.metric_calls:,} metric calls spent.")
        else:
            note(f"Run {earlier.pk} was cancelled. {earlier.cause}")
    else:
        run = start_search(actor=SYSTEM, scenario=scenario, seed=seed, options=options, foreground=True)
    return carry_out(run, note)


def tune_in_foreground(scenario: Scenario, *, note: Callable[[str], None]) -> Run:
    """Runs a tuning cycle in this process. Resumes one that was measuring candidates, if its scores still apply."""
    earlier = unfinished_cycle(scenario)
    run = resume_run(actor=SYSTEM, run=earlier, foreground=True) if earlier else None
    if run is None or run.is_finished:
        run = start_cycle(actor=SYSTEM, scenario=scenario, foreground=True)
    return run if run.is_finished else carry_out(run, note)


def carry_out(run: Run, note: Callable[[str], None]) -> Run:
    with _stop_on_signal(note) as stop, _progress_bar(run) as show:
        while run.is_active and not stop.is_set():
            drive(run, stop=stop, keep_going=show)
            run.refresh_from_db()
    if stop.is_set():
        with suppress(Stale):
            pause_run(actor=SYSTEM, run=run, cause="It was interrupted at the terminal.")
    for failure in outcome_of(run).failures:
        note(failure)
    return run


def require_success(run: Run) -> None:
    if run.status != Run.Status.SUCCEEDED:
        resume = ["Run the same command to resume it."] if run.status == Run.Status.PAUSED else []
        raise CommandError(" ".join([f"Run {run.pk}, {run.status}:", run.cause, *outcome_of(run).advice, *resume]))


@contextmanager
def _stop_on_signal(note: Callable[[str], None]) -> Iterator[Event]:
    stop = Event()

    def on_signal(number: int, _frame: object) -> None:
        if stop.is_set():
            os._exit(128 + number)
        stop.set()
        note("Pausing, once the calls in flight are recorded. Interrupt again to quit now.")

    earlier = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def _progress_bar(run: Run) -> Iterator[Callable[[], bool]]:
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), "calls", TimeElapsedColumn())
    console = Console(stderr=True, markup=False, highlight=False)
    shown, shown_at = run.steps.exclude(outcome="").count(), 0.0
    # The command has shown the warnings that the run began with.
    warned, last_delay = len(run.warnings), ""
    with Progress(*columns, console=console, redirect_stdout=False) as progress:
        # A diagnosis has a call for each session, and one to group them.
        bar = progress.add_task("", total=run.max_metric_calls or run.readings.count() + 1)

        def show() -> bool:
            nonlocal shown, shown_at, warned, last_delay
            if run.is_active and time.monotonic() - shown_at < 0.2:
                return True
            shown_at = time.monotonic()
            for step in run.steps.filter(number__gt=shown).exclude(outcome=""):
                shown = step.number
                console.print(_describe(run, step), soft_wrap=True)
            news, warned = run.warnings[warned:], len(run.warnings)
            if (delay := delay_of(run)) and delay != last_delay:
                news.append(f"{delay} So far: {_setbacks(run)}." if run.retries or run.timeouts else delay)
            last_delay = delay
            for line in news:
                console.print(printable(line), soft_wrap=True)
            best = "" if run.best_score is None else f", best {run.best_score:.3f}"
            done = run.reflection_calls if run.kind == Run.Kind.DIAGNOSE else run.metric_calls
            progress.update(bar, completed=done, description=f"{run.get_phase_display()}{best}")
            return True

        yield show
        show()


def _setbacks(run: Run) -> str:
    return f"{counted(run.retries, 'retry', 'retries')} and {counted(run.timeouts, 'time-out')}"


def _describe(run: Run, step: Step) -> str:
    line = f"Step {step.number}: {step.get_outcome_display().lower()}"
    if run.strategy == "auto":
        chapter = chapter_of(step)
        modes = (f"  {mode.name} ({len(mode.failures):,})" for mode in chapter.modes)
        return "\n".join(map(printable, [f"{line}. {chapter.heading}. {step.note}".strip(), *modes]))
    if step.child_sum is not None:
        line += f", {step.parent} {step.parent_sum:g} → {step.child} {step.child_sum:g} on the minibatch"
    if step.validation_score is not None:
        line += f", {step.validation_score:.3f} on validation"
    if step.note and step.outcome in (Step.Outcome.UNUSABLE, Step.Outcome.UNSCORED):
        line += f". {printable(step.note)}"
    return line
