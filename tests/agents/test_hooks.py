import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from evolution.agents import hook_processes, hooks
from evolution.agents.hooks import HookError, load_hook
from evolution.core.patterns import TooSlow
from evolution.core.traffic.redaction import WITHHELD
from evolution.models import SYSTEM, Trace
from evolution.workflows.traffic.traces import record_traces
from tests.agents.test_evaluator import evaluate, settings_for
from tests.support.installation import eventually

HOOKS = """
import logging, os, pathlib, re, time
seen = []
def run(text):
    seen.append(text)
    if text == "hang":
        time.sleep(600)
    if text == "freeze":
        re.match("(a|aa)+$", "a" * 100 + "!")
    if text == "crash":
        os._exit(3)
    if text == "log":
        logging.getLogger("mine").error("100%% of %s", text)
    marker = pathlib.Path(__file__).with_name("waiting")
    if text == "wait" and not marker.exists():
        marker.touch()
        time.sleep(600)
    return {"pid": os.getpid(), "seen": seen}.get(text, text)
"""


@pytest.fixture
def hook(tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    return lambda: load_hook("hooks:run", folder=str(tmp_path), arguments=("text",)).function


def test_calls_share_their_modules_state_in_another_process_and_log_here(hook, caplog):
    assert hook()("pid") != os.getpid()
    hook()("log")
    assert hook()("seen") == ["pid", "log", "seen"]
    assert ("mine", 40, "100% of log") in caplog.record_tuples


def test_the_modules_of_one_folder_share_what_they_import(tmp_path):
    (tmp_path / "state.py").write_text("calls = []")
    (tmp_path / "agent.py").write_text("import state\ndef run(): state.calls.append('refund')")
    (tmp_path / "scorer.py").write_text("import state\ndef run(): return state.calls")
    agent, scorer = (load_hook(f"{name}:run", folder=str(tmp_path), arguments=()) for name in ("agent", "scorer"))
    agent.function()
    assert scorer.function() == ["refund"]


@pytest.mark.parametrize("fault", ["hang", "freeze"])
def test_a_hook_that_does_not_end_is_killed_and_the_next_call_works(hook, fault):
    run = hook()
    first = run("pid")
    with pytest.raises(TooSlow, match="hooks:run did not finish"):
        run(fault, seconds=0.1)
    assert run("pid") != first
    eventually(lambda: not psutil.pid_exists(first))


def test_a_crash_is_the_error_of_its_own_call_alone(hook, tmp_path):
    run = hook()
    with ThreadPoolExecutor() as threads:
        innocent = threads.submit(run, "wait")
        eventually((tmp_path / "waiting").exists)
        with pytest.raises(HookError, match="exit code 3"):
            run("crash")
        assert innocent.result() == "wait"


def test_a_call_beside_one_that_holds_the_gil_is_made_again(hook, tmp_path, monkeypatch):
    monkeypatch.setattr(hook_processes, "FROZEN_SECONDS", 0.3)
    run = hook()
    with ThreadPoolExecutor() as threads:
        innocent = threads.submit(run, "wait")
        eventually((tmp_path / "waiting").exists)
        with pytest.raises(TooSlow):
            run("freeze", seconds=1)
        assert innocent.result() == "wait"


def test_a_caller_that_holds_a_lock_does_not_wait_for_a_slow_import(tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "GLANCE_SECONDS", 0)
    gate = tmp_path / "gate"
    (tmp_path / "slow.py").write_text(
        f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)\nrun = lambda: 1"
    )
    early = load_hook("slow:run", folder=str(tmp_path), arguments=(), wait_for_import=False)
    gate.touch()
    assert (early, early.function()) == (load_hook("slow:run", folder=str(tmp_path), arguments=()), 1)


@pytest.mark.parametrize("fault", ["hang", "freeze", "crash"])
def test_a_redaction_hook_that_does_not_answer_costs_the_text_and_not_the_outcome(apply, hook, fault):
    scenario = apply(traces={"redact_hook": "hooks:run", "redact_seconds": 0.1}).scenario
    reports = [{"session": number, "input": fault, "passed": False} for number in range(3)]
    receipt = record_traces(actor=SYSTEM, scenario=scenario, reports=reports)
    assert list(Trace.objects.values_list("input", "passed")) == [(WITHHELD, False)] * 3
    assert "3 texts could not be stored" in receipt.warnings[0]


def test_a_scorers_pattern_that_is_too_slow_is_that_problems_error(monkeypatch):
    monkeypatch.setattr("evolution.core.patterns.SECONDS", 0.02)
    result = evaluate(settings_for(evaluate={"name": "regex", "pattern": "(a|aa)+$"}), "a" * 100 + "!")
    assert (result.score, result.error.startswith("The pattern took more than")) == (None, True)
