"""Writes many plain rows at once. Django's bulk methods spend several times as long on each value as the database."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connections, models
from pydantic_core import PydanticSerializationError, to_json

from evolution.models.fields import ENCODER


@models.CharField.register_lookup
class Among(models.Lookup):  # type: ignore[type-arg]
    """`key__among=texts` is `key__in=texts`, without Django's slow inspection of each text."""

    lookup_name, prepare_rhs = "among", False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        if not self.rhs:
            raise EmptyResultSet
        column, parameters = self.process_lhs(compiler, connection)
        return f"{column} IN ({', '.join(['%s'] * len(self.rhs))})", (*parameters, *self.rhs)


def insert_rows(rows: Sequence[models.Model]) -> None:
    """They are of one model, and get no ids back. Each value must be of its field's own type already."""
    if not rows:
        return
    fields = [field for field in rows[0]._meta.fields if not field.primary_key]
    _execute(insert_statement(type(rows[0]), fields), rows, fields)


def add_to_rows(rows: Sequence[models.Model], *, key: Collection[str]) -> None:
    """Adds each row's other fields to those of the stored row with the same unique key, or else inserts it."""
    if not rows:
        return
    table = rows[0]._meta.db_table
    fields = [field for field in rows[0]._meta.fields if not field.primary_key]
    unique = ", ".join(f'"{field.column}"' for field in fields if field.name in key)
    columns = [f'"{field.column}"' for field in fields if field.name not in key]
    sums = ", ".join(f"{column} = {table}.{column} + excluded.{column}" for column in columns)
    _execute(f"{insert_statement(type(rows[0]), fields)} ON CONFLICT ({unique}) DO UPDATE SET {sums}", rows, fields)


def update_rows(rows: Sequence[models.Model], names: Collection[str] | None = None) -> None:
    """Saves these fields, or all, of stored rows of one model. Each value must be of its field's own type already."""
    if not rows:
        return
    options = rows[0]._meta
    fields = [field for field in options.fields if not field.primary_key and (names is None or field.name in names)]
    assignments = ", ".join(f'"{field.column}" = %s' for field in fields)
    _execute(
        f'UPDATE {options.db_table} SET {assignments} WHERE "{options.pk.column}" = %s', rows, [*fields, options.pk]
    )


def insert_statement(model: type[models.Model], fields: Sequence["models.Field[Any, Any]"]) -> str:
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})"


def _as_json(value: Any) -> str:
    try:
        return to_json(value).decode()
    except PydanticSerializationError:
        # The standard library is several times slower, but takes deeper nesting.
        return ENCODER.encode(value)


def _execute(statement: str, rows: Sequence[models.Model], fields: Sequence["models.Field[Any, Any]"]) -> None:
    connection = connections["default"]
    columns = list(zip(*map(attrgetter(*(field.attname for field in fields)), rows), strict=True))
    for place, field in enumerate(fields):
        convert = partial(field.get_db_prep_value, connection=connection, prepared=True)
        if isinstance(field, models.JSONField):
            columns[place] = tuple(map(_as_json, columns[place]))
        elif isinstance(field, models.DateTimeField):
            # Most of a batch's times are alike, or missing.
            columns[place] = tuple(map(cache(convert), columns[place]))
    with connection.cursor() as cursor:
        cursor.executemany(statement, list(zip(*columns, strict=True)))
