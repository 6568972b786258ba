from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from evolution.management.base import ProductCommand
from evolution.models import SYSTEM
from evolution.queries.people.access import scenario_for
from evolution.workflows.traffic.imports import import_traces


class Command(ProductCommand):
    help = "Reads traces from files and folders. A bad row is reported, and the good ones are kept."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="The scenario.")
        parser.add_argument("paths", metavar="PATH", type=Path, nargs="+")
        parser.add_argument("--json", action="store_true", help="Print the result as JSON.")

    def handle(self, *, name: str, paths: list[Path], json: bool, **_: Any) -> None:
        scenario = scenario_for(SYSTEM, name)
        if missing := [path for path in paths if not path.exists()]:
            raise CommandError(f"{missing[0]}: There is no such file or folder.")
        imported = import_traces(
            actor=SYSTEM, scenario=scenario, sources=paths, on_bad_row=lambda row: self.note(str(row))
        )
        for file in imported.skipped:
            self.note(f"Skipped {file}")
        self.warn(imported.warnings)
        if json:
            self.say_json(imported.document)
        else:
            self.say(str(imported))
        if imported.unreadable:
            raise CommandError("\n".join(imported.unreadable))
        if not (imported.accepted or imported.completed or imported.duplicates):
            raise CommandError("No trace was found that could be used.")
