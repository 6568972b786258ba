"""Writes an expected answer as the output of a worked example, in the form that the variant must reply in."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from evolution.core.components import ComponentKind
from evolution.core.replies import ANSWER_KEYS
from evolution.core.structured import is_wrapped_schema, parsed

COMMENTARY = re.compile(r"reason|rationale|explanation|justification|thought|think|analysis|steps|note", re.I)
BLANKS: tuple[object, ...] = ("", [], None)


def example_output(answer: str, components: Mapping[str, str], kinds: Mapping[str, ComponentKind]) -> str | None:
    """Returns the answer as a reply that fits the variant's response schema, or None if no such reply is known.

    A bare answer goes in the field that is meant for it. Other required fields are left blank, and never made up.
    """
    # They are slow to import, and most scenarios have no schema.
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    text = next((text for name, text in components.items() if kinds[name] == ComponentKind.RESPONSE_SCHEMA), None)
    if text is None:
        return answer
    schema = parsed(text)
    schema = schema["schema"] if is_wrapped_schema(schema) else schema
    # With a registry of its own, it fetches no remote reference.
    validator = validators.validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    with suppress(Unresolvable, re.error, RecursionError):
        for reply in _replies(answer, validator):
            if validator.is_valid(reply):
                return json.dumps(reply, ensure_ascii=False)
    return None


def _replies(answer: str, validator: Any) -> Iterator[Any]:
    """Yields the replies that would give this answer, with the most direct first."""
    fields, required = validator.schema.get("properties", {}), validator.schema.get("required", [])

    def fitting(name: str, values: Any) -> list[object]:
        return [value for value in values if validator.evolve(schema=fields[name]).is_valid(value)][:1]

    def completed(given: dict[str, object]) -> dict[str, object]:
        blanks = {name: blank for name in fields if name in required for blank in fitting(name, BLANKS)}
        return {name: (blanks | given)[name] for name in [*fields, *given] if name in blanks | given}

    values: list[object] = [answer]
    with suppress(ValueError):
        values.append(parsed(answer))
    if isinstance(values[-1], dict):
        yield completed(values[-1])
        return
    if not fields:
        yield from reversed(values)
    named = [name for key in ANSWER_KEYS for name in fields if name.lower() == key][:1]
    able = [name for name in named or fields if fitting(name, values) and not COMMENTARY.search(name)]
    # A field that takes only some texts, as an enum does, is a surer place than one that takes any.
    able = [name for name in able if not fitting(name, [""])] or able
    if len(able) == 1:
        yield completed({able[0]: fitting(able[0], values)[0]})
