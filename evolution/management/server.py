"""Runs the web server, a worker and the schedule together, for `serve` and `demo`."""

import gc
import os
import signal
import socket
import sys
import threading
import time
import traceback
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection
from importlib import import_module
from threading import Event, Thread

import psutil
from celery import current_app
from celery.beat import Scheduler, Service
from django.conf import settings
from django.core.management import CommandError
from django.db import connection

from evolution.agents.process_trees import descendants_of, kill_all
from evolution.queries.installation import DEFAULT_PORT, address_file
from gepa_web.web import serve_web

START_SECONDS = 90
STOP_SECONDS = 5


def add_server_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="The port to listen on. 0 takes any free one.")
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on.")


class Server:
    def __init__(self, *, host: str, port: int, log: Callable[[str], None]) -> None:
        port = _free_port(host, port)
        self.host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.port, self.log = port, log
        self.stopping = Event()
        self.processes: dict[str, psutil.Process] = {}
        self.address = host, port
        self.commands = {
            "web server": ["gepa_web.web", host, str(port)],
            "worker": [
                *("celery", "--quiet", "--app", "gepa_web", "worker"),
                *("--without-gossip", "--without-mingle", "--without-heartbeat"),
            ],
        }

    def run(self, *, when_ready: Callable[[], None]) -> None:
        """Blocks until a signal arrives, restarting any process that dies."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stopping.set())
        # Celery beat runs in a thread here, because one embedded in the worker would outlive a killed worker.
        schedule = Thread(target=Service(current_app, scheduler_cls=Scheduler).start, daemon=True)
        try:
            self._start_web_first()
            self._start("worker")
            schedule.start()
            if self._became_ready():
                address_file().write_text(f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}")
                when_ready()
                connection.close()
            while not self.stopping.wait(0.5):
                self._restart_the_dead()
        finally:
            self._stop_all()

    def _start_web_first(self) -> None:
        """Starts the web server first, so that it can be forked.

        A fork has Django loaded already, and shares its memory. That is safe only on Linux, before any thread starts.
        """
        if sys.platform != "linux" or threading.active_count() > 1:
            self._start("web server")
            return
        for module in ("gepa_web.asgi", settings.ROOT_URLCONF):
            import_module(module)
        connection.close()
        gc.freeze()
        if (pid := os.fork()) == 0:
            try:
                serve_web(*self.address)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        self.processes["web server"] = psutil.Process(pid)

    def _start(self, name: str) -> None:
        # The warning about root is for workers that accept pickles, which this one does not.
        environment = os.environ | {
            "GEPA_DATA_DIR": str(settings.DATA_DIR),
            "CELERY_SKIP_CHECKS": "1",
            "PYTHONWARNINGS": "ignore:You're running",
        }
        self.processes[name] = psutil.Popen([sys.executable, "-P", "-m", *self.commands[name]], env=environment)

    def _became_ready(self) -> bool:
        deadline = time.monotonic() + START_SECONDS
        while not self.stopping.wait(0.05):
            for name in self._dead():
                raise CommandError(f"The {name} could not start. Its own message is above.")
            if self._is_healthy():
                return True
            if time.monotonic() > deadline:
                raise CommandError(f"The web server did not answer within {START_SECONDS} seconds.")
        return False

    def _is_healthy(self) -> bool:
        probe = HTTPConnection(self.host, self.port, timeout=5)
        try:
            probe.request("GET", "/healthz", headers={"Host": "localhost"})
            return probe.getresponse().status == 200
        except OSError:
            return False
        finally:
            probe.close()

    def _restart_the_dead(self) -> None:
        for name in self._dead():
            self.log(f"The {name} stopped. Starting it again.")
            self._start(name)

    def _dead(self) -> list[str]:
        return [name for name, process in self.processes.items() if psutil.wait_procs([process], timeout=0)[0]]

    def _stop_all(self) -> None:
        descendants = [each for process in self.processes.values() for each in descendants_of(process)]
        for process in self.processes.values():
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for process in psutil.wait_procs(self.processes.values(), timeout=STOP_SECONDS)[1]:
            # Safe at any moment: the database holds every run.
            process.kill()
            process.wait()
        # A frozen hook does not notice that its worker has gone.
        kill_all(descendants)


def _free_port(host: str, port: int) -> int:
    """Returns the port, or any free one for 0. It fails if that is in use, which Granian would silently share."""
    if not 0 <= port < 2**16:
        raise CommandError("A port is a number from 0 to 65535.")
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise CommandError(
            f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}. Try another --port."
        ) from None
