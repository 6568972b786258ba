"""Has the server score a change, and waits for its verdict."""

import time
from typing import Any

from gepa_web_client.changes import gather_changes
from gepa_web_client.errors import Unavailable
from gepa_web_client.server import Server

Check = dict[str, Any]
"""The server's answer, as its API describes it."""

POLL_SECONDS = 1.0
# Long enough for a server or a worker to restart.
PATIENCE_SECONDS = 45.0
ATTEMPTS = 3


def run_check(server: Server, sources: list[str], settings: list[str], terms: dict[str, Any], timeout: float) -> Check:
    """Returns a check that has stopped. It begins again if another variant goes live meanwhile."""
    deadline = time.monotonic() + timeout
    for _ in range(ATTEMPTS):
        changes = gather_changes(server, sources, settings)
        started = server.start_check(changes.body | terms)
        check = _wait(server, started, deadline)
        if check["live"] == changes.live.id and not check["outdated"]:
            return _qualified(check, changes.warning)
    raise Unavailable(f"The live variant changed during each of {ATTEMPTS} checks. Try again when it has settled.")


def _qualified(check: Check, warning: str) -> Check:
    """Gives no verdict on a folder that is not the live variant, if nothing in it was scored."""
    if warning and check["run"] is None:
        return check | {"verdict": None, "sure": False, "summary": f"Nothing was scored. {warning}"}
    return check


def _wait(server: Server, check: Check, deadline: float) -> Check:
    last_well = time.monotonic()
    while check["status"] in ("queued", "running"):
        if time.monotonic() >= deadline:
            raise Unavailable(
                f"Check {check['id']} is still {check['status']}, and --timeout has passed. "
                "It goes on, and another try reuses its scores."
            )
        time.sleep(POLL_SECONDS)
        try:
            check = server.get_check(check["id"])
            if check["no_worker"]:
                raise Unavailable(f"No worker is running to score check {check['id']}. Is `gepa-web serve` up?")
            if check.get("waiting"):
                raise Unavailable(f"Check {check['id']} has not been scored. {check['waiting']}")
        except Unavailable:
            if time.monotonic() - last_well >= PATIENCE_SECONDS:
                raise
        else:
            last_well = time.monotonic()
    return check
