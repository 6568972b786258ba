"""Runs the recipes in examples/frameworks against a real server and a mock model, and records their spans.

For each, a search must improve the prompt, the agent must then answer with the approved variant, and its traces must
arrive whole. It needs Node 22, and is not part of CI. Name recipes to run only those.

    uv run --isolated --no-dev --no-compile-bytecode --with ./client \\
      --with-requirements examples/frameworks/requirements.txt python -m tests.frameworks.record
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import requests
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.frameworks.model import REFUSED, MockModel
from tests.support.installation import PATIENCE_SECONDS, Installation, serve_http

ROOT = Path(__file__).parents[2]
RECORDINGS = Path(__file__).with_name("recordings")
SESSION, TICKETS = "chat-1", ["Где посылка A-7?", "I was also charged twice.", REFUSED]
OF_THE_MACHINE = re.compile(r"server\.|ai\.request\.headers|langsmith\.metadata\.(revision_id|LANG)")
STACK = re.compile(r'Traceback \(most recent call last\)(?:[^"\\]|\\.)*|\\n +at (?:[^"\\]|\\.)*')
SAVE_PROGRAM = """
import dspy, dspy_agent
program = dspy_agent.Router()
program.route.predict.demos = [dspy.Example(ticket="Где посылка?", queue="shipping")]
program.save("program.json")
"""
LOAD_PROGRAM = """
import json, sys, types, dspy_agent
program = dspy_agent.Router()
program.route.predict.signature = program.route.predict.signature.with_instructions("To be replaced.")
print(json.dumps(dspy_agent.load_variant(program, types.SimpleNamespace(**json.loads(sys.argv[1]))).dump_state()))
"""
READ_TRACES = """
import json
from evolution.models import Trace
traces = Trace.objects.filter(session__scenario__name={name!r}).order_by("id")
print(json.dumps(list(traces.values("at", "variant", "input", "output", "passed")), default=str))
"""


@dataclass
class Recipe:
    scenario: str
    command: list[str]
    senders: dict[str, dict[str, str]]
    """Each recording's name, and the environment that gives it."""


LANGSMITH = {"LANGSMITH_TRACING": "true", "LANGSMITH_TRACING_MODE": "otel"}
RECIPES = {
    "dspy": Recipe("dspy", [sys.executable, "dspy_agent.py"], {"dspy": {}}),
    "pydantic_ai": Recipe("pydantic-ai", [sys.executable, "pydantic_ai_agent.py"], {"pydantic_ai": {}}),
    "langgraph": Recipe("langgraph", [sys.executable, "langgraph_agent.py"], {"langgraph": {}, "langsmith": LANGSMITH}),
    "vercel": Recipe(
        "vercel", ["node", "vercel_agent.mjs"], {"vercel": {}, "vercel_legacy": {"LEGACY_TELEMETRY": "1"}}
    ),
}


