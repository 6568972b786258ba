"""Who owns each of a scenario's settings, and what its names from models.yaml stand for."""

from collections.abc import Mapping
from typing import Any

from evolution.core.errors import Invalid
from evolution.core.ratings.judges import judges_of, settings_for_judge
from evolution.core.settings.editable import ALTERNATIVES, KEYS, MODEL_KEYS, value_at, with_values
from evolution.core.settings.models import Endpoint
from evolution.core.settings.scenario import Settings
from evolution.models import Scenario
from evolution.queries.installation import model_named, named_models

# Stands for a model whose settings are stored without a name from models.yaml.
UNNAMED = "(unnamed)"


def page_values(scenario: Scenario) -> dict[str, Any]:
    """Returns each setting as a page gives it, which for a model is its name."""
    values = {key: value_at(scenario.settings, key) for key in KEYS}
    unnamed = {key: UNNAMED if values[key] else None for key in MODEL_KEYS}
    return values | unnamed | {ALTERNATIVES: list(values[ALTERNATIVES] or [])} | model_names(scenario)


def model_names(scenario: Scenario) -> dict[str, Any]:
    return {key: names for key, names in scenario.page_settings.items() if key in MODEL_KEYS and names}


def with_page_values(settings: Settings, values: Mapping[str, Any], models: dict[str, Endpoint] | None) -> Settings:
    """Returns the settings with a page's values. Without `models`, names are looked up in models.yaml."""

    def resolved(key: str, value: Any) -> Any:
        if key == ALTERNATIVES:
            return {name: model_named(name, among=models) for name in value or []}
        return model_named(value, among=models) if key in MODEL_KEYS and value else value

    return with_values(settings, {key: resolved(key, value) for key, value in values.items()})


def with_named_models(scenario: Scenario, models: dict[str, Endpoint]) -> Settings:
    """Returns the scenario's settings with each named model as it is now. Raises Invalid if it cannot take them."""
    settings = with_page_values(scenario.settings, model_names(scenario), models)
    if settings != scenario.settings and scenario.judge_scenarios.exists():
        for judge in judges_of(settings):
            settings_for_judge(settings, judge)
    return settings


def model_warnings(scenario: Scenario) -> list[str]:
    """Says why the scenario does not follow models.yaml, if it cannot."""
    try:
        if model_names(scenario):
            with_named_models(scenario, named_models())
    except Invalid as refusal:
        return [f"This scenario keeps its models as they last were, since it cannot follow models.yaml. {refusal}"]
    return []
