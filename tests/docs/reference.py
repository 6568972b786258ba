"""Writes docs/reference.md from the descriptions in the code: python -m tests.docs.reference"""

import argparse
import ast
import inspect
import json
import os
import textwrap
from enum import Enum
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

import django
from django.core.management import BaseCommand, get_commands, load_command_class
from gepa_web_client import cli
from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from evolution.core.traffic.metrics import Metric

PAGE = Path(__file__).parents[2] / "docs/reference.md"
OPENING = """\
# Reference

This page lists every [command](#commands), [scenario key](#scenario-keys) and [route](#routes). It is made from the
code by `uv run python -m tests.docs.reference`, so change a description there and not here.
[Formats and limits](formats.md) covers what the code cannot list."""
COMMANDS = """\
## Commands

```sh
gepa-web optimize tickets --budget 300 --json > run.json
```

A command that fails prints one message and exits with a non-zero status. With `--json`, standard output is one JSON
document, and progress goes to standard error. `NAME` is a scenario, except in the commands for users.

`gepa-web` runs on the server's machine and uses the database directly, so the audit log names its actor as `system`.
Django's own commands, such as `migrate`, work too. `gepa-web-client` runs anywhere, and reads `GEPA_URL` and
`GEPA_TOKEN`."""
KEYS = """\
## Scenario keys

A [scenario file](datasets.md#the-scenario-file) needs a `name`, and `components` or `parameters`. Paths are relative to
the file. In a setting, `${NAME}` is replaced by that environment variable, except under `description`, `rubric`,
`pattern`, `redact`, `api_key_env` and `headers_env`."""
ROUTES = """\
## Routes

```sh
curl -H "Authorization: Bearer $GEPA_TOKEN" "$GEPA_URL/api/v1/scenarios/tickets/variant?session=ticket-81"
```

Routes are under `/api/v1`, and take and return JSON. A token can do what its user's
[role](operations.md#people-and-roles) allows. `?` marks a field of the query, and required fields are in bold.
`/api/v1/openapi.json` gives the type of every field, in responses too. [Formats and limits](formats.md#the-api) has the
statuses, paging and the other rules that routes share."""
MOST_LISTED_IN_PLACE = 5
DJANGOS_OPTIONS = {action.dest for action in BaseCommand().create_parser("", "")._actions}


def reference():
    parts = [OPENING, COMMANDS, *commands(), KEYS, *scenario_keys(), ROUTES, *routes()]
    return "\n\n".join(parts) + "\n"


def table(title, columns, rows):
    """Returns a section. Every row must end in a description."""
    if bare := [row[0] for row in rows if not row[-1]]:
        raise ValueError(f"Describe these in the code: {', '.join(bare)}")
    lines = [columns, ["---"] * len(columns), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(line)} |" for line in cells)])


def commands():
    server = [
        (name, command.help, command.create_parser("gepa-web", name))
        for name, app in sorted(get_commands().items())
        if app == "evolution" and name != "overview"
        for command in [load_command_class(app, name)]
    ]
    [group] = cli._parser()._subparsers._group_actions
    client = [(each.dest, each.help, group.choices[each.dest]) for each in group._choices_actions]
    for program, listed, hidden in (("gepa-web", server, DJANGOS_OPTIONS), ("gepa-web-client", client, {"help"})):
        rows = [row for command in listed for row in command_rows(*command, hidden)]
        yield table(program, ["command", "what it does"], rows)


def command_rows(name, summary, parser, hidden):
    actions = [each for each in parser._actions if each.dest not in hidden and each.help != argparse.SUPPRESS]
    usage = [placeholder(each) for each in actions if not each.option_strings]
    usage += ["[--json]" for each in actions if each.dest == "json"]
    yield f"**`{' '.join([name, *usage])}`**", summary
    for each in actions:
        if each.option_strings and each.dest != "json":
            notes = [each.help, one_of(each.choices)]
            if any(notes) and each.default and "default" not in (each.help or ""):
                notes.append(f"By default `{each.default}`.")
            yield f"`{', '.join(each.option_strings)} {placeholder(each)}".strip() + "`", sentences(notes)


