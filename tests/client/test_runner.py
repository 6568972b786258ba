import asyncio
import importlib
import os
import subprocess
import sys
import time
from functools import partial
from threading import Event

import pytest
from gepa_web_client.errors import Invalid, Unavailable
from gepa_web_client.runner import Runner
from gepa_web_client.sdk import _rows
from gepa_web_client.versions import Version


class Calls:
    """The two routes of a remote runner, with one call for each input."""

    def __init__(self, inputs, **terms):
        blank = {"run": 1, "components": {"rules": "Be brief."}, "parameters": {}, "model": None, "extra": {}}
        self.calls = {id: blank | {"id": id, "input": text, "expected": "yes"} for id, text in enumerate(inputs)}
        self.terms, self.reports, self.lost_answers = {"timeout": 60, "retries": 0, "concurrency": 4} | terms, {}, 0

    def call(self, method, route, body, **_):
        if route == "runner":
            return self.terms
        self.holding = body["holding"]
        self.reports |= {self.calls[each["call"]]["input"]: each for each in body["reports"]}
        waiting = [
            each for id, each in self.calls.items() if each["input"] not in self.reports and id not in self.holding
        ]
        if body["reports"] and self.lost_answers:
            self.lost_answers -= 1
            raise Unavailable("The answer was lost.")
        return {"calls": waiting[: body["wanted"]], "runs": [1]}

    def served_by(self, agent, score=None):
        self.runner, deadline = Runner(self, agent, score, version="v1", note=print), time.monotonic() + 30
        while len(self.reports) < len(self.calls):
            assert time.monotonic() < deadline
            self.runner.step()
        self.runner.close()
        return self.reports


def failing_on(word, error):
    def agent(variant, task):
        if word in task:
            raise error
        time.sleep(0.05)
        return "yes"

    return agent


def kinds(reports):
    return {
        text: next(kind for kind in ("outage", "error", "failure", "answer") if kind in each)
        for text, each in reports.items()
    }


def test_each_call_is_made_once_within_the_concurrency_though_an_answer_is_lost():
    server, made, running, most = Calls(map(str, range(20))), [], set(), []
    server.lost_answers = 1

    def agent(variant, task):
        running.add(task)
        most.append(len(running))
        time.sleep(0.02)
        running.remove(task)
        made.append(task)
        return task

    assert all(report["answer"] == text for text, report in server.served_by(agent).items())
    assert (len(made), max(most), server.holding) == (20, 4, [])


def test_only_the_scorer_sees_the_expected_answer_and_either_may_be_async():
    async def agent(variant, task):
        await asyncio.sleep(0)
        return {"output": task.expected or variant.components["rules"], "steps": [{"name": "one"}]}

    report = Calls(["a"]).served_by(agent, lambda task, output: (len(output.steps), f"{output} {task.expected}"))["a"]
    assert report["grade"] == [1, "Be brief. yes"]


@pytest.mark.parametrize(("error", "kind"), [(KeyError("x"), "failure"), (ConnectionResetError(), "error")])
def test_a_failure_is_one_problems_own_only_if_the_agent_works_on_others(error, kind):
    assert kinds(Calls(["bad", "good"]).served_by(failing_on("bad", error))) == {"bad": kind, "good": "answer"}
    assert kinds(Calls(["bad", "bad too"]).served_by(failing_on("bad", error))) == {
        "bad": "outage",
        "bad too": "outage",
    }


def breaking_after_one_call(cause):
    made = []

    def function(*_):
        made.append(1)
        if len(made) > 1:
            raise RuntimeError("The model failed.") from cause
        return "1"

    return function


@pytest.mark.parametrize("cause", [ConnectionError(), None])
@pytest.mark.parametrize("role", ["agent", "score"])
def test_a_function_that_stops_working_midway_is_an_outage(role, cause):
    functions = {"agent": lambda *_: "yes"} | {role: breaking_after_one_call(cause)}
    assert kinds(Calls("abc", concurrency=1).served_by(**functions)) == {"a": "answer", "b": "outage", "c": "outage"}


