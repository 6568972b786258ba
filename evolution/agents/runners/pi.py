"""The pi runner: runs the pi coding agent with the variant as its folder of rules, skills and prompts."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from evolution.agents.chat import MaybeOutage, Message, Outage, Overflow, Refused, text_of
from evolution.agents.meters import charge_failed_attempt
from evolution.agents.runners.command import CommandRunner, write_files
from evolution.agents.runners.episodes import Episode
from evolution.agents.runners.processes import Exit, run_program
from evolution.agents.transport import ProviderError
from evolution.core.components import ComponentKind
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.quirks import Failure
from evolution.core.requests import RequestFormat, model_options
from evolution.core.settings.models import Endpoint
from evolution.core.settings.parameters import MODEL
from evolution.core.text import as_text, shorten

KEY_VARIABLE = "GEPA_TASK_MODEL_KEY"
MOST_PI_RETRIES = 4
USAGE = ("totalTokens", "output", "cacheRead")
# pi has no flag for sampling options such as temperature, so an extension adds them to each request.
OPTIONS_EXTENSION = (
    'export default (pi) => pi.on("before_provider_request", (event) => ({{ ...event.payload, ...{} }}));'
)


class PiRunner(CommandRunner):
    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        endpoint = self.settings.model_named(content.parameters.get(MODEL))
        key = os.environ.get(endpoint.api_key_env or "", "").strip()
        if endpoint.api_key_env and not key:
            raise Outage(f"The model {endpoint.model} needs a key, and {endpoint.api_key_env} is not set.")
        home, folder = scratch(), self.workspace(scratch())
        write_files(home / "agent", self._files(content, endpoint))
        session = home / "session.jsonl"
        own = {"HOME": str(home), "PI_CODING_AGENT_DIR": str(home / "agent"), "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        flags = ["--print", "--provider", "task", "--model", endpoint.model, "--session", str(session)]
        ended = run_program(
            [*self.arguments(self.options.command or ["pi"]), *flags],
            # As an argument, a problem that began with - or @ would be read as a flag or a file.
            stdin=example.input,
            folder=folder,
            environment={"PATH": os.environ.get("PATH", ""), KEY_VARIABLE: key or "none"} | own | self.environment(),
            options=self.options,
        )
        messages = _session_messages(session)
        replies = [message for message in messages if message["role"] == "assistant"]
        tokens, written, cached = (sum(each.get("usage", {}).get(name, 0) for each in replies) for name in USAGE)
        episode = Episode(
            output=text_of(replies[-1].get("content")).strip() if replies else "",
            transcript=[entry for message in messages for entry in _entries(message)],
            failure=ended.failure,
            tokens=tokens or None,
            input_tokens=tokens - written if tokens else None,
            cached_tokens=cached if tokens else None,
            folder=folder,
            is_cut_off=bool(replies) and replies[-1].get("stopReason") == "length",
            tool_calls=list(filter(None, map(_calls_in, replies))),
        )
        try:
            _require_an_answering_model(replies, ended, endpoint)
        except (Outage, Overflow):
            charge_failed_attempt(episode)
            raise
        return episode

    def _files(self, content: Content, endpoint: Endpoint) -> dict[str, str]:
        files: dict[str, str] = {}
        for name, kind in self.settings.kinds_of(content.components).items():
            place, text = _place(name, kind), content.components[name]
            files[place] = f"{files[place]}\n\n{text}" if place in files else text
        provider = {
            "baseUrl": endpoint.url if urlsplit(endpoint.url).path else f"{endpoint.url}/v1",
            "api": "openai-completions",
            "apiKey": KEY_VARIABLE,
            "models": [{"id": endpoint.model} | ({"maxTokens": endpoint.max_tokens} if endpoint.max_tokens else {})],
        }
        retry = {
            "maxRetries": min(endpoint.retries, MOST_PI_RETRIES),
            "provider": {"timeoutMs": round(endpoint.timeout * 1000), "maxRetries": 0},
        }
        options = endpoint.model_dump(include={"temperature"}, exclude_none=True)
        options |= endpoint.extra_body | model_options(RequestFormat.of(self.settings, content), content)
        extension = {"extensions/model-options.js": OPTIONS_EXTENSION.format(json.dumps(options))} if options else {}
        # The variant's own settings.json, if it has one, takes the place of ours.
        return (
            {"settings.json": json.dumps({"retry": retry})}
            | files
            | extension
            | {"models.json": json.dumps({"providers": {"task": provider}})}
        )


def _place(name: str, kind: ComponentKind) -> str:
    """Where pi looks for a file of this kind."""
    path = PurePosixPath(re.sub(r"^\.(pi|claude|agents)/", "", name))
    if kind == ComponentKind.RULES:
        return "AGENTS.md"
    if kind == ComponentKind.COMMAND:
        return f"prompts/{path.stem}.md"
    return f"skills/{path.stem}/SKILL.md" if kind == ComponentKind.SKILL and path.parts[0] != "skills" else str(path)


def _session_messages(session: Path) -> list[dict[str, Any]]:
    messages = []
    for line in session.read_bytes().splitlines() if session.exists() else []:
        # The last line is cut off if pi was stopped while it wrote.
        with suppress(ValueError):
            if (entry := json.loads(line))["type"] == "message":
                messages.append(entry["message"])
    return messages


def _require_an_answering_model(replies: list[dict[str, Any]], ended: Exit, endpoint: Endpoint) -> None:
    subject = f"pi had no answer from the model {endpoint.model} at {endpoint.url}"
    if not replies:
        raise Outage(f"{subject}. {ended.failure}")
    if replies[-1].get("stopReason") == "error":
        said = shorten(str(replies[-1].get("errorMessage")), 300)
        # pi gives only a text, which begins with the status if there was one.
        error = ProviderError(int(said[:3]) if re.match(r"[45]\d\d ", said) else 400, said)
        cause = f"{subject} ({said})."
        if error.failure == Failure.REFUSAL:
            raise Refused(cause)
        if error.failure == Failure.OVERFLOW:
            raise Overflow(cause)
        raise Outage(cause) if error.status in (401, 402, 404, 429) else MaybeOutage(cause, was_retried=True)


def _calls_in(reply: dict[str, Any]) -> list[dict[str, Any]]:
    parts = reply["content"] if isinstance(reply.get("content"), list) else []
    calls = (part for part in parts if part.get("type") == "toolCall")
    return [{"name": call.get("name", ""), "arguments": call.get("arguments", {})} for call in calls]


def _entries(message: dict[str, Any]) -> Iterator[Message]:
    if text := text_of(message.get("content")):
        role = f"result of {message['toolName']}" if "toolName" in message else message["role"]
        yield {"role": role, "content": text}
    for call in _calls_in(message):
        yield {"role": f"call to {call['name']}", "content": as_text(call["arguments"])}
