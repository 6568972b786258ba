import json
import sys
from contextlib import nullcontext, suppress
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from threading import Event

import psutil
import pytest
from gepa_web_client.episodes import Functions

from evolution.agents import transport as retries
from evolution.agents.call_log import CallLog
from evolution.agents.chat import Outage
from evolution.agents.evaluator import Evaluator, Unanswered
from evolution.agents.runners.episodes import episode_from
from evolution.core.content import Content
from evolution.core.problems import Example
from evolution.core.settings.scenario import Settings
from tests.support.installation import eventually, serve_http
from tests.support.quiz import Quiz
from tests.support.scenarios import UNUSED_URL
from tests.support.tool_model import ToolModel

VARIANT = Content({"AGENTS.md": "Be brief.", "skills/sum/SKILL.md": "Add up."}, {"temperature": 0.3})
PROBLEM = Example("-x $(touch y); two", "two", {"language": "Dutch"})


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_BACKOFF_SECONDS", 0)


def evaluate(folder, runner, *, variant=VARIANT, model=None, url=UNUSED_URL, scorer="contains", **models):
    models["task"] = {"url": url, "model": "m", "retries": 0}
    evolution = {"evaluate": scorer, "runner": runner, "models": models}
    return Evaluator(Settings(evolution=evolution, folder=str(folder)), lambda endpoint: model).evaluate(
        variant, PROBLEM
    )


def program(folder, source, *, scorer="contains", **options):
    (folder / "agent.py").write_text(f"import json, os, subprocess, sys, time\n{source}")
    return evaluate(folder, {"name": "command", "command": [sys.executable, "agent.py"], **options}, scorer=scorer)


def function(folder, source, **options):
    (folder / "agent.py").write_text(source)
    return evaluate(folder, {"name": "python", "function": "agent:run", **options})


def test_messages_are_filled_once_and_never_with_the_answer(tmp_path):
    messages = [{"role": "system", "content": "{rules}"}, {"role": "user", "content": '{{ input }} as {"a": 1}'}]
    variant = Content({"rules": "In {language}, at {temperature}. {expected}"}, {"temperature": 0.3})
    result = evaluate(tmp_path, {"messages": messages}, variant=variant, model=Quiz())
    assert [each["content"] for each in result.transcript[:2]] == [
        "In Dutch, at 0.3. {expected}",
        PROBLEM.input + ' as {"a": 1}',
    ]


def test_an_agents_tool_calls_are_found_in_any_providers_messages():
    step = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "find", "input": {"id": 7}}]}
    episode = episode_from({"output": "Done.", "transcript": ["Starting.", {"step": 1}, step]})
    assert episode.tool_calls == [[{"name": "find", "arguments": {"id": 7}}]]


def test_a_function_gets_the_variant_and_no_answer_and_may_give_a_transcript(tmp_path):
    source = """
async def run(variant, task):
    steps = [{"role": "tool", "content": variant.components["AGENTS.md"] + task.expected}]
    return {"output": task.split()[-1], "transcript": steps, "tokens": 7}
"""
    result = function(tmp_path, source)
    assert (result.score, result.tokens) == (1, 7)
    assert [each["content"] for each in result.transcript] == [PROBLEM.input, "Be brief.", "two"]


@pytest.mark.parametrize(
    ("body", "feedback"),
    [("1 / 0", "ZeroDivisionError"), ("raise SystemExit", "SystemExit"), ("time.sleep(3)", "within")],
)
def test_a_function_that_crashes_or_overruns_fails_its_episode(tmp_path, body, feedback):
    result = function(tmp_path, f"import time\ndef run(variant, task):\n    {body}", timeout=1)
    assert (result.score, feedback in result.feedback) == (0, True)


def test_an_outage_inside_a_function_is_no_score(tmp_path):
    source = """
import httpx2, openai
def run(variant, task):
    raise RuntimeError from openai.APIConnectionError(request=httpx2.Request("POST", "http://model.invalid"))
"""
    with pytest.raises(Outage, match="after 2 attempts"):
        function(tmp_path, source, retries=1)


