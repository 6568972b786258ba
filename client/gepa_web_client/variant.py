"""What one session runs with, and how it reports."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from gepa_web_client.calls import Call, Origin, describe
from gepa_web_client.deployment import Deployment, ParameterValue
from gepa_web_client.encoding import as_json
from gepa_web_client.errors import Log, NoVariant
from gepa_web_client.processes import PerProcess
from gepa_web_client.recorder import UNTAGGED, Recorder, Recording
from gepa_web_client.requests import build_request, split_input
from gepa_web_client.values import from_text, in_type_of, variable_name

Value = TypeVar("Value", bool, int, float, str)

_blocks: ContextVar[tuple["Variant", ...]] = ContextVar("gepa_web_blocks", default=())


class Outcome(TypedDict, total=False):
    """How one iteration went. Leave out what is not known."""

    turn: int | None
    iteration: int | None
    final: bool
    passed: bool | None
    score: float | None
    error: BaseException | str | bool | None
    latency_ms: float | None
    phases: Mapping[str, float] | None
    tokens: int | None
    cost: float | None
    issues: int | Sequence[str] | Mapping[str, Sequence[str]] | None
    model: str | None
    segment: str | None
    trace_id: str | None
    at: datetime | None
    input: object
    output: object
    expected: object
    feedback: object
    variables: Mapping[str, object] | None
    transcript: Sequence[object] | None
    user: str | int | None
    tags: Sequence[str] | None


@dataclass
class Context:
    """What a client's variants have in common."""

    scenario: str
    environment: str
    recorder: PerProcess[Recorder]
    log: Log
    has_served: bool = False
    has_wrapped: bool = False


class _Marked(dict[str, Any]):
    """A request's first message, by which a wrapped client knows the variant. A copy of it is a plain dict."""

    variant: "Variant"
    origin: Origin

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Variant:
    """Never changes, so a session that keeps it is not split by a promotion or a rollback.

    Inside `with variant:`, the calls of a wrapped client make one trace for this session.
    """

    def __init__(self, context: Context, deployment: Deployment, session: str) -> None:
        served = deployment.variant_for(session)
        self._context, self._served = context, served
        self.session = session
        self.id = served.id
        self.deployment = deployment.number
        self.promoted = served.promoted
        stamps = {"variant": self.id, "deployment": self.deployment, "environment": context.environment}
        self._recording = Recording(session, stamps, owner=self)
        self._was_read = False

    @property
    def components(self) -> Mapping[str, str]:
        self._was_read = True
        return MappingProxyType(self._served.components if self.promoted else {})

    @property
    def parameters(self) -> Mapping[str, ParameterValue]:
        self._was_read = True
        return MappingProxyType(self._served.parameters if self.promoted else {})

    def __enter__(self) -> Self:
        self._context.recorder.get().enter(self._recording)
        _blocks.set((*_blocks.get(), self))
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # Not reset by token, since a generator's block may end in another context than it began in.
        blocks = list(_blocks.get())
        if self in blocks:
            del blocks[~blocks[::-1].index(self)]
            _blocks.set(tuple(blocks))
        self._context.recorder.get().leave(self._recording, error)

    def __repr__(self) -> str:
        return f"<Variant {self.id} for session {self.session!r}>"

    @overload
    def parameter(self, name: str, default: Value, *, env: str | None = None) -> Value: ...
    @overload
    def parameter(self, name: str, default: None, *, env: str | None = None) -> ParameterValue | None: ...
    def parameter(self, name: str, default: ParameterValue | None, *, env: str | None = None) -> ParameterValue | None:
        """The promoted value, else the variable `env` (by default GEPA_SCENARIO_NAME), else `default`."""
        if name in self.parameters:
            return in_type_of(self.parameters[name], default)
        variable = self._fall_back("parameter", name, env)
        if not (text := os.environ.get(variable)):
            return default
        try:
            return from_text(text, default)
        except ValueError as wanted:
            self._warn(variable, f"{variable} should be {wanted}, so {name} stays at {default!r}.")
            return default

    def component(self, name: str, default: str, *, env: str | None = None) -> str:
        """The promoted text, else the variable `env` (by default GEPA_SCENARIO_NAME), else `default`."""
        if name in self.components:
            return self.components[name]
        return os.environ.get(self._fall_back("component", name, env)) or default

    def request(self, input: object = None, /, **variables: object) -> dict[str, Any]:
        """The arguments of `chat.completions.create` that a search would send for this text, conversation or object.

        It uses the live variant, promoted or not. Raises NoVariant if none was ever fetched.
        """
        if (form := self._served.request) is None:
            cause = "the server's last answer had no request"
            if self.deployment is None:
                cause = "none has been fetched, or the last is older than max_age"
            raise NoVariant(f"No request can be made for {self._context.scenario}, because {cause}.")
        input, variables = as_json(input), as_json(variables)
        request = build_request(form, self._served, input, variables, warn=lambda message: self._warn(message, message))
        self._was_read = True
        if self._context.has_wrapped and (messages := request["messages"]):
            origin = Origin([dict(each) for each in messages], *split_input(form, input, variables))
            messages[0] = marked = _Marked(messages[0])
            marked.variant, marked.origin = self, origin
        return request

    def report(self, **outcome: Unpack[Outcome]) -> None:
        """Queues a trace and returns at once. With no `iteration`, it is the whole session.

        What a wrapped client's calls have measured since the last report fills the fields that are not given.
        """
        for name in outcome.keys() - Outcome.__optional_keys__:
            self._warn(f"field {name}", f"A report has no field {name!r}, so it is left out.")
        fields = {name: value for name, value in outcome.items() if name in Outcome.__optional_keys__}
        if isinstance(at := fields.get("at"), datetime):
            # The server would take a naive time for UTC, but here it is local.
            fields["at"] = at.astimezone(UTC).isoformat()
        if isinstance(error := fields.get("error"), BaseException):
            fields["error"] = describe(error)
        self._context.recorder.get().report(self._recording, fields)

    def _fall_back(self, kind: str, name: str, env: str | None) -> str:
        """Names the variable to read instead. A misspelt name would otherwise ignore every promotion unseen."""
        if self.promoted:
            self._warn(f"{kind} {name}", f"{self.id} has no {kind} {name!r}, so the agent's own value is used.")
        return env or variable_name(self._context.scenario, name)

    def _warn(self, topic: str, message: str) -> None:
        self._context.log.complain(logging.WARNING, topic, message)


def record(call: Call, context: Context) -> None:
    """Gives a call to the variant that it uses. With none, it is a session of its own in the client's `context`."""
    marks = (each for each in call.sent if isinstance(each, _Marked) and each.origin.is_in(call.sent))
    if mark := next(marks, None):
        call.origin = mark.origin
        variant: Variant | None = mark.variant
    else:
        variant = next((each for each in reversed(_blocks.get()) if each._recording.blocks), None)
    if variant is None:
        # With no variant named, the server takes traffic from before the first promotion for the baseline's.
        stamps = {"variant": UNTAGGED if context.has_served else None, "environment": context.environment}
        context.recorder.get().add_stray(call, stamps, may_be_reported=context.has_served)
        return
    if variant.promoted and not variant._was_read:
        call.is_untagged = True
        variant._warn("unread", f"A call was made before any value of {variant.id} was read, so it names no variant.")
    variant._context.recorder.get().add(variant._recording, call)
