"""Components that hold JSON: tools, response schemas and worked examples."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from evolution.core.components import ComponentKind
from evolution.core.errors import Invalid
from evolution.core.text import as_text, shorten, storable

Path = tuple[str | int, ...]

TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
OPENAI_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
NOT_STRICT = ("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "uniqueItems")
STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
# In a schema, these keywords hold data, and the next ones hold names that the user chose.
DATA_KEYWORDS = {"const", "default", "enum", "example", "examples"}
NAMING_KEYWORDS = {"properties", "patternProperties", "dependentSchemas", "definitions", "$defs"}


def parsed(text: str) -> Any:
    """Parses strict JSON. Raises ValueError, also for NaN or a repeated key."""
    try:
        return json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_object, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError("It is nested too deeply") from None


def worked_examples(text: str) -> list[dict[str, Any]]:
    """Reads JSON Lines of {input, output}. Raises ValueError."""
    examples = []
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        try:
            example = parsed(line) if line.strip() else None
        except ValueError as error:
            raise ValueError(f"Line {number} is not JSON ({getattr(error, 'msg', error)})") from None
        if isinstance(example, dict) and example.keys() == {"input", "output"} and None not in example.values():
            examples.append(example)
        elif line.strip():
            raise ValueError(f"Line {number} should be an object with an input and an output, and nothing else")
    return examples


def is_wrapped_schema(schema: Mapping[str, Any]) -> bool:
    """Whether a schema comes in OpenAI's {name, schema, strict}."""
    return "name" in schema and isinstance(schema.get("schema"), dict) and "type" not in schema


def why_malformed(text: str, kind: ComponentKind) -> str | None:
    """Says why a text cannot be a component of this kind, if it cannot."""
    try:
        match kind:
            case ComponentKind.TOOLS:
                _check_tools(parsed(text))
            case ComponentKind.RESPONSE_SCHEMA:
                schema = parsed(text)
                is_wrapped = isinstance(schema, dict) and is_wrapped_schema(schema)
                _check_schema(schema["schema"] if is_wrapped else schema, subject="It")
            case ComponentKind.EXAMPLES:
                worked_examples(text)
    except json.JSONDecodeError as error:
        return f"It is not JSON ({error.msg}, at line {error.lineno}, column {error.colno})."
    except ValueError as error:
        return f"{error}."
    return None


def check_structured(components: Mapping[str, str], kinds: Mapping[str, ComponentKind]) -> None:
    """Raises Invalid unless the components make a valid request together."""
    for name, text in components.items():
        if cause := why_malformed(text, kinds[name]):
            raise Invalid(f"{name} is not a valid {kinds[name]} component. {cause}")
    if len(schemas := [name for name in components if kinds[name] == ComponentKind.RESPONSE_SCHEMA]) > 1:
        raise Invalid(f"A request takes one response schema, and there are {len(schemas)}: {', '.join(schemas)}.")
    tools = (tool for name, text in components.items() if kinds[name] == ComponentKind.TOOLS for tool in parsed(text))
    for tool, count in Counter(map(_tool_name, tools)).items():
        if count > 1:
            raise Invalid(f"{count} tools are named {tool}. Each needs a name of its own.")


def why_refused(text: str, kind: ComponentKind) -> str | None:
    """Says why OpenAI would refuse every request with this well-formed component, if it would."""
    named = [tool["function"] for tool in parsed(text)] if kind == ComponentKind.TOOLS else []
    if kind == ComponentKind.RESPONSE_SCHEMA and is_wrapped_schema(wrapper := parsed(text)):
        named = [wrapper]
    for each in named:
        if not OPENAI_NAME.fullmatch(name := as_text(each["name"])):
            return f"The name {name!r} should be at most 64 letters, digits, hyphens and underscores."
        schema = each.get("parameters") or each.get("schema")
        if each.get("strict") and schema and (fault := next(_strictness_faults(schema), None)):
            return f"{name} is strict, so {fault}. Change that, or leave out `strict`."
    return None


