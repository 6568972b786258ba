"""Inserting many plain rows. Django's bulk_create spends several times as long on each value as the database does."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from django.db import connections, models


def insert_rows(rows: Sequence[models.Model]) -> None:
    """They are of one model, and get no ids back. Each value must be of its field's own type already."""
    if not rows:
        return
    connection, options = connections["default"], rows[0]._meta
    fields = [field for field in options.fields if not field.primary_key]
    converters: list[tuple[int, Callable[[Any], Any]]] = [
        (place, partial(field.get_db_prep_value, connection=connection, prepared=True))
        for place, field in enumerate(fields)
        if isinstance(field, models.JSONField | models.DateTimeField)
    ]
    values = [list(row) for row in map(attrgetter(*(field.attname for field in fields)), rows)]
    for row in values:
        for place, convert in converters:
            row[place] = convert(row[place])
    with connection.cursor() as cursor:
        cursor.executemany(insert_statement(type(rows[0]), fields), values)


def insert_statement(model: type[models.Model], fields: Sequence["models.Field[Any, Any]"]) -> str:
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})"
