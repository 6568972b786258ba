"""Turns the files and settings named on the command line into a proposal's changes."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from gepa_web_client.authors import authors_of
from gepa_web_client.deployment import ParameterValue, Served
from gepa_web_client.errors import Invalid
from gepa_web_client.folder import MANIFEST_NAME, path_in, read_manifest
from gepa_web_client.server import Server
from gepa_web_client.values import from_text


@dataclass
class Changes:
    live: Served
    """The variant that was live when they were gathered."""
    components: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, ParameterValue] = field(default_factory=dict)
    folder: dict[str, object] | None = None
    """What was edited in a pulled folder, which the server merges with what has gone live since."""
    unlike_live: list[str] = field(default_factory=list)
    """The components and parameters in which that folder differs from the live variant."""
    paths: list[Path] = field(default_factory=list)
    pulled_texts: list[str] = field(default_factory=list)

    @property
    def body(self) -> dict[str, object]:
        named: dict[str, object] = {"components": self.components, "parameters": self.parameters}
        return named | ({"folder": self.folder} if self.folder else {})

    @property
    def authors(self) -> list[str]:
        return authors_of(self.paths, live=self.live.components.values(), pulled=self.pulled_texts)

    @property
    def warning(self) -> str:
        """Explains a folder that changes nothing, and yet is not the live variant."""
        named = self.components.keys() | self.parameters.keys()
        if not (names := [name for name in self.unlike_live if name not in named]):
            return ""
        return (
            f"The folder differs from the live variant in {', '.join(names)}, which changed on the server. "
            "Pull again. To send the folder's version instead, name the file or use --set."
        )

    def add_file(self, name: str, path: Path) -> None:
        self.paths.append(path)
        if _is_same(text := _read(path), self.live.components.get(name)):
            return
        if self.components.setdefault(name, text) != text:
            raise Invalid(f"Two files give the component {name!r}. Name each one, as COMPONENT=FILE.")

    def add_folder(self, folder: Path, server: Server) -> None:
        if (manifest := read_manifest(folder)) is None:
            raise Invalid(f"{folder} has no {MANIFEST_NAME}. Give a folder that `pull` wrote, or name the files.")
        if self.folder:
            raise Invalid("Give only one folder.")
        pulled, values = server.fetch(manifest.id).deployment.stable, manifest.parameters
        texts = {name: _read(path_in(folder, name)) for name in manifest.files}
        self.folder = {
            "pulled": manifest.id,
            "deployment": manifest.deployment,
            "place": hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16],
            "components": _changed_texts(texts, pulled),
            "parameters": {name: value for name, value in values.items() if value != pulled.parameters.get(name)},
        }
        live = self.live.parameters
        self.unlike_live = [*_changed_texts(texts, self.live)]
        self.unlike_live += [name for name in values | live if values.get(name) != live.get(name)]
        self.paths.append(folder)
        self.pulled_texts = [*pulled.components.values(), _read(folder / MANIFEST_NAME)]


def _changed_texts(texts: dict[str, str], variant: Served) -> dict[str, str]:
    return {name: text for name, text in texts.items() if not _is_same(text, variant.components.get(name))}


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _is_same(text: str, component: str | None) -> bool:
    """A byte order mark or another system's line ends are not a change."""
    return component is not None and text == re.sub(r"\r\n?", "\n", component.removeprefix("\ufeff"))


def gather_changes(server: Server, sources: list[str], settings: list[str]) -> Changes:
    if not sources and not settings:
        raise Invalid("Give a file, a pulled folder, or --set NAME=VALUE.")
    live = server.fetch().deployment.stable
    changes = Changes(live)
    for source in sources:
        path = Path(source)
        if path.is_dir():
            changes.add_folder(path, server)
        elif "=" in source and not path.exists():
            name, _, file = source.partition("=")
            changes.add_file(name, Path(file))
        else:
            changes.add_file(_component_for(path, live), path)
    changes.parameters |= dict(_parameter(setting, live) for setting in settings)
    return changes


def _component_for(path: Path, live: Served) -> str:
    """The longest name that the path ends with, with or without its extension; or else the only component."""
    whole = path.absolute()
    for spelling in (whole, whole.with_suffix("")):
        if names := [name for name in live.components if spelling.as_posix().endswith(f"/{name}")]:
            return max(names, key=len)
    if len(live.components) == 1:
        return next(iter(live.components))
    known = ", ".join(live.components) or "none"
    raise Invalid(f"{path} is not named after a component. Write COMPONENT={path}. The components are: {known}.")


def _parameter(setting: str, live: Served) -> tuple[str, ParameterValue]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise Invalid(f"--set takes NAME=VALUE, not {setting!r}.")
    like = live.parameters.get(name)
    try:
        # A number that is whole today need not stay so. The server checks it against the declaration.
        return name, from_text(text, like if isinstance(like, str | bool) else None)
    except ValueError as wanted:
        raise Invalid(f"The parameter {name} must be {wanted}.") from None
