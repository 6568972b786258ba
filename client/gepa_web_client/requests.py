"""Builds the chat request that the server's search sends.

This mirrors the server's evolution/core/requests.py. tests/request_vectors.json holds the two to the same results.
"""

import copy
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from gepa_web_client.deployment import RequestFormat, Served
from gepa_web_client.templates import (
    as_text,
    fill,
    from_json,
    identifiers_in,
    is_named,
    placeholders_in,
    sole_variable,
    value_of,
)

Turn = dict[str, Any]

PROSE = ("rules", "skill", "agent_command", "text")
TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")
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


def build_request(
    form: RequestFormat, content: Served, given: Any, variables: Mapping[str, Any], *, warn: Callable[[str], None]
) -> dict[str, Any]:
    """Raises ValueError if there is no input, or the runner's messages need a variable that is not given."""
    given, variables = split_input(form, given, variables)
    messages = _Messages(form, content, as_text(given), variables)
    if missing := messages.unfilled(each["content"] for each in form.messages):
        raise ValueError(f"The request needs a value for {', '.join(missing)}.")
    sent = set().union(*(placeholders_in(each["content"]) for each in form.messages)) or messages.prose
    for name in messages.unfilled(text for name, text in messages.fillable.items() if name in sent):
        warn(f"Nothing fills the variable {{{name}}}, so it is sent as it is written.")
    passed_on = MODEL_OPTIONS - {"model"} if form.alternative else MODEL_OPTIONS
    options = {
        name: value for name, value in content.parameters.items() if name in passed_on and name not in form.omitted
    }
    request: dict[str, Any] = ({"model": form.model} if form.model else {}) | copy.deepcopy(form.options) | options
    request["messages"] = messages.build()
    if tools := [tool for each in _json_texts(form, content, "tools").values() for tool in json.loads(each)]:
        request["tools"] = tools
    if "tools" not in messages.used and (offered := _tools_in(variables)):
        request |= {name: variables[name] for name in TOOL_OPTIONS if variables.get(name) not in (None, "")}
        request["tools"] = list({tool["function"]["name"]: tool for tool in [*offered, *tools]}.values())
    for name, each in _json_texts(form, content, "response_schema").items():
        schema = json.loads(each)
        if not ("name" in schema and isinstance(schema.get("schema"), dict) and "type" not in schema):
            schema = {"name": re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64], "schema": schema}
        request.setdefault("response_format", {"type": "json_schema", "json_schema": schema})
    further = {name: value for name, value in request.pop("extra_body", {}).items() if name not in request}
    return request | ({"extra_body": further} if further else {})


