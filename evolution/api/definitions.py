"""Scenarios themselves: listing, creating, changing and archiving them."""

from typing import Annotated, Any

from ninja import Query, Router
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from evolution.api.base import ApiRequest, Body, Paging, paged
from evolution.core.roles import Permission
from evolution.core.settings.scenario import Declared
from evolution.formats.scenarios.sent import paths_named, sent_yaml, settings_by_key
from evolution.formats.scenarios.yaml_document import Document
from evolution.models import Scenario
from evolution.queries.installation import named_models
from evolution.queries.paging import OpenPage
from evolution.queries.people.access import readable_scenarios, require_somewhere, scenario_for
from evolution.schemas.scenarios import (
    AppliedDocument,
    ListedScenario,
    ScenarioDocument,
    applied_document,
    scenario_document,
)
from evolution.workflows.scenarios.apply import set_review_policy
from evolution.workflows.scenarios.archiving import archive_scenario, restore_scenario
from evolution.workflows.scenarios.sent import apply_sent
from evolution.workflows.scenarios.settings import change_settings
from evolution.workflows.transactions import locked

router = Router(tags=["scenarios"])


@router.get("/scenarios", response=paged("scenarios", ListedScenario))
def list_scenarios(request: ApiRequest, paging: Query[Paging], archived: bool = False) -> OpenPage[Scenario]:
    """Lists the scenarios that you may read, by name."""
    return paging.of(readable_scenarios(request.auth).filter(archived_at__isnull=not archived).defer("stored_applied"))


class NewScenario(Body):
    """Takes the other keys of a scenario file too. Those of its `evolution` may stand here, at the top."""

    model_config = ConfigDict(extra="allow")

    name: str
    components: Any = None
    """Each component's text, by its name."""
    problems: Any = None
    """Rows as in a data file. One that has no `split` is dealt to a split."""
    evaluate: Any = None
    """A built-in scorer, or a list of them."""
    models: Any = None
    """Names from the server's models.yaml: `task`, `reflection`, `judge` and a list of `alternatives`."""
    runner: Any = None
    """`chat` or `remote`."""


@router.post("/scenarios", response=AppliedDocument)
def create_scenario(request: ApiRequest, body: NewScenario) -> AppliedDocument:
    """Creates a scenario, or updates it as `apply` does. The same body again changes nothing."""
    document = Document({key: value for key, value in body if value is not None})
    return applied_document(apply_sent(actor=request.auth, document=document))


class SentFile(Body):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    content: Base64Bytes


class SentFiles(SentFile):
    files: dict[str, Base64Bytes] = {}
    """Each file that it names, and each in a folder that it names, by its path from the scenario file."""


class Paths(BaseModel):
    paths: list[str]


@router.post("/scenario-file/paths", response=Paths)
def list_paths(request: ApiRequest, body: SentFile) -> Paths:
    """Lists the files and folders that a scenario file names, so that a client need not read YAML."""
    require_somewhere(request.auth, Permission.CURATE)
    return Paths(paths=paths_named(sent_yaml(body.name, body.content)))


@router.post("/scenario-file", response=AppliedDocument)
def apply_scenario_file(request: ApiRequest, body: SentFiles) -> AppliedDocument:
    """Does what `POST /scenarios` does, from a scenario file and the files that it names."""
    require_somewhere(request.auth, Permission.CURATE)
    document = sent_yaml(body.name, body.content)
    return applied_document(apply_sent(actor=request.auth, document=document, files=body.files))


@router.get("/scenarios/{name}", response=ScenarioDocument)
def get_scenario(request: ApiRequest, name: str) -> ScenarioDocument:
    """Returns a scenario's settings, live variant and the size of each split."""
    return scenario_document(scenario_for(request.auth, name))


class ScenarioChanges(Body):
    """Any other key is a setting, nested or with dots as in `evolution.gepa.max_metric_calls`. Null is its default."""

    model_config = ConfigDict(extra="allow")

    reason: str = ""
    settings: dict[str, Any] = {}
    """Settings may stand here too, as they are read."""
    review: dict[str, Any] = {}
    archived: bool | None = None


@router.patch("/scenarios/{name}", response=ScenarioDocument)
def change_scenario(request: ApiRequest, name: str, body: ScenarioChanges) -> ScenarioDocument:
    """Changes settings, the review policy and archiving: all that is asked, or nothing."""
    actor, scenario, notes = request.auth, scenario_for(request.auth, name, Permission.MANAGE), None
    values = settings_by_key(body.settings | (body.model_extra or {}))
    with locked(scenario):
        if body.archived is False and scenario.archived_at:
            restore_scenario(actor=actor, scenario=scenario)
        if values:
            notes = change_settings(actor=actor, scenario=scenario, values=values, seen=None, reason=body.reason)
        policy = Document({"review": scenario.settings.review.model_dump() | body.review})
        if (review := policy.parse(Declared, verbatim=frozenset()).review) != scenario.settings.review:
            set_review_policy(actor=actor, scenario=scenario, review=review, reason=body.reason)
        if body.archived and not scenario.archived_at:
            archive_scenario(actor=actor, scenario=scenario, reason=body.reason)
    return scenario_document(scenario, notes)


class NamedModel(BaseModel):
    name: str
    model: str


class ModelList(BaseModel):
    models: list[NamedModel]


@router.get("/models", response=ModelList)
def list_models(request: ApiRequest) -> ModelList:
    """Lists the models that a scenario may name."""
    require_somewhere(request.auth, Permission.READ)
    return ModelList(models=[NamedModel(name=name, model=each.model) for name, each in named_models().items()])
