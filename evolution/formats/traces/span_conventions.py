"""What a span says about its trace: in our attributes, or OpenTelemetry's, OpenInference's, LangSmith's or Vercel's."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from evolution.core.dialects import MessageReader, failure_in
from evolution.core.dialects.bodies import FAILED_ENDINGS
from evolution.core.inputs import INSTRUCTING, attachments_in, decoded, text_in
from evolution.core.text import as_text, digest, shorten, storable_json
from evolution.core.traffic.exchanges import with_messages_read
from evolution.core.traffic.spans import BODY_FIELDS, Rank, SpanFacts, Standing
from evolution.core.traffic.traces import ENDED_IN_ERROR, TraceReport
from evolution.formats.traces.span_texts import FLATTENED, Said, answered_in, asked_in

OWN_FIELDS = TraceReport.model_fields.keys() - {"trace_id", "at", "phases"}
EXCHANGE_FIELDS = ("input", "output", "transcript")
# A framework that lets its user set no attribute passes a run's metadata on: under a prefix, or as one JSON object.
METADATA_PREFIXES = ("langsmith.metadata.", "ai.telemetry.metadata.", "ai.settings.context.", "metadata.")
OWN_NAMES = {f"{prefix}gepa.{name}": name for prefix in (*METADATA_PREFIXES, "") for name in OWN_FIELDS}
THREADS = ("thread_id", "session_id", "conversation_id", "sessionId")
# For each field, the first of these that a span has.
STANDARD_NAMES = {
    "session": (
        *("session.id", "gen_ai.conversation.id"),
        *(prefix + name for prefix in METADATA_PREFIXES for name in THREADS),
    ),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "model": ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "ai.model.id"),
}
TEMPLATE_VARIABLES = "llm.prompt_template.variables"
STANDARD_FIELDS = {key: name for name, keys in STANDARD_NAMES.items() for key in keys}
# Where a span has two names for one field, the later in this order is taken.
PREFERENCE = {key: place for place, key in enumerate([*reversed(STANDARD_FIELDS), *OWN_NAMES])}
TOKEN_PARTS = (
    ("llm.token_count.total",),
    ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"),
    ("llm.token_count.prompt", "llm.token_count.completion"),
    ("ai.usage.inputTokens", "ai.usage.outputTokens"),
    ("ai.usage.promptTokens", "ai.usage.completionTokens"),
)
ENCLOSING = {"AGENT", "CHAIN", "chain", "parser", "invoke_agent", "invoke_workflow", "agent_step"}
TOOLS = {"TOOL", "tool", "execute_tool"}
# What these take and give is not what the user asked or was told.
ASIDES = {
    *TOOLS,
    *("RETRIEVER", "EMBEDDING", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT"),
    *("retriever", "retrieval", "embedding", "embeddings", "rerank", "prompt"),
}
# What OpenInference sends in place of a text or an image that it was told to hide.
HIDDEN = "__REDACTED__"
HIDDEN_WARNING = f"Texts that the instrumentation hid, as {HIDDEN}, were left out, so those traces cannot be replayed."
DROPPED_WARNING = "A span lost attributes, so its trace may lack values. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."
CUT_WARNING = "A span's messages were cut off, and so were not read. Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
MESSAGE_LISTS = ("gen_ai.input.messages", "gen_ai.output.messages", "pydantic_ai.all_messages", "ai.prompt.messages")
MESSAGES_AS_JSON = re.compile(r'\[?\{"(?:role|messages|model|contents)":')
FINISH_REASONS = ("gen_ai.response.finish_reasons", "llm.finish_reason", "gen_ai.completion.0.finish_reason")
MAY_HAVE_FAILED = re.compile(f'"(?:blockReason|{"|".join(FAILED_ENDINGS)})[":]')
LONGEST_ERROR = 500

Found = dict[str, tuple[Standing, Any]]
"""The value that a span has for each of a trace's fields."""


