"""OTLP/HTTP requests and answers, in protobuf and JSON."""

import base64
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK, Status
from opentelemetry.proto.trace.v1.trace_pb2 import Span as ProtoSpan

from evolution.core.errors import Invalid, TooLarge
from evolution.core.traffic.spans import SpanFacts
from evolution.formats.request_sizes import check_json, check_protobuf
from evolution.formats.traces.span_conventions import facts_of

PROTOBUF, JSON = "application/x-protobuf", "application/json"
LARGEST_UNPACKED = 64 * 2**20
MOST_WARNINGS = 8
ID_FIELDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")


def unpacked(body: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(body)) as stream:
            whole = stream.read(LARGEST_UNPACKED + 1)
    except (OSError, EOFError, zlib.error):
        raise Invalid("The body is not gzip, or it is cut off.") from None
    if len(whole) > LARGEST_UNPACKED:
        raise TooLarge(f"The body unpacks to over {LARGEST_UNPACKED // 2**20} MB. Send smaller batches.")
    return whole


def read_spans(body: bytes, content_type: str) -> Iterator[SpanFacts]:
    request = ExportTraceServiceRequest()
    try:
        if content_type == PROTOBUF:
            check_protobuf(body, request.DESCRIPTOR)
            request.ParseFromString(body)
        else:
            check_json(body)
            json_format.ParseDict(
                dict(json.loads(body, object_hook=_ids_as_base64)), request, ignore_unknown_fields=True
            )
    except (DecodeError, json_format.ParseError, ValueError, TypeError, RecursionError) as error:
        raise Invalid(f"The body is not an OTLP trace request in {content_type} ({type(error).__name__}).") from None
    for resource_spans in request.resource_spans:
        shared = _attributes(resource_spans.resource.attributes)
        for scope, span in ((each.scope.name, span) for each in resource_spans.scope_spans for span in each.spans):
            is_root = not any(parent := span.parent_span_id)
            # Behind a traced gateway, the agent's outermost span has a parent, which is sent elsewhere.
            is_outermost = is_root or span.flags & SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
            yield facts_of(
                shared | _attributes(span.attributes),
                trace_id=span.trace_id.hex(),
                span_id=span.span_id.hex(),
                is_root=is_root,
                start_ns=span.start_time_unix_nano,
                end_ns=span.end_time_unix_nano,
                parent_id=parent.hex(),
                error=_error_of(span) if is_outermost and span.status.code == Status.STATUS_CODE_ERROR else None,
                scope=scope,
                has_dropped=span.dropped_attributes_count > 0,
            )


def _error_of(span: ProtoSpan) -> str:
    """Returns a failed span's message, without the stack trace that some senders add."""
    events = (_attributes(event.attributes) for event in reversed(span.events))
    message = span.status.message or next(filter(None, (event.get("exception.message") for event in events)), "")
    return str(message).partition("Traceback (most recent call last)")[0]


def write_answer(content_type: str, *, rejections: Sequence[str], warnings: Sequence[str]) -> bytes:
    """Takes the reason for each rejected span. The protocol has room for one message, which gives the last."""
    message = " ".join([*rejections[-1:], *warnings[:MOST_WARNINGS]])
    partly = ExportTracePartialSuccess(rejected_spans=len(rejections), error_message=message) if message else None
    answer = ExportTraceServiceResponse(partial_success=partly)
    return answer.SerializeToString() if content_type == PROTOBUF else json_format.MessageToJson(answer).encode()


def write_refusal(content_type: str, message: str) -> bytes:
    """A google.rpc.Status. Its message is field 2, as a partial success's is, which saves a dependency."""
    if content_type == PROTOBUF:
        return ExportTracePartialSuccess(error_message=message).SerializeToString()
    return json.dumps({"message": message}).encode()


def _ids_as_base64(node: dict[str, Any]) -> dict[str, Any]:
    """OTLP spells ids in hex, where protobuf's own JSON has base64. Some senders use that, and its length shows it."""
    for name in ID_FIELDS:
        if isinstance(given := node.get(name), str) and len(given) in (16, 32):
            node[name] = base64.b64encode(bytes.fromhex(given)).decode()
    return node


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _value(pair.value) for pair in pairs}


def _value(given: AnyValue) -> Any:
    match kind := given.WhichOneof("value"):
        case None | "bytes_value":
            return None
        case "array_value":
            return [_value(item) for item in given.array_value.values]
        case "kvlist_value":
            return _attributes(given.kvlist_value.values)
    return getattr(given, kind)
