"""Has the server score a change, waits for its verdict, and reports it as plain text or as Markdown."""

import re
import sys
import time
from typing import Any

from gepa_web_client.changes import gather_changes
from gepa_web_client.errors import Unavailable, printable
from gepa_web_client.server import Server

Check = dict[str, Any]
"""The server's answer, as its API describes it."""

POLL_SECONDS = 1.0
# Long enough for a server or a worker to restart.
PATIENCE_SECONDS = 45.0
ATTEMPTS = 3
KEYS = ("id", "status", "verdict", "evidence")
HEADINGS = {"pass": "passed", "fail": "failed", None: "gave no verdict"}


def run_check(server: Server, sources: list[str], settings: list[str], terms: dict[str, Any], timeout: float) -> Check:
    """Returns a check that has stopped. It begins again if another variant goes live meanwhile."""
    deadline = time.monotonic() + timeout
    for _ in range(ATTEMPTS):
        changes = gather_changes(server, sources, settings)
        started = server.call("POST", "checks", changes.body | terms, keys=KEYS)
        if estimate := started.get("estimate"):
            print(f"Check {started['id']}: {estimate['text']}", file=sys.stderr, flush=True)
        check = _wait(server, started, deadline)
        if check["live"] != changes.live.id or check["outdated"]:
            continue
        if changes.warning and check["run"] is None:
            # The folder is not the live variant, and nothing in it was scored.
            return check | {"verdict": None, "sure": False, "summary": f"Nothing was scored. {changes.warning}"}
        return check
    raise Unavailable(f"The live variant changed during each of {ATTEMPTS} checks. Try again when it has settled.")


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
            check = server.call("GET", f"/checks/{check['id']}", keys=KEYS)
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


class PlainText:
    is_for_posting = False

    def heading(self, text: str) -> str:
        return text

    def sentence(self, text: str) -> str:
        return _one_line(text)

    def quote(self, text: str) -> str:
        """Sets off words that came from a user, a model or a provider."""
        return f'"{_one_line(text)}"'


class Markdown(PlainText):
    is_for_posting = True

    def heading(self, text: str) -> str:
        return f"### {self.sentence(text)}"

    def sentence(self, text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>&~|$#@]", r"\\\g<0>", _one_line(text))

    def quote(self, text: str) -> str:
        """Uses a code span, the one place where GitHub makes no link, mention or emoji either."""
        text = _one_line(text)
        fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
        return f"{fence} {text} {fence}" if text else "nothing"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def check_report(check: Check, style: PlainText, *, scenario: str, url: str) -> str:
    facts = [_figures(each) for each in check["evidence"] if each["result"]]
    if (must_pass := check["must_pass"])["problems"] and check["evidence"]:
        passed = must_pass["problems"] - len(must_pass["failed"]) - len(must_pass["unscored"])
        facts.append(f"Must-pass problems: it passes {passed} of {must_pass['problems']}.")
    unmet = must_pass["failed"] + must_pass["unscored"]
    worst = [_problem(each, style, must_pass=each["problem"] in unmet) for each in check["worst"]]
    blocks = [
        style.heading(f"The check of {scenario} {HEADINGS[check['verdict']]}"),
        style.sentence(check["summary"]) + (f" {style.quote(check['cause'])}" if check["cause"] else ""),
        "\n".join(f"- {style.sentence(each)}" for each in facts + check["notes"]),
        *(["Problems to look at first:", "\n".join(worst)] if worst else []),
    ]
    if check["run"]:
        sides = style.sentence(f"{check['variant']} against the live {check['live']}")
        blocks.append(f"It compared {sides}: {url}/runs/{check['run']}/")
    return "\n\n".join(filter(None, blocks))


def fault_report(cause: str, style: PlainText, *, scenario: str) -> str:
    return f"{style.heading(f'The check of {scenario} {HEADINGS[None]}')}\n\n{style.quote(cause)}"


def _figures(evidence: dict[str, Any]) -> str:
    result = evidence["result"]
    change = result["change"]
    interval = "no interval" if change["low"] is None else f"95% interval {change['low']:+.3f} to {change['high']:+.3f}"
    return (
        f"Score: {result['before']['value']:.3f} to {result['after']['value']:.3f}, a change of {change['value']:+.3f} "
        f"({interval}). Better on {result['better']:,} and worse on {result['worse']:,} "
        f"of {change['n']:,} {evidence['split']} problems."
    )


def _problem(result: dict[str, Any], style: PlainText, *, must_pass: bool) -> str:
    before, after = ("no score" if score is None else f"{score:.3g}" for score in (result["before"], result["after"]))
    got = f"{'had the error' if result['error'] else 'gave'} {style.quote(result['error'] or result['output'])}"
    expected = f", where {style.quote(result['expected'])} was expected" if result["expected"] else ""
    name = f"{'Must-pass problem' if must_pass else 'Problem'} {result['problem']}"
    if style.is_for_posting and result.get("from_traffic"):
        return f"- {name}, from {before} to {after}. It was made from traffic, so it is not quoted."
    return f"- {name}, from {before} to {after}: {style.quote(result['input'])} {got}{expected}."
