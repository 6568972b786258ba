"""Links a fix to its failure mode, and turns continuous rounds into the weekly loop."""

from typing import Any

import django.db.models.deletion
from django.db import migrations, models

BLOCK = "evolution.gepa.continuous"
SWITCH, EVERY_DAYS = f"{BLOCK}.daily_calls", f"{BLOCK}.every_days"


def mark_rounds(apps: Any, schema_editor: Any) -> None:
    runs = apps.get_model("evolution", "Run").objects.using(schema_editor.connection.alias)
    runs.exclude(reports_seen=None).update(is_continuous=True)


def make_rounds_weekly(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection
    scenarios, runs = (apps.get_model("evolution", name).objects.using(database.alias) for name in ("Scenario", "Run"))
    for rows in (scenarios, runs):
        for pk, settings in list(rows.values_list("pk", "stored_settings")):
            if (search := settings.get("evolution", {}).get("gepa", {})).get("continuous"):
                search["continuous"] = {"every_days": 7.0}
                rows.filter(pk=pk).update(stored_settings=settings)
    for pk, on_page, in_file in list(scenarios.values_list("pk", "page_settings", "file_keys")):
        values = {key: value for key, value in on_page.items() if not key.startswith(BLOCK)}
        values |= {EVERY_DAYS: on_page[SWITCH] and 7.0} if SWITCH in on_page else {}
        keys = [EVERY_DAYS if key == SWITCH else key for key in in_file if key != f"{BLOCK}.batch"]
        scenarios.filter(pk=pk).update(page_settings=values, file_keys=keys)
    # PostgreSQL alters no table that has checks pending.
    if database.vendor == "postgresql":
        database.check_constraints()


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0045_calls_of_a_diagnosis"),
    ]

    operations = [
        migrations.AddField(
            model_name="failuremode",
            name="watched_since",
            field=models.DateTimeField(help_text="When its rate last closed or reopened it.", null=True),
        ),
        migrations.AddField(
            model_name="problem",
            name="fixes",
            field=models.ForeignKey(
                help_text="If it was made for a fix.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="problems",
                to="evolution.failuremode",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="fixes",
            field=models.ForeignKey(
                help_text="It then has problems of its own.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="runs",
                to="evolution.failuremode",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="is_continuous",
            field=models.BooleanField(default=False, help_text="The continuous loop started it."),
        ),
        migrations.RunPython(mark_rounds),
        migrations.RunPython(make_rounds_weekly),
        migrations.RemoveField(
            model_name="run",
            name="reports_seen",
        ),
    ]
