"""The last known deployment on disk, for an agent that starts while the server is down."""

import hashlib
import json
import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from gepa_web_client.deployment import UNKNOWN, Deployment, read_deployment
from gepa_web_client.errors import Log


def default_folder() -> Path:
    # Path.home() raises for a user with no home, as in many containers.
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("GEPA_CACHE_DIR") or Path(home, "gepa-web-client"))


class Cache:
    """The file's time of change says when the server last confirmed it."""

    def __init__(self, folder: Path, key: tuple[str | None, ...], log: Log) -> None:
        self._path = folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.json"
        self._log = log
        self._is_saved = False

    def read(self) -> tuple[Deployment, float | None]:
        """Returns the deployment, and when it was confirmed."""
        try:
            confirmed_at = self._path.stat().st_mtime
            return read_deployment(json.loads(self._path.read_bytes())), confirmed_at
        except FileNotFoundError:
            return UNKNOWN, None
        except (OSError, ValueError) as error:
            self._log.say(logging.WARNING, f"Ignoring {self._path}, which cannot be read ({error}).")
            return UNKNOWN, None

    def confirm(self) -> None:
        """Renews the file's age, unless a failed write left an older deployment in it."""
        if self._is_saved:
            with suppress(OSError):
                os.utime(self._path)

    def write(self, body: bytes) -> None:
        """A reader sees the old file or the new one, and only its owner can read either."""
        self._is_saved = False
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=self._path.parent, suffix=".tmp")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(body)
                    file.flush()
                    os.fsync(descriptor)
                Path(draft).replace(self._path)
                self._is_saved = True
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            advice = "A restart during an outage would lose it. Set GEPA_CACHE_DIR to a folder that can be written."
            self._log.complain(logging.WARNING, "cache", f"The variant cannot be saved ({error}). {advice}")
