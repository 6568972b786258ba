"""Starts real processes for a benchmark, and stops each by its process id."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests


def spare_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


@contextmanager
def running(
    *command: object, environment: dict[str, str] | None = None, folder: str | None = None
) -> Iterator[psutil.Popen]:
    process = psutil.Popen(
        list(map(str, command)),
        env=os.environ | (environment or {}),
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def seconds_until_it_answers(url: str) -> float:
    started = time.perf_counter()
    while time.perf_counter() - started < 300:
        with suppress(requests.ConnectionError):
            if requests.get(url, timeout=60).ok:
                return time.perf_counter() - started
        time.sleep(0.05)
    raise TimeoutError(url)


@contextmanager
def simulated_model(*, latency: float) -> Iterator[str]:
    """Starts the simulated model, and yields its URL."""
    port = spare_port()
    with running(sys.executable, Path(__file__).with_name("simulated_model.py"), port, latency):
        seconds_until_it_answers(f"http://127.0.0.1:{port}/")
        yield f"http://127.0.0.1:{port}/v1"
