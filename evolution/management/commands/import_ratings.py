from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from evolution.core.text import storable
from evolution.management.base import ScenarioCommand
from evolution.models import SYSTEM, Scenario
from evolution.models.fields import NAME_LENGTH
from evolution.workflows.ratings.imports import import_ratings


class Command(ScenarioCommand):
    help = "Reads people's ratings from files. A bad row is reported, and the good ones are kept."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", metavar="FILE", type=Path, nargs="+")
        parser.add_argument("--rater", default="", help="Whose ratings they are, for rows that do not say.")
        parser.add_argument("--random", action="store_true", help="Their outputs were drawn at random, and not picked.")

    def act(self, scenario: Scenario, *, paths: list[Path], rater: str, random: bool, **_: Any) -> None:
        if missing := [path for path in paths if not path.is_file()]:
            raise CommandError(f"{missing[0]}: There is no such file.")
        if len(rater) > NAME_LENGTH:
            raise CommandError(f"A rater's name may have {NAME_LENGTH} characters.")
        rater = storable(rater).strip()
        imported = import_ratings(actor=SYSTEM, scenario=scenario, sources=paths, rater=rater, is_random=random)
        for row in imported.bad_rows:
            self.note(str(row))
        self.warn(imported.warnings)
        self.document(imported.document)
        self.report(str(imported))
        if not (imported.accepted or imported.duplicates):
            raise CommandError("No rating was found that could be used.")