def test_an_agent_that_crashes_now_and_then_is_no_outage():
    answers = iter(["yes", None, None, "yes"])
    reports = Calls("ab", concurrency=1).served_by(lambda *_: next(answers).lower())
    assert kinds(reports) == {"a": "answer", "b": "failure"}


def test_an_agent_that_hangs_is_given_up_on():
    over = Event()
    reports = Calls("ab", timeout=0.3).served_by(lambda variant, task: (task == "a" and over.wait()) or "yes")
    over.set()
    assert kinds(reports) == {"a": "error", "b": "answer"}


def test_what_cannot_be_scored_or_sent_is_an_error_and_keys_are_masked(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-123456789")
    answers = {
        "huge": "x" * 2_000_000,
        "nan": "nan",
        "raises": "no number",
        "key": {"output": "1", "transcript": "sk-123456789"},
    }
    reports = Calls(answers).served_by(lambda variant, task: answers[task], lambda task, output: float(output))
    assert kinds(reports) == {"huge": "error", "nan": "error", "raises": "error", "key": "answer"}
    assert reports["key"]["answer"]["transcript"] == "[key]"


def test_a_function_of_the_wrong_shape_is_refused_at_once():
    with pytest.raises(Invalid, match="variant, task"):
        Calls("a").served_by(lambda task: "yes")


def in_a_notebook(source):
    exec(source, cell := {"__name__": "__main__"})
    return cell["agent"]


CELL = """
MODEL, ARTICLES, seen = "small", {"a": "Ants."}, []
class Finder:
    def find(self, task): return ARTICLES[task]
finder = Finder()
def agent(variant, task):
    seen.append(task)
    return MODEL + finder.find(task)
"""


@pytest.mark.parametrize(("old", "new"), [("small", "large"), ("Ants", "Bees"), ("[task]", "['a']"), ("MODEL +", "")])
def test_a_version_follows_what_a_notebooks_function_reads(old, new):
    assert Version(in_a_notebook(CELL)).text == Version(in_a_notebook(f"# A comment.\nother = 1\n{CELL}")).text
    assert Version(in_a_notebook(CELL)).text != Version(in_a_notebook(CELL.replace(old, new))).text


def test_what_the_agent_changes_as_it_runs_makes_no_new_version():
    first = Version(agent := in_a_notebook(CELL))
    agent(None, "a")
    first.note_end()
    assert Version(agent).text == first.text
    agent.__globals__["ARTICLES"]["a"] = "Edited."
    assert Version(agent).text != first.text


def test_a_version_follows_the_files_that_a_module_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_agent.py").write_text("import json\ndef run(variant, task, k=1):\n    import my_rules\n")
    (tmp_path / "my_rules.py").write_text("LIMIT = 1")
    run = importlib.import_module("my_agent").run
    before = Version(run).text
    assert Version(partial(run, k=2)).text != Version(partial(run, k=3)).text
    (tmp_path / "my_rules.py").write_text("LIMIT = 2")
    assert Version(run).text != before


def test_a_module_that_was_edited_and_not_reloaded_does_not_pass_for_the_new_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (path := tmp_path / "edited_agent.py").write_text("def run(variant, task): return 'old'")
    module = importlib.import_module("edited_agent")
    path.write_text("def run(variant, task): return 'new'")
    stale = Version(module.run).text
    assert Version(importlib.reload(module).run).text != stale


def test_processes_agree_on_a_version_however_lately_its_file_was_saved(tmp_path):
    (path := tmp_path / "saved.py").write_text("def run(variant, task): return 'yes'")
    code = "import saved; from gepa_web_client.versions import Version; print(Version(saved.run).text)"
    fresh = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    os.utime(path, (0, 0))
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == fresh


def test_a_frames_missing_cells_are_left_empty():
    class Frame:
        columns = ("input", "expected")

        def to_dict(self, orient):
            return [{"input": "a", "expected": float("nan")}]

    assert _rows(Frame()) == [{"input": "a", "expected": None}]
    assert _rows([("a", "b")]) == [{"input": "a", "expected": "b"}]


def test_an_agent_that_only_serves_does_not_load_the_sdk():
    code = "import sys, gepa_web_client; print({'gepa_web_client.sdk', 'gepa_web_client.runner'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