def facts_of(
    attributes: dict[str, Any],
    *,
    trace_id: str,
    span_id: str,
    is_root: bool,
    start_ns: int,
    end_ns: int,
    parent_id: str = "",
    error: str | None = None,
    scope: str = "",
    has_dropped: bool = False,
) -> SpanFacts:
    """Ranks each value by its standing, then the root above its children, then the latest, but the first input."""
    if "metadata" in attributes and isinstance(metadata := decoded(attributes["metadata"]), dict):
        attributes = {f"metadata.{key}": value for key, value in metadata.items()} | attributes
    kind, found, reader, warnings = _kind(attributes), {}, MessageReader(), list[str]()
    attributes = _whole_ones(attributes, warnings, has_dropped=has_dropped)
    # A graph's nodes and edges pass its state and their own names around.
    is_node = "metadata.langgraph_node" in attributes or "langsmith.metadata.langgraph_node" in attributes
    if kind not in ASIDES and not (kind in ENCLOSING and is_node and not is_root):
        # A value that is nested too deeply to read costs its span's texts, and not the whole request.
        with suppress(RecursionError):
            found = _texts(attributes, reader, warnings, encloses=kind in ENCLOSING)
            if is_root and error is None:
                error = _failure(attributes) or None
    elif kind == "prompt" and isinstance(filled := decoded(attributes.get("gen_ai.prompt")), dict):
        found["variables"] = Standing.STANDARD, filled
    if TEMPLATE_VARIABLES in attributes and isinstance(filled := decoded(attributes[TEMPLATE_VARIABLES]), dict):
        found["variables"] = Standing.STANDARD, filled
    if error is not None:
        found["feedback"] = _as_feedback(error)
    own = {}
    for key in sorted(attributes.keys() & PREFERENCE.keys(), key=PREFERENCE.__getitem__):
        if (value := attributes[key]) in (None, "", HIDDEN):
            continue
        if key in OWN_NAMES:
            own[OWN_NAMES[key]] = value
        elif not (kind in ASIDES and STANDARD_FIELDS[key] == "model"):
            found[STANDARD_FIELDS[key]] = Standing.STANDARD, value
    found = _with_own(found, own, reader) if own else found
    claims: dict[str, tuple[Rank, Any]] = {
        name: (
            [int(standing), int(is_root), -start_ns if name in ("input", "variables") else end_ns, span_id],
            # A report makes its own texts storable.
            value if name in BODY_FIELDS else storable_json(value),
        )
        for name, (standing, value) in found.items()
        if value not in (None, "")
    }
    inside = None if is_root else "" if kind in TOOLS else parent_id
    tokens, convention = _tokens(attributes)
    is_call = tokens and kind not in ENCLOSING
    reply = digest(reply_id)[:16] if is_call and (reply_id := _reply_id(attributes)) else ""
    return SpanFacts(
        *(trace_id, span_id, start_ns, end_ns, tokens, kind in ENCLOSING, claims, inside, error is not None, reply),
        instrumentation=_instrumentation(scope, convention) if is_call else "",
        warnings=(*warnings, *reader.warnings),
    )


@lru_cache(maxsize=64)
def _instrumentation(scope: str, convention: str) -> str:
    return digest([scope, convention])[:6]


def _whole_ones(attributes: dict[str, Any], warnings: list[str], *, has_dropped: bool) -> dict[str, Any]:
    """Leaves out the messages that are known to be incomplete, in which the last question may be an old one."""
    if has_dropped:
        sides = ("input", "output") if attributes.get("output.value") else ("input",)
        attributes = {key: each for key, each in attributes.items() if not any(FLATTENED[s].match(key) for s in sides)}
        warnings.append(DROPPED_WARNING)
        match decoded(attributes.get("output.value")):
            case {"usage": {"total_tokens": int(tokens)}}:
                attributes.setdefault("llm.token_count.total", tokens)
    for key in MESSAGE_LISTS:
        if isinstance(text := attributes.get(key), str) and text.startswith("[{") and text.rstrip()[-1] != "]":
            attributes = attributes | {key: None}
            warnings.append(CUT_WARNING)
    return attributes


def _failure(attributes: dict[str, Any]) -> str:
    """Says why a model's reply was no answer, though its span succeeded."""
    match next(filter(None, map(attributes.get, FINISH_REASONS)), None):
        case [str(reason), *_] | str(reason):
            return failure_in({"role": "assistant", "finish_reason": reason})
    reply = str(attributes.get("gen_ai.output.messages") or attributes.get("output.value"))
    # Looking for the words is far quicker than parsing every reply again.
    return failure_in(decoded(reply)) if MAY_HAVE_FAILED.search(reply) else ""


def _as_feedback(error: str) -> tuple[Standing, str]:
    return Standing.GUESS, shorten(f"{ENDED_IN_ERROR} {error}".strip(), LONGEST_ERROR)


