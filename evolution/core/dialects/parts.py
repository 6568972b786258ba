"""Reads one part of a message's content: a text, an attachment, a tool call or a tool's result."""

import base64
import mimetypes
import re
from collections.abc import Callable, Iterator
from typing import Any

from evolution.core.text import as_text

Piece = dict[str, Any]
"""A content part, a tool call or a tool's message, in OpenAI's form."""

TEXTS = ("text", "input_text", "output_text", "refusal", "text-plain")
CALLS = ("tool_use", "tool_call", "tool-call", "function_call", "custom_tool_call", "function", "custom")
RESULTS = (
    *("tool_result", "tool-result", "tool-error", "tool_call_response"),
    *("function_response", "function_call_output", "custom_tool_call_output"),
)
ATTACHMENTS = (
    *("image", "image_url", "image-url", "input_image", "audio", "input_audio"),
    *("file", "input_file", "document", "media", "blob", "binary", "uri"),
)
# Reasoning is no part of an answer, and only the model that wrote it would take it back.
UNSPOKEN = ("thinking", "redacted_thinking", "reasoning", "step-start", "cache_point")
KINDS = frozenset({*TEXTS, *CALLS, *RESULTS, *ATTACHMENTS, *UNSPOKEN})
# Gemini and Bedrock give a part no type, and name it by its one key.
KIND_BY_KEY = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_use"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data", "document"), "file"),
    **{"image": "image", "reasoningContent": "reasoning", "cachePoint": "cache_point"},
}
ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
MEDIA_TYPE_KEYS = ("media_type", "mime_type", "mediaType", "mimeType", "contentType")
PLACE_KEYS = (
    *("url", "image_url", "image", "uri", "fileUri", "file_uri", "file_url"),
    *("data", "base64", "bytes", "file_data", "content"),
)
SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
# A tracer may put a placeholder, such as __REDACTED__, where the data was.
BASE64 = re.compile(r"(?!__[A-Z])[\w+/=\s-]+", re.ASCII)
IMAGE_OPENINGS = {"/9j/": "image/jpeg", "R0lG": "image/gif", "UklG": "image/webp"}


def first(fields: dict[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) not in (None, "")), "")


def is_canonical(part: Any) -> bool:
    match part:
        case {"type": "text", "text": str()}:
            return set(part) <= {"type", "text", "cache_control"}
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return url.startswith(("data:", "http"))
        case {"type": "input_audio" | "file" as kind}:
            return isinstance(part.get(kind), dict)
    return False


def pieces_of(content: Any, unread: Callable[[str], None]) -> Iterator[Piece]:
    """Reads a message's content. It passes the type of each part that it cannot read to `unread`."""
    if isinstance(content, dict) and str(content.get("type")) not in KINDS:
        content = as_text(content)
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            yield from [part] if is_canonical(part) else _pieces(*_typed(part), unread)
        elif part not in (None, ""):
            yield text_part(part)


def text_part(text: Any) -> Piece:
    return {"type": "text", "text": as_text(text)}


def to_call(given: dict[str, Any]) -> Piece:
    """A call with no id gets an empty one, for the reader to fill."""
    tool = inner if isinstance(inner := first(given, "function", "custom"), dict) else given
    name, arguments = first(tool, "name", "toolName"), first(tool, "arguments", "args", "input")
    function = {"name": as_text(name), "arguments": as_text(arguments or {})}
    return {"id": as_text(first(given, *ID_KEYS)), "type": "function", "function": function}


def to_result(given: dict[str, Any], unread: Callable[[str], None]) -> Piece:
    result = first(given, "result", "response", "output", "content", "errorText", "error")
    match result:
        case {"type": "text" | "json" | "error-text" | "error-json" | "content", "value": value} | [{"json": value}]:
            result = value
    if result and isinstance(result, list) and all(map(_is_part, result)):
        pieces = list(pieces_of(result, unread))
        if any("text" not in piece for piece in pieces):
            unread("an attachment in a tool's result")
        result = "\n".join(piece["text"] for piece in pieces if "text" in piece)
    message = {"role": "tool", "tool_call_id": as_text(first(given, *ID_KEYS)), "content": as_text(result)}
    return message | ({"name": as_text(name)} if (name := first(given, "name", "toolName")) else {})


def to_tool(given: dict[str, Any]) -> dict[str, Any] | None:
    """Returns None for what is no function, such as a provider's own search."""
    match given:
        case {"type": "function", "function": {"name": str()}}:
            return given
        case {"name": str(name)} if isinstance(schema := first(given, *SCHEMA_KEYS), dict):
            described = {key: given[key] for key in ("description", "strict") if given.get(key) is not None}
            return {"type": "function", "function": {"name": name, **described, "parameters": _json_schema(schema)}}
        case {"name": str(name), "description": str(description)} if given.get("type", "function") == "function":
            return {"type": "function", "function": {"name": name, "description": description}}
    return None


