"""The variables that a problem has, and those that a variant's templates ask for."""

from collections.abc import Mapping
from typing import Any

from evolution.core.components import PROSE, STRUCTURED
from evolution.core.content import Content
from evolution.core.dialects.bodies import CONVERSATION_KEYS, INSTRUCTION_KEYS
from evolution.core.inputs import fields_of
from evolution.core.problems import Example
from evolution.core.search.fixes import for_the_agent
from evolution.core.settings.scenario import Settings
from evolution.core.templates import is_named, placeholders_in
from evolution.core.text import as_text

TOOL_RESULTS = "tool_results"
TOOL_OPTIONS = ("tools", "tool_choice", "parallel_tool_calls")


def templates_of(settings: Settings, content: Content) -> list[str]:
    """Returns the texts in which variables are filled: the runner's messages, and the components that are sent."""
    kinds = settings.kinds_of(content.components)
    if not (messages := [each.content for each in settings.evolution.runner.messages]):
        return [text for name, text in content.components.items() if kinds[name] in PROSE]
    named = set().union(*map(placeholders_in, messages))
    return messages + [
        text for name, text in content.components.items() if name in named and kinds[name] not in STRUCTURED
    ]


def variables_wanted(settings: Settings, content: Content) -> set[str]:
    """Returns the names that templates take from a problem. For {user.plan}, those are user.plan and user."""
    names = {name for text in templates_of(settings, content) for name in placeholders_in(text)}
    names -= content.components.keys() if settings.evolution.runner.messages else set()
    return names | {name.partition(".")[0] for name in names}


def variables_kept(settings: Settings, content: Content | None = None) -> set[str]:
    """Returns the fields that the scenario reads by name, so that none is taken for a part of a provider's request."""
    listed = settings.input_columns if isinstance(settings.input_columns, list) else []
    if settings.evolution.runner.name != "chat":
        return {*listed, *CONVERSATION_KEYS, *INSTRUCTION_KEYS, "tools"}
    return {*listed, *(variables_wanted(settings, content or Content()) - {"input"})}


def variables_of(settings: Settings, content: Content, example: Example) -> dict[str, Any]:
    """Returns every value that a template could name for this problem, apart from the components."""
    aliases = ["input", *([settings.input_columns] if isinstance(settings.input_columns, str) else [])]
    return content.parameters | dict.fromkeys(aliases, example.input) | (fields_of(example.input) or {}) | example.extra


def variables_given(settings: Settings, content: Content, example: Example) -> dict[str, Any]:
    """Returns the variables that the agent got beside the input. A team's own agent gets them all."""
    if settings.evolution.runner.name != "chat":
        return {} if settings.evolution.runner.name == "judge" else for_the_agent(example).extra
    wanted = variables_wanted(settings, content)
    return {name: value for name, value in example.extra.items() if is_named(name, wanted)}


def with_input_columns(settings: Settings, columns: str | list[str], content: Content) -> Settings:
    """Notes what a data file calls its input. If a template uses that name, version 1 would have left it unfilled."""
    is_used = isinstance(columns, str) and columns != "input" and columns in variables_wanted(settings, content)
    version = max(settings.request_version, 2 if is_used else 1)
    return settings.model_copy(update={"input_columns": columns, "request_version": version})


def tools_in(variables: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the function tools in the variable `tools`, which a line of a fine-tuning file has."""
    given = tools if isinstance(tools := variables.get("tools"), list) else []
    functions = (each for each in given if isinstance(each, dict) and isinstance(each.get("function"), dict))
    return [each for each in functions if isinstance(each["function"].get("name"), str)]


def recorded_results(example: Example) -> dict[str, str]:
    """Returns what each tool answers for this problem. In a table, the cell holds the object as JSON text."""
    results = fields_of(as_text(example.extra.get(TOOL_RESULTS, ""))) or {}
    return {name: as_text(result) for name, result in results.items()}
