"""The remote runner: a process of the user's runs the agent, and the server only reads what it reports."""

from collections.abc import Callable
from pathlib import Path

from evolution.agents.chat import Outage
from evolution.agents.runners.episodes import Episode, Runner
from evolution.core.content import Content
from evolution.core.problems import Example


class RemoteRunner(Runner):
    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        raise Outage("This scenario's agent runs in a remote process, so the server cannot run it.")
