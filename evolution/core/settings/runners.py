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
    content: str


class RemoteCode(Section):
    """The versions of a remote process's functions. One with no scorer leaves the scoring to the server."""

    agent: str = ""
    scorer: str = ""


class RunnerSettings(Section):
    name: Literal["chat", "python", "command", "http", "pi", "remote", "judge"] = "chat"
    messages: list[MessageTemplate] = []
    function: HookName | None = None
    command: Annotated[
        list[str], BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given)
    ] = []
    format: Literal["text", "json"] = "text"
    env: list[VariableName] = []
    workspace: str = ""
    url: Annotated[str, Field(pattern=r"^https?://[^/\s@]+(/[^\s?]*)?$")] | None = None
    api_key_env: VariableName | None = None
    timeout: Annotated[float, Field(gt=0, le=10**6)] = 600
    max_output: Count = 1_000_000
    retries: Annotated[int, Field(ge=0)] = 6
    version: str = ""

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
