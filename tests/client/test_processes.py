import signal
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import atexit, multiprocessing, os, signal, sys, threading, time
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


OWN_HANDLERS = {
    "none": ("", -signal.SIGTERM),
    "exits": ("signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))", 3),
    "runs no exit handlers": ("signal.signal(signal.SIGTERM, lambda *_: os._exit(4))", 4),
    "goes on": ("signal.signal(signal.SIGTERM, lambda *_: None)", 7),
    "ignores it": ("signal.signal(signal.SIGTERM, signal.SIG_IGN)", 7),
    "passes it on": ("old = signal.signal(signal.SIGTERM, lambda *args: callable(old) and old(*args))", 7),
}


@pytest.mark.parametrize("is_set_first", [True, False])
@pytest.mark.parametrize(("handler", "status"), OWN_HANDLERS.values(), ids=OWN_HANDLERS)
def test_sigterm_loses_no_report_and_leaves_the_exit_status_alone(server, run, handler, status, is_set_first):
    program = f"""
        {"" if is_set_first else handler}
        outbox.GATHER_SECONDS = 600
        client.variant("a").report(passed=True)
        signal.raise_signal(signal.SIGTERM)
        sys.exit(7)
    """
    result = run(program, before=f"import os, signal, sys; {handler if is_set_first else ''}")
    assert (result.returncode, sessions(server), result.stderr) == (status, ["a"], "")


def test_reports_of_a_graceful_shutdown_that_ends_by_the_signal_are_sent(server, run):
    result = run("""
        outbox.GATHER_SECONDS = 600
        signal.signal(signal.SIGTERM, lambda *_: None)
        variant = client.variant("last request")
        signal.raise_signal(signal.SIGTERM)
        variant.report(passed=True)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    """)
    assert (result.returncode, sessions(server)) == (-signal.SIGTERM, ["last request"])


def test_sigterm_under_the_queues_lock_does_not_hang(server, run):
    result = run("""
        outbox.GATHER_SECONDS = 600
        outbox.Outbox._start = lambda self, start=outbox.Outbox._start: [start(self), signal.raise_signal(15)]
        client.variant("a").report(passed=True)
        sys.exit(7)
    """)
    assert (result.returncode, sessions(server)) == (-signal.SIGTERM, ["a"])


def test_a_silent_server_does_not_keep_sigterm_from_ending_the_process(server, run):
    server.answering.clear()
    result = run("""
        from gepa_web_client import termination
        termination.FLUSH_SECONDS = 0.1
        Client("tickets", wait=0).variant("a").report(passed=True)
        signal.raise_signal(signal.SIGTERM)
    """)
    assert result.returncode == -signal.SIGTERM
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


def test_a_celery_child_sends_its_reports_as_it_ends(server, run):
    run("""
        from celery.concurrency.prefork import process_destructor
        if os.fork() == 0:
            outbox.GATHER_SECONDS = 600
            client.variant("task").report(passed=True)
            process_destructor(os.getpid(), 0)
            os._exit(0)
        os.wait()
    """)
    assert sessions(server) == ["task"]


def test_locks_held_at_a_fork_do_not_hang_the_child(server, run):
    result = run("""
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
