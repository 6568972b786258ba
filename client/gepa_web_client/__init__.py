"""Fetch an agent's approved prompts from gepa-web and report how they did, or search for better ones."""

from importlib import import_module
from typing import TYPE_CHECKING

from gepa_web_client.client import Client
from gepa_web_client.errors import Fault, NoVariant
from gepa_web_client.outbox import Counts
from gepa_web_client.variant import Outcome, Variant
from gepa_web_client.watcher import Status

# An agent that only serves and reports never loads these.
_SDK = {"connect": "sdk", "Scenario": "sdk", "Run": "runs", "Result": "runs", "RunStopped": "runs"}
_SDK |= {"Candidate": "episodes", "Task": "episodes", "Output": "episodes"}

if TYPE_CHECKING:
    from gepa_web_client.episodes import Candidate, Output, Task
    from gepa_web_client.runs import Result, Run, RunStopped
    from gepa_web_client.sdk import Scenario, connect
else:

    def __getattr__(name: str) -> object:
        if name not in _SDK:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_SDK[name]}"), name)


__all__ = [
    "Candidate",
    "Client",
    "Counts",
    "Fault",
    "NoVariant",
    "Outcome",
    "Output",
    "Result",
    "Run",
    "RunStopped",
    "Scenario",
    "Status",
    "Task",
    "Variant",
    "connect",
]
