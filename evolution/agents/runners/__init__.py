"""The ways to run a variant on a problem. Each returns an episode."""

from evolution.agents.runners.chat import ChatRunner, JudgeRunner
from evolution.agents.runners.command import CommandRunner
from evolution.agents.runners.episodes import Runner
from evolution.agents.runners.http import HttpRunner
from evolution.agents.runners.pi import PiRunner
from evolution.agents.runners.python import PythonRunner
from evolution.agents.runners.remote import RemoteRunner

RUNNERS: dict[str, type[Runner]] = {
    "chat": ChatRunner,
    "python": PythonRunner,
    "command": CommandRunner,
    "http": HttpRunner,
    "pi": PiRunner,
    "remote": RemoteRunner,
    "judge": JudgeRunner,
}
