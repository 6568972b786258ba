"""Scenarios, and what applying one did, as JSON."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from evolution.core.components import ComponentKind
from evolution.core.problems import Split
from evolution.core.settings.parameters import Parameter
from evolution.core.settings.scenario import Review
from evolution.models import Scenario
from evolution.queries.rollouts.deployments import current_deployment, live_variant
from evolution.queries.scenarios.settings import model_warnings, page_values
from evolution.schemas.variants import VariantDocument, variant_document
from evolution.workflows.scenarios.apply import Applied


class ListedScenario(BaseModel):
    name: str
    description: str
    runner: str
    archived: bool
    created_at: datetime


def listed_scenario(scenario: Scenario) -> ListedScenario:
    return ListedScenario(
        name=scenario.name,
        description=scenario.settings.description,
        runner=scenario.settings.evolution.runner.name,
        archived=scenario.archived_at is not None,
        created_at=scenario.created_at,
    )


class ScenarioDocument(ListedScenario, use_attribute_docstrings=True):
    live: VariantDocument
    deployment: int
    kinds: dict[str, ComponentKind]
    parameters: dict[str, Parameter]
    problems: dict[Split, int]
    settings: dict[str, Any]
    """What the Settings page shows, by the keys of the scenario file. A model is given by its name."""
    file_keys: list[str]
    """The settings that its file owns, and that cannot be patched."""
    review: Review
    warnings: list[str]


def scenario_document(scenario: Scenario, notes: list[str] | None = None) -> ScenarioDocument:
    live, settings = live_variant(scenario), scenario.settings
    return ScenarioDocument(
        **dict(listed_scenario(scenario)),
        live=variant_document(live),
        deployment=current_deployment(scenario).number,
        kinds=settings.kinds_of(live.components),
        parameters=settings.all_parameters,
        problems={split: scenario.problems.in_split(split).count() for split in Split},
        settings=page_values(scenario),
        file_keys=scenario.file_keys,
        review=settings.review,
        warnings=[*(notes or []), *model_warnings(scenario)],
    )


class AppliedDocument(ScenarioDocument):
    created: bool
    changed: bool
    proposal: int | None
    """It holds any change to a component, a parameter's value or the task model."""
    imported: str
    """Says what was read from its log, if it has one."""


def applied_document(applied: Applied) -> AppliedDocument:
    return AppliedDocument(
        **dict(scenario_document(applied.scenario, applied.warnings)),
        created=applied.created,
        changed=applied.changed,
        proposal=applied.proposal.pk if applied.proposal else None,
        imported=str(applied.imported or ""),
    )
