"""A YAML file as plain values that can still be traced to their lines."""

import datetime
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from evolution.core.errors import Invalid, suggestion
from evolution.core.text import storable
from evolution.formats.files import read_text

Keys = Sequence[str | int]
Schema = TypeVar("Schema", bound=BaseModel)

VARIABLE = re.compile(r"\$\{(\w+)\}")
MAX_VALUES = 1_000_000
LONGEST_FILE = 2_000_000


def value_under(value: Any, *keys: str) -> Any:
    """Returns what these keys lead to in a document that has not been checked, or else None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Document:
    """Plain values, such as a request's, with errors that point at a key."""

    reads_environment = False

    def __init__(self, loaded: Any) -> None:
        self.loaded = loaded

    def place(self, keys: Keys) -> str:
        return ".".join(map(str, keys)) or "The body"

    def error(self, keys: Keys, cause: object) -> Invalid:
        return Invalid(f"{self.place(keys)}: {cause}")

    def parse(self, schema: type[Schema], *, verbatim: frozenset[str]) -> Schema:
        """Reads ${NAME} from the environment, except in lists of rows and under the `verbatim` keys."""
        try:
            return schema.model_validate(self._plain(self.loaded, (), verbatim, expand=True))
        except ValidationError as error:
            raise self._first_error(error, schema) from None
        except RecursionError:
            raise self.error((), "It is nested too deeply.") from None

    def _plain(self, value: Any, keys: Keys, verbatim: frozenset[str], *, expand: bool) -> Any:
        match value:
            case dict():
                return {
                    str(key): self._plain(item, (*keys, key), verbatim, expand=expand and key not in verbatim)
                    for key, item in value.items()
                    if item is not None
                }
            case list():
                return [self._plain(item, (*keys, n), verbatim, expand=False) for n, item in enumerate(value)]
            case str():
                return storable(self._expanded(value, keys) if expand else value)
            case datetime.date():
                return value.isoformat()
        return value

    def _expanded(self, text: str, keys: Keys) -> str:
        for name in VARIABLE.findall(text):
            if not self.reads_environment:
                raise self.error(keys, f"Only files on the server can read its ${{{name}}}. Give the value itself.")
            if name not in os.environ:
                raise self.error(keys, f"The environment variable {name} is not set.")
        return VARIABLE.sub(lambda match: os.environ[match[1]], text)

    def _first_error(self, error: ValidationError, schema: type[BaseModel]) -> Invalid:
        # A misspelt key is the usual reason for a missing one, so it is reported first.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        keys = fault["loc"]
        match fault["type"]:
            case "extra_forbidden":
                return self.error(keys, f"Unknown key. {suggestion(str(keys[-1]), _keys_at(schema, keys[:-1]))}")
            case "missing":
                return self.error(keys, "This key is required.")
            case "model_type" | "dict_type":
                return self.error(keys, "This should hold keys with values.")
            case "literal_error" | "enum" if isinstance(fault["input"], str):
                choices = re.findall("'(.*?)'", fault["ctx"]["expected"])
                return self.error(keys, f"{fault['input']!r} is not known. {suggestion(fault['input'], choices)}")
        cause = fault["msg"].removeprefix("Value error, ")
        return self.error(keys, cause if cause.endswith((".", "?")) else f"{cause}.")


class YamlDocument(Document):
    def __init__(self, source: Path | IO[bytes], *, reads_environment: bool = True) -> None:
        self.path = path = source if isinstance(source, Path) else Path(source.name)
        self.reads_environment = reads_environment
        self.moved: dict[tuple[str, ...], Keys] = {}
        """Where the file has each value that stands elsewhere in `loaded`, in the order of the moves."""
        self._named: dict[Node | None, dict[str, list[Node]]] = {}
        """Each node's children by name. It is kept, since every row of a long list asks for its place."""
        text = read_text(source)
        if len(text) > LONGEST_FILE:
            raise Invalid(f"{path}: It has over {LONGEST_FILE:,} characters. Put long lists of problems in data files.")
        try:
            reader = YAML(typ="safe", pure=True)
            self.root: Node | None = reader.compose(text)
            if _size(self.root, {}) > MAX_VALUES:
                raise Invalid(f"{path}: It holds over {MAX_VALUES:,} values, once its aliases are followed.")
            self.loaded = self.root and reader.constructor.construct_document(self.root)
        except MarkedYAMLError as error:
            line = (error.problem_mark or error.context_mark).line + 1
            if error.problem == "found unhashable key":
                raise Invalid(f"{path}, line {line}: A text that begins with {{{{ needs quotes round it.") from None
            raise Invalid(f"{path}, line {line}: This is not valid YAML ({error.problem or error.context}).") from None
        except RecursionError:
            raise Invalid(f"{path}: It is nested too deeply, or an alias holds itself.") from None
        except (YAMLError, ValueError, TypeError) as error:
            raise Invalid(f"{path}: This is not valid YAML ({str(error).splitlines()[0]}).") from None

    def place(self, keys: Keys) -> str:
        """The file, line and key, as far down `keys` as the document goes."""
        node, line = self.root, 0
        for now, before in reversed(self.moved.items()):
            if tuple(keys[: len(now)]) == now:
                keys = [*before, *keys[len(now) :]]
        for key in keys:
            if node not in self._named:
                # The last of a name wins, since merged keys come before a mapping's own.
                self._named[node] = {name: pair for name, *pair in _children(node)}
            if found := self._named[node].get(str(key)):
                line, node = found[0].start_mark.line, found[1]
        path = ".".join(map(str, keys))
        return f"{self.path}, line {line + 1}" + (f" ({path})" if path else "")


def _size(node: Node | None, known: dict[Node | None, int]) -> int:
    """Counts values before building them, since expanding aliases can take forever. A long text counts as many."""
    if node not in known:
        inner = [each for _, key, value in _children(node) for each in {key, value}]
        text = len(node.value) if isinstance(node, ScalarNode) else 0
        known[node] = 1 + text // 100 + sum(_size(each, known) for each in inner)
    return known[node]


def _children(node: Node | None) -> Iterator[tuple[str, Node, Node]]:
    """Each child's name, the node at which it starts, and its value."""
    if isinstance(node, MappingNode):
        yield from ((key.value if isinstance(key, ScalarNode) else "", key, value) for key, value in node.value)
    elif isinstance(node, SequenceNode):
        yield from ((str(number), item, item) for number, item in enumerate(node.value))


def _keys_at(schema: type[BaseModel], keys: Keys) -> list[str]:
    for key in keys:
        if field := schema.model_fields.get("root") or schema.model_fields.get(str(key)):
            schema = next(_sections_in(field.annotation), schema)
    return [field.alias or name for name, field in schema.model_fields.items()]


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _sections_in(argument)
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
