import gzip
import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.installation import eventually
from tests.support.scenarios import write_scenario

pytestmark = pytest.mark.slow

KEY = "sk-live-4f9a8b7c6d5e"
TALKATIVE_HOOK = """
import logging, os
def grade(task, output):
    logging.error("Sent %s", os.environ["MODEL_KEY"])
    raise ValueError(os.environ["MODEL_KEY"])
"""


@pytest.fixture
def second(install, tmp_path):
    return install(tmp_path / "second")


def test_a_backup_taken_while_the_server_writes_is_whole(installation, second, tmp_path):
    installation.run("apply", write_scenario(tmp_path, evolution={"models": None}))
    _, token = installation.add_user("reviewer", "reviewer")
    installation.serve()
    sent, stop = [], Event()

    def keep_reporting():
        while not stop.is_set():
            traces = [{"session": f"{len(sent)}-{each}", "passed": True} for each in range(20)]
            sent.append(installation.call(token, "scenarios/quiz/traces", {"traces": traces}))

    with ThreadPoolExecutor() as threads:
        writer = threads.submit(keep_reporting)
        before = eventually(lambda: len(sent))
        installation.run("backup", tmp_path / "copy")
        stop.set()
        writer.result()

    assert "whole" in second.run("restore", tmp_path / "copy")
    second.serve()
    [metrics] = second.call(token, "scenarios/quiz/metrics")["variants"]
    assert 20 * before <= metrics["sessions"] <= 20 * len(sent)
    assert second.count_rows()["Trace"] == metrics["sessions"]
    assert second.call(token, "scenarios/quiz/traces", {"traces": [{"session": "new"}]})["accepted"] == 1
    with pytest.raises(AssertionError, match="in use"):
        second.run("restore", tmp_path / "copy")


def test_a_move_from_sqlite_keeps_every_row_and_goes_on(install, second, served_quiz, tmp_path):
    """Under DATABASE_URL, the second installation is on PostgreSQL."""
    installation = install(tmp_path, on_sqlite=True)
    installation.run("apply", write_scenario(tmp_path, url=served_quiz.url, gepa={"max_reflection_calls": 2}))
    installation.run("optimize", "quiz")
    second.run("restore", tmp_path / "data/db.sqlite3")
    assert second.count_rows() == installation.count_rows()
    assert [second.run(*each) for each in (["verify_audit"], ["export", "quiz"])] == [
        installation.run(*each) for each in (["verify_audit"], ["export", "quiz"])
    ]
    assert json.loads(second.run("optimize", "quiz", "--json"))["id"] == 2


@pytest.mark.once
def test_a_disk_that_fills_gives_a_clear_error_and_the_database_still_opens(install, tmp_path):
    installation = install(tmp_path, on_sqlite=True)
    installation.run("apply", write_scenario(tmp_path))
    (tmp_path / "many.jsonl").write_text("".join(f'{{"session": {n}, "input": "{"x" * 1000}"}}\n' for n in range(5000)))
    full = subprocess.run(
        [sys.executable, "-m", "gepa_web", "import_traces", "quiz", tmp_path / "many.jsonl"],
        env=installation.environment,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000,) * 2),
    )
    assert (full.returncode, "may be full" in full.stderr, "Traceback" in full.stderr) == (1, True, False)
    counts = json.loads(installation.run("import_traces", "quiz", tmp_path / "many.jsonl", "--json"))
    assert (counts["accepted"] + counts["duplicates"], counts["duplicates"] > 0) == (5000, True)


@pytest.mark.once
def test_behind_a_tls_proxy_the_deployment_check_is_clean(installation):
    installation.environment["GEPA_URL"] = "https://gepa.example.org"
    assert "no issues" in installation.run("check", "--deploy", "--fail-level", "WARNING")


