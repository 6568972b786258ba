"""Scenarios themselves: listing, creating, changing and archiving them."""

from typing import Annotated, Any

from ninja import Query, Router
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from evolution.api.base import ApiRequest, Body, Paging, refuse_unknown_filters
from evolution.formats.scenarios.sent import paths_named, sent_yaml
from evolution.formats.scenarios.yaml_document import Document
from evolution.queries.people.access import readable_scenarios, scenario_for
from evolution.schemas.scenarios import (
    AppliedDocument,
    ListedScenario,
    ScenarioDocument,
    applied_document,
    listed_scenario,
    scenario_document,
)
from evolution.workflows.scenarios.sent import apply_sent

router = Router(tags=["scenarios"])


class ScenarioList(BaseModel):
    scenarios: list[ListedScenario]
    next_page: int | None


@router.get("/scenarios", response=ScenarioList)
def list_scenarios(request: ApiRequest, paging: Query[Paging], archived: bool = False) -> ScenarioList:
    """Lists the scenarios that you may read, by name."""
    refuse_unknown_filters(request, ["archived"])
    found = readable_scenarios(request.auth).filter(archived_at__isnull=not archived).defer("stored_applied")
    scenarios, next_page = paging.of(found)
    return ScenarioList(scenarios=list(map(listed_scenario, scenarios)), next_page=next_page)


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
    return Paths(paths=paths_named(sent_yaml(body.name, body.content)))


@router.post("/scenario-file", response=AppliedDocument)
def apply_scenario_file(request: ApiRequest, body: SentFiles) -> AppliedDocument:
    """Does what `POST /scenarios` does, from a scenario file and the files that it names."""
    document = sent_yaml(body.name, body.content)
    return applied_document(apply_sent(actor=request.auth, document=document, files=body.files))


@router.get("/scenarios/{name}", response=ScenarioDocument)
def get_scenario(request: ApiRequest, name: str) -> ScenarioDocument:
    return scenario_document(scenario_for(request.auth, name))