def _tools_in(variables: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the function tools in the variable `tools`, which a line of a fine-tuning file has."""
    given = tools if isinstance(tools := variables.get("tools"), list) else []
    functions = (each for each in given if isinstance(each, dict) and isinstance(each.get("function"), dict))
    return [each for each in functions if isinstance(each["function"].get("name"), str)]


def split_input(form: RequestFormat, given: Any, variables: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """Returns the input and the other variables, as a problem of this scenario would hold them."""
    if given is None:
        return _input_among(variables, form)
    if isinstance(form.input_columns, list):
        return _input_among(_with_input(given, variables, form.input_columns), form)
    return given, variables


def _with_input(given: Any, variables: Mapping[str, Any], columns: list[str]) -> dict[str, Any]:
    """Names an input for a scenario that lists its columns. A text stands for the one column that is left."""
    if isinstance(given, dict):
        return {**variables, **given}
    missing = [name for name in columns if name not in variables]
    if len(missing) != 1:
        raise ValueError(f"This scenario's input is {', '.join(columns)}. Give each of those by its name.")
    return {**variables, missing[0]: given}


def _input_among(variables: Mapping[str, Any], form: RequestFormat) -> tuple[Any, dict[str, Any]]:
    """Takes the input out of the variables, by the names that the scenario's data gives it."""
    columns = form.input_columns
    if "input" in variables and not (isinstance(columns, list) and "input" in columns):
        columns = "input"
    names = [columns] if isinstance(columns, str) else columns
    if missing := [name for name in names if name not in variables]:
        raise ValueError(f"The request needs an input, or a value for {', '.join(missing)}.")
    given = variables[columns] if isinstance(columns, str) else {name: variables[name] for name in names}
    return given, {name: value for name, value in variables.items() if name not in names}


def _texts(form: RequestFormat, content: Served, *kinds: str) -> dict[str, str]:
    return {name: text for name, text in content.components.items() if form.kinds.get(name) in kinds}


def _json_texts(form: RequestFormat, content: Served, kind: str) -> dict[str, str]:
    return {name: text.removeprefix("\ufeff") for name, text in _texts(form, content, kind).items()}


class _Messages:
    def __init__(self, form: RequestFormat, content: Served, text: str, variables: Mapping[str, Any]) -> None:
        self.templates, self.is_listed = form.messages, isinstance(form.input_columns, list)
        self.prose = _texts(form, content, *PROSE)
        self.fillable = _texts(form, content, *PROSE, "file")
        self.examples = _json_texts(form, content, "examples")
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

    def unfilled(self, texts: Iterable[str]) -> list[str]:
        return sorted({name for text in texts for name in identifiers_in(text) if value_of(name, self.values) is None})

    def build(self) -> list[Turn]:
        before, turns = self.from_templates() if self.templates else (self.system(), self.turns)
        # Worked examples go before the input, though after any system message that it opens with.
        start = next((n for n, turn in enumerate(turns) if turn["role"] not in ("system", "developer")), len(turns))
        return [*before, *turns[:start], *self.shots(), *turns[start:]]

    def names_in(self, template: str) -> set[str]:
        own = placeholders_in(template)
        return own.union(*(placeholders_in(self.fillable[name]) for name in own & self.fillable.keys()))

    def system(self) -> list[Turn]:
        text = "\n\n".join(self.values[name] for name in self.prose)
        return [{"role": "system", "content": text}] if text else []

    def shots(self) -> Iterator[Turn]:
        for text in self.examples.values():
            for example in map(json.loads, filter(str.strip, text.split("\n"))):
                yield from _input_turns(as_text(example["input"]), used=set(), is_listed=self.is_listed)
                yield {"role": "assistant", "content": as_text(example["output"])}

    def from_templates(self) -> tuple[list[Turn], list[Turn]]:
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

    def filled(self, template: Mapping[str, str], *, may_vanish: bool) -> list[Turn]:
        """Fills a message. One that is only a variable, such as {history}, gives way to the turns that it holds."""
        text = fill(template["content"], self.values)
        if sole_variable(template["content"]) in self.given and (turns_of(text) or (text == "[]" and may_vanish)):
            return turns_of(text) or []
        return [{"role": template["role"], "content": text}]

    def around(self, block: list[Turn], template: str) -> list[Turn]:
        """Puts the input's other turns round the message that words its last user turn."""
        if self.last is None or sole_variable(template) in self.input_names:
            return self.turns
        worded = _reworded(self.turns[self.last], block[0]["content"])
        return [*self.turns[: self.last], worded, *self.turns[self.last + 1 :]]


def _input_turns(text: str, *, used: set[str], is_listed: bool) -> list[Turn]:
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
    return [*history, *([{"role": "user", "content": _under_names(plain)}] if plain else [])]


def _reworded(turn: Turn, text: str) -> Turn:
    """Replaces a turn's text, and keeps any other parts, such as images."""
    if not isinstance(parts := turn.get("content"), list):
        return turn | {"content": text}
    others = [part for part in parts if not (isinstance(part, dict) and part.get("type") == "text")]
    return turn | {"content": [{"type": "text", "text": text}, *others]}


def turns_of(text: str) -> list[Turn] | None:
    turns = from_json(text)
    if isinstance(turns, list) and all(isinstance(each, dict) and isinstance(each.get("role"), str) for each in turns):
        return turns if any("content" in each or "tool_calls" in each for each in turns) else None
    return None


def fields_of(text: str) -> dict[str, Any] | None:
    return fields if isinstance(fields := from_json(text), dict) else None


def text_of(content: Any) -> str:
    if not isinstance(content, list):
        return "" if content is None else as_text(content)
    return "".join(
        str(each.get("text", "")) for each in content if isinstance(each, dict) and each.get("type") == "text"
    )


def _under_names(fields: Mapping[str, Any]) -> str:
    return "\n\n".join(f"{name}:\n{as_text(value)}" for name, value in fields.items())
