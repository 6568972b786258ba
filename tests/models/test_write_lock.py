import sqlite3
from contextlib import closing

import pytest
from django.db import OperationalError, connection, transaction

from evolution.models import User

pytestmark = pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite has one lock for every writer.")


@pytest.fixture
def rival(committed):
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield holder


def write():
    User.objects.create(username="late")


@pytest.mark.parametrize("action", [write, transaction.atomic(write)], ids=["alone", "in a transaction"])
def test_a_writer_tries_again_until_the_lock_is_free_and_writes_once(rival, action):
    tries = []

    def let_go_at_the_third_try(execute, sql, *rest):
        tries.append(sql)
        if len(tries) == 3:
            rival.commit()
        return execute(sql, *rest)

    with connection.execute_wrapper(let_go_at_the_third_try):
        action()
    assert (tries.count(tries[0]), User.objects.count()) == (3, 1)


def test_a_writer_gives_up_when_the_timeout_is_spent(rival, monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "timeout", 0.05)
    with pytest.raises(OperationalError, match="database is locked"):
        write()
