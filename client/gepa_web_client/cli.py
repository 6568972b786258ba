"""The command line, for a team's CI and for agents in other languages."""

import json
import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from io import TextIOWrapper
from pathlib import Path

from gepa_web_client.changes import gather_changes
from gepa_web_client.checks import Markdown, PlainText, check_report, fault_report, run_check
from gepa_web_client.deployment import Served
from gepa_web_client.errors import Fault, NoChange, Refused, printable
from gepa_web_client.folder import apply_file, copy_edits, write_folder
from gepa_web_client.run_commands import add_run_commands
from gepa_web_client.server import Server

PASSED, FAILED, NO_VERDICT = 0, 1, 2
VERDICTS = {"pass": PASSED, "fail": FAILED, None: NO_VERDICT}
INTERRUPTED = 130
TIMEOUT_SECONDS = 1800


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # A report quotes any text, and a CI machine's output may be ASCII.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if options.run is _check:
        return _check(Server(options.name), options)
    try:
        print(printable(options.run(Server(options.name), options)))
    except (Fault, OSError) as error:
        print(printable(_explained(error)), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) if isinstance(error, Fault | OSError) else f"An unexpected error stopped it: {error!r}."


def _check(server: Server, options: Namespace) -> int:
    style = Markdown() if options.markdown else PlainText()
    terms = {"max_drop": options.max_drop, "strict": options.strict}
    try:
        check = run_check(server, options.sources, options.set, terms, options.timeout)
        report = check_report(check, style, scenario=server.scenario, url=server.url)
        print(json.dumps(check, indent=2) if options.json else report, flush=True)
        if check["verdict"] is None:
            print(printable(f"{check['summary']} {check['cause']}".strip()), file=sys.stderr)
        return VERDICTS[check["verdict"]]
    except Exception as error:  # Python's own exit status for one is 1, which would read as a regression.
        print(printable(cause := _explained(error)), file=sys.stderr)
        if options.json:
            print(json.dumps({"verdict": None, "cause": cause}, indent=2))
        elif options.markdown:
            print(fault_report(cause, style, scenario=server.scenario))
        return NO_VERDICT


def _apply(server: Server, options: Namespace) -> str:
    applied = apply_file(server, options.file)
    for warning in applied["warnings"]:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    if options.json:
        facts = {key: applied[key] for key in ("created", "changed", "proposal")}
        return json.dumps({"scenario": applied["name"]} | facts, indent=2)
    verb = "was created" if applied["created"] else "was updated" if applied["changed"] else "is unchanged"
    lines = [f"{applied['name']} {verb}. {applied['live']['id']} is live.", applied["imported"]]
    if applied["proposal"]:
        lines.append(f"The change waits for review at {server.url}/proposals/{applied['proposal']}/")
    return "\n".join(filter(None, lines))


def _pull(server: Server, options: Namespace) -> str:
    deployment = server.fetch(options.id).deployment
    copies = copy_edits(options.folder, deployment.stable, partial(_variant_named, server))
    paths = write_folder(options.folder, deployment)
    lines = [f"Wrote {deployment.stable.id}, from deployment {deployment.number}:", *(f"  {path}" for path in paths)]
    if canary := deployment.canary:
        lines.append(f"The canary {canary.variant.id} has {canary.traffic:g}% of sessions, and was not written.")
    if copies:
        lines.append(f"It replaced files that you had edited. Your versions are in {copies}.")
    return "\n".join(lines)


def _variant_named(server: Server, id: str) -> Served | None:
    """None if the folder was pulled from another scenario or server."""
    with suppress(Refused):
        return server.fetch(id).deployment.stable
    return None


