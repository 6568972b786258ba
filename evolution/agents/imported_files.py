"""Finds the team's own code that a hook or a command imports, so that editing it gives a new version.

It reads the sources and runs nothing, so it also finds an import inside a function. Installed libraries are left out.
"""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

Files = tuple[tuple[str, str], ...]
"""Paths, each with the digest of its content."""

LIBRARY_FOLDERS = {"site-packages", "dist-packages", "node_modules"}
OWN_PACKAGES = ("evolution", "gepa_web", "gepa_web_client")
SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb")
SCRIPT_IMPORT = re.compile(
    r"""(?:\b(?:from|import|require|require_relative|source)\b|^[ \t]*\. )[ (]*["']?(?:\$[^\n/]*/)?([\w./-]+)""",
    re.MULTILINE,
)


def imported_files(starts: Iterable[Path], *, roots: Iterable[str | Path]) -> Files:
    """Lists these files and all that they import, at any depth. Python modules are looked for under `roots`."""
    folders = [Path(root).resolve() for root in roots if not is_library(Path(root).resolve())]
    found: dict[Path, str] = {}
    waiting = list(starts)
    for path in waiting:
        if (path := path.resolve()) in found:
            continue
        with suppress(OSError):
            source = path.read_bytes()
            found[path] = hashlib.sha256(source).hexdigest()
            if path.suffix in SCRIPT_SUFFIXES:
                waiting += _script_imports(path, source)
            elif path.suffix == ".py" or (source.startswith(b"#!") and b"python" in source.partition(b"\n")[0]):
                waiting += _python_imports(path, source, folders)
    return tuple((str(path), content) for path, content in found.items())


def module_files(name: str, roots: Iterable[str | Path]) -> Iterator[Path]:
    """Yields the files that importing a dotted name could run: its own, and those of its packages."""
    parts = name.split(".")
    if parts[0] in OWN_PACKAGES or not all(map(str.isidentifier, parts)):
        return
    for root in roots:
        for end in range(1, len(parts) + 1):
            stem = Path(root, *parts[:end])
            candidates = (stem / "__init__.py", stem.with_suffix(".py"))
            yield from (path for path in candidates if _is_file(path) and not is_library(path.resolve()))


def is_library(path: Path) -> bool:
    return bool(LIBRARY_FOLDERS & set(path.parts)) or path.is_relative_to(Path(os.__file__).resolve().parent)


def have_changed(files: Files) -> bool:
    try:
        return any(hashlib.sha256(Path(path).read_bytes()).hexdigest() != content for path, content in files)
    except OSError:
        return True


def _python_imports(path: Path, source: bytes, roots: list[Path]) -> Iterator[Path]:
    """Yields the files that a module imports. Folders that it seems to put on sys.path are added to `roots`."""
    imports, texts = _read_python(source)
    if b"sys.path" in source:
        added = (folder / text for folder in path.parents[:3] for text in ("", *texts))
        roots += [each for each in dict.fromkeys(added) if each not in roots and os.path.isdir(each)]  # noqa: PTH112
    by_name = [(0, text) for text in texts] if b"import_module" in source or b"__import__" in source else []
    for level, name in (*imports, *by_name):
        yield from module_files(name, path.parents[level - 1 : level] if level else roots)
        if level and _is_file(package := path.parents[min(level, len(path.parents)) - 1] / "__init__.py"):
            yield package


@lru_cache(maxsize=4096)
def _read_python(source: bytes) -> tuple[list[tuple[int, str]], list[str]]:
    """Returns a module's imports, each with its number of leading dots, and the texts that could be names or paths."""
    imports, texts = [], []
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names=names):
                    imports += [(0, each.name) for each in names]
                case ast.ImportFrom(module=module, names=names, level=level):
                    imports += [(level, f"{module or ''}.{each.name}".strip(".*")) for each in names]
                case ast.Constant(value=str(text)) if re.fullmatch(r"[\w./-]{1,200}", text):
                    texts.append(text)
    return imports, texts


def _script_imports(path: Path, source: bytes) -> Iterator[Path]:
    for name in SCRIPT_IMPORT.findall(source.decode(errors="replace")):
        # TypeScript imports x.ts as x.js.
        stem = path.parent / name.removesuffix(".js")
        endings = ("", *SCRIPT_SUFFIXES, "/index.js", "/index.ts")
        yield from (each for end in endings if _is_file(each := Path(f"{stem}{end}")) and not is_library(each))


# Path.is_file raises for a text that is too long to be a name.
_is_file = os.path.isfile
