import sys
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.core.management import CommandError

from evolution.core.text import counted
from evolution.management.base import ScenarioCommand
from evolution.models import SYSTEM, Scenario
from evolution.queries.estimates import Estimates
from evolution.workflows.audit import require_reason
from evolution.workflows.search.generations import start_generation


class Command(ScenarioCommand):
    help = "Sets a scenario's stored scores aside when they are suspect, and has its open proposals scored again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--reason", default="", help="Why the scores are suspect, for the audit log.")
        parser.add_argument("--dry-run", action="store_true", help="Say what it would cost, and change nothing.")

    def act(self, scenario: Scenario, *, reason: str, dry_run: bool, **_: Any) -> None:
        estimates = Estimates(scenario)
        plan = f"{counted(estimates.open_proposals, 'open proposal')} to score again. {estimates.rescoring}"
        if dry_run:
            self.document(estimates.rescoring)
            self.report(plan)
            return
        require_reason(reason)
        self.note(plan)
        if estimates.open_proposals and sys.stdin.isatty() and not self.confirm("Set the scores aside?"):
            raise CommandError("Nothing was changed.")
        started = start_generation(actor=SYSTEM, scenario=scenario, reason=reason)
        self.document(asdict(started))
        self.report(str(started))
        if started.evidence_runs:
            self.report("A worker scores them while `gepa-web serve` runs.")
