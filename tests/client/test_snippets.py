"""The snippets on an empty scenario's overview, run as they are shown."""

import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.scenarios import write_scenario

pytestmark = [pytest.mark.slow, pytest.mark.once]

INSTRUMENTED_AGENT = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
provider.get_tracer("agent").start_span("reply", attributes={"gepa.input": "Hello", "gepa.passed": True}).end()
"""


def test_each_snippet_sends_a_trace_and_the_page_says_so(project, installation, sign_up, tmp_path):
    installation.run("apply", write_scenario(tmp_path))
    _, agents_token = installation.add_user("agent", "agent")
    installation.serve()
    page = sign_up("reviewer")
    page.goto("/scenarios/quiz/")
    expect(page.get_by_text("Waiting for the first trace")).to_be_visible()
    python, typescript, otlp, curl = page.locator(".snippets pre").all_text_contents()
    commands = [
        [sys.executable, "-c", python],
        ["node", "--input-type=module", "--eval", typescript],
        ["sh", "-ec", f'{otlp}\n"$0" -c "$1"', sys.executable, INSTRUMENTED_AGENT],
        ["sh", "-ec", curl],
    ]
    settings = os.environ | {"GEPA_TOKEN": agents_token, "GEPA_CACHE_DIR": str(tmp_path / "cache")}
    for sent, command in enumerate(commands, 1):
        done = subprocess.run(command, cwd=project, env=settings, capture_output=True, text=True, check=True)
        traces = installation.call(page.token, "scenarios/quiz/traces")["traces"]
        found = [(each["environment"], each["input"], each["passed"]) for each in traces]
        assert found == [("development", "Hello", True)] * sent, done.stderr
    assert '"baseline-v0"' in done.stdout
    expect(page.get_by_text("The first trace has arrived")).to_be_visible()
