"""Reads a scenario that was sent through the API. It can name no code, address, secret or file of the server's."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from evolution.core.content import check_component_name
from evolution.core.errors import Invalid, suggestion
from evolution.core.problems import Split
from evolution.core.settings import editable
from evolution.core.settings.models import Endpoint
from evolution.core.text import storable, storable_json
from evolution.formats.scenarios.reef import Adapted
from evolution.formats.scenarios.scenario_file import (
    DATA_KEYS,
    EVOLUTION_KEYS,
    SPLIT_KEYS,
    ScenarioFile,
    ScenarioReader,
)
from evolution.formats.scenarios.yaml_document import Document, Keys, YamlDocument, value_under
from evolution.formats.tabular.rows import Row

RUNNERS = ("chat", "remote")
FILE_NAME = re.compile(r"[\w.~/\\:-]*\.(txt|md|json|ya?ml|j2|prompt)|[.~]*(/[\w.-]+){2,}")
RUN_IT_YOURSELF = "Use `runner: remote`, which runs and scores in your own process"
OPERATORS_KEYS = {
    "evolution.feedback": f"{RUN_IT_YOURSELF}, and return the feedback with the score",
    "evolution.gepa.archive": "Leave it out",
    "traces.redact_hook": "Give patterns under traces.redact",
    "notices.webhooks": "Leave it out",
    "notices.email": "Leave it out",
}


def upload(name: str, content: bytes) -> IO[bytes]:
    stream = io.BytesIO(content)
    stream.name = name
    return stream


def sent_yaml(name: str, content: bytes) -> Document:
    return YamlDocument(upload(name, content), reads_environment=False)


def paths_named(document: Document) -> list[str]:
    """Lists the files and folders that a scenario file names, which must be sent with it."""
    components = value_under(document.loaded, "components")
    paths = list(components.values()) if isinstance(components, dict) else [components]
    paths += [value_under(document.loaded, "evolution", key) for key in DATA_KEYS]
    paths += [
        value_under(document.loaded, "evolution", "gepa", "reflection_prompt"),
        value_under(document.loaded, "log"),
    ]
    return list(dict.fromkeys(path for path in paths if path and isinstance(path, str)))


def settings_by_key(given: Mapping[str, Any], under: str = "") -> dict[str, Any]:
    """Reads settings that are nested, or have dots in their keys. As in a body, `evolution` may be left out."""
    values: dict[str, Any] = {}
    for name, value in given.items():
        key = f"evolution.{name}" if not under and name.partition(".")[0] in EVOLUTION_KEYS else under + name
        inner = [each for each in editable.KEYS if each.startswith(f"{key}.")]
        if inner and isinstance(value, dict):
            values |= settings_by_key(value, f"{key}.")
        elif key in editable.SWITCHES and value is None:
            values |= dict.fromkeys(inner)
        else:
            values[editable.SCORER if key == "evolution.evaluate" else key] = value
    return values


class SentReader(ScenarioReader):
    """With `files`, it reads a scenario file and those sent beside it. Without, a body that holds its own texts."""

    def __init__(
        self, document: Document, *, model_named: Callable[[str], Endpoint], files: Mapping[str, bytes] | None = None
    ) -> None:
        self.document, self.is_body = document, files is None
        self.files = {Path(path): content for path, content in (files or {}).items()}
        self.texts: dict[str, str] = {}
        self.problems: dict[str, list[Row]] = {}
        if not isinstance(document.loaded, dict) or not isinstance(document.loaded.get("evolution") or {}, dict):
            raise document.error((), "A scenario holds keys with values, and so does its `evolution`.")
        self.evolution = document.loaded["evolution"] = document.loaded.get("evolution") or {}
        if self.is_body:
            self.unfold()
        # Checked before parsing, which would ask for the options of a runner that cannot be had.
        runner = value_under(self.evolution, "runner", "name") or self.evolution.get("runner")
        if isinstance(runner, str) and runner not in RUNNERS:
            raise self.operators(["evolution", "runner"], f"{RUN_IT_YOURSELF}, or `runner: chat`")
        self.model_names = self.resolve_models(model_named)
        super().__init__(document, Path(), Adapted())
        self.refuse_operators_keys()

    def read(self, *, leaves_out: bool = False) -> ScenarioFile:
        file = super().read(leaves_out=leaves_out)
        try:
            file.settings.require_prices()
        except Invalid as error:
            raise Invalid(f"{error} Prices go in the server's models.yaml.") from None
        sent = {key: editable.value_at(file.settings, key) for key in file.keys if key not in editable.MODEL_KEYS}
        settings = file.settings.model_copy(update={"sent": sent | self.model_names})
        owned = [] if editable.has_editable_scorer(settings) else list(editable.SCORER_KEYS)
        return replace(file, settings=settings, keys=owned, page_settings=self.model_names, log=None)

    def log(self) -> IO[bytes] | None:
        with self.at("log"):
            if self.file.log and self.paths_under(Path(self.file.log)):
                raise Invalid("A log is sent as one file. Give a .zip of this folder.")
            return self.opened(Path(self.file.log)) if self.file.log else None

    def unfold(self) -> None:
        """Gives a body the shape of a scenario file, and sets its texts aside, since they are not settings."""
        body = self.document.loaded
        for key in body.keys() & EVOLUTION_KEYS:
            if key in self.evolution:
                raise self.document.error([key], "This is given under `evolution` too. Give it once.")
            self.evolution[key] = body.pop(key)
        texts, problems = body.pop("components", None) or {}, body.pop("problems", None)
        if not (isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values())):
            raise self.document.error(["components"], 'Give each component\'s text, as in {"rules": "Be brief."}.')
        self.texts = texts
        if problems is None:
            return
        if not isinstance(problems, list) or any(map(self.evolution.get, DATA_KEYS)):
            raise self.document.error(["problems"], f"Give a list of rows here, and none of {', '.join(DATA_KEYS)}.")
        for number, row in enumerate(problems):
            self.add_problem(f"problems[{number}]", row)

    def add_problem(self, place: str, row: Any) -> None:
        split = row.pop("split", None) if isinstance(row, dict) else None
        if split and split not in list(Split):
            raise Invalid(f"{place}: There is no split {split!r}. {suggestion(str(split), map(str, Split))}")
        if isinstance(row, dict) and isinstance(row.get("variables"), dict):
            row = row.pop("variables") | row
        value = storable(row) if isinstance(row, str) else row
        self.problems.setdefault(SPLIT_KEYS[Split(split)] if split else "data", []).append(Row(place, value))

    def refuse_operators_keys(self) -> None:
        for key, advice in OPERATORS_KEYS.items():
            if editable.value_at(self.file, key):
                raise self.operators(key.split("."), advice)
        if any(":" in each.name for each in self.file.evolution.evaluate.scorers):
            raise self.operators(["evolution", "evaluate"], f"{RUN_IT_YOURSELF}, or choose a built-in scorer")

    def operators(self, keys: Keys, advice: str) -> Invalid:
        cause = "Only the server's operator names code, addresses, keys and paths"
        return self.document.error(keys, f"{cause}. {advice}, or ask them to run `gepa-web apply`.")

    def resolve_models(self, model_named: Callable[[str], Endpoint]) -> dict[str, Any]:
        """Replaces each name with its model from models.yaml, and returns the names by their keys."""

        def resolved(role: str, name: object) -> Endpoint:
            if not isinstance(name, str) or "://" in name:
                raise self.operators(["evolution", "models", role], "Give a name from the server's models.yaml")
            with self.at("evolution", "models", role):
                return model_named(name)

        models, names = self.evolution.get("models") or {}, {}
        if not isinstance(models, dict):
            raise self.document.error(["evolution", "models"], "Give a name for each role, as in `task: large`.")
        models["task"] = models.get("task") or models.get("reflection")
        for key in editable.MODEL_KEYS:
            role = key.rpartition(".")[2]
            if (given := models.get(role)) is None:
                continue
            if key != editable.ALTERNATIVES:
                models[role] = resolved(role, given)
            elif isinstance(given, list):
                models[role] = {str(name): resolved(role, name) for name in given}
            else:
                raise self.operators(key.split("."), "Give a list of names from the server's models.yaml")
            names[key] = given
        self.evolution["models"] = models if any(models.values()) else None
        return names

    def opened(self, path: Path) -> IO[bytes]:
        if path not in self.files:
            raise _not_sent(path)
        return upload(str(path), self.files[path])

    def paths_under(self, folder: Path) -> list[Path]:
        return [path for path in self.files if folder in path.parents]

    def components(self) -> dict[str, str]:
        for name, text in self.texts.items():
            with self.at("components", name):
                check_component_name(name)
                if len(text) < 300 and FILE_NAME.fullmatch(text):
                    raise _not_sent(text)
        return storable_json(self.texts) if self.is_body else super().components()

    def rows(self, key: str, values: list[Any]) -> Iterator[Row]:
        return iter(self.problems[key]) if key in self.problems else super().rows(key, values)


def _not_sent(path: object) -> Invalid:
    advice = "Send what it holds, or use `gepa-web-client apply`, which sends your files."
    return Invalid(f"{path} is a path, and the server's files cannot be named. {advice}")
