"""Records once what release 0.1.0 did not: a file's keys, a model's name, and the standard of a judge's verdicts."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import migrations
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

import evolution.models.fields

# The keys that 0.1.0 stored and a page may now set, with their defaults.
DEFAULTS = {
    "description": "",
    "evolution.models.task": None,
    "evolution.models.reflection": None,
    "evolution.models.judge": None,
    "evolution.gepa.max_metric_calls": 600,
    "evolution.gepa.max_reflection_calls": 200,
    "evolution.gepa.max_run_tokens": None,
    "evolution.gepa.max_cost": None,
    "evolution.gepa.strategy": "classic",
    "evolution.gepa.minibatch_size": 3,
    "evolution.gepa.test_passes": 1,
    "evolution.gepa.max_chars": None,
    "evolution.gepa.concurrency": 16,
    "evolution.gepa.use_traffic": True,
    "evolution.gepa.continuous.daily_calls": None,
    "evolution.gepa.continuous.batch": None,
    "pass_threshold": 1,
    "settle_seconds": 60,
    "traces.keep_days": None,
    "traces.judge.share": None,
    "traces.judge.daily_calls": None,
    "guard.regressed": "rollback",
    "guard.below_projection": "alert",
}
SCORER_KEYS = ["evolution.evaluate.name", "evolution.evaluate.rubric"]
DEFAULT_RUBRIC = "The reply is correct and complete, and agrees with the reference answer if there is one."
JUDGE_VERSION = 2


def value_at(stored: Any, key: str) -> Any:
    for name in key.split("."):
        stored = stored.get(name) if isinstance(stored, dict) else None
    return stored


def file_keys(scenario: Any) -> list[str]:
    """A file must have given each key that is not at its default."""
    if scenario.parent_id or not scenario.stored_settings.get("folder"):
        return []
    changed = (key for key, default in DEFAULTS.items() if value_at(scenario.stored_settings, key) != default)
    return [*SCORER_KEYS, *(key for key in changed if key not in scenario.page_settings)]


def model_names(scenario: Any) -> dict[str, str]:
    """A page copied a named model without its name. It is the one entry of models.yaml that fits the copy."""
    names = {}
    with suppress(OSError, ValueError, YAMLError, AttributeError):
        entries = YAML(typ="safe").load(os.path.expandvars(Path(settings.MODELS_FILE).read_text("utf-8-sig")))
        for key in ("evolution.models.task", "evolution.models.reflection"):
            copy = value_at(scenario.stored_settings, key) or {}
            alike = [str(name) for name, entry in entries.items() if fits(entry, copy)]
            if len(alike) == 1:
                names[key] = alike[0]
    return names


def fits(entry: dict[str, Any], copy: dict[str, Any]) -> bool:
    shapes_answers = ("model", "temperature", "max_tokens", "api_key_env")
    is_same_address = entry.get("url", "").rstrip("/") == copy.get("url")
    return is_same_address and all(entry.get(name) == copy.get(name) for name in shapes_answers)


def traffic_standard(stored: dict[str, Any]) -> str:
    """The digest that release 0.2.0 gives to these settings' judge of traffic."""
    traffic, models = value_at(stored, "traces.judge"), value_at(stored, "evolution.models")
    if not (traffic and models):
        return "unknown"
    scorer = stored["evolution"]["evaluate"]
    rubric = traffic["rubric"] or (scorer["name"] == "judge" and scorer["rubric"]) or DEFAULT_RUBRIC
    model = models["judge"] or models["reflection"] or models["task"] | {"temperature": None, "max_tokens": None}
    identity = {name: model[name] for name in ("url", "model", "temperature", "max_tokens")}
    parts = [rubric, False, traffic["pass_at"], identity, JUDGE_VERSION]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def fill(apps: Any, schema_editor: Any) -> None:
    for scenario in apps.get_model("evolution", "Scenario").objects.using(schema_editor.connection.alias):
        if scenario.file_keys is None:
            scenario.file_keys = file_keys(scenario)
        if not (scenario.parent_id or scenario.stored_settings.get("folder")):
            scenario.page_settings = model_names(scenario) | scenario.page_settings
        if (unrecorded := scenario.judgements.filter(standard="")).exists():
            standard = traffic_standard(scenario.stored_settings)
            unrecorded.update(standard=standard)
            scenario.traffic_standards = [{"standard": standard, "since": None, "changed_outcomes": False}]
        scenario.save(update_fields=["file_keys", "page_settings", "traffic_standards"])


class Migration(migrations.Migration):
    dependencies = [("evolution", "0031_draft_pages")]

    operations = [
        migrations.RunPython(fill, migrations.RunPython.noop),
        migrations.AlterField(
            model_name="scenario",
            name="file_keys",
            field=evolution.models.fields.OrderedJSONField(default=list, help_text="The keys that its file gives."),
        ),
    ]
