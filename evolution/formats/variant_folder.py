"""A variant as files: one for each component, and a manifest."""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from evolution.core.content import MANIFEST_NAME, Content
from evolution.core.errors import Invalid


class _Manifest(BaseModel):
    files: list[str]


def write_variant(folder: Path, content: Content, *, variant: str, deployment: int) -> list[Path]:
    """Removes only files that an earlier call wrote, and follows no link out of the folder."""
    manifest = {
        "id": variant,
        "deployment": deployment,
        "parameters": content.parameters,
        "files": list(content.components),
    }
    texts = content.components | {MANIFEST_NAME: json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"}
    try:
        writes = {_inside(folder, name): text for name, text in texts.items()}
        removals = [_inside(folder, name) for name in _written_earlier(folder) if name not in texts]
        for path in removals:
            path.unlink(missing_ok=True)
        for path, text in writes.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
    except OSError as error:
        raise Invalid(f"{error.filename or folder}: {error.strerror}.") from None
    return list(writes)


def _inside(folder: Path, name: str) -> Path:
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise Invalid(f"{folder / name} leads out of {folder}, so nothing was written.")
    return folder / name


def _written_earlier(folder: Path) -> list[str]:
    try:
        return _Manifest.model_validate_json((folder / MANIFEST_NAME).read_bytes()).files
    except FileNotFoundError:
        return []
    except ValidationError:
        raise Invalid(
            f"{folder / MANIFEST_NAME} was not written by `pull`. Move it, or choose another folder."
        ) from None
