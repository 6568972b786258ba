"""What providers' errors mean, and how a request that one refuses is adapted. A new quirk is a row of `QUIRKS`."""

import copy
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from evolution.core.inputs import text_of
from evolution.core.structured import subschemas
from evolution.core.text import digest

Body = dict[str, Any]
Adaptations = Mapping[str, Sequence[str]]
"""The names of the adaptations that requests needed, by `shape_of` the request."""


class Failure(Enum):
    TEMPORARY = auto()
    RATE_LIMIT = auto()
    NO_QUOTA = auto()
    REFUSAL = auto()
    OVERFLOW = auto()


class Adaptation(NamedTuple):
    """Replaces one field of a request with other fields, or with none."""

    name: str
    """It is stored, so it must not change."""
    field: str
    effect: str
    replacement: Callable[[Any], Body] = lambda value: {}

    def applied(self, body: Body) -> Body:
        rest = {name: value for name, value in body.items() if name != self.field}
        return rest | self.replacement(body[self.field]) if self.field in body else body


class Quirk(NamedTuple):
    providers: str
    statuses: Container[int]
    words: str
    """A pattern for the error's codes and message."""
    means: Failure | Adaptation


def _with_schemas(response_format: Body, change: Callable[[Body], object], **fields: object) -> Body:
    changed = copy.deepcopy(response_format)
    if wrapper := changed.get("json_schema"):
        wrapper |= fields
        for _, schema in subschemas(wrapper.get("schema")):
            change(schema)
    return {"response_format": changed}


def _close(schema: Body) -> None:
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)


def _describe_bounds(schema: Body) -> None:
    if bounds := [f"{name}: {schema.pop(name)}" for name in BOUNDS if name in schema]:
        schema["description"] = f"{schema.get('description', '')} ({', '.join(bounds)})".lstrip()


BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
)
SAMPLING = ("temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "seed")
UNKNOWN = r"unknown (name|parameter|field)|unrecognized|unsupported.parameter|extra inputs are not permitted"
UNSUPPORTED = rf"{UNKNOWN}|unsupported|not support|deprecated|only [\d.]+ is allowed|may only be set"
SMALLEST_CONTEXT, KEPT_TOKENS = 2048, 4
INVALID, ANY = (400, 422), range(600)

# The first row that fits counts.
QUIRKS = (
    Quirk(
        "OpenAI",
        INVALID,
        r"tools with reasoning_effort",
        Adaptation(
            "tools without reasoning",
            "tools",
            "refused tools together with reasoning, so reasoning_effort was set to none",
            lambda tools: {"tools": tools, "reasoning_effort": "none"},
        ),
    ),
    Quirk(
        "OpenAI, Azure",
        INVALID,
        rf"\A(?=.*({UNSUPPORTED})).*\bmax_tokens",
        Adaptation(
            "max_completion_tokens",
            "max_tokens",
            "refused the option max_tokens, so that was sent as max_completion_tokens",
            lambda most: {"max_completion_tokens": most},
        ),
    ),
    Quirk(
        "Anthropic",
        INVALID,
        r"\A(?=.*temperature)(?=.*top_p).*(cannot both|not both|only one)",
        Adaptation("temperature alone", "top_p", "refused top_p together with temperature, so top_p was dropped"),
    ),
    Quirk(
        "Anthropic",
        INVALID,
        r"json_schema\.strict|'additionalProperties' must be explicitly set",
        Adaptation(
            "strict schema",
            "response_format",
            "takes only a strict schema, so it was sent as one, which allows no further properties",
            lambda form: _with_schemas(form, _close, strict=True),
        ),
    ),
    Quirk(
        "Anthropic",
        INVALID,
        rf"For '\w+' type, .*({'|'.join(BOUNDS)}).* not supported",
        Adaptation(
            "schema without bounds",
            "response_format",
            "refused bounds such as minimum in the schema, so they were moved to its descriptions",
            lambda form: _with_schemas(form, _describe_bounds),
        ),
    ),
    Quirk(
        "Gemini",
        INVALID,
        r"Unknown name \W*google\W*:",
        Adaptation(
            "nested google",
            "google",
            "takes its own options in a nested extra_body, so google was moved there",
            lambda options: {"extra_body": {"google": options}},
        ),
    ),
    *(
        Quirk(
            "OpenAI, Anthropic, Gemini, xAI, Moonshot",
            INVALID,
            rf"\A(?=.*({words})).*\b{name.replace('_', '_?')}\b" + "|penalty is not enabled" * ("penalty" in name),
            Adaptation(f"no {name}", name, f"refused the option {name}, so that was dropped and has no effect on it"),
        )
        # If only one value of reasoning_effort is refused, the model's default could be very different.
        for name, words in {**dict.fromkeys(SAMPLING, UNSUPPORTED), "reasoning_effort": UNKNOWN}.items()
    ),
    # Calls in flight have reserved the credit, which comes free as they end.
    Quirk("OpenRouter", [402], r"retry-after|in.flight.budget.exhausted|openrouter_in_flight", Failure.RATE_LIMIT),
    Quirk("all", [402], "", Failure.NO_QUOTA),
    Quirk("OpenAI, Anthropic", ANY, r"insufficient_quota|credit balance is too low", Failure.NO_QUOTA),
    Quirk("OpenAI, Azure", ANY, r"content.(filter|policy|management)|invalid_prompt|usage polic", Failure.REFUSAL),
    Quirk("Gemini, OpenRouter", ANY, r"prohibited.content|requires moderation|was flagged", Failure.REFUSAL),
    Quirk("OpenRouter", ANY, r"flagged_input|\[refusal\]", Failure.REFUSAL),
    # Its slots share one context, which other calls have filled. A request that is too long gets other words.
    Quirk("llama.cpp", [500], r"context size has been exceeded", Failure.TEMPORARY),
    Quirk("all", [413], "", Failure.OVERFLOW),
    Quirk("all", ANY, r"context.(length|window|size|limit)|maximum context|request too large", Failure.OVERFLOW),
    Quirk("Gemini", ANY, r"input token count", Failure.OVERFLOW),
    # A 429 or a 504 uses these words for other things.
    Quirk("Anthropic, Cohere", INVALID, r"too.long|too many tokens", Failure.OVERFLOW),
    Quirk("all", [429], "", Failure.RATE_LIMIT),
    Quirk("all", [408, 409, *range(500, 600)], "", Failure.TEMPORARY),
)
ADAPTATIONS = {quirk.means.name: quirk.means for quirk in QUIRKS if isinstance(quirk.means, Adaptation)}


def failure_in(status: int, words: str) -> Failure | None:
    return next((each for each in _meanings(status, words) if isinstance(each, Failure)), None)


def adaptation_for(status: int, words: str, *, sent: Body) -> Adaptation | None:
    """Finds a change to the request that answers this error."""
    fitting = (each for each in _meanings(status, words) if isinstance(each, Adaptation))
    return next((each for each in fitting if each.applied(sent) != sent), None)


def adapted(body: Body, names: Iterable[str]) -> Body:
    for name in names:
        body = ADAPTATIONS[name].applied(body)
    return body


def was_truncated(body: Body, *, tokens_read: int) -> bool:
    """Whether the model read only a part of the request, as Ollama does with no error.

    It then reads its whole context or half of it, which is a power of two, and fewer tokens than there were words.
    """
    if tokens_read < SMALLEST_CONTEXT or tokens_read - 2 ** (tokens_read.bit_length() - 1) > KEPT_TOKENS:
        return False
    words = sum(len(re.findall(r"\w+|[^\w\s]+", text_of(turn.get("content")))) for turn in body["messages"])
    return words > 1.1 * tokens_read


def shape_of(body: Body) -> str:
    """Identifies a request's model and options, whatever its texts say.

    An adaptation is kept for one shape, since a model may refuse an option only at some values or beside another.
    """
    shape = {name: value for name, value in body.items() if name != "messages"} | {"tools": "tools" in body}
    match body.get("response_format"):
        case {"json_schema": dict(wrapper)}:
            shape["response_format"] = {"strict": wrapper.get("strict")}
    return digest(shape)[:16]


def _meanings(status: int, words: str) -> Iterator[Failure | Adaptation]:
    for quirk in QUIRKS:
        if status in quirk.statuses and re.search(quirk.words, words, re.IGNORECASE | re.DOTALL):
            yield quirk.means