def subschemas(schema: Any, path: str = "$") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields a schema and each one inside it, with its place."""
    if isinstance(schema, list):
        for index, each in enumerate(schema):
            yield from subschemas(each, f"{path}[{index}]")
    elif isinstance(schema, dict):
        yield path, schema
        for keyword, value in schema.items():
            if keyword in NAMING_KEYWORDS and isinstance(value, dict):
                for name, each in value.items():
                    yield from subschemas(each, f"{path}.{name}")
            elif keyword not in DATA_KEYWORDS:
                yield from subschemas(value, f"{path}.{keyword}")


def _strictness_faults(root: dict[str, Any]) -> Iterator[str]:
    if root.get("type") != "object" or "anyOf" in root:
        yield "its schema must have the type object, and no anyOf, at the top"
    for path, schema in subschemas(root):
        types = given if isinstance(given := schema.get("type"), list) else [given]
        if "object" in types and schema.get("additionalProperties") is not False:
            yield f"the object at {path} needs `additionalProperties: false`"
        if optional := [name for name in schema.get("properties", ()) if name not in schema.get("required", ())]:
            yield f"the object at {path} must list {', '.join(optional)} under `required`"
        if "array" in types and "items" not in schema:
            yield f"the array at {path} needs `items`"
        yield from (f"it cannot use `{keyword}` at {path}" for keyword in NOT_STRICT if keyword in schema)


def descriptions_in(document: Any) -> dict[Path, str]:
    """Returns the descriptions in tools or a schema, by their place."""
    return {path: text for path, text in _strings(document) if path}


def with_descriptions(text: str, descriptions: Mapping[Path, str]) -> str:
    """Replaces descriptions in a JSON text. Every other character stays, so a diff shows only them."""
    strings = _strings(parsed(text))

    def replaced(match: re.Match[str]) -> str:
        path, old = next(strings)
        new = descriptions.get(path, old)
        return match[0] if new == old else json.dumps(storable(new), ensure_ascii=False)

    return STRING.sub(replaced, text)


def _strings(value: Any, path: Path = (), *, holds: str = "keywords") -> Iterator[tuple[Path, str]]:
    """Yields every key and string in the order of the text. Only a description has a path."""
    if isinstance(value, str):
        yield (), value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            # A tool is found by its name, in whatever order a model lists them.
            yield from _strings(item, (*path, _tool_name(item) or index), holds=holds)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (), key
            if holds != "keywords":
                yield from _strings(item, (*path, key), holds="data" if holds == "data" else "keywords")
            elif key == "description" and isinstance(item, str):
                yield (*path, key), item
            else:
                inner = "data" if key in DATA_KEYWORDS else "names" if key in NAMING_KEYWORDS else "keywords"
                yield from _strings(item, (*path, key), holds=inner)


def _tool_name(tool: Any) -> str | None:
    match tool:
        case {"function": {"name": str(name)}}:
            return name
    return None


def _check_tools(tools: Any) -> None:
    if not isinstance(tools, list):
        raise ValueError("It should be a list of tools")
    for number, tool in enumerate(tools, 1):
        match tool:
            case {"type": "function", "function": {"name": str(name)} as function} if TOOL_NAME.fullmatch(name):
                if not isinstance(function.get("description", ""), str):
                    raise ValueError(f"The description of {name} should be text")
                _check_schema(function.get("parameters", {}), subject=f"The `parameters` of {name}")
            case _:
                form = '{"type": "function", "function": {"name": ...}}'
                raise ValueError(f"Tool {number} should be {form}, with a name that has no spaces")


def _check_schema(schema: Any, *, subject: str) -> None:
    # It is slow to import, and most scenarios have no schema.
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise ValueError(f"{subject} should be a JSON Schema, which is an object")
    try:
        # Formats go unchecked, since a provider's patterns need not be Python's.
        validator: Any = validators.validator_for(schema, default=Draft202012Validator)
        validator.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise ValueError(
            f"{subject} is not a JSON Schema: at {error.json_path}, {shorten(error.message, 200)}"
        ) from None
    except RecursionError:
        raise ValueError(f"{subject} is nested too deeply") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError(f"It has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return members


def _no_constant(word: str) -> None:
    raise ValueError(f"JSON has no {word}")