def to_tool_choice(given: Any) -> Any:
    match given:
        case {"type": "auto" | "none" | "any" as kind}:
            return "required" if kind == "any" else kind
        case {"name": str(name)}:
            return {"type": "function", "function": {"name": name}}
    return given


def _json_schema(schema: Any) -> Any:
    """Gemini writes the names of types in capitals."""
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _json_schema(value)
        for key, value in schema.items()
    }


def _is_part(given: Any) -> bool:
    """Tells a part from a record that a tool returned, which may have a `type` or a `text` too."""
    match given:
        case {"type": "text" | "input_text", "text": str()} | {"type": "search_result", "content": list()}:
            return True
        case {"type": str(kind)}:
            return kind in ATTACHMENTS and not given.keys().isdisjoint(("source", "image_url", "data", "file_data"))
    return isinstance(given, dict) and given.keys() == {"text"}


def _typed(part: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind := first(part, "type", "block_type"):
        return str(kind), part
    for key, kind in KIND_BY_KEY.items():
        if isinstance(part.get(key), dict):
            return kind, part[key]
    if part.get("text") is not None:
        return "reasoning" if part.get("thought") else "text", part
    return next((key for key, value in part.items() if value is not None), "reasoning"), {}


def _pieces(kind: str, part: dict[str, Any], unread: Callable[[str], None]) -> Iterator[Piece]:
    source = part["source"] if isinstance(part.get("source"), dict) else {}
    if kind in TEXTS:
        text = first(part, "text", "content", "refusal")
        yield from [text_part(text.get("value", text) if isinstance(text, dict) else text)] if text else []
    elif kind in CALLS:
        yield to_call(part)
    elif kind in RESULTS:
        yield to_result(part, unread)
    elif "toolInvocation" in part or (kind.startswith(("tool-", "dynamic-tool")) and part.keys() & {"input", "state"}):
        # In Vercel's UI messages, one part holds a call and its result.
        call = inner if isinstance(inner := part.get("toolInvocation"), dict) else part
        yield to_call({"toolName": kind.removeprefix("tool-")} | call)
        yield from [to_result(call, unread)] if call.keys() & {"result", "output", "errorText"} else []
    elif kind == "search_result" or source.get("type") in ("text", "content") or part.get("source_type") == "text":
        yield from pieces_of(first(part, "title"), unread)
        yield from pieces_of(first(source or part, "data", "content", "text"), unread)
    elif kind in ATTACHMENTS and (attachment := _attachment(kind, part | source)):
        yield attachment
    elif kind not in UNSPOKEN:
        unread(kind)


def _attachment(kind: str, part: dict[str, Any]) -> Piece | None:
    """Returns None for one that a chat request cannot hold, such as a video or a file in a provider's store."""
    place, media_type = first(part, *PLACE_KEYS), str(first(part, *MEDIA_TYPE_KEYS))
    if isinstance(place, dict):
        place = first(place, *PLACE_KEYS)
    if kind == "input_file" and part.get("file_id"):
        return {"type": "file", "file": {"file_id": part["file_id"]}}
    if not (place and isinstance(place, str)):
        return None
    if place.startswith("data:"):
        media_type, place = place[5:].partition(";")[0], place.partition(",")[2]
    media_type = media_type or mimetypes.types_map.get(f".{part.get('format')}", "")
    is_image = "image" in kind or part.get("modality") == "image" or media_type.startswith("image/")
    if "://" in place[:12]:
        return _image(place, part) if is_image and place.startswith("http") else None
    if not BASE64.fullmatch(place):
        return None
    # Google's own library writes the URL-safe alphabet.
    encoded = place.replace("-", "+").replace("_", "/")
    if is_image:
        return _image(f"data:{media_type or IMAGE_OPENINGS.get(place[:4], 'image/png')};base64,{encoded}", part)
    if media_type in AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": encoded, "format": AUDIO_FORMATS[media_type]}}
    if media_type.startswith("text/"):
        try:
            return text_part(base64.b64decode(encoded, validate=True).decode())
        except ValueError:
            return None
    if media_type not in ("", "application/pdf"):
        return None
    name = as_text(first(part, "filename", "title", "name") or "document.pdf")
    return {"type": "file", "file": {"filename": name, "file_data": f"data:application/pdf;base64,{encoded}"}}


def _image(url: str, part: dict[str, Any]) -> Piece:
    detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
    return {"type": "image_url", "image_url": {"url": url} | detail}
