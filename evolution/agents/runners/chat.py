"""The runners that call the task model themselves."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from threading import Event, Lock
from typing import Any

from evolution.agents.call_log import current_log
from evolution.agents.chat import Model, Reply, RequestFailed, total, usage_of
from evolution.agents.judge import grade_material
from evolution.agents.runners.episodes import Episode, Runner
from evolution.core.components import STRUCTURED
from evolution.core.content import Content
from evolution.core.inputs import call_key, calls_in, words_of
from evolution.core.problems import Example
from evolution.core.quirks import shape_of
from evolution.core.replies import without_reasoning
from evolution.core.requests import request_for
from evolution.core.scorers.rubrics import RUBRIC, judge_messages, material_in
from evolution.core.settings.models import Endpoint
from evolution.core.settings.parameters import MODEL
from evolution.core.settings.scenario import Settings
from evolution.core.structured import why_malformed
from evolution.core.templates import listed, value_of
from evolution.core.text import as_text
from evolution.core.variables import recorded_results, variables_of

MOST_REPLIES = 6

_why_malformed = lru_cache(maxsize=32)(why_malformed)


class ChatRunner(Runner):
    """Sends the variant's request, and answers its tool calls from the problem's recorded results."""

    reports_its_usage = False

    def __init__(self, settings: Settings, connect: Callable[[Endpoint], Model], stop: Event) -> None:
        super().__init__(settings, connect, stop)
        settings.evolution.require_models()
        self.connect, self.connecting = connect, Lock()
        self.clients: dict[object, Model] = {}

    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        self._check(content, example)
        request = request_for(self.settings, content, example)
        model, defaults = self._client_for(content)
        # The model adds its own fields to whatever it is asked.
        options = {name: value for name, value in request.items() if (name, value) not in defaults.items()}
        messages, results = options.pop("messages"), recorded_results(example)
        replies: list[Reply] = []
        made: list[list[dict[str, Any]]] = []
        while True:
            replies.append(reply := model.ask(messages, **options))
            if reply.refusal:
                raise reply.refused_by("The task model")
            messages = [*messages, {"role": "assistant", "content": reply.text or None} | reply.message]
            made += [calls] if (calls := calls_in(reply.message)) else []
            answers = [results.get(call_key(call), results.get(call["name"])) for call in calls]
            can_go_on = bool(calls) and not reply.cut_off and None not in answers
            if not can_go_on or len(replies) == MOST_REPLIES:
                break
            messages += [
                {"role": "tool", "tool_call_id": call["id"], "content": answer}
                for call, answer in zip(reply.message["tool_calls"], answers, strict=True)
            ]
        current_log().note_adaptations(shape_of(request), reply.adaptations)
        return Episode(
            output=as_text(calls) if calls else without_reasoning(reply.text),
            transcript=[message | {"content": words_of(message)} for message in messages],
            remark=f"It was still calling tools after {MOST_REPLIES} replies." if can_go_on else "",
            is_cut_off=reply.cut_off,
            latency_ms=total(*(each.latency_ms for each in replies)),
            tool_calls=made,
            **usage_of(*replies),
        )

    def _client_for(self, content: Content) -> tuple[Model, dict[str, Any]]:
        """Returns a client of the variant's own model, and the fields that it adds to each request."""
        endpoint = self.settings.model_named(name := content.parameters.get(MODEL))
        with self.connecting:
            if name not in self.clients:
                self.clients[name] = self.connect(endpoint)
        return self.clients[name], endpoint.fields

    def _check(self, content: Content, example: Example) -> None:
        values = variables_of(self.settings, content, example) | content.components
        if missing := [name for name in self.options.variables if value_of(name, values) is None]:
            raise RequestFailed(f"The messages ask for {listed(missing)}, which this problem does not have.")
        # A variant can be older than its component's kind.
        for name, kind in self.settings.kinds_of(content.components).items():
            if kind in STRUCTURED and (cause := _why_malformed(content.components[name], kind)):
                raise RequestFailed(f"{name} is not a valid {kind} component. {cause}")


class JudgeRunner(Runner):
    """Asks a judge for its verdict, with the variant as its rubric."""

    reports_its_usage = False

    def __init__(self, settings: Settings, connect: Callable[[Endpoint], Model], stop: Event) -> None:
        super().__init__(settings, connect, stop)
        self.model = connect(settings.evolution.require_models().task)

    def run(self, content: Content, example: Example, scratch: Callable[[], Path]) -> Episode:
        rubric, material = content.components.get(RUBRIC, ""), material_in(example.input)
        grade = grade_material(self.model, material, rubric=rubric)
        verdict = as_text({"feedback": grade.feedback, "score": grade.score})
        transcript = [message | {"content": words_of(message)} for message in judge_messages(rubric, material)]
        return Episode(verdict, transcript, tokens=grade.tokens, cost=grade.cost)
