from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from django.db import connection

from evolution.management.backups import back_up
from evolution.management.base import ProductCommand


class Command(ProductCommand):
    help = "Writes the whole database to one file. The server may go on running."
    # A backup before an upgrade must be of the database as it was.
    migrates_first = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **_: Any) -> None:
        if file.exists() or not file.parent.is_dir():
            raise CommandError(f"{file} exists already, or its folder does not. Name a new file.")
        if "evolution_scenario" not in connection.introspection.table_names():
            raise CommandError("This database is empty. Check GEPA_DATA_DIR or DATABASE_URL.")
        back_up(file)
        self.say(f"Wrote {file}, of {file.stat().st_size:,} bytes.")
