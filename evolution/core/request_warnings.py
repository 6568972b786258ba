"""Finds what a scenario's requests would leave out, or send in a way that was probably not meant."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from evolution.core.components import DESCRIBED, PROSE, STRUCTURED, ComponentKind
from evolution.core.content import Content
from evolution.core.inputs import fields_of, turns_of
from evolution.core.problems import Example
from evolution.core.scorers.rubrics import INSTRUCTIONS_VARIABLE
from evolution.core.settings.scenario import Settings
from evolution.core.structured import descriptions_in, is_wrapped_schema, parsed, why_malformed, why_refused
from evolution.core.templates import is_named, listed, placeholders_in, value_of, variables_in
from evolution.core.text import as_text, counted
from evolution.core.variables import (
    TOOL_OPTIONS,
    TOOL_RESULTS,
    recorded_results,
    templates_of,
    tools_in,
    variables_of,
    variables_wanted,
)


def request_warnings(settings: Settings, content: Content, examples: Iterable[Example]) -> list[str]:
    """Lists the warnings for a variant on these problems. They name variables and columns, and quote no value."""
    warnings = list(_about_components(settings, content))
    task = settings.evolution.endpoints.get("task")
    if settings.evolution.runner.name == "pi" and task and (task.extra_query or task.extra_headers or task.headers_env):
        warnings.append("The pi runner does not send the task model's extra_query, extra_headers or headers_env.")
    if settings.evolution.runner.name == "chat" and (problems := list(examples)):
        warnings += _unfilled(settings, content, problems)
        warnings += _unused(settings, content, problems)
        warnings += _about_turns(settings, content, problems)
        warnings += _about_answer_types(settings, content, problems)
    return warnings


def _about_components(settings: Settings, content: Content) -> Iterator[str]:
    runner, kinds = settings.evolution.runner, settings.kinds_of(content.components)
    named = {name for message in runner.messages for name in placeholders_in(message.content)}
    for pattern in settings.kinds:
        if not any(name == pattern or fnmatchcase(name, pattern) for name in kinds):
            yield f"kinds names {pattern}, which matches no component."
    for name, kind in kinds.items():
        text = content.components[name]
        is_declared = any(name == pattern or fnmatchcase(name, pattern) for pattern in settings.kinds)
        if kind in PROSE and (likely := _kind_of_json(text)):
            yield (
                f"{name} is JSON, but is treated as prose, so a search may break it. "
                f"If that is not meant, add `kinds: {{{name}: {likely}}}`."
            )
        elif kind == ComponentKind.FILE and not is_declared and name not in settings.rewritable(kinds):
            is_unsent = runner.name == "chat" and name not in named
            if not settings.evolution.gepa.components or is_unsent:
                yield (
                    f"{name} is taken for a file by its name, so it is left out of the search"
                    f"{' and of the request' if is_unsent else ''}. Say what it is, as in "
                    f"`kinds: {{{name}: {_kind_of_json(text) or 'rules'}}}`, or confirm it with the kind `file`."
                )
        elif cause := why_malformed(text, kind):
            yield f"{name} is not a valid {kind} component, so no request can be made. {cause}"
        elif cause := why_refused(text, kind):
            yield f"OpenAI refuses {name}. {cause}"
        elif kind in DESCRIBED and name in settings.rewritable(kinds) and not descriptions_in(parsed(text)):
            yield f"{name} has no description, so a search has nothing to rewrite in it."
        if kind in PROSE and runner.messages and name not in named:
            yield f"The runner's messages do not use {{{name}}}, so that component is never sent."
        if kind in STRUCTURED and runner.name == "pi":
            yield f"The pi runner does not send {name} as {kind}. It only writes it to a file."


def _kind_of_json(text: str) -> ComponentKind | None:
    """Guesses the kind of a text that is JSON or JSON Lines. Returns None for any other text."""
    if not text.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        return None
    if not why_malformed(text, ComponentKind.EXAMPLES):
        return ComponentKind.EXAMPLES
    try:
        return ComponentKind.TOOLS if isinstance(parsed(text), list) else ComponentKind.RESPONSE_SCHEMA
    except ValueError:
        return None


def _unfilled(settings: Settings, content: Content, problems: list[Example]) -> Iterator[str]:
    columns = {name for problem in problems for name in variables_of(settings, content, problem)}
    asked = {name for text in templates_of(settings, content) for name in variables_in(text, known=columns)}
    asked &= variables_wanted(settings, content)
    missing: Counter[str] = Counter()
    for problem in problems if asked else ():
        values = variables_of(settings, content, problem)
        missing.update(name for name in asked if value_of(name, values) is None)
    for name, count in sorted(missing.items()):
        where = "" if count == len(problems) else f" in {count:,} of {counted(len(problems), 'problem')}"
        effect = "those get an error" if name in settings.evolution.runner.variables else "it is sent as it is written"
        yield f"Nothing fills the variable {{{name}}}{where}, so {effect}."
    for name, kind in settings.kinds_of(content.components).items():
        if kind in STRUCTURED and (inside := placeholders_in(content.components[name]) & columns):
            yield f"{name} holds {listed(inside)}, but variables are not filled in a {kind} component."


def _unused(settings: Settings, content: Content, problems: list[Example]) -> Iterator[str]:
    wanted, messages = variables_wanted(settings, content), settings.evolution.runner.messages
    columns = dict.fromkeys(name for problem in problems for name in problem.extra if name not in _used_apart(problem))
    is_listed = isinstance(settings.input_columns, list)
    has_user_message = any(message.role == "user" for message in messages)
    names_input = "input" in wanted or (isinstance(settings.input_columns, str) and settings.input_columns in wanted)
    if messages and not names_input and (has_user_message or not is_listed):
        others = [problem.input for problem in problems if not turns_of(problem.input)]
        columns |= dict.fromkeys(name for text in others for name in fields_of(text) or ())
        if not all(map(fields_of, others)):
            yield "The runner's messages do not use {input}, so the task model never sees it."
    if unused := [name for name in columns if not is_named(name, wanted)]:
        noun, them = ("column", "it") if len(unused) == 1 else ("columns", "them")
        yield (
            f"No template uses the {noun} {', '.join(unused)}, so the task model never sees {them}. "
            f"To send a column, write {listed(unused[:1])} in the prompt, or list it under columns.input."
        )


def _used_apart(problem: Example) -> tuple[str, ...]:
    return TOOL_RESULTS, INSTRUCTIONS_VARIABLE, *(TOOL_OPTIONS if tools_in(problem.extra) else ())


def _about_turns(settings: Settings, content: Content, problems: list[Example]) -> Iterator[str]:
    chats = [turns for problem in problems if (turns := turns_of(problem.input))]
    if count := sum(any(turn["role"] in ("system", "developer") for turn in turns) for turns in chats):
        yield f"In {counted(count, 'problem')}, the conversation has its own system message, which is sent as well."
    if count := sum(turns[-1]["role"] == "assistant" for turns in chats):
        yield f"In {counted(count, 'problem')}, the conversation ends with an assistant turn, which may be the answer."
    if not (isinstance(settings.input_columns, list) or settings.evolution.runner.messages):
        objects = (fields_of(problem.input) or {} for problem in problems)
        if count := sum(any(turns_of(as_text(value)) for value in each.values()) for each in objects):
            yield (
                f"In {counted(count, 'problem')}, the input is an object that holds a conversation, and may be sent as "
                "JSON text. To send it as turns, give the runner a message that is only that field, such as {messages}."
            )
    recorded = [problem for problem in problems if problem.extra.get(TOOL_RESULTS) not in (None, "", "{}", {})]
    if count := sum(not recorded_results(problem) for problem in recorded):
        yield f"In {counted(count, 'problem')}, {TOOL_RESULTS} is not an object of results by tool, so it is not used."
    kinds = settings.kinds_of(content.components)
    texts = [text for name, text in content.components.items() if kinds[name] == ComponentKind.TOOLS]
    tools = {
        each["function"]["name"]
        for text in texts
        if not why_malformed(text, ComponentKind.TOOLS)
        for each in parsed(text)
    }
    tools |= {tool["function"]["name"] for problem in recorded for tool in tools_in(problem.extra)}
    if unknown := {key.partition("(")[0] for problem in recorded for key in recorded_results(problem)} - tools:
        yield f"{TOOL_RESULTS} has results of {', '.join(sorted(unknown))}, which no tools component offers."


def _about_answer_types(settings: Settings, content: Content, problems: list[Example]) -> Iterator[str]:
    """Finds fields that a response schema keeps from being text, though their expected answers are text."""
    if not any(each.name == "json" for each in settings.evolution.evaluate.scorers):
        return
    for name, kind in settings.kinds_of(content.components).items():
        if kind != ComponentKind.RESPONSE_SCHEMA or why_malformed(content.components[name], kind):
            continue
        schema = parsed(content.components[name])
        properties = (schema["schema"] if is_wrapped_schema(schema) else schema).get("properties", {})
        answers = (fields_of(problem.expected) or {} for problem in problems)
        texts = {field for answer in answers for field, value in answer.items() if isinstance(value, str)}
        types = {field: each.get("type", "string") for field, each in properties.items() if isinstance(each, dict)}
        if fields := [field for field, allowed in types.items() if field in texts and "string" not in allowed]:
            yield (
                f"{name} does not let {', '.join(fields)} be text, but the expected answers are text, as a table's "
                "cells always are, so no reply can match them. Make the type string, or give the answers as JSON."
            )
