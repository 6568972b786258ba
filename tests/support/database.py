"""Migrating takes many seconds, so SQLite's empty tables are made once, kept between runs, and copied."""

import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256

import django
import pytest
from django.conf import settings
from django.db import connection
from filelock import FileLock

from tests.support.installation import Installation


@pytest.fixture(scope="session")
def empty_sqlite(pytestconfig, tmp_path_factory):
    """The file's path, which changes with anything that shapes the tables."""
    app = pytestconfig.rootpath / "evolution"
    sources = [*sorted(app.glob("migrations/*.py")), app / "models/history.py"]
    key = sha256(repr([django.VERSION, settings.INSTALLED_APPS, *(each.read_bytes() for each in sources)]).encode())
    path = pytestconfig.cache.mkdir("databases") / key.hexdigest()
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            installed = Installation(tmp_path_factory.mktemp("migrated"), "")
            installed.run("migrate")
            with closing(sqlite3.connect(installed.folder / "data/db.sqlite3")) as migrated:
                migrated.execute("VACUUM INTO ?", [str(whole := installed.folder / "whole")])
            shutil.move(whole, path.with_suffix(".part")).replace(path)
    return path


@pytest.fixture(scope="session")
def django_db_keepdb(request, django_db_modify_db_settings):
    if is_copied := connection.vendor == "sqlite":
        shutil.copy(request.getfixturevalue("empty_sqlite"), connection.settings_dict["TEST"]["NAME"])
    return is_copied
