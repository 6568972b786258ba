"""The `evolution.models` block of a scenario: which models are called, where, and at what price."""

import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator, model_validator

from evolution.core.settings.base import Count, Section, VariableName
from evolution.core.spending import DOLLARS, list_price
from evolution.core.text import digest

SIMULATED_URL = "simulated:tickets"
TASK = "task"
HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
SECRET_NAME = re.compile(r"auth|key|token|secret|password|cookie|signature", re.IGNORECASE)
SECRET_FIELD = re.compile(r"(api|access).?key|(api|auth|access|session).?token|authorization|secret|password", re.I)
OWN_FIELDS = ("model", "messages", "temperature", "max_tokens", "tools", "stream")
# These fields shape the task's answer, and would spoil a reflection or a verdict.
ANSWER_FIELD = re.compile(
    r"stop|max_\w*tokens|response_format|tool_choice|parallel_tool_calls|logit_bias|guided_\w+|structured_outputs|grammar"
)


class Price(Section):
    """For a million tokens, in any one currency."""

    input: Annotated[float, Field(ge=0)]
    """For a million tokens read."""
    output: Annotated[float, Field(ge=0)]
    """For a million tokens written."""
    cached_input: Annotated[float, Field(ge=0)] | None = None
    """For input that the provider read from its cache. By default the same as other input."""

    def of(self, *, read: int, written: int, cached: int = 0) -> float:
        """Returns the cost of these tokens. `cached` is a part of `read`."""
        cached = min(cached, read)
        rate = self.input if self.cached_input is None else self.cached_input
        return ((read - cached) * self.input + cached * rate + written * self.output) / 1e6

    def of_call(self, tokens: int, *, read: int | None, cached: int | None) -> float:
        """Returns the cost of this many tokens in all. Those that are not known to be input are priced as output."""
        return self.of(read=read or 0, written=max(tokens - (read or 0), 0), cached=cached or 0)


