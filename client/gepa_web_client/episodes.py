"""Runs the user's agent on one of the server's calls, scores it if asked, and words the report."""

import asyncio
import inspect
import json
import os
import re
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from threading import Event, Lock, Thread
from typing import Any, Self

from gepa_web_client.deployment import ParameterValue
from gepa_web_client.encoding import as_json
from gepa_web_client.errors import Invalid
from gepa_web_client.templates import as_text

Document = dict[str, Any]

LARGEST_REPORT = 1_000_000
LONGEST_PAUSE_SECONDS = 30
# Matched by name, to know the errors of openai, anthropic, httpx, requests, urllib and DSPy without importing them.
UNREACHABLE = {
    "APIConnectionError",
    "ConnectionError",
    "LMTimeoutError",
    "LMTransportError",
    "MaxRetryError",
    "Timeout",
    "TimeoutError",
    "TransportError",
    "URLError",
    "gaierror",
}
DENIED, BUSY = (401, 402, 403), (408, 409, 429)
STATUS = ("status_code", "status", "code")
KEY_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD")


@dataclass(frozen=True)
class Candidate:
    """The variant under test, as an agent is given it."""

    components: dict[str, str]
    parameters: dict[str, ParameterValue]
    model: str | None = None
    """The model to call, if the scenario has alternatives."""


class Task(str):
    """A problem's input, with the rest of its row as attributes. Only a scorer is given `expected`."""

    input: str
    expected: str
    extra: dict[str, Any]

    @classmethod
    def of(cls, call: Document, *, expected: str = "") -> Self:
        task = cls(call["input"])
        task.input, task.expected, task.extra = call["input"], expected, as_json(call["extra"])
        return task


class Output(str):
    """An agent's answer as a scorer is given it, with what else the agent returned."""

    trajectory: Any
    steps: Any


Agent = Callable[[Candidate, Task], object]
Scorer = Callable[[Task, Output], object]


@dataclass(frozen=True)
class Ending:
    report: Document
    raised: BaseException | None = None
    """What the agent or the scorer raised. The report then holds only if they are seen to work afterwards."""
    culprit: str = "agent"


@dataclass(frozen=True)
class Functions:
    agent: Agent
    score: Scorer | None

    def __post_init__(self) -> None:
        _require_two_arguments(self.agent, "The agent should be a function (variant, task)")
        if self.score is not None:
            _require_two_arguments(self.score, "The scorer should be a function (task, output)")

    def run(self, call: Document, *, retries: int, stop: Event) -> Ending:
        report: Document = {}
        try:
            report = _retried(lambda: self._answer(call), retries, stop)
            return Ending(_sendable(report | _retried(lambda: self._grade(call, report["answer"]), retries, stop)))
        except (Exception, SystemExit) as error:
            culprit = "scorer" if report else "agent"
            cause = f"The {culprit} raised {repr(error)[:500]}."
            if report or list(_outages(error)):
                return Ending(_sendable(report | {"error": cause}), error, culprit)
            trace = [{"role": "error", "content": "".join(traceback.format_exception(error))[-10_000:]}]
            return Ending(_sendable({"failure": cause, "answer": {"output": "", "transcript": trace}}), error)

    def _answer(self, call: Document) -> Document:
        variant, began = Candidate(dict(call["components"]), dict(call["parameters"]), call["model"]), time.monotonic()
        return {"answer": _awaited(self.agent(variant, Task.of(call))), "latency_ms": (time.monotonic() - began) * 1000}

    def _grade(self, call: Document, answer: Any) -> Document:
        if self.score is None or call["expected"] is None:
            return {}
        whole = {"output": answer} if isinstance(answer, str) else as_json(answer)
        if not (isinstance(whole, dict) and "output" in whole):
            return {}
        output = Output("" if whole["output"] is None else as_text(whole["output"]))
        output.trajectory, output.steps = whole.get("transcript") or (), whole.get("steps") or ()
        return {"grade": _awaited(self.score(Task.of(call, expected=call["expected"]), output))}


def _retried(attempt: Callable[[], Document], retries: int, stop: Event) -> Document:
    for number in range(retries):
        try:
            return attempt()
        except Exception as error:
            statuses = list(_outages(error))
            if not statuses or statuses[0] in DENIED or stop.wait(min(2**number, LONGEST_PAUSE_SECONDS)):
                raise
    return attempt()


def _require_two_arguments(function: Any, advice: str) -> None:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError as error:
        raise Invalid(f"{advice}: {error}.") from None
    except ValueError:
        """Some built-in functions have no signature."""


def _outages(error: BaseException | None) -> Iterator[int | None]:
    """Yields the status of each error in a chain that is no fault of the variant's. None stands for no connection."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        given = (getattr(each, name, None) for each in (error, getattr(error, "response", None)) for name in STATUS)
        if status := next((each for each in given if isinstance(each, int) and 400 <= each < 600), None):
            if status >= 500 or status in (*DENIED, *BUSY):
                yield status
        elif UNREACHABLE & {kind.__name__ for kind in type(error).__mro__}:
            yield None
        error = error.__cause__ or error.__context__


def _sendable(report: Document) -> Document:
    """Makes a report plain JSON, and masks this process's keys, which an error or a transcript may quote."""
    try:
        text = json.dumps(as_json(report), allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        return {"error": f"What the agent or the scorer returned cannot be sent as JSON: {error}."}
    if len(text) > LARGEST_REPORT:
        return {"error": f"The agent's answer has more than {LARGEST_REPORT:,} bytes."}
    values = (value.strip() for name, value in os.environ.items() if KEY_NAME.search(name))
    # Masking a short value, a number or a plain word would hide ordinary text.
    keys = [key for key in values if len(key) >= 8 and not key.isdigit() and not (key.isalpha() and len(key) < 20)]
    masked: Document = _masked(json.loads(text), keys)
    return masked


def _masked(value: Any, keys: list[str]) -> Any:
    match value:
        case dict():
            return {name: _masked(each, keys) for name, each in value.items()}
        case list():
            return [_masked(each, keys) for each in value]
        case str():
            for key in keys:
                value = value.replace(key, "[key]")
    return value


def _awaited(result: Any) -> Any:
    if not inspect.iscoroutine(result):
        return result
    with _starting_loop:
        loop = _loop()
    return asyncio.run_coroutine_threadsafe(result, loop).result()


_starting_loop = Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """All calls share one loop, since an async client works only on the loop that first used it."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="gepa-loop", daemon=True).start()
    return loop
