import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import atexit, multiprocessing, os, sys, threading, time
from gepa_web_client import Client, outbox, watcher
client = Client("tickets", wait=20)
"""


@pytest.fixture
def run(server, tmp_path):
    def run(program, *, before=""):
        script = tmp_path / "agent.py"
        script.write_text(before + PRELUDE + textwrap.dedent(program))
        return subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)

    return run


def sessions(server):
    return sorted(trace["session"] for trace in server.traces)


def test_reports_are_flushed_even_when_the_agent_crashes(server, run):
    result = run("outbox.GATHER_SECONDS = 600; client.variant('a').report(passed=False); 1 / 0")
    assert "ZeroDivisionError" in result.stderr
    assert sessions(server) == ["a"]


def test_a_report_from_the_last_exit_handler_is_flushed(server, run):
    run("variant = client.variant('a')", before="import atexit; atexit.register(lambda: variant.report(passed=True))")
    assert sessions(server) == ["a"]


def test_a_silent_server_does_not_hold_up_the_exit(server, run):
    server.answering.clear()
    result = run("outbox.FLUSH_SECONDS = 0.1; Client('tickets', wait=0).variant('a').report(passed=True)")
    assert result.returncode == 0
    assert "Stopping with reports unsent: 1." in result.stderr


def test_a_refusal_is_heard_with_no_logging_set_up(run, monkeypatch):
    monkeypatch.setenv("GEPA_TOKEN", "wrong")
    result = run("client.variant('a')")
    assert result.returncode == 0
    assert "Check GEPA_TOKEN" in result.stderr


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_multiprocessing_child_flushes_its_own_reports_and_not_its_parents(server, run, method):
    result = run(f"""
        outbox.GATHER_SECONDS = 600
        def work():
            client.variant("child").report(passed=True)
        if __name__ == "__main__":
            client.variant("parent").report(passed=True)
            child = multiprocessing.get_context("{method}").Process(target=work)
            child.start()
            child.join()
    """)
    assert sessions(server) == ["child", "parent"], result.stderr


def test_locks_held_at_a_fork_do_not_hang_the_child(server, run):
    result = run("""
        import signal
        client.variant("parent")
        held = threading.Event()
        def hold():
            with client._outbox.get()._changed, client._watcher._polling.get().lock:
                held.set()
                time.sleep(600)
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        if os.fork() == 0:
            signal.alarm(20)
            client.variant("child").report(passed=True)
        else:
            os.wait()
    """)
    assert sessions(server) == ["child"], result.stderr


def test_a_fork_that_sat_idle_serves_the_rollback_first(server, run):
    server.deploy("v1")
    server.interfere = lambda route, body: server.deploy("rolled-back") if server.requests else None
    result = run("""
        watcher.POLL_SECONDS = 600
        print(client.variant("a").id, flush=True)
        if os.fork() == 0:
            now = time.time
            time.time = lambda: now() + 10
            print(client.variant("b").id)
        else:
            os.wait()
    """)
    assert result.stdout.split() == ["v1", "rolled-back"]
