"""Stores once the history that each turn of a stored conversation repeats."""

import re
from contextlib import suppress
from itertools import groupby
from typing import Any

import django.db.models.deletion
from django.db import OperationalError, migrations, models, transaction
from django.db.models import Q
from django.db.models.functions import Length

import evolution.models.fields

OPEN, CLOSE = "\ufdd0", "\ufdd1"
SHORTEST_ABRIDGED, SHORTEST_PASSAGE = 2000, 200
MESSAGE_END, LINE_END = re.compile(r"\}(?=\s*(?:,\s*\{|\]))"), re.compile("\n")


def abridged(text: str, numbers: dict[str, int]) -> str:
    own, start = [], 0
    boundary = MESSAGE_END if text.lstrip().startswith(("[", "{")) else LINE_END
    while len(text) >= SHORTEST_ABRIDGED and (found := boundary.search(text, start + SHORTEST_PASSAGE)):
        own.append(numbers.setdefault(text[start : found.end()], len(numbers) + 1))
        start = found.end()
    if not own and not text.startswith(OPEN):
        return text
    runs = ([number for _, number in run] for _, run in groupby(enumerate(own), key=lambda each: each[1] - each[0]))
    return f"{OPEN}{','.join(f'{run[0]}-{run[-1]}' for run in runs)}{CLOSE}{text[start:]}"


def abridge_stored(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    traces, passages = (
        apps.get_model("evolution", name).objects.using(connection.alias) for name in ("Trace", "Passage")
    )
    if connection.vendor == "postgresql":
        # The new table's constraints cannot be added while checks of its rows are waiting.
        schema_editor.execute("SET CONSTRAINTS ALL IMMEDIATE")
    is_long = Q(input_length__gte=SHORTEST_ABRIDGED) | Q(transcript_length__gte=SHORTEST_ABRIDGED)
    wanted = Q(session__iterations__gt=1) & is_long | Q(input__startswith=OPEN)
    found = traces.alias(input_length=Length("input"), transcript_length=Length("transcript")).filter(wanted)
    places = list(found.order_by("session", "turn", "iteration").values_list("session", "pk"))
    for session, group in groupby(places, key=lambda each: each[0]):
        numbers: dict[str, int] = {}
        for _, pk in group:
            texts = traces.values("input", "transcript").get(pk=pk)
            traces.filter(pk=pk).update(**{name: abridged(text, numbers) for name, text in texts.items()})
        rows = [passages.model(session_id=session, number=number, text=text) for text, number in numbers.items()]
        passages.bulk_create(rows, batch_size=200)
    if places and connection.vendor == "sqlite":
        transaction.on_commit(lambda: shrink_file(connection), using=connection.alias)


def shrink_file(connection: Any) -> None:
    # Without the disk for a copy, the freed pages are still used again.
    with suppress(OperationalError), connection.cursor() as cursor:
        cursor.execute("VACUUM")
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0039_roles_and_folders"),
    ]

    operations = [
        # The columns are unchanged, and SQLite would copy the whole table for each.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="trace",
                    name="input",
                    field=evolution.models.fields.AbridgedTextField(blank=True),
                ),
                migrations.AlterField(
                    model_name="trace",
                    name="transcript",
                    field=evolution.models.fields.AbridgedTextField(blank=True, help_text="The JSON of its messages."),
                ),
            ]
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("text", models.TextField()),
                (
                    "session",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="passages",
                        to="evolution.session",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("session", "number"), name="passage_is_unique")],
            },
        ),
        migrations.RunPython(abridge_stored),
    ]
