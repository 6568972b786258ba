"""Under DATABASE_URL, the rows go from PostgreSQL to a backup, to PostgreSQL, and then to SQLite."""

import json
import os
import shutil
from urllib.parse import urlsplit

import pytest
from django.db import connection

from tests.releases.history import make_history
from tests.releases.record import HERE
from tests.support.installation import Installation

pytestmark = pytest.mark.slow

# Migrations fill the first three. Groups are unused, and sign-ins and lockouts belong to one installation.
NOT_OURS = ("django_migrations", "django_content_type", "auth_permission", "auth_group", "django_session", "axes_")
PRINT_ROWS = f"""
import json
from django.apps import apps
from django.db import connection
models = {{model._meta.db_table: model for model in apps.get_models(include_auto_created=True)}}
tables = [name for name in connection.introspection.table_names() if not name.startswith({NOT_OURS})]
rows = {{name: list(models[name]._base_manager.order_by("pk").values()) for name in tables}}
print(json.dumps(rows, default=lambda value: value.hex() if hasattr(value, "hex") else str(value)))
"""


def address_of_the_test_database():
    name = connection.settings_dict["NAME"]
    server = os.environ.get("DATABASE_URL")
    return urlsplit(server)._replace(path=name).geturl() if server else f"sqlite:///{name}"


def rows_of(installation):
    return json.loads(installation.run("shell", "--no-imports", "--command", PRINT_ROWS))


@pytest.mark.django_db(transaction=True, reset_sequences=True)  # The history names its rows by id.
def test_every_row_of_every_table_survives_a_backup_and_a_move(committed, install, tmp_path):
    make_history()
    source = Installation(tmp_path / "original", address_of_the_test_database())
    original = rows_of(source)
    assert original["evolution_rating_steps"]

    for target in install(tmp_path / "restored"), install(tmp_path / "moved", on_sqlite=True):
        source.run("backup", backup := target.folder / "backup")
        target.run("restore", backup)
        restored, source = rows_of(target), target
        assert [table for table in original if restored[table] != original[table]] == []


def test_an_earlier_releases_backup_is_migrated_as_its_own_database_would_be(new_installation, tmp_path):
    recorded, upgraded = HERE / "0.2.0/data", Installation(tmp_path / "upgraded", "")
    shutil.copytree(recorded, upgraded.folder / "data")
    upgraded.run("migrate")
    new_installation.run("restore", recorded / "db.sqlite3")
    assert new_installation.count_rows() == upgraded.count_rows()
