"""The operator's models.yaml: the models that pages may pick by name."""

from pathlib import Path

from pydantic import RootModel

from evolution.core.evolution import Endpoint
from evolution.formats.yaml_document import YamlDocument


class _Models(RootModel[dict[str, Endpoint]]):
    pass


def read_models_file(path: Path) -> dict[str, Endpoint]:
    document = YamlDocument(path)
    return document.parse(_Models, verbatim=frozenset({"api_key_env"})).root if document.loaded else {}
