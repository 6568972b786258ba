"""Keeps the models that scenarios chose by name as the operator's models.yaml has them."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from django.conf import settings

from evolution.core.audit import AuditAction
from evolution.core.errors import Invalid
from evolution.core.settings.models import Endpoint
from evolution.models import SYSTEM, Scenario
from evolution.queries.installation import named_models
from evolution.queries.scenarios.settings import model_names, with_named_models
from evolution.workflows.audit import record_event
from evolution.workflows.ratings.judges import follow_settings
from evolution.workflows.scenarios.settings import audited_models, store_settings
from evolution.workflows.scenarios.task_model import propose_task_model
from evolution.workflows.transactions import locked


def follow_models_file() -> None:
    """Updates the scenarios if models.yaml is not as this process last saw it. Requests and commands begin with it."""
    path = Path(settings.MODELS_FILE)
    try:
        text = path.read_bytes()
    except OSError:
        return
    _follow_once(path, text)


@lru_cache(maxsize=1)
def _follow_once(_path: Path, _text: bytes) -> None:
    for scenario in Scenario.objects.defer("stored_applied"):
        update_named_models(scenario)


def update_named_models(scenario: Scenario) -> None:
    """Updates a scenario's models. If it cannot follow the file it keeps them, and `model_warnings` says why."""
    if scenario.parent_id or scenario.archived_at or not model_names(scenario):
        return
    with suppress(Invalid):
        models = named_models()
        if with_named_models(scenario, models) != scenario.settings:
            _update(scenario, models)


def _update(scenario: Scenario, models: dict[str, Endpoint]) -> None:
    with locked(scenario):
        earlier, updated = scenario.settings, with_named_models(scenario, models)
        store_settings(scenario, updated)
        # Another process may have got there first.
        if updated != earlier:
            before, after, reason = audited_models(earlier), audited_models(updated), "models.yaml was changed."
            record_event(SYSTEM, AuditAction.MODELS_UPDATED, scenario, reason=reason, before=before, after=after)
            follow_settings(SYSTEM, scenario)
            propose_task_model(SYSTEM, scenario, earlier=earlier)
