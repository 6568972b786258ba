"""A variant as files: one for each component, and a manifest."""

import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from pydantic import BaseModel, ValidationError

from evolution.core.content import MANIFEST_NAME, Content
from evolution.core.errors import Invalid


class _Manifest(BaseModel):
    files: list[str]
    id: str = ""
    parameters: dict[str, object] = {}


def write_variant(folder: Path, content: Content, *, variant: str, deployment: int) -> list[Path]:
    """Writes a variant to a folder. It removes only files that it wrote earlier, and follows no link out of it."""
    manifest = {
        "id": variant,
        "deployment": deployment,
        "parameters": content.parameters,
        "files": list(content.components),
    }
    texts = content.components | {MANIFEST_NAME: json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"}
    try:
        writes = {_inside(folder, name): text for name, text in texts.items()}
        removals = [_inside(folder, name) for name in _manifest_in(folder).files if name not in texts]
        for path in removals:
            _remove(path, folder)
        for path, text in writes.items():
            replace_file(path, text)
    except OSError as error:
        raise Invalid(f"{error.filename2 or error.filename or folder}: {error.strerror}.") from None
    return list(writes)


def copy_edits(folder: Path, content: Content, find: Callable[[str], Iterable[Content]]) -> Path | None:
    """Copies the files in which writing `content` would undo someone's work, and returns the folder of copies."""
    earlier = _manifest_in(folder)
    known = [content, *find(earlier.id)]
    edited = [MANIFEST_NAME] if earlier.id and all(earlier.parameters != each.parameters for each in known) else []
    for name in {*content.components, *earlier.files}:
        texts = [each.components.get(name, "").encode().splitlines() for each in known]
        if (path := _inside(folder, name)).is_file() and path.read_bytes().splitlines() not in texts:
            edited.append(name)
    if not edited:
        return None
    copies = Path(mkdtemp(prefix=".edits-", dir=folder))
    for name in edited:
        _inside(copies, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / name, copies / name)
    return copies


def _remove(path: Path, folder: Path) -> None:
    """Removes a file and any folder left empty, which an agent would take for an incomplete skill."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        for parent in path.relative_to(folder).parents[:-1]:
            (folder / parent).rmdir()


def replace_file(path: Path, text: str) -> None:
    """Replaces a file atomically, so that a reader sees either the old text or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".pull-", dir=path.parent) as drafts:
        draft = Path(drafts, path.name)
        draft.write_bytes(text.encode())
        if path.is_file():
            shutil.copymode(path, draft)
        elif text.startswith("#!"):
            draft.chmod(0o755)
        draft.replace(path)


def _inside(folder: Path, name: str) -> Path:
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise Invalid(f"{folder / name} leads out of {folder}, so nothing was written.")
    return folder / name


def _manifest_in(folder: Path) -> _Manifest:
    try:
        return _Manifest.model_validate_json((folder / MANIFEST_NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return _Manifest(files=[])
    except ValidationError:
        raise Invalid(
            f"{folder / MANIFEST_NAME} was not written by `pull`. Move it, or choose another folder."
        ) from None
