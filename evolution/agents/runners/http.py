"""The HTTP runner: calls the team's own endpoint."""

import os
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import httpx2

from evolution.agents.chat import MaybeOutage, Outage, RequestFailed
from evolution.agents.runners.episodes import Episode, Runner, episode_from_json, report_overrun
from evolution.agents.transport import RETRIED, TooLong, Transient, read_body
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.quirks import failure_in
from evolution.core.text import shorten

CRASHED = 500


class HttpRunner(Runner):
    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        name = self.options.api_key_env
        key = os.environ.get(name or "", "").strip()
        if name and not (key and key.isascii() and key.isprintable()):
            raise Outage(f"The agent needs a key, and {name} does not hold one.")
        request = {"variant": asdict(content) | self.model_of(content), "input": example.input, "extra": example.extra}
        return self.retried(lambda: self._attempt(request, {"Authorization": f"Bearer {key}"} if key else {}))

    def _attempt(self, request: dict[str, Any], headers: dict[str, str]) -> Episode:
        url, limit = self.options.url or "", self.options.timeout
        deadline = time.monotonic() + limit
        try:
            with httpx2.stream("POST", url, json=request, headers=headers, timeout=limit) as response:
                said = read_body(response, deadline=deadline, limit=self.options.max_output).decode(errors="replace")
        except httpx2.ReadTimeout:
            return Episode(failure=report_overrun(limit))
        except TooLong:
            return Episode(failure=f"The agent wrote more than {self.options.max_output:,} bytes.")
        except httpx2.RequestError as error:
            raise Transient(f"could not be reached at {url} ({type(error).__name__})") from None
        status = response.status_code
        if status == CRASHED:
            return Episode(failure=f"The agent answered 500: {shorten(said, 1000)}")
        if (failure := failure_in(status, "")) in RETRIED:
            raise RETRIED[failure](f"answered {status}", response.headers, status=status)
        if status in (400, 413, 422):
            raise RequestFailed(f"The agent refused the request with {status}: {shorten(said, 300)}")
        if not response.is_success:
            raise (MaybeOutage if status == 403 else Outage)(
                f"The agent at {url} answered {status}. Check its address and key."
            )
        kind = response.headers.get("content-type", "")
        if "html" in kind:
            raise Transient("answered with a web page")
        return episode_from_json(said) if "json" in kind else Episode(said)
