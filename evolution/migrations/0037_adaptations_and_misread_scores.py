import re

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import Q

import evolution.models.fields

SCORED_REASONING = r"^\s*(<thoughts?>|<seed:think>|\[think\]|◁think▷|<\|(begin_of_thought|start_thinking|channel))"
ENDS_IN_CORRECTION = r"[.!?…—\n]\s*(\w+,? )?(wait|actually|correction|I meant?|on second thought)[^\n]{1,60}\s*$"


def set_misread_scores_aside(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Starts a new generation in each scenario that has a score which this release would not give."""
    alias = schema_editor.connection.alias
    setups = dict(apps.get_model("evolution", "Setup").objects.using(alias).values_list("pk", "description"))
    judged = [pk for pk, description in setups.items() if "judge" in description]
    labelled = [pk for pk, description in setups.items() if "'label'" in str(description.get("scorer"))]
    misread = (
        apps.get_model("evolution", "Evaluation")
        .objects.using(alias)
        .filter(
            Q(output="", feedback__endswith="The reply was cut off at max_tokens.")
            | Q(output__iregex=SCORED_REASONING)
            | Q(setup__in=labelled, output__iregex=ENDS_IN_CORRECTION)
            | Q(setup__in=judged, problem__input__contains='"image_url"'),
            error="",
        )
    )
    for scenario in apps.get_model("evolution", "Scenario").objects.using(alias):
        generation = scenario.stored_settings.get("generation", 0)
        current = [pk for pk, description in setups.items() if description.get("generation", 0) == generation]
        # Only a warning says that a request was adapted, so it must be run again before it can be served that way.
        warnings = scenario.runs.filter(setup__in=current).values_list("warnings", flat=True)
        was_adapted = any(re.search("refused (the option|top_p)", each) for listed in warnings for each in listed)
        if was_adapted or misread.filter(variant__scenario=scenario, setup__in=current).exists():
            # A run that could be resumed must notice too, or it would store new scores under its old setup.
            for each in (scenario, *scenario.runs.exclude(status="succeeded")):
                each.stored_settings |= {"generation": generation + 1}
                each.save(update_fields=["stored_settings"])


class Migration(migrations.Migration):
    dependencies = [
        ("evolution", "0036_rollbacks_of_ended_rollouts"),
    ]

    operations = [
        migrations.AddField(
            model_name="scenario",
            name="adaptations",
            field=evolution.models.fields.OrderedJSONField(
                default=dict, help_text="How its requests had to be adapted, by their shape."
            ),
        ),
        migrations.RunPython(set_misread_scores_aside, migrations.RunPython.noop),
    ]
