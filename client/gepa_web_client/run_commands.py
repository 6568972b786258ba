"""The commands that start runs or serve them: optimize, diagnose and runner."""

import json
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from gepa_web_client.errors import Invalid
from gepa_web_client.runs import Run, RunStopped
from gepa_web_client.sdk import Scenario
from gepa_web_client.server import Server

FUNCTION = "module:function"


def add_run_commands(add_parser: Callable[..., ArgumentParser]) -> None:
    shared = ArgumentParser(add_help=False)
    shared.add_argument("name", metavar="NAME", help="The scenario.")
    shared.add_argument("--json", action="store_true", help="Print the outcome as JSON.")
    waiting = ArgumentParser(add_help=False)
    waiting.add_argument("--timeout", type=float, metavar="SECONDS", help="Stop waiting, and leave the run as it is.")
    agent = ArgumentParser(add_help=False)
    agent.add_argument("--score", metavar=FUNCTION, help="Score here too, with this function of (task, output).")
    agent.add_argument("--version", help="The version of your code, in place of one that is worked out from it.")
    agent.add_argument("--concurrency", type=int, metavar="N", help="Make at most this many calls at once.")

    optimize = add_parser("optimize", parents=[shared, waiting, agent], help="Run a search, or resume one.")
    optimize.add_argument("--agent", metavar=FUNCTION, help="Run the agent here, for a remote runner.")
    optimize.add_argument("--budget", type=int, metavar="CALLS", help="In place of the scenario's max_metric_calls.")
    optimize.add_argument("--fix", type=int, metavar="MODE", help="Fix this failure mode, by its number.")
    optimize.add_argument("--seed", type=int, help="In place of the scenario's seed.")
    optimize.add_argument("--from", dest="start", metavar="VARIANT", help="Begin at this variant.")
    optimize.add_argument("--model", help="Search on this alternative model.")
    optimize.add_argument("--cheaper", action="store_true", help="Seek a cheaper variant that scores as well.")
    optimize.add_argument("--within", type=float, metavar="SCORE", help="The score that a cheaper variant may lose.")
    optimize.set_defaults(run=_optimize)

    diagnose = add_parser("diagnose", parents=[shared, waiting], help="Find failure modes in traffic.")
    diagnose.add_argument("--sessions", type=int, metavar="N", help="How many to read, at most.")
    diagnose.set_defaults(run=_diagnose)

    runner = add_parser("runner", parents=[shared, agent], help="Serve a remote runner until it is stopped.")
    runner.add_argument("agent", metavar=FUNCTION, help="A function of (variant, task), in this folder or installed.")
    runner.set_defaults(run=_runner)


def _optimize(server: Server, options: Namespace) -> str:
    names = ("budget", "fix", "seed", "model", "cheaper", "within", "timeout")
    asked = {name: getattr(options, name) for name in names}
    with _only_json_on_stdout(options):
        run = Scenario(server).optimize(**_agent(options), **asked, **{"from": options.start})
    return _as_json(run) if options.json else repr(run)


def _diagnose(server: Server, options: Namespace) -> str:
    with _only_json_on_stdout(options):
        diagnosis = Scenario(server).diagnose(options.sessions, timeout=options.timeout)
    return json.dumps(diagnosis.document, indent=2) if options.json else repr(diagnosis)


@contextmanager
def _only_json_on_stdout(options: Namespace) -> Iterator[None]:
    """Sends what an agent prints to standard error, and prints a run that stops short."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except RunStopped as stopped:
        if options.json:
            print(_as_json(stopped.run))
        raise


def _as_json(run: Run) -> str:
    return json.dumps(run.document | {"url": run.url, "proposal_url": run.proposal and run.proposal.url}, indent=2)


def _runner(server: Server, options: Namespace) -> str:
    with _only_json_on_stdout(options):
        calls = Scenario(server).serve(**_agent(options))
    return json.dumps({"calls": calls}) if options.json else f"Stopped. Calls reported: {calls:,}."


def _agent(options: Namespace) -> dict[str, Any]:
    # A CI job is stopped with SIGTERM, which should hand its calls back as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    functions = {role: _load(name) for role in ("agent", "score") if (name := getattr(options, role))}
    return functions | {"version": options.version, "concurrency": options.concurrency}


def _load(name: str) -> Any:
    """Imports module:function, or path/to/file.py:function."""
    module, _, function = name.rpartition(":")
    if not (module and function):
        raise Invalid(f"{name!r} should be {FUNCTION}, such as agent:answer.")
    path = Path(module)
    sys.path.insert(0, str((path.parent if path.suffix == ".py" else Path()).resolve()))
    try:
        return reduce(getattr, function.split("."), import_module(path.stem if path.suffix == ".py" else module))
    except Exception as error:
        raise Invalid(f"{name} cannot be loaded: {type(error).__name__}: {error}") from None
