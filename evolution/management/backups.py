"""Backup and restore.

A backup is a SQLite file, whichever database it came from, so restoring one can also move a team to PostgreSQL.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from django.apps import apps
from django.core.management import CommandError, call_command
from django.core.management.color import no_style
from django.db import connection, connections, router, transaction
from django.db.migrations.executor import MigrationExecutor

from evolution.management.base import pending_migrations
from evolution.models.bulk import insert_statement

FILE = "backup"
ROWS_AT_ONCE = 500


def back_up(path: Path) -> None:
    """Writes a consistent snapshot while other processes keep writing. The file appears complete or not at all."""
    with TemporaryDirectory(prefix=".backup-", dir=path.parent) as drafts:
        draft = Path(drafts, path.name)
        if connection.vendor == "sqlite":
            with connection.cursor() as cursor:
                cursor.execute("VACUUM INTO %s", [str(draft)])
        else:
            if pending_migrations():
                raise CommandError(
                    "The database is from an earlier release. Back it up with that one, or with pg_dump."
                )
            with _opened(draft), transaction.atomic(), connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                _copy_tables("default", FILE)
        with closing(sqlite3.connect(draft)) as copy:
            # Login sessions are left out, since whoever held the backup could use them.
            copy.executescript("PRAGMA secure_delete=ON; DELETE FROM django_session")
        draft.chmod(0o600)
        draft.replace(path)


def restore(path: Path) -> None:
    """Restores a backup into an empty database, in one transaction. An earlier release's backup is migrated first."""
    if any(model._default_manager.exists() for model in _tables()):
        raise CommandError("This database is in use. Restore into an empty one, or a new GEPA_DATA_DIR.")
    with TemporaryDirectory() as drafts:
        draft = Path(drafts, "backup.sqlite3")
        try:
            with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as source:
                source.execute("SELECT 1 FROM evolution_scenario")
                source.execute("VACUUM INTO ?", [str(draft)])
        except sqlite3.DatabaseError as error:
            raise CommandError(f"{path} cannot be read as a backup: {error}.") from None
        with _opened(draft):
            loader = MigrationExecutor(connections[FILE]).loader
            if any(key[0] == "evolution" for key in loader.applied_migrations.keys() - loader.graph.nodes.keys()):
                raise CommandError(f"{path} is from a later release. Upgrade first.")
            _copy_tables(FILE, "default")


@contextmanager
def _opened(path: Path) -> Iterator[None]:
    """Opens the file as a second database, migrated to the current schema."""
    connections.settings[FILE] = connections.settings["default"] | {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(path),
        "OPTIONS": {},
    }
    try:
        with _every_query_sent_to(FILE):
            call_command("migrate", database=FILE, verbosity=0)
        yield
    finally:
        connections[FILE].close()
        del connections[FILE], connections.settings[FILE]


@contextmanager
def _every_query_sent_to(database: str) -> Iterator[None]:
    """Otherwise a data migration that names no database would read and change the installation's own."""
    route = SimpleNamespace(db_for_read=lambda *_, **__: database, db_for_write=lambda *_, **__: database)
    router.routers.insert(0, route)
    try:
        yield
    finally:
        router.routers.remove(route)


def _copy_tables(source: str, destination: str) -> None:
    """Copies the tables' rows. It avoids bulk_create, which would stamp every row with the current time."""
    target = connections[destination]
    with transaction.atomic(destination), target.cursor() as cursor:
        for model in _tables():
            fields = model._meta.fields
            insert = insert_statement(model, fields)
            rows = (
                model._default_manager.using(source)
                .values_list(*(field.attname for field in fields))
                .iterator(ROWS_AT_ONCE)
            )
            while batch := list(islice(rows, ROWS_AT_ONCE)):
                cursor.executemany(
                    insert,
                    [
                        [field.get_db_prep_save(value, target) for field, value in zip(fields, row, strict=True)]
                        for row in batch
                    ],
                )
        for statement in target.ops.sequence_reset_sql(no_style(), _tables()):
            cursor.execute(statement)


def _tables() -> list[Any]:
    return list(apps.get_app_config("evolution").get_models(include_auto_created=True))