def _propose(server: Server, options: Namespace) -> str:
    changes = gather_changes(server, options.sources, options.set)
    labels = {name: value for name in ("key", "commit", "title") if (value := getattr(options, name))}
    if authors := [*options.author, *changes.authors]:
        labels["authors"] = authors
    proposal, body = None, changes.body | {"note": options.note} | labels
    with suppress(NoChange):
        proposal = server.call("POST", "proposals", body, keys=["id", "status", "variant"])
    if proposal is None and changes.warning:
        print(changes.warning, file=sys.stderr)
    if options.json:
        return json.dumps({"proposal": proposal}, indent=2)
    if proposal is None:
        closed = " Any proposal that you pushed under this key is superseded." if options.key else ""
        return f"This changes nothing in the live variant, so there is nothing to propose.{closed}"
    link = f"{server.url}/proposals/{proposal['id']}/"
    lines = [f"Proposal {proposal['id']}, for {proposal['variant']}, is {proposal['status']}: {link}"]
    if title := proposal.get("title"):
        lines.append(f"Its title is {PlainText().quote(title)}.")
    if estimate := proposal.get("estimate"):
        lines.append(f"Scoring it: {estimate['text']}")
    if coauthors := proposal.get("coauthors"):
        lines.append(f"Its authors are {', '.join([proposal['author'], *coauthors])}.")
    if names := dict.fromkeys(clash["name"] for clash in proposal.get("clashes", [])):
        lines.append(f"It clashes with what is live in {', '.join(names)}. A reviewer can settle that on its page.")
    if options.key and proposal["key"] != " ".join(options.key.split()):
        lines.append("It was open already and does not have your key, so your next push will leave it open.")
    elif options.key and proposal["follows"]:
        lines.append(f"It follows proposal {proposal['follows']}, whose approvals do not carry over.")
    lines += [
        f"Proposal {id} has the same key but is someone else's, so it stays open."
        for id in proposal.get("same_key", [])
    ]
    if tries := proposal.get("earlier_tries"):
        lines.append(
            f"This is version {tries + 1} of the change to be scored on the test split, which wears the split out. "
            "Use `check` while you are still editing."
        )
    return "\n".join(lines)


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of 0 or more.")


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="gepa-web-client", description="Talks to the gepa-web server at GEPA_URL, with the token in GEPA_TOKEN."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    apply = commands.add_parser("apply", help="Create or update a scenario from its file, which gives models by name.")
    apply.add_argument("file", metavar="FILE", type=Path)
    apply.add_argument("--json", action="store_true", help="Print the result as JSON.")
    apply.set_defaults(run=_apply, name="")

    pull = commands.add_parser("pull", help="Write the live variant: a file for each component, and variant.json.")
    pull.add_argument("name", metavar="NAME", help="The scenario.")
    pull.add_argument("folder", metavar="DIR", type=Path)
    pull.add_argument("--id", help="Write this variant instead, to try it in staging.")
    pull.set_defaults(run=_pull)

    change = ArgumentParser(add_help=False)
    change.add_argument("name", metavar="NAME", help="The scenario.")
    change.add_argument("sources", metavar="PATH", nargs="*", help="A file, COMPONENT=FILE, or a pulled folder.")
    change.add_argument("--set", metavar="NAME=VALUE", action="append", default=[], help="Change a parameter.")

    check = commands.add_parser(
        "check",
        parents=[change],
        help="Score changed files or parameters against the live variant, with no proposal.",
        epilog="It exits 0 on a pass, 1 on a regression, and 2 when it has no verdict.",
    )
    check.add_argument("--max-drop", type=_amount, default=0.02, help="The score that may be lost (default 0.02).")
    check.add_argument("--strict", action="store_true", help="Fail unless the interval rules out a larger drop.")
    check.add_argument(
        "--timeout", metavar="SECONDS", type=_amount, default=TIMEOUT_SECONDS, help="How long to wait (default 1800)."
    )
    output = check.add_mutually_exclusive_group()
    output.add_argument("--markdown", action="store_true", help="Print a report for a pull request.")
    output.add_argument("--json", action="store_true", help="Print the check as JSON.")
    check.set_defaults(run=_check)

    propose = commands.add_parser("propose", parents=[change], help="Ask for a review of changed files or parameters.")
    propose.add_argument("--note", default="", help="Why, for the reviewer.")
    propose.add_argument("--title", help="By default, one that says what changes.")
    propose.add_argument("--key", help="Supersede your open proposal with this key, such as a branch's name.")
    propose.add_argument("--commit", metavar="SHA", help="The commit that it comes from.")
    propose.add_argument(
        "--author", metavar="USER", action="append", default=[], help="Someone who wrote it, besides those in git."
    )
    propose.add_argument("--json", action="store_true", help="Print the proposal as JSON.")
    propose.set_defaults(run=_propose)
    add_run_commands(commands.add_parser)
    return parser
