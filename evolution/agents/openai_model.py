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
from evolution.agents.chat import MaybeOutage, Message, Outage, Overflow, Refused, Reply, RequestFailed, text_of
from evolution.agents.meters import charge_failed_attempt
from evolution.agents.provider_errors import ProviderError
from evolution.agents.transport import TimedOut, TooLong, Transient, is_transient_status, read_body, with_retries
from evolution.core.settings.models import Endpoint
from evolution.core.text import as_text, shorten, storable, storable_json, without_keys

LONGEST_REPLY_BYTES = 32 * 2**20
UNSUPPORTED = re.compile(r"unsupported|not support|deprecated", re.I)
DISPENSABLE_OPTIONS = ("temperature", "max_tokens", "top_p", "frequency_penalty", "presence_penalty")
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


class _Message(BaseModel):
    tool_calls: list[_ToolCall] | None = None
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None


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


class _Usage(BaseModel):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    total_tokens: Tokens | None = None
    prompt_tokens_details: Any = None

    @property
    def cached(self) -> int | None:
        """The part of the prompt that came from the provider's cache. An unreadable count leaves the others usable."""
        match self.prompt_tokens_details:
            case {"cached_tokens": int(count)} if 0 <= count <= (self.prompt_tokens or 0):
                return count
        return None

    @property
    def total(self) -> int | None:
        if self.total_tokens is None and self.prompt_tokens is not None and self.completion_tokens is not None:
            return self.prompt_tokens + self.completion_tokens
        return self.total_tokens

    @classmethod
    def of(cls, document: object) -> "_Usage":
        """Reads the usage apart from the rest, since a reply that cannot be read is billed all the same."""
        try:
            return cls.model_validate(document.get("usage") if isinstance(document, dict) else None)
        except ValidationError:
            return cls()

    def as_reply(self) -> Reply:
        return Reply("", tokens=self.total, input_tokens=self.prompt_tokens, cached_tokens=self.cached)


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
        # By model, since a variant can name another than the endpoint's.
        self.refused_options: set[tuple[str, str]] = set()
        self.refusing_both: set[str] = set()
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
        billed: list[Reply] = []
        try:
            return self._send(request, billed)
        except Exception:
            charge_failed_attempt(billed[-1] if billed else None)
            raise

    def _send(self, request: dict[str, Any], billed: list[Reply]) -> Reply:
        """Sends the request, and adds the usage that the provider reports to `billed`."""
        sent = {name: value for name, value in request.items() if (request["model"], name) not in self.refused_options}
        if "max_tokens" in request and "max_tokens" not in sent:
            sent["max_completion_tokens"] = request["max_tokens"]
        if "temperature" in sent and request["model"] in self.refusing_both:
            sent.pop("top_p", None)
        started = time.monotonic()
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
                return self._send(request, billed)
            failure, headers = ProviderError.read(error.body, status=error.status_code), error.response.headers
        else:
            said = body.decode(errors="replace")
            document = _parsed(said)
            billed.append(_Usage.of(document).as_reply())
            if not (inner := _error_inside(document)):
                return self._reply(document, said, billed[-1], latency_ms=(time.monotonic() - started) * 1000)
            failure, headers = ProviderError.read(inner), response.headers
        if self._drop_refused_options(failure, sent):
            return self._send(request, billed)
        raise self._classified(failure, headers)

    def _reply(self, document: object, said: str, usage: Reply, *, latency_ms: float) -> Reply:
        try:
            completion = _Completion.model_validate(document)
        except ValidationError:
            raise Transient(f"answered with something other than a chat completion ({self._quoted(said)})") from None
        choice = completion.choices[0]
        if choice.finish_reason == "error":
            raise Transient("broke off its reply with an error")
        if not (choice.message or choice.refusal or choice.finish_reason == "length"):
            raise Transient(f"answered with no message ({self._quoted(said)})")
        calls = (choice.message.tool_calls if choice.message else None) or []
        return replace(
            usage,
            tool_calls=[call.to_send_back(number) for number, call in enumerate(calls, 1)],
            text=storable(text_of(choice.message.content)) if choice.message else "",
            latency_ms=latency_ms,
            cut_off=choice.finish_reason == "length",
            refusal=self._quoted(choice.refusal),
        )

    def _drop_refused_options(self, error: ProviderError, sent: Mapping[str, Any]) -> bool:
        """Leaves out of this model's later requests the options that the error names. Returns whether it named any."""
        if error.refuses_top_p_with_temperature and {"temperature", "top_p"} <= sent.keys():
            self.refusing_both.add(sent["model"])
            current_log().warn(
                f"The model {sent['model']} refused top_p together with temperature, so top_p was dropped and has no "
                "effect on it. Remove one of them, since an agent that sends both is refused too."
            )
            return True
        if error.status != 400 or not UNSUPPORTED.search(f"{error.codes} {error.message}"):
            return False
        # Reasoning models take no sampling options, and use another name for max_tokens.
        refused = [name for name in DISPENSABLE_OPTIONS if name in sent and name in error.message]
        for name in refused:
            self.refused_options.add((sent["model"], name))
            effect = "sent as max_completion_tokens" if name == "max_tokens" else "dropped and has no effect on it"
            current_log().warn(f"The model {sent['model']} refused the option {name}, so that was {effect}.")
        return bool(refused)

    def _classified(self, error: ProviderError, headers: Mapping[str, str]) -> Exception:
        status, said = error.status, self._quoted(error.message)
        cause = f"answered {status} ({said})"
        if error.is_out_of_quota:
            return self._outage(f"has no quota left: it {cause}")
        if error.is_refusal:
            return Refused(f"{self.subject} refused with {status}: “{said}”")
        if error.is_overflow:
            return Overflow(f"The model {cause}.")
        if is_transient_status(status):
            return Transient(cause, headers, status=status)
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
