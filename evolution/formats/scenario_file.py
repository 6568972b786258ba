"""The scenario file, with the components and data that it names."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from evolution.core.content import Content, check_component_name
from evolution.core.errors import Invalid, suggestion
from evolution.core.evolution import Evolution, Scoring
from evolution.core.examples import Example, Split, Splits
from evolution.core.settings import Declared, Settings
from evolution.core.text import storable
from evolution.formats.datasets import Check, Columns, read_examples, to_examples
from evolution.formats.files import read_text
from evolution.formats.rows import Row
from evolution.formats.yaml_document import Keys, YamlDocument

SCENARIO_NAME = re.compile(r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")
NAME_RULE = "A name has up to 64 letters, digits, hyphens and underscores, and no spaces."
SPLIT_KEYS = {Split.TRAIN: "train", Split.VALIDATION: "tasks", Split.TEST: "test"}
# A key that was expanded here would be stored, and the others are text and not settings.
VERBATIM = frozenset({"api_key_env", "rubric", "pattern", "description", "redact"})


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
    tasks: Source = None
    test: Source = None
    data: Source = None
    columns: Columns = Columns()

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.data and (self.train or self.tasks or self.test):
            raise ValueError("Give either data, or train, tasks and test.")
        return self


class _File(Declared):
    name: Annotated[str, AfterValidator(_scenario_name)]
    components: Annotated[Any, AfterValidator(_folder_or_files)] = {}
    evolution: _EvolutionSection = _EvolutionSection()

    @model_validator(mode="after")
    def _something_to_evolve(self) -> Self:
        if not (self.components or self.parameters):
            raise ValueError("A scenario needs components, parameters or both.")
        return self


@dataclass(frozen=True)
class ScenarioFile:
    name: str
    content: Content
    settings: Settings
    splits: Splits
    undivided: list[Example]
    """The rows of `data`, which are dealt into splits when the file is applied."""
    error: Callable[[Keys, object], Invalid]
    """Makes an error that points at a key of the file."""


def read_scenario_file(path: Path, *, check: Callable[[Example, Scoring], str | None]) -> ScenarioFile:
    """`check` says why the scenario's scorer could not judge a problem."""
    return _Reader(path, check).read()


class _Reader:
    def __init__(self, path: Path, check: Callable[[Example, Scoring], str | None]) -> None:
        self.folder = path.parent
        self.document = YamlDocument(path)
        self.file = self.document.parse(_File, verbatim=VERBATIM)
        self.check: Check = lambda example: check(example, self.file.evolution.evaluate)

    def read(self) -> ScenarioFile:
        components = self.components()
        self.check_references(components)
        return ScenarioFile(
            name=self.file.name,
            content=Content(components, {name: given.value for name, given in self.file.parameters.items()}),
            settings=self.settings(),
            splits={split: self.examples(key) for split, key in SPLIT_KEYS.items()},
            undivided=self.examples("data"),
            error=self.document.error,
        )

    @contextmanager
    def at(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            raise self.document.error(keys, error) from None

    def components(self) -> dict[str, str]:
        given = self.file.components
        if isinstance(given, str):
            paths = self.files_under(self.folder / given)
        else:
            paths = {name: self.folder / path for name, path in given.items()}
        components = {}
        for name, path in paths.items():
            with self.at("components", name):
                check_component_name(name)
                components[name] = storable(read_text(path))
        return components

    def files_under(self, folder: Path) -> dict[str, Path]:
        names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
        files = {name.as_posix(): folder / name for name in names if not any(p.startswith(".") for p in name.parts)}
        if not files:
            cause = f"{folder} is not a folder with files in it. For one file, write `rules: {folder.name}`."
            raise self.document.error(["components"], cause)
        return files

    def check_references(self, components: dict[str, str]) -> None:
        for name in self.file.evolution.gepa.components:
            if name not in components:
                cause = f"There is no component {name!r}. {suggestion(name, components)}"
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
        if self.file.tuning.measure_offline and not (evolution.models and (evolution.tasks or evolution.data)):
            cause = "Measuring offline needs evolution.models, and problems under evolution.tasks or evolution.data."
            raise self.document.error(["tuning", "measure_offline"], cause)

    def settings(self) -> Settings:
        values = self.file.model_dump(include=set(Settings.model_fields))
        values["evolution"] = self.file.evolution.model_dump(include=set(Evolution.model_fields))
        if prompt_file := self.file.evolution.gepa.reflection_prompt:
            with self.at("evolution", "gepa", "reflection_prompt"):
                prompt = storable(read_text(self.folder / prompt_file))
                if "{text}" not in prompt or "{examples}" not in prompt:
                    raise Invalid(f"{prompt_file} must hold both {{text}} and {{examples}}.")
            values["evolution"]["gepa"]["reflection_prompt"] = prompt
        return Settings(**values, folder=str(self.folder.resolve()))

    def examples(self, key: str) -> list[Example]:
        evolution = self.file.evolution
        source = getattr(evolution, key) or []
        if isinstance(source, list):
            rows = (Row(self.document.place(["evolution", key, n]), value) for n, value in enumerate(source))
            return to_examples(rows, evolution.columns, self.check)
        if not (self.folder / source).is_file():
            raise self.document.error(["evolution", key], f"There is no file {self.folder / source}.")
        return read_examples(self.folder / source, evolution.columns, self.check)