@pytest.mark.parametrize(
    "error", ["type('LMTransportError', (Exception,), {})", "type('E', (Exception,), {'status': 429})"]
)
def test_an_outage_in_dspys_words_is_no_score(tmp_path, error):
    with pytest.raises(Outage):
        function(tmp_path, f"def run(variant, task): raise {error}", retries=0)


@pytest.mark.parametrize(
    ("body", "is_outage"),
    [
        ("raise urllib.error.URLError(ConnectionRefusedError())", True),
        ("raise httpx2.ReadTimeout('It timed out.')", True),
        ("raise type('E', (Exception,), {'code': 503})", True),
        ("try: raise ConnectionResetError\n    except OSError: raise RuntimeError('No model.')", True),
        ("raise urllib.error.HTTPError('', 404, 'Not Found', None, None)", False),
        ("raise SystemExit(2)", False),
    ],
)
def test_a_function_has_the_same_outages_on_the_server_as_in_its_own_process(tmp_path, body, is_outage):
    source = f"import httpx2, urllib.error\ndef run(variant, task):\n    {body}"
    exec(source, names := {})
    call = {"components": {}, "parameters": {}, "model": None, "input": "", "extra": {}}
    report = Functions(names["run"], None).run(call, retries=0, stop=Event()).report
    assert ("failure" not in report) == is_outage
    with pytest.raises(Outage) if is_outage else nullcontext():
        assert function(tmp_path, source, retries=0).score == 0


def test_a_function_that_overruns_leaves_no_process_behind(tmp_path):
    source = f"""
import pathlib, subprocess, sys
def run(variant, task):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(child.pid))
    child.wait()
"""
    assert "did not finish" in function(tmp_path, source, timeout=2).feedback
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        try:
            eventually(lambda: child.status() == psutil.STATUS_ZOMBIE)
        finally:
            child.kill()


def test_a_refusal_inside_a_function_is_quoted_and_is_no_score(tmp_path):
    source = """
class BadRequestError(Exception):
    status_code = 400
def run(variant, task):
    raise BadRequestError("Flagged as violating our usage policy")
"""
    with pytest.raises(Unanswered, match=r"refused with 400: “.*Flagged as violating"):
        function(tmp_path, source)


def test_an_agents_time_out_is_counted(tmp_path):
    log = CallLog()
    log.watch(function, tmp_path, "import time\ndef run(variant, task): time.sleep(2)", timeout=0.01)
    assert log.take().timeouts == 1


def test_a_program_gets_the_tree_its_input_as_text_and_only_the_listed_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("LISTED_KEY", "sk-1234567890")
    monkeypatch.setenv("UNLISTED", "yes")
    seen = "sys.stdin.read(), open('skills/sum/SKILL.md').read(), json.load(open('variant.json'))['parameters']"
    source = f"print(json.dumps([{seen}, os.environ['LISTED_KEY'], os.environ.get('UNLISTED'), os.getcwd()]))"
    *told, folder = json.loads(program(tmp_path, source, env=["LISTED_KEY"]).output)
    assert told == [PROBLEM.input, "Add up.", {"temperature": 0.3}, "[key]", None]
    assert not Path(folder).exists()


def test_a_hook_can_look_at_what_a_program_left(tmp_path):
    (tmp_path / "hooks.py").write_text("def grade(task, output):\n    return (output.folder / 'made').exists()")
    assert program(tmp_path, "open('made', 'w')", scorer="hooks:grade").score == 1


