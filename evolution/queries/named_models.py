from pathlib import Path

from django.conf import settings

from evolution.core.errors import Invalid, suggestion
from evolution.core.evolution import Endpoint
from evolution.formats.models_file import read_models_file


def named_models() -> dict[str, Endpoint]:
    path = Path(settings.MODELS_FILE)
    return read_models_file(path) if path.exists() else {}


def model_named(name: str) -> Endpoint:
    models = named_models()
    if name not in models:
        raise Invalid(f"The server's models.yaml names no model {name!r}. {suggestion(name, models)}")
    return models[name]
