from itertools import pairwise
from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.utils import timezone


def link_rollbacks(apps: Any, schema_editor: Any) -> None:
    """Gives each rollback to the latest rollout of every variant that it took out of service."""
    database = schema_editor.connection.alias
    rollouts = apps.get_model("evolution", "Rollout").objects.using(database)
    deployments = apps.get_model("evolution", "Deployment").objects.using(database).order_by("scenario", "number")
    latest = {}
    for previous, new in pairwise(deployments):
        if previous.rollout_id:
            latest[previous.variant_id] = previous.rollout_id
        if new.kind == "rollback":
            gone = {previous.variant_id, previous.control_id} - {new.variant_id}
            rollouts.filter(pk__in=[latest[each] for each in gone if each in latest]).update(rolled_back_by=new)


def count_running_rollouts_again(apps: Any, schema_editor: Any) -> None:
    """Their stored states do not say whether the agent reports errors. The guard builds new ones."""
    database = schema_editor.connection.alias
    running = apps.get_model("evolution", "Rollout").objects.using(database).filter(ended_at=None)
    apps.get_model("evolution", "Checkpoint").objects.using(database).filter(rollout__in=running).delete()
    running.update(due_at=timezone.now())


def check_constraints(_apps: Any, schema_editor: Any) -> None:
    """PostgreSQL cannot index the new column while checks of the changed rows are pending."""
    schema_editor.connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [("evolution", "0035_sources")]

    operations = [
        migrations.AddField(
            model_name="rollout",
            name="rolled_back_by",
            field=models.ForeignKey(
                help_text="It may come after the rollout has ended.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="evolution.deployment",
            ),
        ),
        *(
            migrations.RunPython(step, migrations.RunPython.noop)
            for step in (link_rollbacks, count_running_rollouts_again, check_constraints)
        ),
    ]
