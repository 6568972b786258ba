from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from evolution.management.base import ProductCommand
from evolution.models import SYSTEM
from evolution.queries.installation import public_address
from evolution.queries.rollouts.deployments import live_variant
from evolution.workflows.people.accounts import user_named
from evolution.workflows.scenarios.apply import apply_file


class Command(ProductCommand):
    help = "Creates or updates a scenario from its file. A changed component or value becomes a proposal."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--as", dest="author", metavar="USER", help="Who the change is from.")
        parser.add_argument("--json", action="store_true", help="Print the result as JSON.")

    def handle(self, *, file: Path, author: str | None, json: bool, **_: Any) -> None:
        applied = apply_file(actor=SYSTEM if author is None else user_named(author), path=file)
        scenario, proposal = applied.scenario, applied.proposal
        self.warn(applied.warnings)
        if json:
            outcome = {"created": applied.created, "changed": applied.changed, "proposal": proposal and proposal.pk}
            self.say_json({"scenario": scenario.name, **outcome})
            return
        verb = "was created" if applied.created else "was updated" if applied.changed else "is unchanged"
        self.say(f"{scenario} {verb}. {live_variant(scenario)} is live.")
        if applied.imported:
            self.say(str(applied.imported))
        if proposal:
            self.say(f"The change waits for review at {public_address()}{proposal.get_absolute_url()}")
            if proposal.evidence_run and proposal.evidence_run.is_active:
                self.say("A worker scores it while `gepa-web serve` runs.")
