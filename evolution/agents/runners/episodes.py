"""The base class of runners, and the episode that each returns."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from evolution.agents.call_log import current_log
from evolution.agents.chat import Message, Model, RequestFailed, Usage
from evolution.agents.meters import charge_failed_attempt
from evolution.agents.transport import with_retries
from evolution.core.content import Content
from evolution.core.dialects import MessageReader
from evolution.core.inputs import calls_in
from evolution.core.problems import Example
from evolution.core.settings.models import Endpoint
from evolution.core.settings.scenario import Settings
from evolution.core.text import as_text, counted, shorten, storable, storable_json
from evolution.core.traffic.traces import first_error

LONGEST_MESSAGE = 100_000
MOST_MESSAGES = 200
OVERRUN = "The agent did not finish within"


@dataclass(frozen=True)
class Episode(Usage):
    output: str = ""
    transcript: list[Message] = field(default_factory=list)
    failure: str = ""
    """How the agent itself crashed or timed out. Unlike an outage, this scores zero."""
    remark: str = ""
    latency_ms: float | None = None
    folder: Path | None = None
    is_cut_off: bool = False
    tool_calls: list[list[dict[str, Any]]] = field(default_factory=list)
    """The calls of each reply that made any, each as {name, arguments}."""
    error: str = ""
    """Why a remote process could not run or score it."""
    grade: Any = None
    """What a remote process's own scorer returned."""


class Runner(ABC):
    """Runs a variant on a problem, from any thread.

    Raises Outage if a model is unavailable, and RequestFailed if only this problem failed.
    """

    reports_its_usage = True
    """Whether its episodes are all that the ledger sees. Calls made through `connect` are charged one by one."""

    def __init__(self, settings: Settings, connect: Callable[[Endpoint], Model], stop: Event) -> None:
        self.settings, self.options, self.stop = settings, settings.evolution.runner, stop

    @classmethod
    def version(cls, settings: Settings) -> str:
        """Returns a version that changes with the operator's code. Raises Invalid if that code cannot be found."""
        return ""

    @abstractmethod
    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        """Runs one episode. `scratch` creates an empty folder, which lasts until the episode has been scored."""

    def model_of(self, content: Content) -> dict[str, str]:
        """Names the model that a team's own agent should call, as clients are served it. Only alternatives do so."""
        model = self.settings.task_model(content)
        return {"model": model.model} if model else {}

    def retried(self, attempt: Callable[[], Episode]) -> Episode:
        return with_retries(attempt, subject="The agent", retries=self.options.retries, stop=self.stop)


class _Usage(BaseModel, allow_inf_nan=False):
    tokens: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    input_tokens: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    cached_tokens: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    cost: Annotated[float, Field(ge=0)] | None = None


class _Answer(_Usage):
    output: Any
    steps: Any = None
    transcript: str | list[dict[str, Any] | str] | None = None


def episode_from(answer: object) -> Episode:
    """Builds an episode from a string, or an object with `output` and optional `steps`, `transcript` and usage."""
    if isinstance(answer, str):
        return Episode(answer)
    try:
        given = _Answer.model_validate(answer)
    except ValidationError as error:
        with suppress(ValidationError):
            charge_failed_attempt(Usage(**dict(_Usage.model_validate(answer))))
        raise RequestFailed(
            f"The agent's answer should be a text, or an object with an output. {first_error(error)}"
        ) from None
    entries = [given.transcript] if isinstance(given.transcript, str) else given.transcript or []
    output = "" if given.output is None else as_text(given.output)
    messages = MessageReader().messages([entry for entry in entries if isinstance(entry, dict)])
    calls = [made for message in messages if (made := calls_in(message))]
    usage = given.model_dump(include=set(_Usage.model_fields))
    return Episode(output, [*_step_messages(given.steps), *map(_message, entries)], tool_calls=calls, **usage)


def episode_from_json(text: str) -> Episode:
    try:
        return episode_from(json.loads(text))
    except (ValueError, RecursionError):
        raise RequestFailed(f"The agent's answer is not JSON: {shorten(text, 300)!r}") from None


def report_overrun(seconds: float) -> str:
    """Counts an agent's time-out in the run's log, and returns the episode's failure."""
    current_log().note_timeout()
    return f"{OVERRUN} {seconds:g} seconds."


def abridged(transcript: list[Message]) -> list[Message]:
    """Truncates a long transcript in the middle, and notes how much was left out."""
    end, extra = MOST_MESSAGES // 2, len(transcript) - MOST_MESSAGES
    if extra > 0:
        transcript = [
            *transcript[:end],
            {"role": "note", "content": f"[… {counted(extra, 'message')} left out …]"},
            *transcript[-end:],
        ]
    return [
        {"role": storable(each["role"]), "content": storable(shorten(each["content"], LONGEST_MESSAGE))}
        | ({"tool_calls": storable_json(each["tool_calls"])} if _has_short_calls(each) else {})
        for each in transcript
    ]


def _has_short_calls(message: Message) -> bool:
    """Whether a message has calls that are short enough to store. Its text shows them either way."""
    return bool(message.get("tool_calls")) and len(message["content"]) <= LONGEST_MESSAGE


def _step_messages(steps: object) -> Iterator[Message]:
    """Lays a pipeline's steps out for a diagnosis, which calls a component a part."""
    if not (isinstance(steps, list | tuple) and all(isinstance(step, dict) for step in steps)):
        if steps:
            current_log().warn("The agent's steps were left out. Give a list of {name, component, input, output}.")
        return
    for step in steps:
        used = f', using the part "{step["component"]}"' if step.get("component") else ""
        lines = [f"{key}: {as_text(value)}" for key, value in step.items() if key not in ("name", "component")]
        yield {"role": "step", "content": "\n".join([f"{step.get('name', 'A step')}{used}", *lines])}


def _message(entry: dict[str, Any] | str) -> Message:
    if isinstance(entry, str):
        return {"role": "log", "content": entry}
    rest = {name: value for name, value in entry.items() if name not in ("role", "content") and value}
    parts = [as_text(part) for part in (entry.get("content"), rest) if part]
    return {"role": str(entry.get("role", "log"))[:100], "content": "\n".join(parts)}