def _with_own(found: Found, own: dict[str, Any], reader: MessageReader) -> Found:
    """Adds the values of our own attributes, whose messages and error are read as a report's are."""
    derived: Found = {}
    # An error's message is kept only as feedback, which is redacted.
    error = as_text(own.pop("error", "")) or None
    if (texts := {name: own[name] for name in EXCHANGE_FIELDS if name in own}) or error:
        # A value that cannot be read is left as it is, for the trace's own check to reject.
        with suppress(ValidationError, RecursionError):
            report = with_messages_read(TraceReport(session="span", error=error, **texts), reader)
            own |= {name: getattr(report, name) for name in texts}
            derived = {name: (Standing.GUESS, value) for name in EXCHANGE_FIELDS if (value := getattr(report, name))}
            if report.error:
                own["error"], derived["feedback"] = True, _as_feedback("" if report.error is True else report.error)
    given = {name: claim for name, claim in found.items() if claim[1] is not None}
    return derived | given | {name: (Standing.OWN, value) for name, value in own.items()}


def _reply_id(attributes: dict[str, Any]) -> str:
    """Returns the provider's id for a reply. OpenInference and LangSmith have it only inside the reply's JSON."""
    if isinstance(given := attributes.get("gen_ai.response.id"), str):
        return given
    match decoded(attributes.get("output.value") or attributes.get("gen_ai.completion")):
        case {"llm_output": {"id": str(found)}} | {"id": str(found)}:
            return found
    return ""


def _kind(attributes: dict[str, Any]) -> str:
    if kind := attributes.get("openinference.span.kind") or attributes.get("langsmith.span.kind"):
        return str(kind)
    if not (operation := str(attributes.get("ai.operationId", ""))):
        return str(attributes.get("gen_ai.operation.name"))
    if operation == "ai.toolCall":
        return "execute_tool"
    if operation.startswith(("ai.embed", "ai.rerank")):
        return "embeddings"
    return "chat" if ".do" in operation else "invoke_agent"


def _texts(attributes: dict[str, Any], reader: MessageReader, warnings: list[str], *, encloses: bool) -> Found:
    asked = asked_in(attributes, reader, encloses=encloses)
    if isinstance(asked.text, str) and MESSAGES_AS_JSON.match(asked.text) and decoded(asked.text) == asked.text:
        asked = Said()
        warnings.append(CUT_WARNING)
    answered = answered_in(attributes, reader, asked)
    found = {"input": (asked.standing, asked.text or None), "output": (answered.standing, answered.text)}
    if encloses and asked.text:
        # Claimed even when empty, or an inner step's arguments would pass for the agent's.
        found["variables"] = Standing.GUESS, asked.state
    elif not encloses and (transcript := _transcript(attributes, reader, asked, answered)):
        found["transcript"] = Standing.STANDARD, transcript
    if HIDDEN in "".join([value for value in attributes.values() if isinstance(value, str)]):
        warnings.append(HIDDEN_WARNING)
        # Without its hidden image, a question would be judged and replayed as another.
        partial = ("input", "transcript") if "image" in reader.unread else ()
        return {name: claim for name, claim in found.items() if name not in partial and HIDDEN not in as_text(claim[1])}
    return found


def _transcript(attributes: dict[str, Any], reader: MessageReader, asked: Said, answered: Said) -> list[dict[str, Any]]:
    """Returns a model call's messages, if they hold more than its instructions, the input and the output."""
    if len(asked.turns) < 2 or sum(turn["role"] not in INSTRUCTING for turn in asked.turns) < 2:
        return []
    instructions = decoded(attributes.get("gen_ai.system_instructions"))
    is_apart = instructions and asked.turns[0]["role"] not in INSTRUCTING
    turns = [*(reader.messages({"parts": instructions}, "system") if is_apart else []), *asked.turns, *answered.turns]
    return [turn if attachments_in(turn) else turn | {"content": text_in(turn)} for turn in turns]


def _tokens(attributes: dict[str, Any]) -> tuple[int | None, str]:
    """Returns a span's tokens, and the name of an attribute that told them."""
    for keys in TOKEN_PARTS:
        is_given = not attributes.keys().isdisjoint(keys)
        if is_given and (counts := [count for key in keys if isinstance(count := attributes.get(key), int)]):
            return sum(counts), keys[0]
    return None, ""