class Endpoint(Section):
    """An OpenAI-compatible model. It holds the name of its key, never the key."""

    url: str
    """An OpenAI-compatible address."""
    model: Annotated[str, Field(min_length=1, max_length=200)]
    """The model's name there."""
    api_key_env: VariableName | None = None
    """The environment variable that holds the key, which is never stored, logged or shown."""
    temperature: Annotated[float, Field(ge=0)] | None = None
    """Sent only if it is set."""
    max_tokens: Count | None = None
    """Sent only if it is set."""
    timeout: Annotated[float, Field(gt=0)] = 180
    """Seconds to wait for one call."""
    retries: Annotated[int, Field(ge=0)] = 6
    """Retries after a time-out, a 429 or a server error. They honour `Retry-After`."""
    price: Price | None = None
    """By default the provider's list price."""
    max_in_flight: Count | None = None
    """A limit on concurrent calls to this address and model, across all workers."""
    calls_per_minute: Annotated[float, Field(gt=0)] | None = None
    """The same for calls a minute. Set both in every scenario that uses the model. Retries are not counted."""
    extra_body: dict[str, JsonValue] = {}
    """Further fields of the request. Agents are served them, except one that is named like a credential."""
    extra_query: dict[str, str] = {}
    """Query parameters. They are stored, so a name that suggests a secret is refused."""
    extra_headers: dict[str, str] = {}
    """Headers, under the same rule."""
    headers_env: dict[str, VariableName] = {}
    """Headers that hold a secret, each with the environment variable that has its value."""

    @field_validator("extra_body")
    @classmethod
    def _further_fields_only(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := [name for name in OWN_FIELDS if name in body]:
            raise ValueError(f"{taken[0]} is set by the model's own settings or by the runner, so leave it out here.")
        return body

    @field_validator("extra_headers", "headers_env")
    @classmethod
    def _valid_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable() and value == value.strip()):
                raise ValueError(f"{name!r} cannot be sent as a header. Its name and value must be plain ASCII.")
        return headers

    @field_validator("extra_headers", "extra_query")
    @classmethod
    def _no_secrets(cls, values: dict[str, str]) -> dict[str, str]:
        if secret := next(filter(SECRET_NAME.search, values), None):
            raise ValueError(f"{secret} looks like a secret, and would be stored. Name its variable under headers_env.")
        return values

    @field_validator("url")
    @classmethod
    def _plain_http_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if url != SIMULATED_URL and not (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            raise ValueError("Give an http or https address, such as http://127.0.0.1:11434/v1.")
        if parts.username or parts.password or parts.query:
            raise ValueError(
                "Leave logins and queries out of the address. Name a key with api_key_env, and use extra_query."
            )
        return url.rstrip("/")

    def with_model(self, model: str) -> Self:
        """Returns another model at this address. Its price is not known."""
        return self if model == self.model else self.model_copy(update={"model": model, "price": None})

    @property
    def is_limited(self) -> bool:
        return bool(self.max_in_flight or self.calls_per_minute)

    @property
    def key(self) -> str:
        """Identifies this model across all scenarios."""
        return digest([self.url, self.model])[:16]

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that determine its answers, which exclude timeouts, retries and API keys."""
        identity = self.model_dump(include={"url", "model", "temperature", "max_tokens"})
        identity |= self.model_dump(include={"extra_body", "extra_query"}, exclude_defaults=True)
        # A gateway may choose the model by a header.
        return identity | ({"extra_headers": digest(self.extra_headers)[:16]} if self.extra_headers else {})

    @property
    def options(self) -> dict[str, Any]:
        """What each request carries besides the model and messages, as arguments of OpenAI's client.

        Agents are served them, so a credential that a gateway takes in the body is left out.
        """
        secret = {"extra_body": set(filter(SECRET_FIELD.search, self.extra_body))}
        shown = {"temperature", "max_tokens", "extra_body"}
        return self.model_dump(include=shown, exclude=secret, exclude_defaults=True)

    @property
    def fields(self) -> dict[str, Any]:
        """The fields that it adds to the body of each request."""
        return self.model_dump(include={"model", "temperature", "max_tokens"}, exclude_none=True) | self.extra_body


class Models(Section):
    task: Endpoint
    """Answers the problems. If only `reflection` is given, that model does."""
    reflection: Endpoint | None = None
    """Diagnoses failures and writes edits. By default the task model, with no temperature or token limit."""
    judge: Endpoint | None = None
    """Grades replies. By default the reflection model."""
    alternatives: dict[Annotated[str, Field(pattern=r"^\S{1,200}$")], Endpoint] = {}
    """Other task models. A variant picks one by giving its name as the `model` parameter."""
    currency: Annotated[str, Field(max_length=8)] = "$"
    """The sign of the currency that prices are in."""

    @model_validator(mode="before")
    @classmethod
    def _one_model_may_do_both(cls, given: Any) -> Any:
        return {"task": given["reflection"]} | given if isinstance(given, dict) and given.get("reflection") else given

    @model_validator(mode="after")
    def _alternatives_have_their_own_names(self) -> Self:
        if taken := self.alternatives.keys() & {TASK, self.task.model}:
            raise ValueError(f"{min(taken)} means the task model, so give that alternative another name.")
        return self

    def priced(self, endpoint: Endpoint) -> Endpoint:
        """Gives a model with no price its provider's list price, which is in dollars."""
        if endpoint.price is None and self.currency in DOLLARS and (rates := list_price(endpoint.url, endpoint.model)):
            return endpoint.model_copy(update={"price": Price(**rates)})
        return endpoint

    @property
    def for_reflection(self) -> Endpoint:
        # A cap that suits a short answer would cut every new prompt off.
        body = {name: value for name, value in self.task.extra_body.items() if not ANSWER_FIELD.fullmatch(name)}
        unbounded = {"temperature": None, "max_tokens": None, "extra_body": body}
        return self.priced(self.reflection or self.task.model_copy(update=unbounded))

    @property
    def for_judging(self) -> Endpoint:
        return self.priced(self.judge) if self.judge else self.for_reflection
