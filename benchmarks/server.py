"""Measures `gepa-web serve` beside one MLflow worker, in turn: python benchmarks/server.py [MLFLOW]

MLFLOW is the mlflow command of an environment of its own. Both use SQLite.
Each side is started twice, and measured the second time, when its database exists.
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import psutil
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from processes import running, seconds_until_it_answers, spare_port

ROUNDS, BATCHES, SPANS, FETCHES, CONNECTIONS = 3, 30, 100, 1000, 4


@dataclass(frozen=True)
class Side:
    command: list[object]
    environment: dict[str, str]
    url: str
    health: str
    fetch: str
    headers: dict[str, str]
    database: Path
    table: str
    prepare: Callable[[], object] = lambda: None


def ours(folder: Path) -> Side:
    port, environment = spare_port(), {"GEPA_DATA_DIR": str(folder)}
    (folder / "rules.txt").write_text("Answer the question.")
    (folder / "scenario.yaml").write_text("{name: load, components: {rules: rules.txt}}")
    for arguments in (["apply", folder / "scenario.yaml"], ["add_user", "agent", "--role", "agent"]):
        said = subprocess.check_output(
            [sys.executable, "-m", "gepa_web", *arguments], env=os.environ | environment, text=True
        )
    headers = {"Authorization": f"Bearer {said.split()[-1]}", "X-Gepa-Scenario": "load"}
    command: list[object] = [sys.executable, "-m", "gepa_web", "serve", "--port", port]
    url, fetch = f"http://127.0.0.1:{port}", "/api/v1/scenarios/load/variant"
    return Side(command, environment, url, "/healthz", fetch, headers, folder / "db.sqlite3", "evolution_trace")


def mlflow(folder: Path, program: str) -> Side:
    port, database = spare_port(), folder / "mlflow.db"
    url, registry = f"http://127.0.0.1:{port}", "/api/2.0/mlflow/registered-models"

    def register_a_prompt() -> None:
        tags = [{"key": "mlflow.prompt.is_prompt", "value": "true"}]
        text = {"key": "mlflow.prompt.text", "value": "Answer the question."}
        for path, body in (
            (f"{registry}/create", {"tags": tags}),
            ("/api/2.0/mlflow/model-versions/create", {"source": "prompt-template", "tags": [*tags, text]}),
            (f"{registry}/alias", {"alias": "live", "version": "1"}),
        ):
            requests.post(url + path, json={"name": "load", **body}, timeout=60).raise_for_status()

    command: list[object] = [
        program,
        "server",
        "--backend-store-uri",
        f"sqlite:///{database}",
        "--workers",
        1,
        "--port",
        port,
    ]
    # Its job runner would add several processes that tracing and prompts do not need.
    environment = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    fetch, headers = f"{registry}/alias?name=load&alias=live", {"x-mlflow-experiment-id": "0"}
    return Side(command, environment, url, "/health", fetch, headers, database, "trace_info", register_a_prompt)


def otlp_batch() -> bytes:
    """Returns traces of about a kilobyte, each one model call."""
    request, now = ExportTraceServiceRequest(), time.time_ns()
    spans = request.resource_spans.add().scope_spans.add().spans
    for _ in range(SPANS):
        span = spans.add(trace_id=os.urandom(16), span_id=os.urandom(8), name="chat")
        span.start_time_unix_nano, span.end_time_unix_nano = now - 10**8, now
        span.attributes.add(key="gen_ai.operation.name").value.string_value = "chat"
        span.attributes.add(key="gen_ai.request.model").value.string_value = "simulated"
        for side, role in (("input", "user"), ("output", "assistant")):
            parts = [{"type": "text", "content": random.randbytes(100).hex(" ")}]
            messages = json.dumps([{"role": role, "parts": parts}])
            span.attributes.add(key=f"gen_ai.{side}.messages").value.string_value = messages
            span.attributes.add(key=f"gen_ai.usage.{side}_tokens").value.int_value = 80
    return request.SerializeToString()


def measure(side: Side) -> dict[str, float]:
    def send(method: str, path: str, bodies: list[bytes] | list[None]) -> None:
        # requests would cost more time than the server takes to answer.
        with closing(HTTPConnection(side.url.removeprefix("http://"), timeout=120)) as connection:
            for body in bodies:
                connection.request(method, path, body, side.headers | {"Content-Type": "application/x-protobuf"})
                response = connection.getresponse()
                answer = response.read()
                assert response.status == 200, answer

    def stored_per_second() -> float:
        bodies, before, started = [otlp_batch() for _ in range(BATCHES)], count(), time.perf_counter()
        send("POST", "/v1/traces", bodies)
        seconds = time.perf_counter() - started
        return (count() - before) / seconds

    def fetches_per_second() -> float:
        started, share = time.perf_counter(), [None] * (FETCHES // CONNECTIONS)
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            list(threads.map(lambda _: send("GET", side.fetch, share), range(CONNECTIONS)))
        return FETCHES / (time.perf_counter() - started)

    def count() -> int:
        with closing(sqlite3.connect(side.database)) as database:
            return int(database.execute(f"SELECT COUNT(*) FROM {side.table}").fetchone()[0])

    with running(*side.command, environment=side.environment, folder=str(side.database.parent)):
        seconds_until_it_answers(side.url + side.health)
        side.prepare()
    time.sleep(1)
    with running(*side.command, environment=side.environment, folder=str(side.database.parent)) as process:
        start = seconds_until_it_answers(side.url + side.health)
        time.sleep(15)
        family: list[psutil.Process] = [process, *process.children(recursive=True)]
        return {
            "start to ready, s": start,
            "memory at rest (PSS), MB": sum(each.memory_full_info().pss for each in family) / 1e6,
            "prompt fetches a second": median(fetches_per_second() for _ in range(ROUNDS)),
            "OTLP traces stored a second": median(stored_per_second() for _ in range(ROUNDS)),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mlflow", nargs="?")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        own = measure(ours(Path(first)))
        peer = measure(mlflow(Path(second), options.mlflow)) if options.mlflow else {}
    for name, value in own.items():
        print(f"{name}: {value:,.1f}" + (f", MLflow {peer[name]:,.1f}, ratio {value / peer[name]:.2f}" if peer else ""))
