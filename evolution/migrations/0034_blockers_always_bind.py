from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import F


def drop_require_override(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    alias = schema_editor.connection.alias
    for name in ("Scenario", "Run"):
        rows = apps.get_model("evolution", name).objects.using(alias)
        for pk, settings in list(rows.values_list("pk", "stored_settings")):
            if settings.get("review", {}).pop("require_override", None) is not None:
                rows.filter(pk=pk).update(stored_settings=settings)
    scenarios = apps.get_model("evolution", "Scenario").objects.using(alias)
    for pk, review in list(scenarios.values_list("pk", "applied_review")):
        if review.pop("require_override", None) is not None:
            scenarios.filter(pk=pk).update(applied_review=review)


def fill_agent_usage(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Release 0.1.0 stored only totals, which are the agent's own where no judge was called."""
    alias = schema_editor.connection.alias
    setups = apps.get_model("evolution", "Setup").objects.using(alias).values_list("pk", "description")
    unjudged = [pk for pk, description in setups if not description.keys() & {"judge", "imported_from"}]
    evaluations = apps.get_model("evolution", "Evaluation").objects.using(alias)
    unfilled = evaluations.filter(setup__in=unjudged, agent_tokens=None, agent_cost=None).exclude(
        tokens=None, cost=None
    )
    unfilled.update(agent_tokens=F("tokens"), agent_cost=F("cost"))


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0033_span_usage"),
    ]

    operations = [
        migrations.RunPython(drop_require_override, migrations.RunPython.noop),
        migrations.RunPython(fill_agent_usage, migrations.RunPython.noop),
    ]
