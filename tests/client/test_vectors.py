"""The TypeScript client's tests read the same files."""

import json
from datetime import datetime
from pathlib import Path

from gepa_web_client.deployment import UNKNOWN, Canary

from evolution.core.guard.rollouts import is_in_canary
from evolution.core.traffic.traces import TraceReport


def vectors(name):
    return json.loads((Path(__file__).parent / f"{name}_vectors.json").read_text())


def test_the_client_and_the_server_move_each_session_to_the_canary_at_the_same_share():
    for vector in vectors("canary"):
        session, salt, shares = vector["session"], vector["salt"], (vector["out_at"], vector["in_at"])
        assert [Canary(UNKNOWN.stable, share, salt).takes(session) for share in shares] == [False, True], vector
        assert [is_in_canary(session, salt=salt, traffic=share) for share in shares] == [False, True], vector


def with_time(fields):
    return fields | ({"at": datetime.fromisoformat(fields["at"])} if "at" in fields else {})


def test_each_report_is_encoded_as_its_vector_says_and_the_server_can_read_it(server, connect):
    client = connect()
    for vector in vectors("report"):
        client.variant("a").report(**with_time(vector["outcome"]))
    assert client.flush()
    stamps = {"session": "a", "variant": "baseline-v0", "deployment": 1, "environment": "production"}
    for vector, trace in zip(vectors("report"), server.traces, strict=True):
        assert with_time(trace) == with_time(stamps | {"at": trace["at"]} | vector["sent"]), vector["name"]
        assert TraceReport.model_validate(trace).session == "a"
