"""Runs a program within limits, and leaves none of its processes behind."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from evolution.agents.chat import Outage
from evolution.agents.process_trees import descendants_of, kill_all
from evolution.agents.runners.episodes import report_overrun
from evolution.core.settings.runners import RunnerSettings
from evolution.core.text import shorten

TICK_SECONDS = 0.2
KEPT_OF_STDERR = 20_000


@dataclass(frozen=True)
class Exit:
    code: int
    stdout: str
    stderr: str
    overrun: str
    """A sentence naming the limit that it exceeded, if any."""

    @property
    def failure(self) -> str:
        crash = f"The agent exited with code {self.code}. {shorten(self.stderr.strip(), 1000)}".strip()
        return self.overrun or (crash if self.code else "")


def run_program(
    arguments: Sequence[str], *, stdin: str, folder: Path, environment: Mapping[str, str], options: RunnerSettings
) -> Exit:
    with TemporaryFile() as given:
        given.write(stdin.encode())
        given.seek(0)
        try:
            process = subprocess.Popen(
                arguments,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise Outage(f"{arguments[0]} could not be started: {error.strerror}.") from None
    stdout, stderr, descendants = bytearray(), bytearray(), set[psutil.Process]()
    with process:
        try:
            overrun = _read_output(process, stdout, stderr, descendants, options)
        finally:
            _end(process, descendants)
    return Exit(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"), overrun)


def _read_output(
    process: subprocess.Popen[bytes],
    stdout: bytearray,
    stderr: bytearray,
    descendants: set[psutil.Process],
    options: RunnerSettings,
) -> str:
    """Reads output until the program exits. It does not wait for the pipes to close, as a child may keep them open."""
    started = looked = time.monotonic()
    with selectors.DefaultSelector() as pipes:
        for pipe, kept in ((process.stdout, stdout), (process.stderr, stderr)):
            assert pipe is not None
            pipes.register(pipe, selectors.EVENT_READ, kept)
        while True:
            has_exited = process.poll() is not None
            ready = pipes.select(0 if has_exited else TICK_SECONDS if pipes.get_map() else 0.005)
            for key, _ in ready:
                if chunk := os.read(key.fd, 2**16):
                    key.data.extend(chunk)
                else:
                    pipes.unregister(key.fileobj)
            del stderr[:-KEPT_OF_STDERR]
            if len(stdout) > options.max_output:
                del stdout[options.max_output :]
                return f"The agent wrote more than {options.max_output:,} bytes, and was stopped."
            if has_exited and not ready:
                return ""
            if time.monotonic() - started > options.timeout:
                return report_overrun(options.timeout)
            if time.monotonic() - looked > TICK_SECONDS:
                looked = time.monotonic()
                descendants |= descendants_of(process)


def _end(process: subprocess.Popen[bytes], descendants: set[psutil.Process]) -> None:
    """Kills the process group, and any descendants that were seen to leave it."""
    descendants |= descendants_of(process)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    kill_all(descendants)
