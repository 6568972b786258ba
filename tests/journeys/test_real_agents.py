import json
import re
import shutil
from pathlib import Path

import openai
import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from playwright.sync_api import expect

from tests.support.diagnoses import add, diagnosis, mode
from tests.support.quiz import SEED_PROMPT, problems
from tests.support.scenarios import write_scenario
from tests.support.tool_model import ToolModel

pytestmark = [pytest.mark.slow, pytest.mark.once]

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_tree_is_evolved_through_pi_reviewed_approved_and_pulled(pi, installation, sign_up, tmp_path):
    example = shutil.copytree(EXAMPLES / "pi_harness", tmp_path / "example")
    written = (example / "scenario.yaml").read_text()
    answers = dict(re.findall(r'input: "(.*?)", expected: ([\d.]+)', written))

    def answer(system, skill, question):
        knows = "Amounts are in cents" in system if "euros" in question else "Skip voided rows" in skill
        return answers[question] if knows else "0"

    def rewrite(request):
        cents = mode("Takes cents for euros", [], add("Amounts are in cents."), component="AGENTS.md")
        voided = mode("Counts voided rows", [], add("Skip voided rows."), component="skills/ledger/SKILL.md")
        return diagnosis(cents, voided)

    model = ToolModel(answer, rewrite)
    with model.serving() as url:
        installation.environment |= {"MODEL_URL": url, "MODEL": "tools", "MODEL_KEY": "sk-0123456789"}
        installation.run("apply", example / "scenario.yaml")
        result = json.loads(installation.run("optimize", "pi-harness", "--json"))
    assert result["best_score"] == 1
    assert "[call to read]" in model.reflections[0]
    assert "[result of read] ---\nname: ledger" in model.reflections[0]

    installation.serve()
    page = sign_up("reviewer")
    page.goto(f"/proposals/{result['proposal']}/")
    page.get_by_text("All its files").click()
    expect(page.get_by_role("list", name="Files").get_by_role("link")).to_have_text(["AGENTS.md", "SKILL.md"])
    page.get_by_role("button", name="Approve").click()
    expect(page).to_have_url("/rollouts/1/")

    installation.run("pull", "pi-harness", tmp_path / "pulled")
    before, after = (folder / "skills/ledger/SKILL.md" for folder in (example / "harness", tmp_path / "pulled"))
    assert after.read_text() == before.read_text() + "Skip voided rows.\n"


def test_a_run_reflects_on_otlp_traffic_without_paying_for_the_parent(installation, served_quiz, tmp_path):
    installation.run(
        "apply",
        write_scenario(tmp_path, url=served_quiz.url, gepa={"max_reflection_calls": 1}, evolution={"train": None}),
    )
    installation.serve()
    _, token = installation.add_user("agent", "reviewer")
    headers = {"Authorization": f"Bearer {token}", "X-Gepa-Scenario": "quiz"}
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{installation.url}/v1/traces", headers=headers, compression=Compression.Gzip)
    # Each span goes in a request of its own, the child before the root that names the session.
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    client, scores = openai.OpenAI(base_url=served_quiz.url, api_key="none"), []
    try:
        for row in problems("served", 3):
            tags = {"gepa.variant": "baseline-v0", "session.id": row["expected"], "gepa.expected": row["expected"]}
            with provider.get_tracer("agent").start_as_current_span("answer", attributes=tags) as span:
                messages = [{"role": "system", "content": SEED_PROMPT}, {"role": "user", "content": row["input"]}]
                client.chat.completions.create(model="quiz", messages=messages)
            scores.append({"trace_id": f"{span.get_span_context().trace_id:032x}", "passed": False})
    finally:
        OpenAIInstrumentor().uninstrument()
    assert installation.call(token, "scenarios/quiz/scores", {"scores": scores})["accepted"] == 3
    [metrics] = installation.call(token, "scenarios/quiz/metrics")["variants"]
    assert (metrics["sessions"], metrics["pass_rate"], metrics["tokens"]) == (3, 0, 10)

    served_quiz.questions.clear()
    result = json.loads(installation.run("optimize", "quiz", "--json"))
    assert (result["steps"][0]["served_traces"], result["metric_calls"], bool(result["proposal"])) == (
        3,
        6 + 3 + 6,
        True,
    )
    assert "Input: served question 1 on bees\nReply: no idea" in served_quiz.reflections[0]
    assert not [
        question for prompt, question in served_quiz.questions if prompt == SEED_PROMPT and "served" in question
    ]