@contextmanager
def recording_proxy(server, batches):
    """Passes requests on to the server, and adds each OTLP request to `batches` as JSON."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self, body=None):
            headers = {name: self.headers[name] for name in ("Authorization", "Content-Type", "X-Gepa-Scenario")}
            answer = requests.request(self.command, server + self.path, data=body, headers=headers, timeout=60)
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(answer.content)

        def do_POST(self):
            length = self.headers["Content-Length"]
            body = self.rfile.read(int(length)) if length else b"".join(iter(self._chunk, b""))
            is_json = "json" in self.headers["Content-Type"]
            batches.append(json.loads(body) if is_json else MessageToDict(ExportTraceServiceRequest.FromString(body)))
            self.do_GET(body)

        def _chunk(self):
            return self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]

    with serve_http(Proxy) as url:
        yield url


def write_recording(name, batches):
    """Writes a span on each line. Resources and stack traces are left out, since they describe the machine."""
    resources = (resource for batch in batches for resource in batch["resourceSpans"])
    spans = [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]
    for span in spans:
        span["attributes"] = [each for each in span["attributes"] if not OF_THE_MACHINE.match(each["key"])]
    lines = "".join(json.dumps(span, ensure_ascii=False, separators=(",", ":")) + "\n" for span in spans)
    (RECORDINGS / f"{name}.jsonl").write_text(re.sub(r"127\.0\.0\.1(:\d+)?", "model.invalid", STACK.sub("", lines)))


def search_and_approve(installation, name, folder, token):
    installation.run("apply", folder / f"{name}.yaml")
    run = json.loads(installation.run("optimize", RECIPES[name].scenario, "--json"))
    assert run["proposal"], (run["summary"], run["advice"])
    proposal = installation.call(token, f"proposals/{run['proposal']}")
    decision = {"deployment": 1, "override": "It is better on the mock model."}
    installation.call(token, f"proposals/{proposal['id']}/approve", decision)
    return installation.call(token, f"scenarios/{RECIPES[name].scenario}/variant")["id"]


def chat(installation, recipe, folder, environment):
    """Sends the tickets through the agent, which fails on the last. Returns its OTLP requests."""
    batches = []
    with recording_proxy(installation.url, batches) as url:
        done = subprocess.run(
            [*recipe.command, SESSION, *TICKETS],
            cwd=folder,
            env=installation.environment | environment | {"GEPA_URL": url},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
    # Only the approved prompt makes the model name these.
    assert re.findall("shipping|billing", done.stdout) == ["shipping", "billing"], done.stdout + done.stderr
    return batches


def check_traces(installation, recipe, variant):
    stored = json.loads(
        installation.run("shell", "--no-imports", "--command", READ_TRACES.format(name=recipe.scenario))
    )
    traces = sorted(stored[-len(TICKETS) :], key=lambda trace: trace["at"])
    assert [(each["variant"], each["input"]) for each in traces] == [(variant, each) for each in TICKETS], traces
    assert ("shipping" in traces[0]["output"], traces[-1]["passed"]) == (True, False), traces


def save_import_and_load_a_program(installation, folder):
    """Checks that a DSPy program is the same after it has been a variant, and records its file."""

    def python(*arguments):
        return subprocess.check_output([sys.executable, "-c", *arguments], cwd=folder, env=installation.environment)

    python(SAVE_PROGRAM)
    saved = Path(shutil.copy(folder / "program.json", RECORDINGS / "dspy_program.json"))
    variant = json.loads(installation.run("import_run", "dspy", saved, "--json"))["best"]
    loaded = json.loads(python(LOAD_PROGRAM, json.dumps(variant)))
    assert loaded["route.predict"] == json.loads(saved.read_text())["route.predict"], loaded


def install_node_packages(folder):
    client = shutil.copytree(ROOT / "client-js", folder / "client-js", ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "install", "--silent"], cwd=client, check=True)
    subprocess.run(["npm", "pack", "--pack-destination", folder], cwd=client, check=True, capture_output=True)
    subprocess.run(["npm", "install", "--silent", *folder.glob("*.tgz")], cwd=folder, check=True)


def main(names):
    with (
        tempfile.TemporaryDirectory() as scratch,
        serve_http(MockModel) as model,
        closing(Installation(Path(scratch), "")) as installation,
    ):
        folder = shutil.copytree(ROOT / "examples/frameworks", Path(scratch, "recipes"))
        installation.environment |= {"MODEL_URL": f"{model}/v1", "MODEL": "mock", "MODEL_KEY": "none"}
        # Nothing may leave the machine, or be left on it.
        installation.environment |= {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LANGSMITH_ENDPOINT": model,
            "LANGSMITH_TRACING": "false",
            "DSPY_CACHEDIR": scratch,
            "GEPA_CACHE_DIR": scratch,
        }
        installation.serve()
        token = installation.add_user("reviewer", "reviewer")[1]
        installation.environment["GEPA_TOKEN"] = installation.add_user("agent", "agent")[1]
        for name in names:
            started, recipe = time.monotonic(), RECIPES[name]
            if name == "vercel":
                install_node_packages(folder)
            variant = search_and_approve(installation, name, folder, token)
            for sender, environment in recipe.senders.items():
                write_recording(sender, chat(installation, recipe, folder, environment))
                check_traces(installation, recipe, variant)
            if name == "dspy":
                save_import_and_load_a_program(installation, folder)
            print(f"{name}: searched, served {variant} and traced, in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1:] or RECIPES)
