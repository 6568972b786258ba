import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from evolution.core.errors import TooLarge
from evolution.formats.request_sizes import MOST_VALUES, check_json, check_protobuf


def test_marks_inside_a_text_are_not_values():
    text = '{["a", \\' * MOST_VALUES
    check_json(json.dumps([text, 1]).encode())
    with pytest.raises(TooLarge):
        check_json(json.dumps([text, *[1] * MOST_VALUES]).encode())


def test_a_protobufs_fields_are_counted_and_its_texts_are_not():
    request = ExportTraceServiceRequest()
    span = request.resource_spans.add().scope_spans.add().spans.add(name="\n\0" * 2 * MOST_VALUES, flags=1)
    span.attributes.add(key="below zero").value.int_value = -1
    span.start_time_unix_nano = 10**18
    check_protobuf(request.SerializeToString(), request.DESCRIPTOR)
    span.MergeFromString(b"\x4a\0" * MOST_VALUES)
    with pytest.raises(TooLarge):
        check_protobuf(request.SerializeToString(), request.DESCRIPTOR)