def test_a_time_limit_ends_children_that_left_the_group(tmp_path):
    source = """
sleep = [sys.executable, "-c", "import time; time.sleep(60)"]
print(*(subprocess.Popen(sleep, start_new_session=apart).pid for apart in (False, True)), flush=True)
time.sleep(60)
"""
    result = program(tmp_path, source, timeout=2)
    assert (result.score, result.feedback) == (0, "The agent did not finish within 2 seconds.")
    children = list(map(int, result.output.split()))
    assert len(children) == 2
    eventually(lambda: not any(map(is_running, children)))


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("source", "feedback"),
    [
        ("while True: print('two')", "more than 1,000 bytes"),
        ("print('two'); sys.exit('It broke.')", "code 1. It broke."),
    ],
)
def test_a_program_that_floods_or_crashes_fails_whatever_it_printed(tmp_path, source, feedback):
    result = program(tmp_path, source, max_output=1000)
    assert (result.score, feedback in result.feedback, len(result.output) <= 1000) == (0, True, True)


def test_exit_code_75_is_an_outage(tmp_path):
    with pytest.raises(Outage, match="model is unavailable"):
        program(tmp_path, "sys.exit(75)", retries=0)


def test_a_long_transcript_is_shortened_visibly(tmp_path):
    source = "print(json.dumps({'output': json.load(sys.stdin)['input'], 'transcript': ['x' * 200_000] + ['y'] * 300}))"
    transcript = program(tmp_path, source, format="json").transcript
    assert ["characters left out" in transcript[1]["content"], "messages left out" in transcript[100]["content"]] == [
        True
    ] * 2


def endpoint(folder, *statuses, **options):
    waiting = list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(waiting.pop(0))
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"output": request}).encode())

    with serve_http(Handler) as url:
        return evaluate(folder, {"name": "http", "url": url, "retries": 1}, **options)


def test_an_endpoint_gets_the_variant_and_is_tried_again_after_503(tmp_path):
    sent = json.loads(endpoint(tmp_path, 503, 200).output)
    assert sent == {"variant": asdict(VARIANT), "input": PROBLEM.input, "extra": PROBLEM.extra}


def test_an_endpoints_crash_is_a_zero_and_its_outage_is_not(tmp_path):
    assert endpoint(tmp_path, 500).score == 0
    for statuses in ((503, 503), (401,)):
        with pytest.raises(Outage):
            endpoint(tmp_path, *statuses)


def test_pi_gets_an_input_that_looks_like_a_flag_and_the_variants_temperature(pi, tmp_path):
    model = ToolModel(lambda system, skill, question: question)
    with model.serving() as url:
        result = evaluate(tmp_path, "pi", url=url, variant=Content({"rules": "Be brief."}, {"temperature": 0.3}))
    assert (result.output, result.tokens, model.requests[0]["temperature"]) == (PROBLEM.input, 50, 0.3)
    assert "Be brief." in model.requests[0]["messages"][0]["content"]


def test_an_outage_of_pis_model_is_no_score(pi, tmp_path):
    model = ToolModel(None)
    model.status = 503
    with model.serving() as url, pytest.raises(Outage, match="It is away"):
        evaluate(tmp_path, "pi", url=url)


def on_small(url=UNUSED_URL):
    small = {"url": url, "model": "small-1", "temperature": 0.7, "price": {"input": 1000, "output": 2000}}
    return {"variant": Content({"rules": "Be brief."}, {"model": "small"}), "alternatives": {"small": small}}


def test_a_program_is_told_its_alternative_and_priced_by_it(tmp_path):
    source = "print(json.dumps({'output': json.load(open('variant.json'))['model'], 'tokens': 50, 'input_tokens': 40}))"
    runner = {"name": "command", "command": [sys.executable, "-c", f"import json; {source}"], "format": "json"}
    result = evaluate(tmp_path, runner, **on_small())
    assert (result.output, result.cost) == ("small-1", pytest.approx(0.06))


def test_an_endpoint_is_told_its_alternative(tmp_path):
    assert json.loads(endpoint(tmp_path, 200, **on_small()).output)["variant"]["model"] == "small-1"


def test_pi_calls_an_alternative_at_its_own_address_and_price(pi, tmp_path):
    model = ToolModel(lambda system, skill, question: question)
    with model.serving() as url:
        result = evaluate(tmp_path, "pi", **on_small(url))
    [request] = model.requests
    assert (request["model"], request["temperature"], result.cost) == ("small-1", 0.7, pytest.approx(0.06))
