"""Recognises messages, and finds them in the bodies of requests and replies."""

from typing import Any

from evolution.core.dialects.parts import CALLS, KINDS, RESULTS, first
from evolution.core.inputs import decoded
from evolution.core.text import as_text

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **{"human": "user", "customer": "user", "function": "tool", "observation": "tool"},
    **dict.fromkeys(("ai", "model", "gpt", "bot", "chatbot", "agent"), "assistant"),
}
CONTENT_KEYS = ("parts", "content", "blocks", "text", "message", "value", "refusal")
CONVERSATION_KEYS = ("messages", "contents", "conversations", "input")
INSTRUCTION_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
# An object with any other key is somebody's data, in which a conversation is only one field.
REQUEST_KEYS = frozenset(
    {
        *(*CONVERSATION_KEYS, *INSTRUCTION_KEYS, "model", "modelId", "stream", "stream_options", "store", "metadata"),
        *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "toolConfig", "response_format"),
        *("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "max_output_tokens", "n", "seed"),
        *("stop", "stop_sequences", "frequency_penalty", "presence_penalty", "reasoning", "reasoning_effort"),
        *("thinking", "config", "generationConfig", "safetySettings", "inferenceConfig", "previous_response_id"),
    }
)
# The reasons for which a provider ends a reply that is no answer. Gemini may add its own after a colon.
FAILED_ENDINGS = (
    *("error", "content_filter", "content-filter", "content_filtered", "refusal", "guardrail_intervened"),
    "sensitive",
    *("SAFETY", "IMAGE_SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "RECITATION", "SPII", "MALFORMED_FUNCTION_CALL"),
)


def role_of(name: Any) -> str | None:
    """Gives the role that a name stands for, such as LangChain's AIMessageChunk. None for an unknown one."""
    return ROLES.get(str(name).strip().lower().removesuffix("chunk").removesuffix("message"))


def unwrapped(given: Any) -> tuple[Any, dict[str, Any]] | None:
    """Returns the role that a message names, and its fields. None if it is no message."""
    match given:
        case {"role": role}:
            return role, given
        case {"kwargs": dict(fields), "id": [*_, str(role)]} | {"type": str(role), "data": dict(fields)}:
            return fields.get("role") or role, fields
        case {"message": dict(inner)}:
            return unwrapped(inner) or (None, inner)
        case {"from": "function_call", "value": call} if isinstance(call := decoded(call), dict | list):
            return "assistant", {"tool_calls": call}
        case {"type": role, "content": _} | {"from": role, "value": _} | {"speaker": role} if role_of(role):
            return role, given
        case {"type": str(kind)} if kind in RESULTS:
            return "tool", {"parts": [given]}
        case {"type": str(kind)} if kind in CALLS or kind == "reasoning":
            return "assistant", {"parts": [given]}
        case {"parts": list()} | {"tool_calls": list()}:
            return None, given
        case [str(role), content] if role_of(role):
            return role, {"content": content}
    return None


def is_messages(given: Any) -> bool:
    """Says whether a value is surely a message or a list of them, and not data that has a `role` or a `type`."""
    match given:
        case [[dict(), *_] as only_one_of_a_batch]:
            return is_messages(only_one_of_a_batch)
        case [*items]:
            is_typed = (unwrapped(each) or (isinstance(each, dict) and "type" in each) for each in items)
            return any(map(_is_message, items)) and all(is_typed)
    return _is_message(given)


def _is_message(given: Any) -> bool:
    role, fields = unwrapped(given) or (None, {})
    if role is None:
        return isinstance(parts := fields.get("parts"), list) and any(_is_text_part(each) for each in parts)
    if fields.get("parts") == [given]:
        return not given.keys().isdisjoint(("call_id", "arguments", "input", "args"))
    return bool(role_of(role)) and not fields.keys().isdisjoint((*CONTENT_KEYS, "tool_calls", "function_call"))


def _is_text_part(given: Any) -> bool:
    return isinstance(given, dict) and given.keys() == {"text"}


def conversation_key(body: dict[str, Any]) -> str | None:
    """Names the field of an object that holds its conversation."""
    is_responses_request = "model" in body and isinstance(body.get("input"), str)
    found = (key for key in CONVERSATION_KEYS if isinstance(body.get(key), list) and is_messages(body[key]))
    return next(found, "input" if is_responses_request else None)


def request_in(body: Any) -> list[Any] | None:
    """Returns the instructions and the messages of a request's body."""
    if not (isinstance(body, dict) and body.keys() <= REQUEST_KEYS and (key := conversation_key(body))):
        return None
    messages = body[key] if isinstance(body[key], list) else [body[key]]
    config = body["config"] if isinstance(body.get("config"), dict) else {}
    if not (instructions := first(config | body, *INSTRUCTION_KEYS)):
        return messages
    fields = instructions if isinstance(instructions, dict) else {"content": instructions}
    return [fields | {"role": "system"}, *messages]


def reply_in(body: Any) -> list[Any] | None:
    """Returns the messages of a reply, given its whole body or only its parts. Of several choices, the first counts."""
    match body:
        case {"choices": [{"message": dict(message)}, *_]} | {"output": {"message": dict(message)}}:
            return [{"role": "assistant"} | message]
        case {"candidates": [{"content": {"parts": list(parts)}}, *_]}:
            return [{"role": "assistant", "parts": parts}]
        case {"generations": [[{"message": dict(message)}, *_], *_] | [{"message": dict(message)}, *_]}:
            return [message]
        case {"candidates": [{"finishReason": _} | {"finish_reason": _}, *_]}:
            return []
        case {"generations": [[{"text": str(text)}, *_], *_]} | {"choices": [{"text": str(text), "finish_reason": _}]}:
            return [{"role": "assistant", "content": text}]
        case {"object": "response", "output": list(items)} | {
            "output": [{"type": "message" | "reasoning"}, *_] as items
        }:
            return list(items)
        case {"choices": [] | [{"finish_reason": _}]} | {"type": "error"} | {"promptFeedback": _} if failure_in(body):
            return []
        case [_, *_] if _are_parts(body):
            return [{"role": "assistant", "parts": body}]
    return None


def _are_parts(items: list[Any]) -> bool:
    kinds = [str(each.get("type")) if isinstance(each, dict) and "role" not in each else None for each in items]
    if None in kinds:
        return False
    said = ("text", "thinking", "input", "args", "arguments", "refusal")
    return any(kind in KINDS and not each.keys().isdisjoint(said) for kind, each in zip(kinds, items, strict=True))


def failure_in(body: Any) -> str:
    """Says why a reply that came with a 200 is no answer. It is empty for any other value."""
    match body:
        case {"error": error, "object": _} | {"error": error, "type": "error"} | {"error": error, "choices": _} if (
            error
        ):
            return _message_of(error)
        case {"choices": [{"error": error}, *_]} if error:
            return _message_of(error)
        case {"error": {"message": str(), "code": _} as error} if len(body) == 1:
            return _message_of(error)
        case {"promptFeedback": {"blockReason": str(reason)}}:
            return f"The provider blocked the request with {reason}."
        case (
            {"choices": [{"finish_reason": reason}, *_]}
            | {"candidates": [{"finishReason": reason} | {"finish_reason": reason}, *_]}
            | {"incomplete_details": {"reason": reason}}
            | {"role": "assistant", "finish_reason": reason}
            | {"role": "assistant", "stop_reason": reason}
            | {"response_metadata": {"finish_reason": reason} | {"stop_reason": reason}}
            | {"output": {"message": _}, "stopReason": reason}
        ) if str(reason).partition(":")[0] in FAILED_ENDINGS:
            return f"The provider ended the reply with {reason}."
        case [*_, dict(last)]:
            return failure_in(last)
    return ""


def _message_of(error: Any) -> str:
    return as_text((error.get("message") or error) if isinstance(error, dict) else error)
