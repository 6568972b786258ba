"""Runs `gepa-web` commands in forks of one process, since importing is most of what a short command costs.

That process imports only what reads no setting. Each fork sets Django up from its own environment, and ends as usual.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from tempfile import TemporaryDirectory
from threading import Lock

LIBRARIES = ["django.db.migrations.executor", "django.forms", "django.test", "django.views.generic", "gepa_web.cli"]
LAYERS = ["evolution.core", "evolution.agents", "evolution.formats"]

_turn = Lock()


def run_forked(arguments, *, environment, seconds):
    """Runs one command, which is killed after that many seconds."""
    with _turn, TemporaryDirectory() as folder:
        parent, order = _parent(), [arguments, environment, str(Path.cwd()), folder, seconds]
        print(json.dumps(order), file=parent.stdin, flush=True)
        status = int(parent.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, *(Path(folder, name).read_text() for name in "12"))


@cache
def _parent():
    root, pipe = Path(__file__).parents[2], subprocess.PIPE
    parent = subprocess.Popen([sys.executable, "-m", __name__], cwd=root, stdin=pipe, stdout=pipe, text=True)
    atexit.register(parent.communicate)
    return parent


def _serve():
    modules = [each.name for layer in LAYERS for each in walk_packages(import_module(layer).__path__, f"{layer}.")]
    for name in LIBRARIES + modules:
        import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            return _become(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    return None


def _become(arguments, environment, cwd, folder, seconds):
    signal.alarm(seconds)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(os.open(f"{folder}/{descriptor}", os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv[1:] = arguments
    runpy.run_module("gepa_web", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _serve()
