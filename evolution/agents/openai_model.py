"""Calls an OpenAI-compatible endpoint, and decides whether a failure means retry, adapt or stop."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from threading import Event
from typing import Annotated, Any
from urllib.parse import urlsplit

import httpx2
import openai
from pydantic import BaseModel, Field, ValidationError

from evolution.agents.call_log import current_log
from evolution.agents.chat import MaybeOutage, Message, Outage, Overflow, Refused, Reply, RequestFailed, Usage, text_of
from evolution.agents.meters import charge_failed_attempt
from evolution.agents.transport import RETRIED, ProviderError, TimedOut, TooLong, Transient, read_body, with_retries
from evolution.core.quirks import ADAPTATIONS, Failure, adaptation_for, adapted, shape_of, was_truncated
from evolution.core.settings.models import Endpoint
from evolution.core.text import as_text, shorten, storable, storable_json, without_keys

LONGEST_REPLY_BYTES = 32 * 2**20
TRUNCATED = "The model read only {:,} tokens of the request. Enlarge its context, as with OLLAMA_CONTEXT_LENGTH."
OPENAI_HOST = re.compile(r"(.+\.)?api\.openai\.com")

Tokens = Annotated[int, Field(ge=0, lt=2**31)]


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _ToolCall(BaseModel, extra="allow"):
    """Further fields are kept, since some providers want a signature back with the call."""

    id: str | None = None
    function: _Function

    def to_send_back(self, number: int) -> dict[str, Any]:
        function = {"name": self.function.name, "arguments": as_text(self.function.arguments or {})}
        own = {"id": self.id or f"call_{number}", "type": "function", "function": function}
        return dict(storable_json((self.model_extra or {}) | own))


class _Message(BaseModel, extra="allow"):
    tool_calls: list[_ToolCall] | None = None
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None

    def to_send_back(self) -> Message:
        """Keeps all its fields, since providers want their own reasoning back in a tool loop."""
        whole = self.model_dump(exclude={"tool_calls"}, exclude_none=True)
        calls = [call.to_send_back(number) for number, call in enumerate(self.tool_calls or [], 1)]
        return dict(storable_json(whole)) | ({"tool_calls": calls} if calls else {})


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None

    @property
    def refusal(self) -> str:
        reason = self.finish_reason or ""
        # Gemini adds its reason, as in "content_filter: PROHIBITED_CONTENT".
        is_withheld = reason.startswith("content_filter") or reason == "refusal"
        withheld = f"The provider's content filter withheld the reply ({reason})." if is_withheld else ""
        return (self.message and self.message.refusal) or withheld


class _Counts(BaseModel):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    total_tokens: Tokens | None = None
    prompt_tokens_details: Any = None


def _usage_in(document: object) -> Usage:
    """Reads the usage apart from the rest, since a reply that cannot be read is billed all the same."""
    try:
        counts = _Counts.model_validate(document.get("usage") if isinstance(document, dict) else None)
    except ValidationError:
        return Usage()
    tokens, read, written = counts.total_tokens, counts.prompt_tokens, counts.completion_tokens
    if tokens is None and read is not None and written is not None:
        tokens = read + written
    # An unreadable count of cached tokens leaves the others usable.
    match counts.prompt_tokens_details:
        case {"cached_tokens": int(cached)} if 0 <= cached <= (read or 0):
            return Usage(tokens=tokens, input_tokens=read, cached_tokens=cached)
    return Usage(tokens=tokens, input_tokens=read)


class _Completion(BaseModel):
    """A chat completion, validated here because a 200 can contain HTML, or no choices."""

    choices: list[_Choice] = Field(min_length=1)


class OpenAIModel:
    def __init__(self, endpoint: Endpoint, *, stop: Event) -> None:
        self.endpoint = endpoint
        self.stop = stop
        self.subject = f"The model {endpoint.model} at {endpoint.url}"
        self.key = os.environ.get(endpoint.api_key_env or "", "").strip()
        self.secret_headers = {name: os.environ.get(each, "").strip() for name, each in endpoint.headers_env.items()}
        self.adaptations: dict[str, tuple[str, ...]] = {}
        # Always given a key: without one the client would send OPENAI_API_KEY to any address.
        self.client = openai.OpenAI(
            base_url=endpoint.url, api_key=self.key or "none", timeout=endpoint.timeout, max_retries=0
        )
        if not OPENAI_HOST.fullmatch(urlsplit(endpoint.url).hostname or ""):
            # The client fills these from OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS, for any address.
            self.client.organization, self.client.project, self.client._custom_headers = None, None, {}
        # Azure would check the stand-in key, and not the one in its own header.
        has_other_key = any("key" in name.lower() or name.lower() == "authorization" for name in self.secret_headers)
        self.headers: dict[str, str | openai.Omit] = (
            {"Authorization": openai.omit} if has_other_key and not self.key else {}
        )
        self.headers |= {name.title(): value for name, value in (endpoint.extra_headers | self.secret_headers).items()}

    def close(self) -> None:
        self.client.close()

    def ask(self, messages: list[Message], **options: Any) -> Reply:
        for variable in filter(None, [self.endpoint.api_key_env, *self.endpoint.headers_env.values()]):
            if not (key := os.environ.get(variable, "").strip()):
                raise self._outage(f"needs a key, and {variable} is not set")
            if not (key.isascii() and key.isprintable()):
                raise self._outage(f"needs a key, and {variable} holds a character that no key has")
        request = self.endpoint.fields | options | {"messages": messages}
        return with_retries(
            lambda: self._attempt(request), subject=self.subject, retries=self.endpoint.retries, stop=self.stop
        )

    def _attempt(self, request: dict[str, Any]) -> Reply:
        billed: list[Usage] = []
        try:
            reply = self._send(request, self.adaptations.get(shape_of(request), ()), billed)
        except Exception:
            charge_failed_attempt(billed[-1] if billed else None)
            raise
        for name in reply.adaptations:
            current_log().warn(f"The model {request['model']} {ADAPTATIONS[name].effect}.")
        return reply

    def _send(self, request: dict[str, Any], adaptations: tuple[str, ...], billed: list[Usage]) -> Reply:
        """Sends the request, adapted as far as the provider asks, and adds the usage that it reports to `billed`."""
        sent, started = adapted(request, adaptations), time.monotonic()
        try:
            # The typed method walks every message against its schema, which takes longer than the rest of a call.
            with closing(
                self.client.post(
                    "/chat/completions",
                    body=sent,
                    cast_to=httpx2.Response,
                    stream=True,
                    options={"headers": self.headers, "params": self.endpoint.extra_query},
                )
            ) as response:
                body = read_body(response, deadline=started + self.endpoint.timeout, limit=LONGEST_REPLY_BYTES)
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise TimedOut(f"did not answer within {self.endpoint.timeout:g} seconds") from None
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            raise Transient(f"could not be reached ({self._quoted(str(error.__cause__ or error))})") from None
        except TooLong:
            raise RequestFailed(f"The model's reply is longer than {LONGEST_REPLY_BYTES:,} bytes.") from None
        except openai.APIStatusError as error:
            if error.status_code == 404 and error.request.url.path == "/chat/completions":
                # Other tools take a provider's address without its version.
                self.client.base_url = httpx2.URL(f"{self.endpoint.url}/v1")
                return self._send(request, adaptations, billed)
            headers = error.response.headers
            failure = ProviderError.read(error.body, headers=headers, status=error.status_code)
        else:
            said = body.decode(errors="replace")
            document = _parsed(said)
            billed.append(_usage_in(document))
            if not (inner := _error_inside(document)):
                reply = self._reply(document, said, billed[-1])
                if was_truncated(sent, tokens_read=reply.input_tokens or 0):
                    raise Overflow(TRUNCATED.format(reply.input_tokens))
                return replace(reply, latency_ms=(time.monotonic() - started) * 1000, adaptations=adaptations)
            failure, headers = ProviderError.read(inner, headers=response.headers), response.headers
        if (further := adaptation_for(failure.status, failure.words, sent=sent)) and further.name not in adaptations:
            self.adaptations[shape_of(request)] = adaptations = (*adaptations, further.name)
            return self._send(request, adaptations, billed)
        raise self._classified(failure, headers)

    def _reply(self, document: object, said: str, usage: Usage) -> Reply:
        try:
            completion = _Completion.model_validate(document)
        except ValidationError:
            raise Transient(f"answered with something other than a chat completion ({self._quoted(said)})") from None
        choice = completion.choices[0]
        if choice.finish_reason == "error":
            raise Transient("broke off its reply with an error")
        if not (choice.message or choice.refusal or choice.finish_reason == "length"):
            raise Transient(f"answered with no message ({self._quoted(said)})")
        message = (choice.message or _Message()).to_send_back()
        return Reply(
            **vars(usage),
            text=text_of(message.get("content")),
            message=message,
            cut_off=choice.finish_reason == "length",
            refusal=self._quoted(choice.refusal),
        )

    def _classified(self, error: ProviderError, headers: Mapping[str, str]) -> Exception:
        status, said = error.status, self._quoted(error.message)
        cause = f"answered {status} ({said})"
        match error.failure:
            case Failure.NO_QUOTA:
                return self._outage(f"has no quota left: it {cause}")
            case Failure.REFUSAL:
                return Refused(f"{self.subject} refused with {status}: “{said}”")
            case Failure.OVERFLOW:
                return Overflow(f"The model {cause}.")
            case Failure() as passing:
                return RETRIED[passing](cause, headers, status=status)
        if status == 401:
            return self._outage(f"{cause}. Check the key that api_key_env names")
        if status == 403:
            # A firewall in front of a model also answers 403, to some inputs only.
            return MaybeOutage(f"{self.subject} {cause}. Check the key that api_key_env names, and the input.")
        if status == 404:
            return self._outage(f"{cause}. Check the model's name, and whether the address should end in /v1")
        return MaybeOutage(f"{self.subject} {cause}.")

    def _quoted(self, said: str) -> str:
        # Some providers echo the API key in their error message.
        without_key = without_keys(said, filter(None, [self.key, *self.secret_headers.values()]))
        return shorten(storable(" ".join(without_key.split())), 300)

    def _outage(self, cause: str) -> Outage:
        return Outage(f"{self.subject} {cause}.")


def _parsed(said: str) -> object:
    try:
        return json.loads(said)
    except (ValueError, RecursionError):
        return None


def _error_inside(document: object) -> object:
    """Finds the error in a 200. OpenRouter has sent its status by the time that a model fails."""
    match document:
        case {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]}:
            return error
    return None
