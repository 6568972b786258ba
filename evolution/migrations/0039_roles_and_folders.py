"""Lets someone hold two roles in one place, dates each role, and records the folder that a proposal was sent from."""

from datetime import UTC, datetime
from typing import Any

import django.utils.timezone
from django.db import migrations, models

import evolution.models.fields


def date_roles(apps: Any, schema_editor: Any) -> None:
    """A role is older than every approval, unless its user was once removed."""
    database = schema_editor.connection.alias
    memberships = apps.get_model("evolution", "Membership").objects.using(database)
    memberships.update(since=datetime(1970, 1, 1, tzinfo=UTC))
    removals = apps.get_model("evolution", "AuditEvent").objects.using(database).filter(action="user.removed")
    for name, at in removals.order_by("number").values_list("subject", "at"):
        memberships.filter(user__username=name).update(since=at)


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0038_ledger_and_scoring_jobs"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="decision",
            name="one_approval_per_reviewer",
        ),
        migrations.RemoveConstraint(
            model_name="membership",
            name="one_role_per_scenario",
        ),
        migrations.RemoveConstraint(
            model_name="membership",
            name="one_role_everywhere",
        ),
        migrations.AddField(
            model_name="membership",
            name="since",
            field=models.DateTimeField(
                default=django.utils.timezone.now, help_text="Approvals that they gave before do not count."
            ),
        ),
        migrations.AddField(
            model_name="proposal",
            name="folder",
            field=evolution.models.fields.OrderedJSONField(
                help_text="The pulled folder that it was sent from, with what it held.", null=True
            ),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(fields=("user", "scenario", "role"), name="role_once_per_scenario"),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(
                condition=models.Q(("scenario", None)), fields=("user", "role"), name="role_once_everywhere"
            ),
        ),
        migrations.RunPython(date_roles, migrations.RunPython.noop),
    ]
