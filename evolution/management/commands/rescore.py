import sys
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.core.management import CommandError

from evolution.core.text import counted
from evolution.management.base import ProductCommand
from evolution.models import SYSTEM
from evolution.queries.estimates import Estimates
from evolution.queries.people.access import scenario_for
from evolution.workflows.audit import require_reason
from evolution.workflows.search.generations import start_generation


class Command(ProductCommand):
    help = "Sets a scenario's stored scores aside when they are suspect, and has its open proposals scored again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="The scenario.")
        parser.add_argument("--reason", default="", help="Why the scores are suspect, for the audit log.")
        parser.add_argument("--dry-run", action="store_true", help="Say what it would cost, and change nothing.")
        parser.add_argument("--json", action="store_true", help="Print the result as JSON.")

    def handle(self, *, name: str, reason: str, dry_run: bool, json: bool, **_: Any) -> None:
        scenario = scenario_for(SYSTEM, name)
        estimates = Estimates(scenario)
        plan = f"{counted(estimates.open_proposals, 'open proposal')} to score again. {estimates.rescoring}"
        if dry_run:
            if json:
                self.say_json(estimates.rescoring.model_dump())
            (self.note if json else self.say)(plan)
            return
        require_reason(reason)
        self.note(plan)
        if estimates.open_proposals and sys.stdin.isatty():
            self.note("Set the scores aside? [y/N]")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise CommandError("Nothing was changed.")
        started = start_generation(actor=SYSTEM, scenario=scenario, reason=reason)
        if json:
            self.say_json(asdict(started))
            return
        self.say(str(started))
        if started.evidence_runs:
            self.say("A worker scores them while `gepa-web serve` runs.")
