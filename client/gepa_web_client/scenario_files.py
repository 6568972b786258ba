"""Sends a scenario file with the files that it names. The server reads the YAML, and says which those are."""

import re
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gepa_web_client.errors import Invalid
from gepa_web_client.server import APPLY_SECONDS, Server

AGENT_FOLDERS = (".pi", ".claude", ".agents")
CLUTTER = ("__pycache__", "node_modules")


def apply_file(server: Server, path: Path) -> dict[str, Any]:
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
