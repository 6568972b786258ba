"""What a span says about its trace: in our attributes, or OpenTelemetry's, OpenInference's, LangSmith's or Vercel's."""

from contextlib import suppress
from typing import Any

from evolution.core.text import digest, shorten, storable_json
from evolution.core.traffic.context import CONTEXT_FIELDS
from evolution.core.traffic.spans import BODY_FIELDS, Rank, SpanFacts, Standing
from evolution.core.traffic.traces import ENDED_IN_ERROR
from evolution.formats.traces.messages import read_messages
from evolution.formats.traces.span_texts import Said, answered_in, asked_in, decoded

OWN_FIELDS = {
    *("session", "iteration", "final", "variant", "deployment", "environment", "segment", "model"),
    *("passed", "score", "cost", "issues", "input", "output", "expected", "feedback"),
    *("turn", *CONTEXT_FIELDS),
}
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
INSTRUCTIONS = ("system", "developer")
LONGEST_ERROR = 500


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
) -> SpanFacts:
    """Ranks each value by its standing, then the root above its children, then the latest, but the first input."""
    if "metadata" in attributes and isinstance(metadata := decoded(attributes["metadata"]), dict):
        attributes = {f"metadata.{key}": value for key, value in metadata.items()} | attributes
    kind, found = _kind(attributes), {}
    # A graph's nodes and edges pass its state and their own names around.
    is_node = "metadata.langgraph_node" in attributes or "langsmith.metadata.langgraph_node" in attributes
    if kind not in ASIDES and not (kind in ENCLOSING and is_node and not is_root):
        # A value that is nested too deeply to read costs its span's texts, and not the whole request.
        with suppress(RecursionError):
            found = _texts(attributes, encloses=kind in ENCLOSING)
    elif kind == "prompt" and isinstance(filled := decoded(attributes.get("gen_ai.prompt")), dict):
        found["variables"] = Standing.STANDARD, filled
    if isinstance(filled := decoded(attributes.get("llm.prompt_template.variables")), dict):
        found["variables"] = Standing.STANDARD, filled
    if error is not None:
        found["feedback"] = Standing.GUESS, shorten(f"{ENDED_IN_ERROR} {error}".strip(), LONGEST_ERROR)
    for key in sorted(attributes.keys() & PREFERENCE.keys(), key=PREFERENCE.__getitem__):
        if (value := attributes[key]) in (None, ""):
            continue
        if key in OWN_NAMES:
            found[OWN_NAMES[key]] = Standing.OWN, value
        elif not (kind in ASIDES and STANDARD_FIELDS[key] == "model"):
            found[STANDARD_FIELDS[key]] = Standing.STANDARD, value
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
    tokens, has_failed = _tokens(attributes), error is not None
    reply = digest(reply_id)[:16] if tokens and kind not in ENCLOSING and (reply_id := _reply_id(attributes)) else ""
    return SpanFacts(trace_id, span_id, start_ns, end_ns, tokens, kind in ENCLOSING, claims, inside, has_failed, reply)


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


def _texts(attributes: dict[str, Any], *, encloses: bool) -> dict[str, tuple[Standing, Any]]:
    asked = asked_in(attributes, encloses=encloses)
    answered = answered_in(attributes, asked)
    found = {"input": (asked.standing, asked.text or None), "output": (answered.standing, answered.text)}
    if encloses and asked.text:
        # Claimed even when empty, or an inner step's arguments would pass for the agent's.
        found["variables"] = Standing.GUESS, asked.state
    elif not encloses and (transcript := _transcript(attributes, asked, answered)):
        found["transcript"] = Standing.STANDARD, transcript
    return found


def _transcript(attributes: dict[str, Any], asked: Said, answered: Said) -> list[dict[str, Any]]:
    """Returns a model call's messages, if they hold more than its instructions, the input and the output."""
    if len(asked.turns) < 2 or sum(turn["role"] not in INSTRUCTIONS for turn in asked.turns) < 2:
        return []
    instructions = decoded(attributes.get("gen_ai.system_instructions"))
    is_apart = instructions and asked.turns[0]["role"] not in INSTRUCTIONS
    return [*(read_messages({"parts": instructions}, "system") if is_apart else []), *asked.turns, *answered.turns]


def _tokens(attributes: dict[str, Any]) -> int | None:
    for keys in TOKEN_PARTS:
        is_given = not attributes.keys().isdisjoint(keys)
        if is_given and (counts := [count for key in keys if isinstance(count := attributes.get(key), int)]):
            return sum(counts)
    return None
