"""The command line, for a team's CI and for agents in other languages."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from gepa_web_client.changes import gather_changes
from gepa_web_client.errors import Fault, Invalid
from gepa_web_client.folder import write_folder
from gepa_web_client.server import Server


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        print(options.run(Server(options.name), options))
    except Fault as fault:
        print(fault, file=sys.stderr)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}." if error.filename else error, file=sys.stderr)
    else:
        return 0
    return 1


def _pull(server: Server, options: Namespace) -> str:
    deployment = server.fetch(options.id).deployment
    paths = write_folder(options.folder, deployment)
    lines = [f"Wrote {deployment.stable.id}, from deployment {deployment.number}:", *(f"  {path}" for path in paths)]
    if canary := deployment.canary:
        lines.append(f"The canary {canary.variant.id} has {canary.traffic:g}% of sessions, and was not written.")
    return "\n".join(lines)


def _propose(server: Server, options: Namespace) -> str:
    if not options.sources and not options.set:
        raise Invalid("Give a file, a pulled folder, or --set NAME=VALUE.")
    changes = gather_changes(server, options.sources, options.set)
    proposal = server.propose(changes.components, changes.parameters, options.note)
    if options.json:
        return json.dumps({"proposal": proposal}, indent=2)
    if proposal is None:
        return "This changes nothing in the live variant, so there is nothing to propose."
    link = f"{server.url}/proposals/{proposal['id']}/"
    return f"Proposal {proposal['id']}, for {proposal['variant']}, is {proposal['status']}: {link}"


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="gepa-web-client", description="Talks to the gepa-web server at GEPA_URL, with the token in GEPA_TOKEN."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    pull = commands.add_parser("pull", help="Write the live variant: a file for each component, and variant.json.")
    pull.add_argument("name", metavar="NAME", help="The scenario.")
    pull.add_argument("folder", metavar="DIR", type=Path)
    pull.add_argument("--id", help="Write this variant instead, to try it in staging.")
    pull.set_defaults(run=_pull)

    propose = commands.add_parser("propose", help="Ask for a review of changed files or parameters.")
    propose.add_argument("name", metavar="NAME", help="The scenario.")
    propose.add_argument("sources", metavar="PATH", nargs="*", help="A file, COMPONENT=FILE, or a pulled folder.")
    propose.add_argument("--set", metavar="NAME=VALUE", action="append", default=[], help="Change a parameter.")
    propose.add_argument("--note", default="", help="Why, for the reviewer.")
    propose.add_argument("--json", action="store_true", help="Print the proposal as JSON.")
    propose.set_defaults(run=_propose)
    return parser
