"""The `evolution.runner` block of a scenario: how a variant is run on a problem."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from evolution.core.settings.base import Count, HookName, Section, VariableName
from evolution.core.templates import identifiers_in

RUNNER_OPTIONS = {
    "chat": {"messages"},
    "python": {"function", "timeout", "retries", "version"},
    "command": {"command", "format", "env", "workspace", "timeout", "max_output", "retries", "version"},
    "http": {"url", "api_key_env", "timeout", "max_output", "retries", "version"},
    "pi": {"command", "env", "workspace", "timeout", "max_output", "version"},
    "remote": {"timeout", "retries", "version"},
    "judge": set(),
}
REQUIRED_OPTION = {"python": "function", "command": "command", "http": "url"}


class MessageTemplate(Section):
    role: Literal["system", "developer", "user", "assistant"]
    """Who speaks."""
    content: str
    """The text, with `{input}`, components and other variables."""


class RemoteCode(Section):
    """The versions of a remote process's functions. One with no scorer leaves the scoring to the server."""

    agent: str = ""
    scorer: str = ""


class RunnerSettings(Section):
    name: Literal["chat", "python", "command", "http", "pi", "remote", "judge"] = "chat"
    """The kind of runner. `judge` is only for the scenario of a judge's rubric."""
    messages: list[MessageTemplate] = []
    """For `chat`: the messages to send. By default the components, and then the input."""
    function: HookName | None = None
    """For `python`: the function of `(variant, task)`, as `module:function`."""
    command: Annotated[
        list[str], BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given)
    ] = []
    """For `command` and `pi`: the program and its arguments. No shell is used."""
    format: Literal["text", "json"] = "text"
    """For `command`: with `json`, it reads `{input, extra}` and writes an object."""
    env: list[VariableName] = []
    """For `command` and `pi`: the only environment variables that the program gets."""
    workspace: str = ""
    """For `command` and `pi`: a folder that is copied in before each problem."""
    url: Annotated[str, Field(pattern=r"^https?://[^/\s@]+(/[^\s?]*)?$")] | None = None
    """For `http`: your endpoint."""
    api_key_env: VariableName | None = None
    """For `http`: the environment variable that holds its bearer token."""
    timeout: Annotated[float, Field(gt=0, le=10**6)] = 600
    """Seconds for one problem."""
    max_output: Count = 1_000_000
    """The largest output, in bytes."""
    retries: Annotated[int, Field(ge=0)] = 6
    """Retries after an outage."""
    version: str = ""
    """Any text. Change it to stop earlier scores from being reused."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _has_its_own_options(self) -> Self:
        given = self.model_dump(exclude_defaults=True, exclude={"name"})
        for option in given.keys() - RUNNER_OPTIONS[self.name]:
            owners = " or ".join(name for name, options in RUNNER_OPTIONS.items() if option in options)
            raise ValueError(f"{option} belongs to the {owners} runner, not to {self.name}. Set the runner's name.")
        if (needed := REQUIRED_OPTION.get(self.name)) and needed not in given:
            raise ValueError(f"The {self.name} runner needs a {needed}.")
        return self

    @property
    def calls_the_task_model(self) -> bool:
        return self.name in ("chat", "pi", "judge")

    @property
    def is_remote(self) -> bool:
        """Whether a process of the user's takes its calls from the server."""
        return self.name == "remote"

    @property
    def variables(self) -> set[str]:
        """The variables of the messages without which no request is made."""
        return {name for message in self.messages for name in identifiers_in(message.content)}

    @property
    def executes_files(self) -> bool:
        return self.name in ("command", "pi")

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that determine an episode, besides the runner's name. Retries and API keys are excluded."""
        return self.model_dump(exclude_defaults=True, exclude={"name", "retries", "api_key_env"})