def placeholder(action):
    return "" if action.nargs == 0 else (action.metavar or action.dest.upper()) + "..." * (action.nargs in ("*", "+"))


def scenario_keys():
    from evolution.formats.scenarios.scenario_file import _File

    yield from blocks(_File, "", {})


def blocks(model, path, seen):
    """Yields a table of a block's keys, and then those of the large blocks in it."""
    inner = []
    yield table(path or "Top level", ["key", "default", "meaning"], list(key_rows(model, path, "", seen, inner)))
    for block, place in inner:
        yield from blocks(block, place, seen)


def key_rows(model, path, prefix, seen, inner):
    """Lists a small block's keys in place, by their dotted names, and adds a large one to `inner`, only once."""
    # A model's own fields, such as `name`, come before those that it inherits.
    for name, field in sorted(model.model_fields.items(), key=lambda item: item[0] not in model.__annotations__):
        key, types = prefix + (field.alias or name), list(types_in(field.annotation))
        notes = [descriptions(model).get(name), choices_in(types)]
        block = next((each for each in types if is_block(each)), None)
        within = key + {dict: ".NAME", list: "[]"}.get(get_origin(field.annotation), "")
        is_small = block and len(block.model_fields) <= MOST_LISTED_IN_PLACE
        if block and not is_small:
            if block not in seen:
                seen[block] = f"{path}.{within}".lstrip(".")
                inner.append((block, seen[block]))
            notes.append(f"See [`{seen[block]}`](#{seen[block].replace('.', '').lower()}).")
        # A stored scenario with no strategy is classic, so that default would mislead. Its description has the rule.
        default = "" if name == "strategy" else default_of(field)
        if notes[0] or not is_small:
            yield f"`{key}`", default, sentences(notes) if notes[0] or block else ""
        if is_small:
            yield from key_rows(block, path, f"{within}.", seen, inner)


def types_in(annotation):
    yield annotation
    for each in get_args(annotation):
        yield from types_in(each)


def is_block(kind):
    return inspect.isclass(kind) and issubclass(kind, BaseModel) and not issubclass(kind, RootModel)


def choices_in(types):
    for kind in types:
        if kind is Metric:
            return "It names [metrics](agents.md#metrics)."
        if get_origin(kind) is Literal:
            return one_of(get_args(kind))
        if inspect.isclass(kind) and issubclass(kind, Enum):
            return one_of([each.value for each in kind])
    return ""


def default_of(field):
    if field.is_required():
        return "required"
    if isinstance(field.default, BaseModel) or field.default in (None, "", [], {}):
        return ""
    value = to_jsonable_python(field.default)
    return "all" if isinstance(value, list) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


@cache
def descriptions(model):
    """Returns the docstring under each field of a model, inherited ones too."""
    found = {}
    for kind in reversed(model.__mro__):
        if kind.__module__.startswith("evolution."):
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
            for field, following in pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                    found[field.target.id] = following.value.value
    return found


def routes():
    from evolution.api import api

    document, groups = api.get_openapi_schema(), {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"`{method.upper()} {path.removeprefix('/api/v1')}`"
            row = route, ", ".join(fields_of(operation, document)), operation.get("description", "")
            groups.setdefault(operation["tags"][0], []).append(row)
    for tag, rows in groups.items():
        yield table(tag.capitalize(), ["route", "query and body", "what it does"], rows)


def fields_of(operation, document):
    fields = {f"?{each['name']}": each["required"] for each in operation["parameters"] if each["in"] == "query"}
    if "?page" in fields:
        del fields["?limit"]
    if body := operation.get("requestBody"):
        schema = body["content"]["application/json"]["schema"]
        name = schema.get("allOf", [schema])[0]["$ref"].rpartition("/")[2]
        schema = document["components"]["schemas"][name]
        fields |= {name: name in schema.get("required", []) for name in schema["properties"]}
    return [f"**`{name}`**" if is_required else f"`{name}`" for name, is_required in fields.items()]


def one_of(choices):
    return f"Choose from {', '.join(f'`{each}`' for each in choices)}." if choices else ""


def sentences(notes):
    return " ".join(filter(None, notes))


if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.settings")
    django.setup()
    PAGE.write_text(reference())
