"""Calls an OpenAI-compatible endpoint, and decides whether a failure means retry, adapt or stop."""

import os
import random
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from itertools import count
from threading import Event
from typing import Any

import openai
from pydantic import BaseModel, Field, ValidationError

from evolution.agents.chat import Interrupted, Message, Outage, Reply, Unanswerable
from evolution.core.evolution import Endpoint
from evolution.core.text import counted, shorten, storable

FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30
LONGEST_RETRY_AFTER_SECONDS = 120
ABOUT_ONE_REQUEST = re.compile(
    r"context.(length|window|size)|maximum context|too long|too many tokens|content.(filter|policy|management)", re.I
)
UNSUPPORTED = re.compile(r"unsupported|not support", re.I)


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    total_tokens: int | None = Field(default=None, ge=0, lt=2**31)


class _Completion(BaseModel):
    """The client does not check a 200, which can hold HTML, no choices or no usage."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class _Transient(Exception):
    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class OpenAIModel:
    def __init__(self, endpoint: Endpoint, *, stop: Event) -> None:
        self.endpoint = endpoint
        self.stop = stop
        self.key = os.environ.get(endpoint.api_key_env or "", "").strip()
        self.refused_options: set[str] = set()
        # Always given a key: without one the client would send OPENAI_API_KEY to any address.
        self.client = openai.OpenAI(
            base_url=endpoint.url, api_key=self.key or "none", timeout=endpoint.timeout, max_retries=0
        )

    def close(self) -> None:
        self.client.close()

    def ask(self, messages: list[Message], **options: Any) -> Reply:
        if self.endpoint.api_key_env and not self.key:
            raise self._outage(f"needs a key, and {self.endpoint.api_key_env} is not set")
        request = self.endpoint.model_dump(include={"model", "temperature", "max_tokens"}, exclude_none=True)
        for attempt in count(1):
            try:
                return self._attempt(request | options | {"messages": messages})
            except _Transient as failure:
                self._back_off(failure, attempt)
        raise AssertionError("unreachable")

    def _back_off(self, failure: _Transient, attempt: int) -> None:
        if attempt > self.endpoint.retries:
            raise self._outage(f"{failure}, after {counted(attempt, 'attempt')}") from None
        if (failure.retry_after or 0) > LONGEST_RETRY_AFTER_SECONDS:
            raise self._outage(f"{failure}, and asks for a wait of {failure.retry_after:,.0f} seconds") from None
        backoff = min(FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1), LONGEST_BACKOFF_SECONDS)
        if self.stop.wait(max(failure.retry_after or 0, backoff * random.uniform(0.75, 1))):
            raise Interrupted from None

    def _attempt(self, request: dict[str, Any]) -> Reply:
        sent = {name: value for name, value in request.items() if name not in self.refused_options}
        if "max_tokens" in request and "max_tokens" not in sent:
            sent["max_completion_tokens"] = request["max_tokens"]
        started = time.perf_counter()
        try:
            body = self.client.chat.completions.with_raw_response.create(**sent).http_response.json()
            completion = _Completion.model_validate(body)
        except openai.APITimeoutError:
            raise _Transient(f"did not answer within {self.endpoint.timeout:g} seconds") from None
        except openai.APIConnectionError as error:
            raise _Transient(f"could not be reached ({self._quoted(str(error.__cause__))})") from None
        except openai.APIStatusError as error:
            if option := _refused_option(error, sent):
                self.refused_options.add(option)
                return self._attempt(request)
            raise self._classified(error) from None
        except (ValidationError, ValueError):
            raise _Transient("answered with something other than a chat completion") from None
        choice = completion.choices[0]
        filtered = "The provider's content filter withheld it." if choice.finish_reason == "content_filter" else ""
        return Reply(
            text=storable(choice.message.content or ""),
            tokens=completion.usage.total_tokens if completion.usage else None,
            latency_ms=(time.perf_counter() - started) * 1000,
            cut_off=choice.finish_reason == "length",
            refusal=storable(choice.message.refusal or filtered),
        )

    def _classified(self, error: openai.APIStatusError) -> Exception:
        status = error.status_code
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        cause = f"answered {status} ({self._quoted(str(said))})"
        if "insufficient_quota" in (error.code, error.type):
            return self._outage(f"has no quota left: it {cause}")
        if status in (408, 409, 429) or status >= 500:
            return _Transient(cause, _retry_after(error.response.headers))
        if status in (401, 403):
            return self._outage(f"{cause}. Check the key that api_key_env names")
        if status == 404:
            return self._outage(f"{cause}. Check the model's name, and whether the address should end in /v1")
        if status == 413 or ABOUT_ONE_REQUEST.search(f"{error.code} {said}"):
            return Unanswerable(f"The model {cause}.")
        return self._outage(cause)

    def _quoted(self, said: str) -> str:
        # Some providers repeat the key in their refusal.
        without_key = said.replace(self.key, "[key]") if self.key else said
        return shorten(storable(" ".join(without_key.split())), 300)

    def _outage(self, cause: str) -> Outage:
        return Outage(f"The model {self.endpoint.model} at {self.endpoint.url} {cause}.")


def _refused_option(error: openai.APIStatusError, sent: Mapping[str, Any]) -> str | None:
    """Reasoning models take no temperature, and know max_tokens by another name."""
    if error.status_code != 400 or not UNSUPPORTED.search(error.message):
        return None
    return next((name for name in ("temperature", "max_tokens") if name in sent and name in error.message), None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header holds either seconds or a date."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    try:
        return parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None
