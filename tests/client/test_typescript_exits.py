"""How a Node process that has queued reports ends."""

import signal
import subprocess

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.once]

PRELUDE = """
import { Client } from "gepa-web-client";
const client = new Client("tickets", { wait: 20 });
const busy = setInterval(() => {}, 1000);
(await client.variant("a")).report();
client.score("a", { passed: true });
"""
TERMINATE = 'process.kill(process.pid, "SIGTERM");'
IF_ALONE = """
process.on("SIGTERM", function stop() {
  if (process.listenerCount("SIGTERM") > 1) return;
  process.off("SIGTERM", stop);
  process.kill(process.pid, "SIGTERM");
});
"""
ENDINGS = {
    "SIGTERM": (TERMINATE, -signal.SIGTERM),
    "a handler that exits": (f'process.on("SIGTERM", () => process.exit(3)); {TERMINATE}', 3),
    "a handler that winds down": (f'process.once("SIGTERM", () => clearInterval(busy)); {TERMINATE}', 0),
    "a handler that acts only if it is alone": (IF_ALONE + TERMINATE, -signal.SIGTERM),
    "process.exit": ("process.exit(4);", 4),
    "an error": ('throw new Error("Crashed.");', 1),
}


def run(project, ending):
    command = ["node", "--input-type=module", "--eval", PRELUDE + ending]
    return subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(("ending", "status"), ENDINGS.values(), ids=ENDINGS)
def test_no_ending_loses_a_report_or_gets_another_exit_status(server, project, ending, status):
    result = run(project, ending)
    assert (result.returncode, len(server.traces), len(server.scores)) == (status, 1, 1), result.stderr


def test_what_cannot_be_sent_at_exit_is_logged(server, project):
    server.interfere = lambda route, body: (503, {}) if body else None
    result = run(project, "process.exit(4);")
    assert result.returncode == 4
    assert "Stopping with reports unsent: 2." in result.stderr
