"""Applies a scenario that a program sent. Unlike a file, it leaves its settings open to change on a page."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evolution.core.errors import Stale
from evolution.core.problems import Split
from evolution.core.roles import Permission
from evolution.core.settings.editable import STRATEGY
from evolution.core.settings.scenario import Declared, Settings
from evolution.formats.scenarios.scenario_file import ScenarioFile
from evolution.formats.scenarios.sent import SentReader
from evolution.formats.scenarios.yaml_document import Document
from evolution.models import Scenario, User
from evolution.queries.installation import model_named
from evolution.queries.people.access import granted_to, require, require_may_create
from evolution.queries.scenarios.settings import page_values
from evolution.workflows.ratings.judges import with_live_rubrics
from evolution.workflows.scenarios.apply import Applied, NameTaken, apply_scenario, with_log
from evolution.workflows.scenarios.problems import record_test_exposure
from evolution.workflows.scenarios.settings import require_own_settings, with_page_settings

SOURCE = "through the API"


def apply_sent(*, actor: User, document: Document, files: Mapping[str, bytes] | None = None) -> Applied:
    """Creates a scenario, with the actor as its admin, or updates it by what has changed since it was last sent."""
    name = document.loaded.get("name") if isinstance(document.loaded, dict) else None
    scenario = _to_update(actor, str(name))
    reader = SentReader(document, model_named=model_named, files=files)
    file, log = reader.read(), reader.log()
    applied = None if scenario and scenario.name == file.name else _create(actor, file)
    applied = applied or _update(actor, file)
    # Whoever chose the test problems has seen them.
    if chosen := {each.digest for each in file.splits[Split.TEST]}:
        sealed = applied.scenario.problems.in_split(Split.TEST).only("digest", "in_test")
        record_test_exposure(actor, (each for each in sealed if each.digest in chosen))
    return with_log(actor, applied, log)


def _to_update(actor: User, name: str) -> Scenario | None:
    """Returns the scenario of this name, or None if the actor may create it."""
    scenario = Scenario.objects.filter(name=name).first() if name.isprintable() else None
    if scenario is None or not granted_to(actor, scenario):
        require_may_create(actor)
        return None
    require(actor, Permission.CURATE, scenario)
    require_own_settings(scenario)
    if scenario.has_file:
        raise Stale(
            f"{scenario} comes from a file on the server, so only `gepa-web apply` there can replace it. "
            "Choose another name, or propose a change to it."
        )
    return scenario


def _create(actor: User, file: ScenarioFile) -> Applied | None:
    """Returns None if another request created it first."""
    require_may_create(actor)
    with suppress(NameTaken):
        return apply_scenario(actor=actor, file=file, source=SOURCE, founder=actor)
    return None


def _update(actor: User, file: ScenarioFile) -> Applied:
    scenario = _to_update(actor, file.name)
    assert scenario is not None
    last, sent, current = scenario.settings.sent, file.settings.sent, page_values(scenario)
    file = replace(file, replaces=[key for key in last | sent if last.get(key) != sent.get(key)])
    settings, _ = with_page_settings(scenario, file)
    if _managed(with_live_rubrics(scenario, settings), sent) != _managed(scenario.settings, sent):
        require(actor, Permission.MANAGE, scenario)
    notes = [
        f"{key} keeps the value that was set since you first sent this one. Send another value to replace it."
        for key, value in sent.items()
        if key not in file.given and key in scenario.page_settings and current[key] != value
    ]
    applied = apply_scenario(actor=actor, file=file, source=SOURCE)
    return replace(applied, warnings=applied.warnings + notes)


def _managed(settings: Settings, sent: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what only an admin may change. A parameter's value goes by review, and the policy has its own rule."""
    others: dict[str, Any] = {"review": True, "parameters": {"__all__": {"value"}}}
    if STRATEGY not in sent:
        others["evolution"] = {"gepa": {"strategy"}}
    return settings.model_dump(include={*Declared.model_fields, "evolution"}, exclude=others)
