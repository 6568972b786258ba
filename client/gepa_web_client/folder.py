"""The user's files: a variant in the layout of the server's own `pull`, and a scenario file with those it names."""

import json
import re
import shutil
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from gepa_web_client.deployment import Deployment, ParameterValue, Served
from gepa_web_client.errors import Invalid
from gepa_web_client.server import APPLY_SECONDS, Server

MANIFEST_NAME = "variant.json"
AGENT_FOLDERS = (".pi", ".claude", ".agents")
CLUTTER = ("__pycache__", "node_modules")


@dataclass(frozen=True)
class Manifest:
    id: str
    deployment: object
    parameters: dict[str, ParameterValue]
    files: list[str]


def write_folder(folder: Path, deployment: Deployment) -> list[Path]:
    """Every path is checked before any is touched, and only files that an earlier pull listed are removed."""
    variant, earlier = deployment.stable, read_manifest(folder)
    manifest = {
        "id": variant.id,
        "deployment": deployment.number,
        "parameters": variant.parameters,
        "files": list(variant.components),
    }
    texts = {**variant.components, MANIFEST_NAME: json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"}
    contents = {path_in(folder, name): text.encode() for name, text in texts.items()}
    leftovers = [path_in(folder, name) for name in (earlier.files if earlier else []) if name not in texts]
    for path in leftovers:
        path.unlink(missing_ok=True)
        # An agent would take an empty folder for an incomplete skill.
        with suppress(OSError, ValueError):
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        is_new_script = content.startswith(b"#!") and not path.exists()
        path.write_bytes(content)
        if is_new_script:
            path.chmod(0o755)
    return list(contents)


def copy_edits(folder: Path, variant: Served, fetch: Callable[[str], Served | None]) -> Path | None:
    """Copies the files in which a pull would undo someone's work, and returns the folder that has the copies."""
    earlier = read_manifest(folder)
    known = [variant, *filter(None, [fetch(earlier.id)] if earlier else [])]
    edited = [MANIFEST_NAME] if earlier and all(earlier.parameters != each.parameters for each in known) else []
    for name in {*variant.components, *(earlier.files if earlier else [])}:
        texts = [each.components.get(name, "").encode().splitlines() for each in known]
        if (path := path_in(folder, name)).is_file() and path.read_bytes().splitlines() not in texts:
            edited.append(name)
    if not edited:
        return None
    copies = folder / Path(mkdtemp(prefix=".edits-", dir=folder)).name
    for name in edited:
        path_in(copies, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / name, copies / name)
    return copies


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST_NAME
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise Invalid(f"{path} is not JSON ({error}). Mend it, or choose another folder.") from None
    match document:
        case {"id": str(id), "parameters": dict(values), "files": list(files)} if all(
            isinstance(name, str) for name in files
        ):
            return Manifest(id, document.get("deployment"), values, files)
    raise Invalid(f"{path} was not written by `pull`. Move it, or choose another folder.")


def path_in(folder: Path, name: str) -> Path:
    path = folder / name
    if "\0" in name or not path.resolve().is_relative_to(folder.resolve()):
        raise Invalid(f"{path} leads out of {folder}, so nothing was done.")
    return path


def apply_file(server: Server, path: Path) -> dict[str, Any]:
    """Sends a scenario file with the files that it names. The server reads the YAML, and says which those are."""
    sent = {"name": path.name, "content": _encoded(path)}
    text = path.read_text(encoding="utf-8", errors="replace")
    files: dict[str, str] = {}
    for named in server.call("POST", "/scenario-file/paths", sent)["paths"]:
        # The server is given nothing that the user's own file does not name.
        if not re.search(rf"""(?<=[\s"':,{{]){re.escape(named)}(?![^\s"',}}])""", text):
            raise Invalid(f"{path}: The server asked for {named!r}. Write that path plainly, with no escapes.")
        files |= {name.as_posix(): _encoded(path.parent / name) for name in _files_at(Path(named), path.parent)}
    return server.call("POST", "/scenario-file", sent | {"files": files}, timeout=APPLY_SECONDS)


def _files_at(named: Path, beside: Path) -> Iterator[Path]:
    if not (beside / named).is_dir():
        yield named
        return
    for inner in (beside / named).iterdir():
        is_hidden = inner.name.startswith(".") and inner.name not in AGENT_FOLDERS
        is_content = inner.is_file() or (inner.is_dir() and not inner.is_symlink())
        if is_content and not is_hidden and inner.name not in CLUTTER:
            yield from _files_at(named / inner.name, beside)


def _encoded(path: Path) -> str:
    return b64encode(path.read_bytes()).decode()
