from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from evolution.management.base import ScenarioCommand
from evolution.models import SYSTEM, Scenario
from evolution.workflows.traffic.imports import import_traces


class Command(ScenarioCommand):
    help = "Reads traces from files and folders. A bad row is reported, and the good ones are kept."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", metavar="PATH", type=Path, nargs="+")

    def act(self, scenario: Scenario, *, paths: list[Path], **_: Any) -> None:
        if missing := [path for path in paths if not path.exists()]:
            raise CommandError(f"{missing[0]}: There is no such file or folder.")
        imported = import_traces(
            actor=SYSTEM, scenario=scenario, sources=paths, on_bad_row=lambda row: self.note(str(row))
        )
        for file in imported.skipped:
            self.note(f"Skipped {file}")
        self.warn(imported.warnings)
        self.document(imported.document)
        self.report(str(imported))
        if imported.unreadable:
            raise CommandError("\n".join(imported.unreadable))
        if not (imported.accepted or imported.completed or imported.duplicates):
            raise CommandError("No trace was found that could be used.")
