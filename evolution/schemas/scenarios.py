"""Scenarios, and what applying one did, as JSON."""

from datetime import datetime
from typing import Annotated, Any

from evolution.core.components import ComponentKind
from evolution.core.problems import Split
from evolution.core.settings.parameters import Parameter
from evolution.core.settings.scenario import Review
from evolution.models import Scenario
from evolution.queries.rollouts.deployments import current_deployment, live_variant
from evolution.queries.scenarios.settings import model_warnings, page_values
from evolution.schemas.base import Document, From
from evolution.schemas.variants import VariantDocument
from evolution.workflows.scenarios.apply import Applied


class ListedScenario(Document):
    name: str
    description: Annotated[str, From("settings.description")]
    runner: Annotated[str, From("settings.evolution.runner.name")]
    archived: Annotated[bool, From(lambda scenario: scenario.archived_at is not None)]
    created_at: datetime


class ScenarioDocument(ListedScenario):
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
    return ScenarioDocument.of(
        scenario,
        live=live,
        deployment=current_deployment(scenario).number,
        kinds=settings.kinds_of(live.components),
        parameters=settings.all_parameters,
        problems={split: scenario.problems.in_split(split).count() for split in Split},
        settings=page_values(scenario),
        review=settings.review,
        warnings=[*(notes or []), *model_warnings(scenario)],
    )


class AppliedDocument(ScenarioDocument):
    created: bool
    changed: bool
    proposal: Annotated[int | None, From("proposal.pk")]
    """It holds any change to a component, a parameter's value or the task model."""
    imported: str
    """Says what was read from its log, if it has one."""


def applied_document(applied: Applied) -> AppliedDocument:
    scenario = scenario_document(applied.scenario, applied.warnings)
    return AppliedDocument.of(applied, **dict(scenario), imported=str(applied.imported or ""))