def test_health_metrics_chunked_bodies_and_logs_that_hold_no_key(installation, served_quiz, tmp_path):
    (tmp_path / "hooks.py").write_text(TALKATIVE_HOOK)
    installation.environment |= {"MODEL_KEY": KEY, "GEPA_LOG_FORMAT": "json", "GEPA_LOG_LEVEL": "DEBUG"}
    models = {"task": {"url": served_quiz.url, "model": "quiz", "api_key_env": "MODEL_KEY"}}
    installation.run("apply", write_scenario(tmp_path, evolution={"models": models, "evaluate": "hooks:grade"}))
    _, token = installation.add_user("reviewer", "reviewer")
    server, headers = installation.serve(), {"Authorization": f"Bearer {token}", "X-Gepa-Scenario": "quiz"}
    eventually(lambda: requests.get(f"{installation.url}/healthz/workers", timeout=30).ok)

    spans = {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "1" * 32, "spanId": "1" * 16}]}]}]}
    in_chunks = headers | {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    requests.post(
        f"{installation.url}/v1/traces",
        iter([gzip.compress(json.dumps(spans).encode())]),
        headers=in_chunks,
        timeout=30,
    )
    run = installation.call(token, "scenarios/quiz/runs", {})["id"]
    eventually(lambda: "[key]" in installation.call(token, f"runs/{run}")["summary"])

    families = text_string_to_metric_families(
        requests.get(f"{installation.url}/metrics", headers=headers, timeout=30).text
    )
    figures = {family.name: sum(sample.value for sample in family.samples) for family in families}
    assert [figures[f"gepa_{name}"] for name in ("worker_up", "traces", "runs")] == [1, 1, 1]
    lines = [json.loads(line) for line in server.log.read_text().split("\n")[:-1] if line.startswith("{")]
    assert ("ERROR", "Sent [key]") in [(line["level"], line["message"]) for line in lines]
    installation.run("backup", tmp_path / "copy")
    everything = (tmp_path / "copy").read_bytes() + (
        server.log.read_text() + installation.run("export", "quiz")
    ).encode()
    assert (KEY.encode() in everything, token.encode() in everything) == (False, False)


def test_schemathesis_finds_no_server_error(installation, tmp_path):
    installation.run("apply", write_scenario(tmp_path, evolution={"models": None}, review={"self_approval": True}))
    _, token = installation.add_user("admin", "admin")
    installation.serve()
    installation.call(token, "scenarios/quiz/proposals", {"components": {"rules": "New."}})
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "quiz"\n"path.id" = 1\n')
    options = [
        "--checks",
        "not_a_server_error",
        "--phases",
        "fuzzing",
        "--max-examples",
        os.environ.get("GEPA_FUZZ_EXAMPLES", "12"),
        "--seed",
        "0",
    ]
    command = [
        "schemathesis",
        "run",
        f"{installation.url}/api/v1/openapi.json",
        "--header",
        f"Authorization: Bearer {token}",
    ]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory is set by Linux's prlimit.")
def test_past_a_limit_a_server_with_little_memory_refuses_and_goes_on(installation, tmp_path):
    installation.run("apply", write_scenario(tmp_path, evolution={"models": None}))
    _, token = installation.add_user("agent", "agent")
    server, headers = installation.serve(), {"Authorization": f"Bearer {token}", "X-Gepa-Scenario": "quiz"}
    for process in psutil.Process(server.pid).children(recursive=True):
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 400 * 2**20,) * 2)
    packed = {"Content-Encoding": "gzip", "Content-Type": "application/x-protobuf"}
    for path, body, more in (
        ("api/v1/scenarios/quiz/traces", b'{"traces": [%b{}]}' % (b"{}," * 10**7), {}),
        ("v1/traces", gzip.compress(b"\n\0" * 3 * 10**7), packed),
        ("v1/traces", gzip.compress(bytes(2**20)) * 2000, packed),
        ("v1/traces", gzip.compress(b"[" + b"[]," * 2 * 10**7), packed | {"Content-Type": "application/json"}),
    ):
        assert requests.post(f"{installation.url}/{path}", body, headers=headers | more, timeout=120).status_code == 413
    assert installation.call(token, "scenarios/quiz/traces", {"traces": [{"session": 1}]})["accepted"] == 1
