"""Reads the scenario file with the components and data that it names, and the operator's models.yaml."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import IO, Annotated, Any, Self

from pydantic import AfterValidator, RootModel, model_validator

from evolution.core.components import KINDS_BY_WORD, ComponentKind
from evolution.core.content import MANIFEST_NAME, Content, check_component_name
from evolution.core.dialects import MessageReader
from evolution.core.errors import Invalid, suggestion
from evolution.core.problems import Example, Split, Splits
from evolution.core.settings.editable import STRATEGY, keys_given
from evolution.core.settings.evolution import NEW_STRATEGY, Evolution
from evolution.core.settings.models import Endpoint
from evolution.core.settings.scenario import Declared, Settings
from evolution.core.structured import check_structured
from evolution.core.text import storable
from evolution.core.variables import tools_in, variables_kept, variables_of, with_input_columns
from evolution.formats.files import read_text
from evolution.formats.scenarios.datasets import Columns, Reading, read_examples, to_examples
from evolution.formats.scenarios.reef import Adapted, adapt_reef_file
from evolution.formats.scenarios.yaml_document import Document, Keys, YamlDocument
from evolution.formats.tabular.rows import Row

SCENARIO_NAME = re.compile(r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")
NAME_RULE = "A name has up to 64 letters, digits, hyphens and underscores, and no spaces."
AGENT_FOLDERS = (".pi", ".claude", ".agents")
SPLIT_KEYS = {Split.TRAIN: "train", Split.VALIDATION: "tasks", Split.TEST: "test"}
DATA_KEYS = (*SPLIT_KEYS.values(), "data")
# A key that was expanded here would be stored, and the others are text and not settings.
VERBATIM = frozenset({"api_key_env", "headers_env", "rubric", "pattern", "description", "redact"})


def is_clutter(part: str) -> bool:
    return part in ("__pycache__", "node_modules", MANIFEST_NAME) or (
        part.startswith(".") and part not in AGENT_FOLDERS
    )


def _scenario_name(name: str) -> str:
    if not SCENARIO_NAME.match(name):
        raise ValueError(NAME_RULE)
    return name


def _file_or_rows(given: Any) -> Any:
    if not isinstance(given, str | list):
        raise ValueError("Give the name of a data file, or a list of problems.")
    return given


def _folder_or_files(given: Any) -> Any:
    if not all(isinstance(path, str) for path in (given.values() if isinstance(given, dict) else [given])):
        raise ValueError("Give a folder, or a file for each component, as in `rules: seed.txt`.")
    return given


Source = Annotated[Any, AfterValidator(_file_or_rows)]


class _EvolutionSection(Evolution):
    train: Source = None
    """The training problems: a data file, or a list of rows."""
    tasks: Source = None
    """The validation problems."""
    test: Source = None
    """The test problems, which no search sees."""
    data: Source = None
    """Or one data set, which is split 40% to train, 30% to validation and 30% to test."""
    columns: Columns = Columns()

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.data and (self.train or self.tasks or self.test):
            raise ValueError("Give either data, or train, tasks and test.")
        return self


EVOLUTION_KEYS = tuple(_EvolutionSection.model_fields)


class _File(Declared):
    name: Annotated[str, AfterValidator(_scenario_name)]
    """Up to 64 letters, digits, hyphens and underscores."""
    components: Annotated[Any, AfterValidator(_folder_or_files)] = {}
    """The texts that a variant holds: a file for each name, or one folder."""
    log: str = ""
    """A file or folder of traces. Each `apply` imports those that are new."""
    evolution: _EvolutionSection = _EvolutionSection()


@dataclass(frozen=True)
class ScenarioFile:
    name: str
    content: Content
    settings: Settings
    splits: Splits
    unsplit: list[Example]
    """The rows of `data`, which are assigned to splits when the file is applied."""
    error: Callable[[Keys, object], Invalid]
    """Makes an error that points at a key of the file."""
    notes: Sequence[str] = ()
    keys: list[str] = field(default_factory=list)
    """The keys that it gives, of those that a page could change. With no strategy, a stored scenario keeps its own."""
    page_settings: dict[str, Any] = field(default_factory=dict)
    """What was chosen on a page, if it comes from one."""
    log: Path | None = None
    """A file or folder of traces, which is imported whenever the scenario file is applied."""
    replaces: Sequence[str] = ()
    """Further keys that it sets, and that a page may change afterwards."""

    @property
    def given(self) -> list[str]:
        return [*self.keys, *self.replaces]


def read_scenario_file(path: Path, *, leaves_out: bool = False) -> ScenarioFile:
    document = YamlDocument(path)
    reef = adapt_reef_file(document, keys=_File.model_fields, evolution_keys=EVOLUTION_KEYS)
    file = ScenarioReader(document, path.parent, reef).read(leaves_out=leaves_out)
    return replace(file, settings=file.settings.model_copy(update={"folder": str(path.parent.resolve())}))


class ScenarioReader:
    def __init__(self, document: Document, folder: Path, reef: Adapted) -> None:
        self.document, self.folder, self.reef = document, folder, reef
        self.file = document.parse(_File, verbatim=VERBATIM)
        self.keys = keys_given(self.file)
        self.notes = list(self.reef.notes)

    def read(self, *, leaves_out: bool = False) -> ScenarioFile:
        components = self.components()
        if not (components or self.file.parameters):
            raise self.document.error((), "A scenario needs components, parameters or both.")
        self.check_references(components)
        content = Content(components, {name: given.value for name, given in self.file.parameters.items()})
        settings = with_input_columns(self.settings(), self.file.evolution.columns.input, content)
        with self.at("components"):
            check_structured(components, settings.kinds_of(components))
        provided = {*components, *variables_of(settings, content, Example(""))}
        evolution, kept = self.file.evolution, variables_kept(settings, content)
        needed = evolution.runner.variables - provided
        reading = Reading(
            evolution.columns, evolution.evaluate, variables_needed=needed, leaves_out=leaves_out, notes=self.notes
        )
        *given, unsplit = (self.examples(key, replace(reading, reader=MessageReader(kept))) for key in DATA_KEYS)
        splits = dict(zip(SPLIT_KEYS, given, strict=True))
        if any(tools_in(each.extra) for each in chain(unsplit, *splits.values())):
            # Earlier versions did not send a problem's tools, so their scores must not be reused.
            settings = settings.model_copy(update={"request_version": 3})
        return ScenarioFile(
            name=self.file.name,
            content=content,
            settings=settings,
            splits=splits,
            unsplit=unsplit,
            keys=self.keys,
            error=self.document.error,
            notes=self.notes,
            log=self.folder / self.file.log if self.file.log else None,
        )

    @contextmanager
    def at(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            raise self.document.error(keys, error) from None

    def opened(self, path: Path) -> Path | IO[bytes]:
        return path

    def paths_under(self, folder: Path) -> list[Path]:
        return [path for path in folder.rglob("*") if path.is_file()]

    def components(self) -> dict[str, str]:
        given = self.file.components
        if isinstance(given, str):
            paths = self.files_under(self.folder / given)
        else:
            paths = {name: self.folder / path for name, path in given.items()}
        components = dict(self.reef.seed)
        for name in components:
            with self.at("evolution", "seed"):
                check_component_name(name)
        for name, path in paths.items():
            with self.at("components", name):
                check_component_name(name)
                components[name] = storable(read_text(self.opened(path), exactly=isinstance(given, str)))
        return components

    def files_under(self, folder: Path) -> dict[str, Path]:
        names = (path.relative_to(folder) for path in sorted(self.paths_under(folder)))
        files = {name.as_posix(): folder / name for name in names if not any(map(is_clutter, name.parts))}
        if not files:
            cause = f"{folder} is not a folder with files in it. For one file, write `rules: {folder.name}`."
            raise self.document.error(["components"], cause)
        return files

    def check_references(self, components: dict[str, str]) -> None:
        if self.file.traces.judge and not self.file.evolution.models:
            raise self.document.error(["traces", "judge"], "Judging traffic needs a model under evolution.models.")
        for name in self.file.evolution.gepa.components:
            if name not in components and name not in KINDS_BY_WORD:
                cause = f"There is no component or kind {name!r}. {suggestion(name, [*components, *ComponentKind])}"
                raise self.document.error(["evolution", "gepa", "components"], cause)
        for name, parameter in self.file.parameters.items():
            others = [other for other in self.file.parameters if other != name]
            if parameter.follows and parameter.follows not in others:
                cause = f"There is no other parameter {parameter.follows!r}. {suggestion(parameter.follows, others)}"
                raise self.document.error(["parameters", name, "follows"], cause)
        for name in self.file.tuning.rules.keys() - self.file.parameters.keys():
            cause = f"There is no parameter {name!r}. {suggestion(name, self.file.parameters)}"
            raise self.document.error(["tuning", "rules", name], cause)
        evolution = self.file.evolution
        if self.file.tuning.measure_offline and not (evolution.can_evaluate and (evolution.tasks or evolution.data)):
            cause = "Measuring offline needs evolution.models, and problems under evolution.tasks or evolution.data."
            raise self.document.error(["tuning", "measure_offline"], cause)

    def settings(self) -> Settings:
        values = self.file.model_dump(include=set(Settings.model_fields))
        values["evolution"] = self.file.evolution.model_dump(include=set(Evolution.model_fields))
        if not (STRATEGY in self.keys or self.reef.is_reefs):
            values["evolution"]["gepa"]["strategy"] = NEW_STRATEGY
        if prompt_file := self.file.evolution.gepa.reflection_prompt:
            with self.at("evolution", "gepa", "reflection_prompt"):
                prompt = storable(read_text(self.opened(self.folder / prompt_file)))
                if "{text}" not in prompt or "{examples}" not in prompt:
                    raise Invalid(f"{prompt_file} must hold both {{text}} and {{examples}}.")
            values["evolution"]["gepa"]["reflection_prompt"] = prompt
        return Settings(**values, answer_columns=self.file.evolution.columns.expected)

    def examples(self, key: str, reading: Reading) -> list[Example]:
        source = getattr(self.file.evolution, key) or []
        if isinstance(source, list):
            return to_examples(self.rows(key, source), reading)
        with self.at("evolution", key):
            if isinstance(file := self.opened(self.folder / source), Path) and not file.is_file():
                raise Invalid(f"There is no file {file}.")
        return read_examples(file, reading)

    def rows(self, key: str, values: list[Any]) -> Iterator[Row]:
        return (Row(self.document.place(["evolution", key, n]), value) for n, value in enumerate(values))


class _Models(RootModel[dict[str, Endpoint]]):
    pass


def read_models_file(path: Path) -> dict[str, Endpoint]:
    document = YamlDocument(path)
    return document.parse(_Models, verbatim=frozenset({"api_key_env", "headers_env"})).root if document.loaded else {}
