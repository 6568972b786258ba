"""The folder that holds what an installation with no settings needs."""

import secrets
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from filelock import FileLock


def prepare(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("broker/queue", "locks"):
            (folder / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"The data folder {folder} cannot be used: {error.strerror}. Set GEPA_DATA_DIR to another."
        raise ImproperlyConfigured(message) from None
    return folder.resolve()


def secret_key(folder: Path) -> str:
    path = folder / "secret-key"
    # Processes that start together must agree on one key.
    with FileLock(folder / "locks/secret-key"):
        if not path.exists() or not path.read_text():
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(50))
        return path.read_text()
