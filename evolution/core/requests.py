"""Turns a variant and an input into a chat request.

The client has its own copy of `build_request`. tests/request_vectors.json holds the two to the same results.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, Self

from evolution.core.components import PROSE, ComponentKind, kind_of
from evolution.core.content import Content, ParameterValue
from evolution.core.inputs import Message, fields_of, text_of, turns_of, under_names
from evolution.core.problems import Example
from evolution.core.quirks import Adaptations, adapted, shape_of
from evolution.core.request_warnings import request_warnings
from evolution.core.scorers.rubrics import RUBRIC, VERDICT_FORMAT, judge_messages, material_in
from evolution.core.search.fixes import for_the_agent
from evolution.core.settings.parameters import MODEL
from evolution.core.settings.scenario import Settings
from evolution.core.structured import is_wrapped_schema, parsed, worked_examples
from evolution.core.templates import fill, is_named, placeholders_in, sole_variable
from evolution.core.text import as_text
from evolution.core.variables import TOOL_OPTIONS, tools_in, variables_wanted

__all__ = ["request_for", "request_warnings", "variables_wanted"]

# Parameters with these names go to the model. The rest are for the agent that fetches the variant.
MODEL_OPTIONS = {
    "model",
    "temperature",
    "top_p",
    "max_tokens",
    "frequency_penalty",
    "presence_penalty",
    "reasoning_effort",
    "seed",
}
# OpenAI's Python client takes these by name, and any other field under `extra_body`.
NAMED_OPTIONS = {*MODEL_OPTIONS, "max_completion_tokens", "response_format"}


@dataclass(frozen=True)
class RequestFormat:
    """The settings that shape a request. It holds no address, key or header, because agents are served it."""

    kinds: dict[str, str] = field(default_factory=dict)
    messages: list[dict[str, str]] = field(default_factory=list)
    model: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    input_columns: str | list[str] = "input"
    alternative: str | None = None
    """The name that the variant's `model` parameter has for `model`, if it picks an alternative."""
    omitted: list[str] = field(default_factory=list)
    """Parameters that are not sent, because the model refused them."""

    @classmethod
    def of(cls, settings: Settings, content: Content | None = None) -> Self:
        """Returns a variant's format. Given none, it is that of any variant on the task model."""
        content = content or Content()
        runner, task, name = settings.evolution.runner, settings.task_model(content), content.parameters.get(MODEL)
        return cls(
            kinds={pattern: kind.value for pattern, kind in settings.kinds.items()},
            messages=[message.model_dump() for message in runner.messages],
            model=task.model if task else None,
            options=task.options if task else {},
            input_columns=settings.input_columns,
            alternative=str(name) if name in settings.alternatives | settings.task_models else None,
        )

    def resolved(self, components: Iterable[str]) -> Self:
        """Gives each of these components its kind, in place of the declared patterns."""
        declared = {pattern: ComponentKind(kind) for pattern, kind in self.kinds.items()}
        return replace(self, kinds={name: kind_of(name, declared).value for name in components})

    def for_variant(self, content: Content) -> Self:
        """Resolves the kinds, and names the model that is really called, which a parameter may have replaced."""
        model = self.model and str(model_options(self, content).get(MODEL, self.model))
        return replace(self.resolved(content.components), model=model)

    def as_tested(self, content: Content, adaptations: Adaptations) -> Self:
        """Returns the format `for_variant`, with the adaptations that its request needed when it was run.

        They end up in `options` and `omitted`, so that a client needs to know no provider's quirks.
        """
        form = self.for_variant(content)
        try:
            body = _flattened(_without_messages(form, content)) if adaptations else {}
        except (ValueError, TypeError):
            # A variant can be older than its component's kind.
            return form
        if not (names := adaptations.get(shape_of(body))):
            return form
        sent = {name: value for name, value in adapted(body, names).items() if name not in (MODEL, "tools")}
        further = {name: value for name, value in sent.items() if name not in NAMED_OPTIONS}
        options = {name: value for name, value in sent.items() if name in NAMED_OPTIONS}
        omitted = [name for name, value in model_options(form, content).items() if sent.get(name) != value]
        return replace(
            form,
            options=options | ({"extra_body": further} if further else {}),
            omitted=[name for name in omitted if name != MODEL],
        )

    def differences(self, other: "RequestFormat") -> list[tuple[str, Any, Any]]:
        """Lists the settings that differ, each with this value and the other's."""
        values = ((each.name, getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return [(name, own, others) for name, own, others in values if own != others]


@dataclass(frozen=True)
class ContentOnModel(Content):
    """A variant as a Python runner gets it, where alternatives are declared."""

    model: str = ""


def request_for(
    settings: Settings, content: Content, example: Example, adaptations: Adaptations | None = None
) -> dict[str, Any]:
    """Returns the body that the task model is sent. For a team's own agent, it returns what that agent is given."""
    if settings.evolution.runner.name == "judge":
        messages = judge_messages(content.components.get(RUBRIC, ""), material_in(example.input))
        return settings.evolution.require_models().task.fields | {
            "messages": messages,
            "response_format": VERDICT_FORMAT,
        }
    if settings.evolution.runner.name != "chat":
        return {"input": example.input, "extra": for_the_agent(example).extra}
    form = RequestFormat.of(settings, content).as_tested(content, adaptations or {})
    return _flattened(build_request(form, content, example.input, example.extra))


def build_request(form: RequestFormat, content: Content, text: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments of OpenAI's `chat.completions.create`, given a resolved format.

    The expected answer is not among its inputs, so no rewrite of a template can leak it.
    """
    request, messages = _without_messages(form, content), _Messages(form, content, text, variables)
    if "tools" not in messages.used and (given := tools_in(variables)):
        # Where both define a tool, the variant's definition is the one under test.
        tools = {tool["function"]["name"]: tool for tool in [*given, *request.get("tools", [])]}
        request |= {name: variables[name] for name in TOOL_OPTIONS if variables.get(name) not in (None, "")}
        request["tools"] = list(tools.values())
    return request | {"messages": messages.build()}


def _flattened(request: dict[str, Any]) -> dict[str, Any]:
    """Turns the arguments of OpenAI's client into the body that it sends."""
    further: dict[str, Any] = request.get("extra_body", {})
    return {name: value for name, value in request.items() if name != "extra_body"} | further


def _without_messages(form: RequestFormat, content: Content) -> dict[str, Any]:
    request = ({"model": form.model} if form.model else {}) | form.options | model_options(form, content)
    if tools := [tool for each in _texts(form, content, ComponentKind.TOOLS).values() for tool in parsed(each)]:
        request["tools"] = tools
    for name, each in _texts(form, content, ComponentKind.RESPONSE_SCHEMA).items():
        if not is_wrapped_schema(schema := parsed(each)):
            schema = {"name": re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64], "schema": schema}
        request.setdefault("response_format", {"type": "json_schema", "json_schema": schema})
    further = {name: value for name, value in request.pop("extra_body", {}).items() if name not in request}
    return request | ({"extra_body": further} if further else {})


def model_options(form: RequestFormat, content: Content) -> dict[str, ParameterValue]:
    """Returns the parameters that go to the model. An alternative's name means nothing to its provider."""
    sent = MODEL_OPTIONS - {MODEL} if form.alternative else MODEL_OPTIONS
    return {name: value for name, value in content.parameters.items() if name in sent and name not in form.omitted}


def _texts(form: RequestFormat, content: Content, *kinds: ComponentKind) -> dict[str, str]:
    return {name: text for name, text in content.components.items() if form.kinds[name] in kinds}


class _Messages:
    def __init__(self, form: RequestFormat, content: Content, text: str, variables: Mapping[str, Any]) -> None:
        self.templates, self.is_listed = form.messages, isinstance(form.input_columns, list)
        self.prose = _texts(form, content, *PROSE)
        self.fillable = _texts(form, content, *PROSE, ComponentKind.FILE)
        self.examples = _texts(form, content, ComponentKind.EXAMPLES)
        self.is_conversation = bool(turns_of(text))
        sent = [each["content"] for each in self.templates] or self.prose.values()
        self.used: set[str] = set().union(*map(self.names_in, sent))
        self.turns = _input_turns(text, used=self.used, is_listed=self.is_listed)
        self.last = max((n for n, turn in enumerate(self.turns) if turn["role"] == "user"), default=None)
        said = "" if self.last is None else text_of(self.turns[self.last].get("content"))
        named = fields_of(text) or {}
        self.given = named | {name: value for name, value in variables.items() if name != "input"}
        own_name = form.input_columns if isinstance(form.input_columns, str) else "input"
        self.input_names = {"input", own_name} - self.given.keys()
        values = content.parameters | dict.fromkeys(self.input_names, said) | self.given
        self.values = values | content.components | {name: fill(each, values) for name, each in self.fillable.items()}

    def build(self) -> list[Message]:
        before, turns = self.from_templates() if self.templates else (self.system(), self.turns)
        # Worked examples go before the input, though after any system message that it opens with.
        start = next((n for n, turn in enumerate(turns) if turn["role"] not in ("system", "developer")), len(turns))
        return [*before, *turns[:start], *self.shots(), *turns[start:]]

    def names_in(self, template: str) -> set[str]:
        own = placeholders_in(template)
        return own.union(*(placeholders_in(self.fillable[name]) for name in own & self.fillable.keys()))

    def system(self) -> list[Message]:
        text = "\n\n".join(self.values[name] for name in self.prose)
        return [{"role": "system", "content": text}] if text else []

    def shots(self) -> Iterator[Message]:
        for text in self.examples.values():
            for example in worked_examples(text):
                yield from _input_turns(as_text(example["input"]), used=set(), is_listed=self.is_listed)
                yield {"role": "assistant", "content": as_text(example["output"])}

    def from_templates(self) -> tuple[list[Message], list[Message]]:
        """Returns the turns before the input, and those from the input on."""
        asking = {n: self.names_in(each["content"]) for n, each in enumerate(self.templates) if each["role"] == "user"}
        blocks = [self.filled(each, may_vanish=n < max(asking, default=0)) for n, each in enumerate(self.templates)]
        carrying = next((n for n, names in asking.items() if names & self.input_names), None)
        if carrying is not None:
            blocks[carrying] = self.around(blocks[carrying], self.templates[carrying]["content"])
        elif self.is_conversation or (self.is_listed and not asking):
            carrying = len(blocks)
            blocks.append(self.turns)
        varying = [n for n, names in asking.items() if any(is_named(name, names) for name in self.given)]
        start = min(varying if carrying is None else [*varying, carrying], default=max(asking, default=len(blocks)))
        return list(chain(*blocks[:start])), list(chain(*blocks[start:]))

    def filled(self, template: Mapping[str, str], *, may_vanish: bool) -> list[Message]:
        """Fills a message. One that is only a variable, such as {history}, gives way to the turns that it holds."""
        text = fill(template["content"], self.values)
        if sole_variable(template["content"]) in self.given and (turns_of(text) or (text == "[]" and may_vanish)):
            return turns_of(text) or []
        return [{"role": template["role"], "content": text}]

    def around(self, block: list[Message], template: str) -> list[Message]:
        """Puts the input's other turns round the message that words its last user turn."""
        if self.last is None or sole_variable(template) in self.input_names:
            return self.turns
        worded = _reworded(self.turns[self.last], block[0]["content"])
        return [*self.turns[: self.last], worded, *self.turns[self.last + 1 :]]


def _input_turns(text: str, *, used: set[str], is_listed: bool) -> list[Message]:
    """Returns the turns that an input makes. An object's are made of the fields that no template has `used`."""
    if turns := turns_of(text):
        return turns
    named = fields_of(text) or {}
    rest = {name: value for name, value in named.items() if not is_named(name, used)}
    if not named or (len(rest) == len(named) and not is_listed):
        return [{"role": "user", "content": text}]
    # Providers refuse a request with no user message, so if templates use every field, it repeats them.
    rest = rest or named
    chats = {name: turns_of(as_text(value)) for name, value in rest.items()}
    plain = {name: value for name, value in rest.items() if not chats[name]}
    history = [turn for chat in chats.values() for turn in chat or []]
    return [*history, *([{"role": "user", "content": under_names(plain)}] if plain else [])]


def _reworded(turn: Message, text: str) -> Message:
    """Replaces a turn's text, and keeps any other parts, such as images."""
    if not isinstance(parts := turn.get("content"), list):
        return turn | {"content": text}
    others = [part for part in parts if not (isinstance(part, dict) and part.get("type") == "text")]
    return turn | {"content": [{"type": "text", "text": text}, *others]}
