"""Moves scenarios and runs off the lean search, and gives stored steps the form that the auto search now reads."""

from typing import Any

from django.db import migrations

UNFINISHED = ["queued", "running", "paused"]
MOVES = {
    "reflect": ("reflect", ""),
    "examples": ("examples", "adding examples"),
    "remove": ("remove", "removing text"),
    "parameter": ("parameter", "another model or parameter"),
    "check": ("fix", "the edits so far, together"),
    "margin": ("fix", "the best variant against the live one"),
    "retreat": ("fix", "an earlier variant again"),
}


def replace_lean(apps: Any, schema_editor: Any) -> None:
    for name in ("Scenario", "Run"):
        rows = apps.get_model("evolution", name).objects.using(schema_editor.connection.alias)
        for pk, settings in list(rows.values_list("pk", "stored_settings")):
            if (search := settings.get("evolution", {}).get("gepa", {})).get("strategy") == "lean":
                search["strategy"] = "auto"
                rows.filter(pk=pk).update(stored_settings=settings)


def convert_steps(apps: Any, schema_editor: Any) -> None:
    runs = apps.get_model("evolution", "Run").objects.using(schema_editor.connection.alias)
    for run in runs.filter(strategy__in=["auto", "lean"]).only("strategy", "status"):
        steps = list(run.steps.order_by("number").defer("request", "reply", "new_text"))
        (_convert_lean if run.strategy == "lean" else _convert_auto)(steps)
        for step in steps:
            step.save(update_fields=["note", "state", "parent_sum"])
        if run.status in UNFINISHED:
            # It goes on from its last finished step.
            run.calls.all().delete()
            run.steps.filter(outcome="").update(outcome="stopped")
            runs.filter(pk=run.pk).update(strategy="auto")


def _convert_lean(steps: list[Any]) -> None:
    for step in steps:
        if step.parent_sum is not None and step.state.get("incumbent", step.parent_id) != step.parent_id:
            step.note += f" The incumbent, which was not the parent, had a minibatch sum of {step.parent_sum:g}."
            step.parent_sum = None
        if step.lead is not None:
            step.note += f" The child ended its race with a lead of {step.lead:+.1f}."
        step.note, step.state = step.note.strip(), {}


def _convert_auto(steps: list[Any]) -> None:
    unchecked: list[dict[str, Any]] = []
    for step in steps:
        old = step.state
        edits = old.get("edits", [])
        if old.get("move") == "check" and step.outcome:
            dropped = {edit["key"] for edit in edits if edit["verdict"] != "kept"}
            for edit in unchecked:
                if step.outcome != "kept" or edit["key"] in dropped:
                    edit["verdict"] = f"undone in step {step.number}"
            unchecked = []
        elif old.get("move") == "reflect" and not old.get("is_checked"):
            unchecked += [edit for edit in edits if edit["verdict"] == "kept"]
        move, option = MOVES[old.get("move", "reflect")]
        step.state = {"move": move, "option": option, "edits": edits}


class Migration(migrations.Migration):
    dependencies = [("evolution", "0041_diagnoses")]

    operations = [
        migrations.RunPython(replace_lean, migrations.RunPython.noop),
        migrations.RunPython(convert_steps, migrations.RunPython.noop),
    ]
