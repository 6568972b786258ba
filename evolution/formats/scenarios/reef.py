"""A Reef gepa.yaml, read as a scenario file."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from evolution.core.errors import Invalid
from evolution.core.settings.evolution import Search
from evolution.core.settings.models import Models
from evolution.core.text import storable
from evolution.formats.files import read_text
from evolution.formats.scenarios.yaml_document import VARIABLE, YamlDocument, value_under

Keys = tuple[str, ...]

MARKS = {"recipe", "implementation", "schema-version"}
# In a file of our own these alone get a note, since any other unknown key is more likely a typo.
REEF_KEYS = {"adapter", "binary", "seed", "propose", "selection", "executor", "episode_timeout_s", "forbid_residue"}
SEED_PLACES = {"rules": "AGENTS.md", "skill": "skills/{}/SKILL.md", "agent_command": "commands/{}.md"}
HINTS = {"evolution.adapter": " To run the agent in pi, set evolution.runner to pi."}
# Reef's other layout has `method.config`, `evaluation` and a folder for `seed`.
INSTRUCTIONS = re.compile(r"rules\.md|skills/[^/]+/SKILL\.md|commands/[^/]+\.md")
PLACES: dict[Keys, Keys] = {
    ("evaluation", "tasks"): ("tasks",),
    ("evaluation", "scorer", "module"): ("evaluate",),
    ("evaluation", "scorer"): ("evaluate",),
    ("method", "config", "feedback", "module"): ("feedback",),
    ("method", "config", "feedback"): ("feedback",),
} | {("method", "config", key): ("gepa", key) for key in Search.model_fields}


@dataclass
class Adapted:
    notes: list[str] = field(default_factory=list)
    seed: dict[str, str] = field(default_factory=dict)
    """The components that the file holds itself."""
    is_reefs: bool = False


def adapt_reef_file(document: YamlDocument, *, keys: Collection[str], evolution_keys: Collection[str]) -> Adapted:
    """Changes `document.loaded` to hold only our `keys`, with the `evolution` block at the top."""
    top, adapted, ignored = document.loaded, Adapted(), []
    if not isinstance(top, dict):
        return adapted
    is_reefs = bool(MARKS & top.keys())
    if "evolution" in (config := _under(top, "recipe", "config")) and "evolution" not in top:
        top["evolution"] = config.pop("evolution")
        document.moved["evolution",] = ("recipe", "config", "evolution")
    evolution = _under(top, "evolution")
    if is_reefs or "adapter" in evolution or ("method" in evolution and isinstance(evolution.get("evaluation"), dict)):
        ignored = _flatten_method_layout(document, evolution)
        top.setdefault("name", re.sub(r"[^A-Za-z0-9_-]+", "-", document.path.resolve().parent.name).strip("-_")[:64])
        _name_the_task_model(top, evolution, adapted)
        ignored += [str(key) for key in top if key not in keys]
        document.loaded = {key: value for key, value in top.items() if key in keys}
        is_reefs = adapted.is_reefs = True
    if "components" not in top and isinstance(evolution.get("seed"), list):
        ignored += _read_seed(evolution.pop("seed"), adapted.seed)
    elif is_reefs and "components" not in top and isinstance(evolution.get("seed"), str):
        ignored += _read_seed_folder(document, evolution.pop("seed"), adapted.seed)
    for key in [key for key in evolution if key not in evolution_keys and (is_reefs or key in REEF_KEYS)]:
        del evolution[key]
        ignored.append(f"evolution.{key}")
    adapted.notes += [f"Reef's {key} has no meaning here, and is ignored.{HINTS.get(key, '')}" for key in ignored]
    return adapted


def _name_the_task_model(top: dict[Any, Any], evolution: dict[Any, Any], adapted: Adapted) -> None:
    models = _under(evolution, "models")
    if "task" in models or not _under(models, "reflection"):
        return
    served = _under(top, "inference").get("upstream-model") or _under(top, "model").get("path")
    if isinstance(served, str) and all(name in os.environ for name in VARIABLE.findall(served)):
        models["task"] = models["reflection"] | {"model": served}
    adapted.notes.append(
        "No task model is named, so tasks go to the reflection model's address. Set evolution.models.task."
    )


def _read_seed(entries: list[Any], components: dict[str, str]) -> list[str]:
    """Returns the entries that are not instructions."""
    ignored = []
    for entry in entries:
        kind, name = (str(_under(entry).get(key)) for key in ("name", "id"))
        if kind in SEED_PLACES and isinstance(text := _under(entry, "config").get("text"), str):
            components[SEED_PLACES[kind].format(name)] = storable(text)
        else:
            ignored.append(f"seed entry {name}")
    return ignored


def _under(value: Any, *keys: str) -> dict[Any, Any]:
    return found if isinstance(found := value_under(value, *keys), dict) else {}


def _flatten_method_layout(document: YamlDocument, evolution: dict[Any, Any]) -> list[str]:
    """Moves the scorer, tasks and search settings to our own keys. Returns the keys that it left out."""
    ignored = []
    name = value_under(evolution, "method", "config", "reflection_model")
    if name == "reflection" or (name and _move(document, evolution, ("models", str(name)), ("models", "reflection"))):
        del evolution["method"]["config"]["reflection_model"]
    for before, now in PLACES.items():
        _move(document, evolution, before, now)
    method = evolution.pop("method", None)
    if isinstance(method, dict):
        ignored += _leaves(method.pop("config", None) or {}, "evolution.method.config")
        method = method.get("module")
    if method and "gepa" not in str(method).lower():
        ignored.append(f"method {method}")
    ignored += _leaves(evolution.pop("evaluation", None) or {}, "evolution.evaluation")
    if isinstance(models := evolution.get("models"), dict):
        for key in [key for key in models if key not in Models.model_fields]:
            del models[key]
            ignored.append(f"evolution.models.{key}")
    return ignored


def _read_seed_folder(document: YamlDocument, given: str, components: dict[str, str]) -> list[str]:
    """Adds the folder's rules, skills and commands to `components`. Returns its other files."""
    folder = document.path.parent / os.path.expanduser(os.path.expandvars(given))  # noqa: PTH111
    files = [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()]
    if not (names := list(filter(INSTRUCTIONS.fullmatch, files))):
        cause = f"{folder} is not a folder with rules.md, skills or commands in it."
        raise document.error(["evolution", "seed"], cause)
    for name in names:
        try:
            text = read_text(folder / name, exactly=True)
        except Invalid as error:
            raise document.error(["evolution", "seed"], error) from None
        components["AGENTS.md" if name == "rules.md" else name] = storable(text)
    return [f"seed file {name}" for name in files if name not in names and not name.startswith(".")]


def _move(document: YamlDocument, evolution: dict[Any, Any], before: Keys, now: Keys) -> bool:
    """Moves a value, unless there is none or its new place is taken. Returns whether it did."""
    if value_under(evolution, *before) is None or value_under(evolution, *now) is not None:
        return False
    if len(now) > 1 and evolution.get(now[0]) is None:
        evolution[now[0]] = {}
    if not isinstance(target := value_under(evolution, *now[:-1]), dict):
        return False
    target[now[-1]] = value_under(evolution, *before[:-1]).pop(before[-1])
    document.moved["evolution", *now] = ("evolution", *before)
    return True


def _leaves(value: object, path: str) -> list[str]:
    if isinstance(value, dict):
        return [leaf for key, inner in value.items() for leaf in _leaves(inner, f"{path}.{key}")]
    return [] if value is None else [path]
